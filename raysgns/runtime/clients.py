"""Calls to actors, with Ray's failures translated into the protocol's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import ray
from ray import exceptions

from raysgns.errors import RaysgnsError
from raysgns.protocol.client import Actor, Client, PayloadLostError, Reply, ServerLostError, WorkerLostError, perform

Role = Literal["worker", "server", "catalogue"]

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
        result, made = perform(target, method, arguments)
    except (RaysgnsError, ServerLostError, PayloadLostError) as error:
        result, made = _Failure(error), [None] * payloads
    return (result, *made) if payloads else result


class RayReply(Reply[Any, Any]):
    def __init__(self, client: "RayClient[Any]", references: Sequence[Any]) -> None:
        self._client, self.reference, self.payloads = client, references[0], references[1:]

    def result(self) -> Any:
        try:
            value = ray.get(self.reference)
        except exceptions.RayTaskError as error:
            if isinstance(error.cause, _LOSSES):  # while it fetched its arguments
                raise PayloadLostError(_reason(error.cause)) from None
            raise
        except _LOSSES as error:
            self._client.is_lost = True
            raise (WorkerLostError if self._client.role == "worker" else ServerLostError)(_reason(error)) from None
        if isinstance(value, _Failure):
            raise value.error
        return value


class RayClient(Client[Actor]):
    """One of the roles that a Ray actor plays."""

    def __init__(self, actor: Any, role: Role) -> None:
        self.actor, self.role, self.is_lost = actor, role, False

    def send(self, method: str, arguments: Sequence[Any], payloads: int = 0) -> RayReply:
        call = self.actor.call.options(num_returns=1 + payloads) if payloads else self.actor.call
        references = call.remote(self.role, method, payloads, *arguments)
        return RayReply(self, references if payloads else [references])

    def locate(self) -> RayReply:
        """Asks for the id of its node, which also shows whether it is up."""
        return RayReply(self, [self.actor.node.remote()])


def _reason(error: BaseException) -> str:
    """Ray's reason, without the lines of ids that it puts in between."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("\t")]
    return " ".join(lines)[:500]
