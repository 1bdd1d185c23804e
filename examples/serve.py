"""Recommendations over HTTP with Ray Serve, from a model that is refreshed every night. It needs ray[serve].

python examples/serve.py MODEL
curl 127.0.0.1:8000 --json '{"history": [17, 4, 9], "topn": 5, "exclude": [12]}'

On a cluster, MODEL must be in a store that every node can read. The service asks for no password, so keep it behind
your own gateway.
"""

import argparse
import asyncio
import logging
import os
import threading
import time

import ray
from pydantic import BaseModel, Field, ValidationError
from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse

import raysgns

Key = int | str


class Question(BaseModel, extra="forbid"):  # or a misspelt exclude would exclude nothing
    """The keywords of `Model.recommend`."""

    history: list[Key] | dict[str, float] = Field(max_length=10_000)
    topn: int = Field(10, ge=1, le=1_000)
    allow: list[Key] | None = None
    exclude: list[Key] = []
    repeats: bool = False
    popularity: float = 1


# A replica has one CPU, so its matrix products get one thread.
@serve.deployment(ray_actor_options={"num_cpus": 1})
class Recommender:
    def __init__(self, folder: str, seconds: float, approximate: bool) -> None:
        self.approximate = approximate
        self.model = self.warmed(raysgns.load(folder))
        threading.Thread(target=self.follow, args=(seconds,), daemon=True).start()

    def warmed(self, model: raysgns.Model) -> raysgns.Model:
        """A first call reads the tables and builds the index. No request should wait for that."""
        model.recommend(model.wv.index_to_key[:1], approximate=self.approximate)
        return model

    def follow(self, seconds: float) -> None:
        """Takes up each new version, or a rollback. Requests that are under way end on the version that they began."""
        while True:
            time.sleep(seconds)
            try:
                if self.model.is_stale():
                    self.model = self.warmed(self.model.latest())
            except Exception:  # yesterday's model is better than none
                logging.getLogger("ray.serve").exception("Still serving version %s.", self.model.version)

    async def __call__(self, request: Request) -> JSONResponse:
        model = self.model
        try:
            question = Question.model_validate_json(await request.body())
            best = await asyncio.to_thread(model.recommend, **dict(question), approximate=self.approximate)
        except (ValidationError, raysgns.InputError, raysgns.ConfigError) as error:
            return JSONResponse({"error": str(error)}, status_code=400)
        return JSONResponse(
            {"version": model.version, "items": [item for item, _ in best], "scores": [score for _, score in best]}
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve a model's recommendations, and follow its new versions.")
    parser.add_argument("model", help="its folder or URL")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--replicas", type=int, default=1, help="processes that answer, each with its own model")
    parser.add_argument("--seconds", type=float, default=60, help="between two looks for a new version")
    parser.add_argument("--approximate", action="store_true", help="search an index, which needs raysgns[approximate]")
    arguments = parser.parse_args()
    folder = arguments.model if "://" in arguments.model else os.path.abspath(arguments.model)
    raysgns.load(folder)  # a wrong name fails here, and not in every replica
    ray.init(include_dashboard=False)  # joins a cluster if there is one
    serve.start(http_options={"host": arguments.host, "port": arguments.port})
    replicas = Recommender.options(num_replicas=arguments.replicas)
    serve.run(replicas.bind(folder, arguments.seconds, arguments.approximate), blocking=True)
