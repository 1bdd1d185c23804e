"""The same actors, as plain objects in this process."""

from collections.abc import Sequence
from typing import Any

from raysgns.options.config import Config
from raysgns.options.settings import Settings
from raysgns.protocol.actors import ModelHosts, Worker
from raysgns.protocol.client import Client, LocalClient, Reply
from raysgns.protocol.runtime import Metrics, Runtime
from raysgns.runtime.resources import usable_cpus, usable_memory
from raysgns.server.catalogue import KeyCatalogue
from raysgns.server.reader import InputReader
from raysgns.server.server import RowServer
from raysgns.worker.worker import ShardWorker


class LocalRuntime(Runtime):
    """One worker serves every shard in turn, on all the threads."""

    def __init__(self, config: Config) -> None:
        self.settings = Settings.of(config, config.num_workers or 1, config.threads or usable_cpus())
        self.restart_hosts()

    def workers(self) -> Sequence[Client[Worker]]:
        return [self._worker]

    def dismiss(self, worker: object) -> None:
        self._worker = LocalClient[Worker](ShardWorker(self.settings, self.hosts))

    def wait(self, replies: Sequence[Reply[Any]], seconds: float) -> Sequence[Reply[Any]]:
        return replies

    def restart_hosts(self) -> None:
        servers = (RowServer(self.settings, number) for number in range(self.settings.num_servers))
        catalogues = (KeyCatalogue(self.settings, number) for number in range(len(self.settings.parts_by_catalogue)))
        self.hosts = ModelHosts(
            [LocalClient(catalogue) for catalogue in catalogues],
            [LocalClient(server) for server in servers],
            LocalClient(InputReader(self.settings)),
        )
        self.dismiss(None)

    def server_memory(self) -> int:
        return usable_memory() // self.settings.num_servers

    def publish(self, metrics: Metrics) -> None:
        """There is no one to collect them."""
