"""Ray's actor classes. Ray shows their names in its dashboard and in the list of processes."""

from typing import Any

import pyarrow as pa
import ray

from raysgns.protocol.actors import ModelHosts
from raysgns.runtime.clients import Role, serve
from raysgns.settings import Settings


class _Process:
    """Kernels are imported here and never sent: a pickled Numba function loses its cache."""

    def __init__(self, settings: Settings, number: int | None, has_catalogue: bool, hosts: ModelHosts | None) -> None:
        from raysgns.server.catalogue import KeyCatalogue
        from raysgns.server.server import RowServer
        from raysgns.vocab.index import KeyIndex
        from raysgns.worker.worker import ShardWorker

        self._roles: dict[Role, object] = {
            "server": None if number is None else RowServer(settings, number),
            "catalogue": KeyCatalogue(settings) if has_catalogue else None,
            "worker": None if hosts is None else ShardWorker(settings, hosts),
        }
        # A first kernel call takes about a second. Here all actors make theirs at once, and not one after another.
        KeyIndex.of(pa.array([0]))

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
