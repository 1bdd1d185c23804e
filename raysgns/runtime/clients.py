"""Calls to actors, with Ray's failures translated into the protocol's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import ray
from ray import exceptions

from raysgns.errors import RaysgnsError
from raysgns.protocol.client import Actor, Client, Payload, Ref, Reply, ServerLostError, WorkerLostError, perform

Role = Literal["worker", "server", "catalogue", "reader"]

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
    """An expected error, as a result. Raised, Ray would wrap it in a traceback."""

    error: Exception


def serve(target: object, method: str, arguments: Sequence[Any]) -> Any:
    """An actor's side of a call."""
    try:
        return perform(target, method, arguments)
    except (RaysgnsError, ServerLostError) as error:
        return _Failure(error)


class RayRef(Ref[Payload]):
    """Put, and not returned: a small result would travel inside the reply, through the driver."""

    def __init__(self, payload: Payload) -> None:
        self._payload = ray.put(payload)

    def fetch(self) -> Payload:
        try:
            return ray.get(self._payload)  # type: ignore[no-any-return]
        except _LOSSES as error:  # only the actors that hold the model make these
            raise ServerLostError(_reason(error)) from None


class RayReply(Reply[Any]):
    def __init__(self, client: "RayClient[Any]", reference: Any) -> None:
        self._client, self.reference = client, reference

    def result(self) -> Any:
        try:
            value = ray.get(self.reference)
        except exceptions.RayTaskError as error:
            if isinstance(error.cause, _LOSSES):  # while it fetched its arguments
                raise self._loss(error.cause) from None
            raise
        except _LOSSES as error:
            self._client.is_lost = True
            raise self._loss(error) from None
        if isinstance(value, _Failure):
            raise value.error
        return value

    def _loss(self, error: BaseException) -> Exception:
        return (WorkerLostError if self._client.role == "worker" else ServerLostError)(_reason(error))


class RayClient(Client[Actor]):
    """One of the roles that a Ray actor plays."""

    def __init__(self, actor: Any, role: Role) -> None:
        self.actor, self.role, self.is_lost = actor, role, False

    def send(self, method: str, arguments: Sequence[Any]) -> RayReply:
        return RayReply(self, self.actor.call.remote(self.role, method, *arguments))

    def locate(self) -> RayReply:
        """Asks for the id of its node, which also shows whether it is up."""
        return RayReply(self, self.actor.node.remote())


def _reason(error: BaseException) -> str:
    """Ray's reason, without the lines of ids that it puts in between."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("\t")]
    return " ".join(lines)[:500]
