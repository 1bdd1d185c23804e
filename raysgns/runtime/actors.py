"""Ray's actor classes, and the calls to them, with Ray's failures translated into the protocol's.

Ray shows the classes' names in its dashboard and in the list of processes.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa
import ray
from ray import exceptions

from raysgns.errors import RaysgnsError
from raysgns.objectives import make_objective
from raysgns.options.settings import Settings
from raysgns.protocol.actors import ModelHosts
from raysgns.protocol.client import Actor, Client, Payload, Ref, Reply, ServerLostError, WorkerLostError, perform
from raysgns.startup import start_lean

Role = Literal["worker", "server", "catalogue", "reader"]

_FETCH_SECONDS = 10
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
        except _LOSSES as error:  # it was made by an actor that holds the model
            raise ServerLostError(_reason(error)) from None

    def fetch_if_kept(self) -> Payload | None:
        try:
            return ray.get(self._payload, timeout=_FETCH_SECONDS)  # type: ignore[no-any-return]
        except (*_LOSSES, exceptions.GetTimeoutError):
            return None


class RayReply(Reply[Any]):
    def __init__(self, client: "RayClient[Any]", reference: Any) -> None:
        self._client = client
        self.reference = reference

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
        self.actor = actor
        self.role = role
        self.is_lost = False

    def send(self, method: str, arguments: Sequence[Any]) -> RayReply:
        return RayReply(self, self.actor.call.remote(self.role, method, *arguments))

    def locate(self) -> RayReply:
        """Asks for the id of its node, which also shows whether it is up."""
        return RayReply(self, self.actor.node.remote())


def _reason(error: BaseException) -> str:
    """Ray's reason, without the lines of ids that it puts in between."""
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith("\t")]
    return " ".join(lines)[:500]


class _Process:
    """Kernels are imported here and never sent: a pickled Numba function loses its cache."""

    def __init__(
        self,
        settings: Settings,
        server: int | None,
        catalogue: int | None,
        hosts: ModelHosts | None,
        cpus: int | None = None,
    ) -> None:
        start_lean()
        from raysgns.vocab.index import KeyIndex

        self._roles: dict[Role, object] = {}
        if server is not None:
            from raysgns.server.server import RowServer

            self._roles["server"] = RowServer(settings, server)
        if catalogue is not None:
            from raysgns.server.catalogue import KeyCatalogue
            from raysgns.server.reader import InputReader

            self._roles["catalogue"] = KeyCatalogue(settings, catalogue, RayRef)
            self._roles["reader"] = InputReader(settings, RayRef)
        if hosts is not None:
            from raysgns.worker.threads import load_kernels
            from raysgns.worker.worker import ShardWorker

            self._roles["worker"] = ShardWorker(settings, hosts, cpus, RayRef)
        # A first kernel call is slow. Here all actors make theirs at once, and not one after another.
        KeyIndex.of(pa.array([0]))
        if hosts is not None:  # they load while the worker reads
            threading.Thread(target=load_kernels, args=(make_objective(settings),), daemon=True).start()

    def call(self, role: Role, method: str, *arguments: Any) -> Any:
        return serve(self._roles[role], method, arguments)

    def node(self) -> str:
        return str(ray.get_runtime_context().get_node_id())


class _Host(_Process):
    @ray.method(concurrency_group="pulse")
    def pulse(self) -> None:
        """The pulse has its own thread, so it answers during a long call, and falls silent only with the process."""


@ray.remote(concurrency_groups={"pulse": 1})  # type: ignore[call-overload]
class RaysgnsServer(_Host):
    def __init__(self, settings: Settings, number: int, has_catalogue: bool) -> None:
        super().__init__(settings, number, number if has_catalogue else None, None)


@ray.remote(concurrency_groups={"pulse": 1})  # type: ignore[call-overload]
class RaysgnsCatalogue(_Host):
    def __init__(self, settings: Settings, number: int) -> None:
        super().__init__(settings, None, number, None)


@ray.remote
class RaysgnsWorker(_Process):
    def __init__(self, settings: Settings, hosts: ModelHosts, cpus: int) -> None:
        super().__init__(settings, None, None, hosts, cpus)
