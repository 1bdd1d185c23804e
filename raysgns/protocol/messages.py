"""What the coordinator asks of a runtime, and the messages of a round."""

import operator
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from raysgns.arrays import Array
from raysgns.config import Config
from raysgns.corpus.source import Span, Split


class WorkerLostError(Exception):
    """A worker died. Its work can be done again elsewhere."""


class PayloadLostError(Exception):
    """A worker's result went down with its node before a server had fetched it."""


class ServerLostError(Exception):
    """A server died. The run must go back to its last checkpoint."""


class Call(Protocol):
    """A method that is running somewhere."""

    payloads: Sequence[Any]  # references to its large results, to pass on without fetching them

    def result(self) -> Any:
        """Waits for it. Raises what it raised, or one of the errors above."""


class Link(Protocol):
    """A worker or a server, wherever it lives."""

    def submit(self, method: str, *arguments: Any, payloads: int = 0) -> Call:
        """Starts a method. One that has payloads returns a tuple of its result and those."""


class Runtime(Protocol):
    config: Config  # with the number of workers and their threads settled

    @property
    def servers(self) -> Sequence[Link]: ...

    def workers(self) -> Sequence[Link]:
        """Those that are up now. Lost ones are replaced, and new ones may come at any time."""

    def dismiss(self, worker: Link) -> None:
        """Ends a worker that can no longer be relied on. It is replaced like a lost one."""

    def wait(self, calls: Sequence[Call], seconds: float) -> Sequence[Call]:
        """Those that have ended, as soon as there is one or the time is up."""

    def restart_servers(self) -> None:
        """Replaces every server by an empty one, and links the workers to those."""

    def server_memory(self) -> int:
        """The bytes that each server may use."""

    def publish(self, metrics: "Metrics") -> None: ...


class Finished:
    """A call that ran in this process."""

    def __init__(self, value: Any, payloads: int) -> None:
        self._value = value[0] if payloads else value
        self.payloads: Sequence[Any] = value[1:] if payloads else ()

    def result(self) -> Any:
        return self._value


class DirectLink:
    """A link to an object in this process. A method's name may be dotted."""

    def __init__(self, target: object) -> None:
        self.target = target

    def submit(self, method: str, *arguments: Any, payloads: int = 0) -> Call:
        return Finished(operator.attrgetter(method)(self.target)(*arguments), payloads)


def ask(link: Link, method: str, *arguments: Any) -> Any:
    return link.submit(method, *arguments).result()


def ask_all(links: Sequence[Link], method: str, *arguments: Any) -> list[Any]:
    """Runs a method on all the links at once."""
    return [call.result() for call in [link.submit(method, *arguments) for link in links]]


class Metrics(NamedTuple):
    tokens_per_second: float
    loss: float
    round_seconds: float
    bytes_moved: int


@dataclass(frozen=True)
class ShardPlan:
    """All that it takes to build one shard of one batch, on any worker."""

    key_type: pa.DataType
    id_type: pa.DataType | None  # None if documents get no vectors
    splits: list[Split]
    validation: list[Split]
    # These two are settled after every shard's `splits` have been read.
    replayed: list[Split] = field(default_factory=list)
    origins: dict[tuple[int, int], int] = field(default_factory=dict)


class Assignment(NamedTuple):
    serial: int  # of the batch; never used twice in a run, even if the batch is
    shard: int
    plan: ShardPlan | None  # left out when the worker is known to have it


@dataclass(frozen=True)
class ShardReport:
    tallies: Counter[str]  # by the name of a field of Report
    spans: list[tuple[Span, int]] = field(default_factory=list)  # what was read, with its tokens
    tokens: int = 0  # to train on in each epoch


@dataclass(frozen=True)
class Block:
    """The positions start:stop of one epoch of a shard."""

    start: int
    stop: int
    epoch_seed: int
    negatives_seed: int
    rates: tuple[float, float]  # at its start and its end
    measures_curvature: bool = False


@dataclass(frozen=True)
class BlockResult:
    loss: float = 0
    terms: int = 0  # that the loss is the sum of
    kernel_seconds: float = 0
    bytes_moved: int = 0
    curvature: dict[str, Any] | None = None


class RowValues(NamedTuple):
    """Rows as they travel, without padding."""

    vectors: Array
    sums: Array


class Push(NamedTuple):
    """One table's rows from a worker: what it added to them, or from a lone worker their new values."""

    rows: Array
    values: RowValues
