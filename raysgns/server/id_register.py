"""Which ids of one space, such as documents or pieces, have which row."""

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, empty, grown
from raysgns.kernels.text.hash_table import ABSENT
from raysgns.protocol.messages import IdTally, RowChanges
from raysgns.server.row_pool import RowPool
from raysgns.threaded import ALONE, Threads
from raysgns.vocab.index import KeyIndex

# What is kept of each id, as it is stored, and what a new id starts with. `position` is of its first row of input.
_FIRST_VALUES = {
    "count": np.int64(0),
    "removed": np.False_,
    "position": np.int64(np.iinfo(np.int64).max),
    "row": np.int32(0),
    "unseen": np.int32(0),
}


class IdRegister:
    """Rows are numbered from 0. Every id has one, but an id with a count of 0 has no vector in it."""

    def __init__(self, id_type: pa.DataType, threads: Threads = ALONE) -> None:
        self._threads = threads
        self._index = KeyIndex(id_type)
        self.pool = RowPool()
        self._columns = {name: empty(value.dtype) for name, value in _FIRST_VALUES.items()}
        self._observed: list[IdTally] = []

    def __len__(self) -> int:
        return int(np.count_nonzero(self._column("count")))

    @property
    def free_rows(self) -> Array:
        return self.pool.free

    def observe(self, tally: IdTally) -> None:
        self._observed.append(tally)

    def admit(self) -> tuple[RowChanges, int, int]:
        tallies, self._observed = self._observed, []
        positions = np.concatenate([tally.positions for tally in tallies])
        order = self._threads.argsort(positions)
        numbers = self._add(self._threads.take(pa.concat_arrays([tally.ids for tally in tallies]), order))
        tokens = np.concatenate([tally.tokens for tally in tallies])[order]
        counts, allowed = self._column("count"), ~self._column("removed")[numbers]
        started = np.unique(numbers[allowed & (counts[numbers] == 0)], return_counts=True)[0]  # by sorting
        np.add.at(counts, numbers[allowed], tokens[allowed])
        np.minimum.at(self._column("position"), numbers, positions[order])
        self._column("unseen")[numbers] = 0
        rows = self._column("row")[started]
        changes = RowChanges(rows, self._index.hashes[started], empty(np.int32), self.pool.count)
        return changes, int(allowed.sum()) - len(started), int((~allowed).sum())

    def adopt(self, ids: pa.Array, vectors: Array) -> RowChanges:
        """For ids that are new, and distinct."""
        numbers = self._add(ids)
        self._column("count")[numbers] = 1
        rows = self._column("row")[numbers]
        return RowChanges(rows, self._index.hashes[numbers], empty(np.int32), self.pool.count, vectors)

    def rows(self, ids: pa.Array) -> Array:
        numbers = self._index.find(ids, self._threads)
        known = np.flatnonzero(numbers != ABSENT)
        found = numbers[known]
        numbers[known] = np.where(self._column("count")[found] > 0, self._column("row")[found], ABSENT)
        return numbers

    def remove(self, ids: pa.Array) -> RowChanges:
        numbers = np.unique(self._add(ids))
        changes = self._erase(numbers)
        self._column("removed")[numbers] = True
        return changes

    def restore(self, ids: pa.Array) -> int:
        numbers, removed = np.unique(self._index.find(ids)), self._column("removed")
        numbers = numbers[numbers != ABSENT]
        restored = int(removed[numbers].sum())
        removed[numbers] = False
        return restored

    def age(self) -> None:
        self._column("unseen")[:] += 1

    def expire(self, after: int) -> RowChanges:
        return self._forget((self._column("unseen") >= after) & ~self._column("removed"))

    def keep_only(self, ids: pa.Array) -> RowChanges:
        numbers, unwanted = self._index.find(ids), np.ones(len(self._index), bool)
        unwanted[numbers[numbers != ABSENT]] = False
        return self._forget(unwanted)

    def state(self) -> pa.Table:
        return pa.table({"key": self._index.keys} | {name: self._column(name) for name in self._columns})

    def load(self, state: pa.Table, row_count: int) -> None:
        self._add(state["key"].cast(self._index.key_type).combine_chunks())
        for name in self._columns:
            self._column(name)[:] = state[name].to_numpy()
        self.pool = RowPool(row_count, self._column("row"))

    def _column(self, name: str) -> Array:
        return self._columns[name][: len(self._index)]

    def _add(self, ids: pa.Array) -> Array:
        known = len(self._index)
        numbers = self._index.add(ids, self._threads)
        size = len(self._index)
        self._columns = {name: grown(self._columns[name], size, first) for name, first in _FIRST_VALUES.items()}
        self._column("row")[known:] = self.pool.take(size - known)
        return numbers

    def _erase(self, numbers: Array) -> RowChanges:
        freed = self._column("row")[numbers[self._column("count")[numbers] > 0]]
        self._column("count")[numbers] = 0
        return RowChanges(empty(np.int32), empty(np.uint64), freed, self.pool.count)

    def _forget(self, gone: Array) -> RowChanges:
        changes = self._erase(np.flatnonzero(gone))
        if gone.any():
            self.pool.give_back(self._column("row")[gone])
            self._columns = {name: self._column(name)[~gone] for name in self._columns}
            self._index = KeyIndex.of(self._index.keys.filter(~gone))
        return changes
