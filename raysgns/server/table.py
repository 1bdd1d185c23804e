"""One server's rows of one table."""

from typing import Any

import numpy as np

from raysgns.arrays import Array, empty, grown
from raysgns.kernels.merge import Folded, fold
from raysgns.kernels.rows import FROZEN, Rows, copy_rows
from raysgns.objectives.base import Objective
from raysgns.protocol.messages import Push, RowValues


class Table:
    """Rows are addressed by their number on this server. The first `private` slots are left for threads."""

    def __init__(self, name: str, objective: Objective, private: int) -> None:
        self._name, self._objective, self._private = name, objective, private
        self._size = objective.settings.vector_size
        self._rows = Rows.allocate(private, self._size)
        self._frozen = np.zeros(private, bool)
        self._places = empty(np.int32)
        self._folded = Folded(empty(np.int64), np.zeros((0, self._size), np.float32), *np.zeros((3, 0)))
        self._folded_count = self.count = 0

    def resize(self, count: int) -> None:
        used, needed = self._private + self.count, self._private + count
        if needed > len(self._rows.sums):
            # Pages that are never written cost no memory, so room to spare is free.
            old, self._rows = self._rows, Rows.allocate(needed * 3 // 2, self._size)
            self._rows.vectors[:used], self._rows.sums[:used] = old.vectors[:used], old.sums[:used]
        self._frozen, self.count = grown(self._frozen, needed), count

    def reset(self, started: Array, hashes: Array, freed: Array) -> None:
        slots = self._slots(np.concatenate([freed, started]))
        self._rows.vectors[slots], self._rows.sums[slots], self._frozen[slots] = 0, self._objective.first_sum, False
        self._objective.start_rows(self._name, self._rows, self._slots(started), hashes)

    def read(self, numbers: Array) -> RowValues:
        slots = self._slots(numbers)
        vectors = np.empty((len(slots), self._size), np.float32)
        copy_rows(self._rows.vectors, slots, vectors, np.arange(len(slots)))
        return RowValues(vectors, np.where(self._frozen[slots], FROZEN, self._rows.sums[slots]))

    def column(self, content: str) -> Array:
        """A view of every row's "vectors", "sums" or "frozen" flag."""
        columns = {"vectors": self._rows.vectors[:, : self._size], "sums": self._rows.sums, "frozen": self._frozen}
        return columns[content][self._private : self._private + self.count]

    def lend(self) -> Rows:
        end = self._private + self.count
        return Rows(self._rows.vectors[:end], self._rows.sums[:end])

    def replace(self, push: Push) -> None:
        moving = np.flatnonzero(push.values.sums < FROZEN)
        slots = self._slots(push.rows[moving])
        copy_rows(push.values.vectors, moving, self._rows.vectors, slots)
        self._rows.sums[slots] = push.values.sums[moving]

    def fold(self, push: Push) -> None:
        slots, (changes, gains) = self._slots(push.rows), push.values
        self._places = grown(self._places, self._private + self.count)
        room = min(self._folded_count + len(slots), self.count)
        self._folded = Folded(*(grown(array, room) for array in self._folded))
        distances = self._objective.distances(self._rows.sums[slots], gains)
        self._folded_count = fold(self._folded, self._folded_count, self._places, slots, changes, distances, gains)

    def merge(self, curvature: Any, rate: float) -> None:
        if self._folded_count:
            self._objective.merge(self._rows, self._folded, self._folded_count, curvature, rate)
            self._places[self._folded.slots[: self._folded_count]] = 0
            self._folded_count = 0

    def _slots(self, numbers: Array) -> Array:
        return numbers.astype(np.int64) + self._private
