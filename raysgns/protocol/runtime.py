"""What the driver asks of whatever runs the actors."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from raysgns.data.source import Source
from raysgns.options.config import Config
from raysgns.options.settings import Settings
from raysgns.protocol.actors import ModelHosts, Worker
from raysgns.protocol.client import Client, Reply
from raysgns.protocol.messages import ShardPlan


class Demand(NamedTuple):
    """What a run will ask of the machines, as far as that is known before it starts."""

    most_rows: float = 0  # of all tables. It may be infinite.
    sources: Sequence[Source] = ()
    # For so many workers, what they are likely to read first. There may be nothing that is worth reading ahead.
    expected_plans: Callable[[int], Sequence[ShardPlan]] = lambda workers: ()


class Metrics(NamedTuple):
    tokens_per_second: float
    loss: float
    round_seconds: float
    bytes_moved: int
    seconds_by_use: Mapping[str, float]


class Runtime(Protocol):
    settings: Settings
    hosts: ModelHosts

    def workers(self) -> Sequence[Client[Worker]]:
        """Those that are up now. Lost ones are replaced, and new ones may come at any time."""

    def dismiss(self, worker: Client[Worker]) -> None:
        """Ends a worker that can no longer be relied on. It is replaced like a lost one."""

    def wait(self, replies: Sequence[Reply[Any]], seconds: float) -> Sequence[Reply[Any]]:
        """Those that have come, as soon as there is one or the time is up."""

    def restart_hosts(self) -> None:
        """Replaces every catalogue and server by empty ones, and connects the workers to those."""

    def server_memory(self) -> int:
        """The bytes that each server may use."""

    def publish(self, metrics: Metrics) -> None: ...


OpenRuntime = Callable[[Config, Demand], AbstractContextManager[Runtime]]
