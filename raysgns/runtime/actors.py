"""Ray's actor classes. Ray shows their names in its dashboard and in the list of processes."""

import threading
from typing import Any

import pyarrow as pa
import ray

from raysgns.objectives import make_objective
from raysgns.options.settings import Settings
from raysgns.protocol.actors import ModelHosts
from raysgns.runtime.clients import RayRef, Role, serve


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

            self._roles["worker"] = ShardWorker(settings, hosts, cpus)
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
        """It has a thread of its own, so it answers during a long call, and falls silent only with the process."""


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
