"""What passes between the processes. The driver can receive any of it without importing Numba."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.corpus.source import Span, Split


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
    round: int = 0

    def rate_at(self, position: int) -> float:
        return self.rates[0] + (self.rates[1] - self.rates[0]) * (position - self.start) / (self.stop - self.start)

    def part(self, start: int, stop: int) -> "Block":
        if (start, stop) == (self.start, self.stop):
            return self
        return replace(self, start=start, stop=stop, rates=(self.rate_at(start), self.rate_at(stop)))


@dataclass(frozen=True)
class BlockResult:
    loss: float = 0
    terms: float = 0  # that the loss is the sum of
    kernel_seconds: float = 0
    waiting_seconds: float = 0  # for rows to come, and for the servers to take them back
    packing_seconds: float = 0  # in listing, copying and rounding them
    bytes_moved: int = 0
    curvature: dict[str, Any] | None = None
    keys: int = 0  # distinct ones, in a block that was pulled


class RowValues(NamedTuple):
    """Exact rows, without padding."""

    vectors: Array
    sums: Array


class RoundedRows(NamedTuple):
    """Row i is levels[i] * scales[i]."""

    levels: Array  # int8
    scales: Array  # float32
    sums: Array  # float32

    @classmethod
    def allocate(cls, count: int, vector_size: int) -> "RoundedRows":
        return cls(np.empty((count, vector_size), np.int8), np.empty(count, np.float32), np.zeros(count, np.float32))


class Push(NamedTuple):
    """One table's rows from a worker: what it added to them, rounded; or from a lone worker their new values."""

    rows: Array
    values: RoundedRows | RowValues


class Ticket(NamedTuple):
    """Names a push. It is the same whichever worker trains the block, so that a server takes it once."""

    round: int
    shard: int
    leg: int


@dataclass(frozen=True)
class DocumentTally:
    """A shard's new documents that have an id and at least one known token."""

    ids: pa.Array
    tokens: Array
    positions: Array  # among all the rows that the model has read


@dataclass(frozen=True)
class Lexicon:
    """Keys that have rows, most frequent first."""

    keys: pa.Array
    rows: Array
    keep: Array  # see keep_thresholds
    chances: Array  # float32: of being drawn as a negative


@dataclass(frozen=True)
class RowChanges:
    """Rows that have a new owner, or none. Either way their old values must go."""

    started: Array
    hashes: Array  # of the started rows' keys, to seed them with
    freed: Array
    row_count: int


@dataclass(frozen=True)
class VocabularyState:
    live: pa.Table  # key, count, row, residual; most frequent first
    pending: pa.Table  # key, count, residual
    removed: pa.Table  # key
    unigram: Array
    z: float
    error: int
    row_count: int


class Sizes(NamedTuple):
    keys: int
    documents: int
    count_error: int
