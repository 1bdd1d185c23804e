"""Which keys have a row. Keys are admitted and evicted only between rounds."""

import math

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, derive_seed, empty, grown
from raysgns.kernels.text.hash_table import ABSENT
from raysgns.options.config import Config
from raysgns.protocol.messages import Lexicon, Rivals, RowChanges, Weight
from raysgns.server.row_pool import RowPool
from raysgns.threaded import ALONE, Threads
from raysgns.vocab.counter import KeyCounter, Tally, counter_capacity
from raysgns.vocab.unigram import UnigramTable

# In place of a row:
PENDING, REMOVED = -1, -2


class Vocabulary:
    """Counts, the map from key to row, and the unigram table that follows the counts.

    It is one of `parts` that have equal shares of the keys, and it numbers its rows from 0.

    No result depends on the order in which keys were first seen, so it does not matter how the
    corpus was divided, or whether the vocabulary was stored and loaded on the way.
    """

    def __init__(self, config: Config, key_type: pa.DataType, parts: int = 1, threads: Threads = ALONE) -> None:
        self._config = config
        self._threads = threads
        self._slots = math.ceil(config.unigram_table_size / parts)
        self._capacity = counter_capacity(config.max_vocab_size and math.ceil(config.max_vocab_size / parts))
        self._counter = KeyCounter(key_type, threads)
        self._rows = empty(np.int32)  # by key number
        self._row_counts = empty(np.int64)  # by row: the counts that the unigram table follows
        self._unseen = empty(np.int32)  # by key number: the updates since the last one that saw it
        self._pool = RowPool()
        self._touched: list[Array] = []  # key numbers counted since the last admission
        self._total = 0
        self.unigram = UnigramTable(self._slots, config.ns_exponent, threads=threads)

    def __len__(self) -> int:
        return self.row_count - len(self._pool.free)

    @property
    def row_count(self) -> int:
        return self._pool.count

    @property
    def error(self) -> int:
        return self._counter.error

    @property
    def weight(self) -> Weight:
        return Weight(self._total, self.unigram.z if len(self.unigram.slots) else 0)

    def highest_count(self) -> int:
        return int(self._counter.counts.max(initial=0))

    def observe(self, tally: Tally) -> None:
        """Counts one shard of a batch."""
        if len(tally.keys) and not len(self._counter.index):
            self._counter.index.start_with(tally.keys, self._threads)
        self._touched.append(self._add(tally))
        self._threads.put(self._unseen, self._touched[-1], 0)
        # Twice, so that pruning is rare enough to be cheap.
        if self._capacity and len(self._counter.index) > 2 * self._capacity:
            self._forget(self._counter.prune(self._capacity))

    def see(self, keys: pa.Array) -> None:
        numbers = self._counter.index.find(keys)
        self._unseen[numbers[numbers != ABSENT]] = 0

    def age(self) -> None:
        self._unseen[: len(self._counter.index)] += 1

    def expire(self, after: int) -> RowChanges:
        """Forgets the keys, with their counts. One that is removed stays so."""
        rows, freed = self._key_rows(), empty(np.int32)
        if (stale := self._are_stale(after)).any():
            freed = self._evict(np.flatnonzero(stale & (rows >= 0)), PENDING, self._random())
            self._forget(~stale)
        return RowChanges(empty(np.int32), empty(np.uint64), freed, self.row_count)

    def stale_keys(self, after: int) -> pa.Array:
        return self._counter.index.keys.filter(self._are_stale(after))

    def living_keys(self) -> pa.Array:
        return self._counter.index.keys.filter(self._key_rows() >= 0)

    def rivals(self) -> Rivals:
        rows, counts = self._key_rows(), self._counter.counts
        contends = (rows >= 0) | (rows == PENDING) & (counts >= self._config.min_count)
        kinds, keys = np.unique(2 * counts[contends] + (rows[contends] == PENDING), return_counts=True)
        return Rivals(kinds // 2, keys, kinds % 2)

    def admit(self, seed: int, room: int | None = None) -> RowChanges:
        """`room` is this part's share of `max_vocab_size`."""
        random = np.random.default_rng(seed)
        threads = self._threads
        rows = self._key_rows()
        counts = self._counter.counts
        cap = self._config.max_vocab_size if room is None else room
        numbers = np.arange(len(rows)) if cap is not None else self._distinct_touched()
        self._touched = []
        fewest = self._config.min_count
        entering = self._ranked(
            threads.filter(lambda some: (rows[some] == PENDING) & (counts[some] >= fewest), numbers)
        )
        freed = empty(np.int32)
        if cap is not None and len(self) + len(entering) > cap:
            # The sort is stable, so a tie leaves a row with its present owner.
            rivals = np.concatenate([self._ranked(np.flatnonzero(rows >= 0)), entering])
            rivals = rivals[np.argsort(-counts[rivals], kind="stable")]
            entering = rivals[:cap][rows[rivals[:cap]] == PENDING]
            freed = self._evict(rivals[cap:][rows[rivals[cap:]] >= 0], PENDING, random)
        started = self._place(entering)
        self._follow_counts(self._with_rows(numbers), random)
        return RowChanges(started, threads.take(self._counter.index.hashes, entering), freed, self.row_count)

    def adopt(self, keys: pa.Array, vectors: Array, counts: Array | None) -> RowChanges:
        counts = np.zeros(len(keys), np.int64) if counts is None else counts
        numbers, firsts = np.unique(self._add(Tally(keys, counts, counts)), return_index=True)
        is_new = self._rows[numbers] == PENDING
        started = self._place(numbers[is_new])
        rows = self._rows[numbers]
        self._total += int((self._counter.counts[numbers] - self._row_counts[rows]).sum())
        self._row_counts[rows] = self._counter.counts[numbers]
        hashes = self._counter.index.hashes[numbers[is_new]]
        return RowChanges(started, hashes, empty(np.int32), self.row_count, vectors[firsts[is_new]])

    def refill(self, keys: pa.Array, vectors: Array) -> RowChanges:
        """For keys that have been adopted."""
        numbers = self._counter.index.find(keys)
        hashes = self._counter.index.hashes[numbers]
        return RowChanges(self._rows[numbers], hashes, empty(np.int32), self.row_count, vectors)

    def remove(self, keys: pa.Array) -> RowChanges:
        zeros = np.zeros(len(keys), np.int64)
        numbers = np.unique(self._add(Tally(keys, zeros, zeros)))
        freed = self._evict(numbers[self._rows[numbers] >= 0], REMOVED, self._random())
        self._rows[numbers] = REMOVED
        self._counter.counts[numbers] = self._counter.residuals[numbers] = 0
        return RowChanges(empty(np.int32), empty(np.uint64), freed, self.row_count)

    def restore(self, keys: pa.Array) -> int:
        numbers = np.unique(self._counter.index.find(keys))
        numbers = numbers[numbers != ABSENT]
        numbers = numbers[self._rows[numbers] == REMOVED]
        self._rows[numbers] = PENDING
        return len(numbers)

    def decay(self, factor: float, seed: int) -> None:
        """Scales the counts. Rounding is random, or else small counts would fade too fast or never."""
        counter, rows = self._counter, self._key_rows()
        dither = ((counter.index.hashes ^ np.uint64(seed)) >> np.uint64(11)) / 2**53
        floor = (rows >= 0) & (counter.counts > 0)
        counter.counts[:] = np.maximum(counter.counts * factor + dither, floor)
        counter.residuals[:] = counter.residuals * factor + dither
        counter.error = int(np.ceil(counter.error * factor))
        self._forget(counter.counts > 0)
        self._derive_row_counts()
        self.unigram.rebuild(self._row_counts)

    def reconsider(self) -> None:
        self._touched = [np.arange(len(self._counter.index))]
        self.unigram.rebuild(self._row_counts[: self.row_count])

    @property
    def free_rows(self) -> Array:
        return self._pool.free

    def lexicon(self, keys: pa.Array | None, limit: int | None = None) -> Lexicon:
        threads = self._threads
        index = self._counter.index
        if keys is None:
            numbers = np.arange(len(index))
        else:
            numbers = threads.filter(lambda some: some != ABSENT, index.find(keys, threads))
        numbers = self._ranked(self._with_rows(numbers))[:limit]
        return Lexicon(*(threads.take(values, numbers) for values in (index.keys, self._rows, self._counter.counts)))

    def tables(self) -> dict[str, pa.Table]:
        threads = self._threads
        rows = self._key_rows()
        tally = self._counter.tally()
        columns = {"key": tally.keys, "count": tally.counts, "row": rows, "residual": tally.residuals}
        columns["unseen"] = self._unseen[: len(rows)]

        def table(numbers: Array) -> pa.Table:
            return pa.table({name: threads.take(values, numbers) for name, values in columns.items()})

        live = threads.where(lambda some: some >= 0, rows)
        order = threads.ranking(threads.take(tally.counts, live), threads.take(rows, live))
        pending = threads.where(lambda rows, counts: (rows == PENDING) & (counts > 0), rows, tally.counts)
        return {
            "keys": table(threads.take(live, order)),
            "pending": table(pending).drop_columns("row"),
            "removed": table(np.flatnonzero(rows == REMOVED)).select(["key"]),
        }

    def load(self, tables: dict[str, pa.Table], row_count: int, slots: Array, z: float, error: int) -> None:
        for kind, row in (("keys", 0), ("pending", PENDING), ("removed", REMOVED)):
            table = tables[kind]
            columns = {name: table[name].to_numpy() for name in table.column_names if name != "key"}
            zeros = np.zeros(len(table), np.int64)
            keys = table["key"].cast(self._counter.index.key_type).combine_chunks()
            numbers = self._add(Tally(keys, columns.get("count", zeros), columns.get("residual", zeros)))
            self._rows[numbers], self._unseen[numbers] = columns.get("row", row), columns.get("unseen", 0)
        self._counter.error, self._pool = error, RowPool(row_count, tables["keys"]["row"].to_numpy())
        self._derive_row_counts()
        self.unigram = UnigramTable(self._slots, self._config.ns_exponent, np.array(slots), z, self._threads)

    def _distinct_touched(self) -> Array:
        if len(self._touched) == 1:
            return self._touched[0]
        # Asked for counts, NumPy sorts, which is several times as fast as its hashing.
        return np.unique(np.concatenate([empty(np.int32), *self._touched]), return_counts=True)[0]

    def _with_rows(self, numbers: Array) -> Array:
        return self._threads.filter(lambda some: self._rows[some] >= 0, numbers)

    def _follow_counts(self, numbers: Array, random: np.random.Generator) -> None:
        """Brings the unigram table up to date with the counts of these keys, which have rows."""
        threads = self._threads
        rows = threads.take(self._rows, numbers)
        counts = threads.take(self._counter.counts, numbers)
        ascending = np.sort(rows)
        before = threads.take(self._row_counts, ascending)
        threads.put(self._row_counts, rows, counts)
        self._total += int(counts.sum() - before.sum())
        self.unigram.grow(ascending, before, self._row_counts[: self.row_count], random)

    def _are_stale(self, after: int) -> Array:
        rows = self._key_rows()
        return np.asarray((self._unseen[: len(rows)] >= after) & (rows != REMOVED))

    def _key_rows(self) -> Array:
        return self._rows[: len(self._counter.index)]

    def _random(self) -> np.random.Generator:
        return np.random.default_rng(derive_seed(self._config.seed, self._total))

    def _add(self, tally: Tally) -> Array:
        numbers = self._counter.add(tally)
        self._rows = grown(self._rows, len(self._counter.index), PENDING)
        self._unseen = grown(self._unseen, len(self._counter.index))
        removed = self._threads.filter(lambda some: self._rows[some] == REMOVED, numbers)
        self._counter.counts[removed] = self._counter.residuals[removed] = 0
        return numbers

    def _ranked(self, numbers: Array) -> Array:
        take = self._threads.take
        counts = take(self._counter.counts, numbers)
        return take(numbers, self._threads.ranking(counts, take(self._counter.index.hashes, numbers)))

    def _forget(self, worth_counting: Array) -> None:
        kept = worth_counting | (self._key_rows() != PENDING)
        self._rows, self._unseen = self._key_rows()[kept], self._unseen[: len(kept)][kept]
        self._counter.keep(kept)
        if self._touched:
            self._touched = [np.arange(len(self._rows))]  # the numbers have changed

    def _derive_row_counts(self) -> None:
        live = self._key_rows() >= 0
        self._row_counts = np.zeros(self.row_count, np.int64)
        self._row_counts[self._key_rows()[live]] = self._counter.counts[live]
        self._total = int(self._row_counts.sum())

    def _place(self, numbers: Array) -> Array:
        rows = self._pool.take(len(numbers))
        self._threads.put(self._rows, numbers, rows)
        self._row_counts = grown(self._row_counts, self.row_count)
        return rows

    def _evict(self, numbers: Array, status: int, random: np.random.Generator) -> Array:
        rows = np.sort(self._rows[numbers])
        if len(rows):
            before = self._row_counts[rows]
            self._rows[numbers], self._row_counts[rows] = status, 0
            self._total -= int(before.sum())
            self._pool.give_back(rows)
            self.unigram.evict(rows, before, self._row_counts[: self.row_count], random)
        return rows
