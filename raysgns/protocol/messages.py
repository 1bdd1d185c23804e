"""What passes between the processes. The driver can receive any of it without importing Numba."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.data.events.recency import Timeline
from raysgns.data.source import Source, Span, Split
from raysgns.data.splits import cut, deal
from raysgns.data.subsets.fingerprints import Piece
from raysgns.data.text.tokenize import Tokenizer
from raysgns.model.moving_in.source import Kind, Published
from raysgns.objectives.base import MAIN_STAGE
from raysgns.protocol.client import MakeRef, Ref
from raysgns.protocol.counts import Words
from raysgns.threaded import ALONE, Threads


class Hand(NamedTuple):
    """What a shard is dealt of a batch. Its splits may hold the rows themselves."""

    splits: Ref[list[Split]]
    weight: float


def deal_hands(sources: Sequence[Source], workers: int, seed: int, make_ref: MakeRef = Ref) -> list[Hand]:
    shards = deal(cut(sources, workers), workers, seed)
    return [Hand(make_ref(splits), sum(split.weight for split in splits)) for splits in shards]


class Weight(NamedTuple):
    """Sums over the keys that have rows in one part of the catalogue."""

    tokens: int
    z: float  # of count^exponent


@dataclass(frozen=True)
class ShardPlan:
    """All that it takes to build one shard of one batch, on any worker."""

    key_type: pa.DataType
    id_type: pa.DataType | None  # None if documents get no vectors
    tokenizer: Ref[Tokenizer]
    hand: Hand
    validation: list[Split]
    phrases: Ref[pa.Table] | None = None
    words: Ref[Words] | None = None  # only while pairs are counted, to find phrases
    most_hashes: int | None = None  # to report of its rows, if they are to be fingerprinted
    # The rest is settled after every shard's hand has been read and counted.
    replayed: list[Split] = field(default_factory=list)
    origins: dict[tuple[int, int], int] = field(default_factory=dict)
    weights: Sequence[Weight] = ()
    features: Ref[pa.Table] | None = None
    present: float = np.nan  # the time that the ages of events count from


class HeadStart(NamedTuple):
    """A shard that was read while Ray started, by a plan that was only expected."""

    plan: ShardPlan
    ingest: Ref[Any]

    def fits(self, plan: ShardPlan) -> bool:
        """Whether reading by that plan would give the same."""

        def reading(plan: ShardPlan) -> tuple[object, ...]:
            splits = [
                (split.source.name, split.span, split.stripe, split.stripes) for split in plan.hand.splits.fetch()
            ]
            return plan.key_type, plan.id_type, plan.tokenizer.fetch(), plan.phrases, splits

        return plan.most_hashes in (None, self.plan.most_hashes) and reading(plan) == reading(self.plan)


class Assignment(NamedTuple):
    serial: int  # of the batch; never used twice in a run, even if the batch is
    shard: int
    plan: ShardPlan | None  # left out when the worker is known to have it


@dataclass(frozen=True)
class ShardReport:
    tallies: Counter[str]  # by the name of a field of Report
    spans: list[tuple[Span, int]] = field(default_factory=list)  # what was read, with its tokens
    tokens: int = 0  # to train on in each epoch
    pieces: list[Piece] = field(default_factory=list)  # the fingerprints of what was read
    timeline: Timeline = field(default_factory=Timeline)  # of its events, if their ages matter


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
    stage: str = MAIN_STAGE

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

    def some(self, part: slice = slice(None)) -> tuple[Array, Array, Array]:
        """As a plain tuple, which a kernel takes quickly."""
        return self.levels[part], self.scales[part], self.sums[part]


class Push(NamedTuple):
    """One table's rows from a worker: what it added to them, rounded; or from a lone worker their new values."""

    rows: Array
    values: RoundedRows | RowValues


class Ticket(NamedTuple):
    """Names a push. It is the same whichever worker trains the block, so that a server takes it once."""

    round: int
    shard: int
    trip: int


@dataclass(frozen=True)
class IdTally:
    """The ids of one space that a shard needs rows for: its new documents with a known token, or its keys' pieces."""

    ids: pa.Array
    tokens: Array
    positions: Array  # which order the new rows. A document's is its place among all that the model has read

    def take(self, places: Array | slice) -> "IdTally":
        ids = self.ids[places] if isinstance(places, slice) else self.ids.take(places)
        return IdTally(ids, self.tokens[places], self.positions[places])


class Inferred(NamedTuple):
    rows: Array  # of the table of documents
    vectors: Array


@dataclass(frozen=True)
class Lexicon:
    """Keys that have rows, most frequent first."""

    keys: pa.Array
    rows: Array
    counts: Array

    @classmethod
    def merged(cls, parts: Sequence["Lexicon"], limit: int | None = None, threads: Threads = ALONE) -> "Lexicon":
        """The order is that of one catalogue with all the keys, if `parts` are in their order."""
        if len(parts) == 1:
            return parts[0]
        counts = threads.joined([part.counts for part in parts])
        rows = threads.joined([part.rows for part in parts])
        keys = pa.concat_arrays([part.keys for part in parts])
        order = threads.ranking(counts, np.arange(len(counts)))[:limit]
        return cls(*(threads.take(values, order) for values in (keys, rows, counts)))


@dataclass(frozen=True)
class RowChanges:
    """Rows that have a new owner, or none. Either way their old values must go."""

    started: Array
    hashes: Array  # of the started rows' keys, to seed them with
    freed: Array
    row_count: int
    vectors: Array | None = None  # published ones, for the started rows


class Growth(NamedTuple):
    """What one part of the catalogue has changed."""

    rows: int  # that it needs besides those that it has
    started: int
    freed: int
    repeated: int = 0  # documents that continue an id
    removed: int = 0  # documents whose id is kept out


class Rivals(NamedTuple):
    """How many keys of one part, with a row or waiting for one, have each count."""

    counts: Array
    keys: Array
    are_waiting: Array


class PublishedShares(NamedTuple):
    """A part of some published vectors, for the driver to hand on."""

    kind: Kind
    keys: pa.Array
    shares: Sequence[Ref[Published]]  # one for each catalogue


@dataclass(frozen=True)
class StoredPart:
    """One part of the catalogue, as docs/format.md describes it."""

    tables: dict[str, pa.Table]  # keys, pending, removed, and the model's space of ids if it has one
    rows: Array  # of the key tables, ascending: those that this part gives out
    free_id_rows: Array  # those of the documents or pieces that this part gives out, and that no id has
    unigram: Array  # places in `rows`
    z: float
    error: int


class Sizes(NamedTuple):
    keys: int
    documents: int
    count_error: int
    highest_count: int
