"""Calls to actors, with Ray's failures translated into the protocol's."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray import exceptions

from raysgns.errors import RaysgnsError
from raysgns.protocol.messages import PayloadLostError, ServerLostError, WorkerLostError

_LOSSES = (
    exceptions.RayActorError,
    exceptions.OutOfMemoryError,
    exceptions.NodeDiedError,
    exceptions.LocalRayletDiedError,
    exceptions.WorkerCrashedError,
    exceptions.ObjectLostError,
)


@dataclass(frozen=True)
class _Failure:
    """An expected error, as a result. Raised, Ray would print its traceback for each payload that nobody fetches."""

    error: Exception


def serve(target: object, method: str, payloads: int, arguments: Sequence[Any]) -> Any:
    """An actor's side of a call."""
    try:
        return operator.attrgetter(method)(target)(*arguments)
    except (RaysgnsError, ServerLostError, PayloadLostError) as error:
        return (_Failure(error), *[None] * payloads) if payloads else _Failure(error)


class ActorCall:
    def __init__(self, link: "ActorLink", references: Sequence[Any]) -> None:
        self._link, self.reference, self.payloads = link, references[0], references[1:]

    def result(self) -> Any:
        try:
            value = ray.get(self.reference)
        except exceptions.RayTaskError as error:
            if isinstance(error.cause, _LOSSES):  # while it fetched its arguments
                raise PayloadLostError(_reason(error.cause)) from None
            raise
        except _LOSSES as error:
            self._link.is_lost = True
            raise (ServerLostError if self._link.is_server else WorkerLostError)(_reason(error)) from None
        if isinstance(value, _Failure):
            raise value.error
        return value


class ActorLink:
    def __init__(self, actor: Any, is_server: bool) -> None:
        self.actor, self.is_server, self.is_lost = actor, is_server, False

    def submit(self, method: str, *arguments: Any, payloads: int = 0) -> ActorCall:
        if not payloads:
            return ActorCall(self, [self.actor.call.remote(method, 0, *arguments)])
        return ActorCall(self, self.actor.call.options(num_returns=1 + payloads).remote(method, payloads, *arguments))

    def locate(self) -> ActorCall:
        """Asks for the id of its node, which also shows whether it is up."""
        return ActorCall(self, [self.actor.node.remote()])


def _reason(error: BaseException) -> str:
    """Ray's reason, without the lines of ids that it puts in between."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("\t")]
    return " ".join(lines)[:500]
