"""Calls to actors, with Ray's failures translated into the protocol's."""

from collections.abc import Sequence
from typing import Any

import ray
from ray import exceptions

from raysgns.errors import RaysgnsError
from raysgns.training.protocol import PayloadLostError, ServerLostError, WorkerLostError

_DEATHS = (
    exceptions.RayActorError,
    exceptions.OutOfMemoryError,
    exceptions.NodeDiedError,
    exceptions.WorkerCrashedError,
)


class ActorCall:
    def __init__(self, link: "ActorLink", references: Sequence[Any]) -> None:
        self._link, self.reference, self.payloads = link, references[0], references[1:]

    def result(self) -> Any:
        try:
            return ray.get(self.reference)
        except exceptions.RayTaskError as error:
            if isinstance(error.cause, RaysgnsError | ServerLostError):
                raise error.cause from None
            if isinstance(error.cause, (exceptions.ObjectLostError, *_DEATHS)):  # while it fetched its arguments
                raise PayloadLostError(_first_line(error.cause)) from None
            raise
        except (exceptions.ObjectLostError, *_DEATHS) as error:
            self._link.is_lost = True
            raise (ServerLostError if self._link.is_server else WorkerLostError)(_first_line(error)) from None


class ActorLink:
    def __init__(self, actor: Any, is_server: bool) -> None:
        self.actor, self.is_server, self.is_lost = actor, is_server, False

    def submit(self, method: str, *arguments: Any, payloads: int = 0) -> ActorCall:
        if not payloads:
            return ActorCall(self, [self.actor.call.remote(method, *arguments)])
        return ActorCall(self, self.actor.call.options(num_returns=1 + payloads).remote(method, *arguments))


def _first_line(error: BaseException) -> str:
    """Ray's reason, without the lines of ids that it puts in between."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("\t")]
    return " ".join(lines)[:500]
