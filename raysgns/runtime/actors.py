"""Ray's actor classes. Ray shows their names in its dashboard and in the list of processes."""

import threading
from typing import Any

import pyarrow as pa
import ray

from raysgns.protocol.actors import ModelHosts
from raysgns.runtime.clients import Role, serve
from raysgns.settings import Settings


class _Process:
    """Kernels are imported here and never sent: a pickled Numba function loses its cache."""

    def __init__(self, settings: Settings, number: int | None, has_catalogue: bool, hosts: ModelHosts | None) -> None:
        from raysgns.vocab.index import KeyIndex

        self._roles: dict[Role, object] = {}
        if number is not None:
            from raysgns.server.server import RowServer

            self._roles["server"] = RowServer(settings, number)
        if has_catalogue:
            from raysgns.server.catalogue import KeyCatalogue

            self._roles["catalogue"] = KeyCatalogue(settings)
        if hosts is not None:
            from raysgns.worker.threads import load_kernels
            from raysgns.worker.worker import ShardWorker

            self._roles["worker"] = ShardWorker(settings, hosts)
        # A first kernel call is slow. Here all actors make theirs at once, and not one after another.
        KeyIndex.of(pa.array([0]))
        if hosts is not None:  # they load while the worker reads
            threading.Thread(target=load_kernels, args=(settings.make_objective(),), daemon=True).start()

    def call(self, role: Role, method: str, payloads: int, *arguments: Any) -> Any:
        return serve(self._roles[role], method, payloads, arguments)

    def node(self) -> str:
        return str(ray.get_runtime_context().get_node_id())


@ray.remote
class RaysgnsServer(_Process):
    def __init__(self, settings: Settings, number: int, has_catalogue: bool) -> None:
        super().__init__(settings, number, has_catalogue, None)


@ray.remote
class RaysgnsCatalogue(_Process):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, None, True, None)


@ray.remote
class RaysgnsWorker(_Process):
    def __init__(self, settings: Settings, hosts: ModelHosts) -> None:
        super().__init__(settings, None, False, hosts)
