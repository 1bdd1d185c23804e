"""The same workers and servers, as plain objects in this process."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import psutil

from raysgns.config import Config
from raysgns.training.protocol import Call, DirectLink, Link, Metrics
from raysgns.training.server import Server
from raysgns.training.worker import Worker


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalRuntime:
    """One worker serves every shard in turn, on all the threads."""

    def __init__(self, config: Config) -> None:
        self.config = config.replacing(num_workers=config.num_workers or 1, threads=config.threads or usable_cpus())
        self.restart_servers()

    def workers(self) -> Sequence[Link]:
        return [self._worker]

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


def map_on_threads(function: Callable[..., Any], items: Iterable[Any], config: Config) -> Iterator[tuple[Any, Any]]:
    threads = config.threads or usable_cpus()
    under_way: deque[tuple[Any, Future[Any]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            under_way.append((item, pool.submit(function, item)))
            if len(under_way) > 2 * threads:
                oldest, future = under_way.popleft()
                yield oldest, future.result()
        yield from ((item, future.result()) for item, future in under_way)
