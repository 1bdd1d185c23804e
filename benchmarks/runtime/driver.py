"""The driver of a run of links.py: ADDRESS OPTIONS. It prints a line as each round begins and ends."""

import json
import sys
from pathlib import Path
from typing import Any

import ray

import raysgns
from raysgns.driver.rounds import Rounds
from raysgns.runtime.cluster import RayRuntime


def main(address: str, arguments: str) -> None:
    options = json.loads(arguments)
    workers = RayRuntime.workers
    train_one = Rounds.train_one
    has_begun = False

    def all_or_none(runtime: RayRuntime) -> Any:
        """On a few cores, the actors of many hosts start one after another, which is not what is measured."""
        up = workers(runtime)
        return up if has_begun or len(up) == options["num_workers"] else []

    def announced(rounds: Rounds) -> Any:
        nonlocal has_begun
        has_begun = True
        print("round begins", flush=True)
        progress = train_one(rounds)
        print("round ends", flush=True)
        return progress

    RayRuntime.workers = all_or_none  # type: ignore[method-assign]
    Rounds.train_one = announced  # type: ignore[method-assign]
    checkout = str(Path(raysgns.__file__).parents[1])
    ray.init(address, runtime_env={"env_vars": {"PYTHONPATH": checkout}}, log_to_driver=False, logging_level="ERROR")
    raysgns.train(**options)


if __name__ == "__main__":
    main(*sys.argv[1:])
