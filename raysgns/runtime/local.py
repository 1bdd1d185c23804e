"""The same workers and servers, as plain objects in this process."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import psutil

from raysgns.config import Config
from raysgns.protocol.messages import Call, DirectLink, Link, Metrics
from raysgns.server.server import Server
from raysgns.worker.worker import Worker


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalRuntime:
    """One worker serves every shard in turn, on all the threads."""

    def __init__(self, config: Config) -> None:
        self.config = config.replacing(num_workers=config.num_workers or 1, threads=config.threads or usable_cpus())
        self.restart_servers()

    def workers(self) -> Sequence[Link]:
        return [self._worker]

    def dismiss(self, worker: Link) -> None:
        self._worker = DirectLink(Worker(self.config, self.servers))

    def wait(self, calls: Sequence[Call], seconds: float) -> Sequence[Call]:
        return calls

    def restart_servers(self) -> None:
        self.servers: Sequence[Link] = [
            DirectLink(Server(self.config, number)) for number in range(self.config.num_servers)
        ]
        self._worker = DirectLink(Worker(self.config, self.servers))

    def server_memory(self) -> int:
        return int(psutil.virtual_memory().total) // len(self.servers)

    def publish(self, metrics: Metrics) -> None:
        """There is no one to collect them."""


@contextmanager
def local_runtime(config: Config) -> Iterator[LocalRuntime]:
    yield LocalRuntime(config)
