"""One server's rows of one table."""

from typing import Any

import numpy as np

from raysgns.arrays import Array, empty, grown
from raysgns.kernels.merge import Folded, fold
from raysgns.kernels.rounding import round_rows
from raysgns.kernels.rows import FROZEN, Rows, copy_rows
from raysgns.objectives.base import Objective
from raysgns.protocol.messages import Push, RoundedRows, RowValues

_NUMBERS_A_TURN = 1 << 20
_TURNING_BITS = 26  # two vectors of whole numbers that are this long have a product that float64 holds exactly


class Table:
    """Rows are addressed by their number on this server. The first `private` slots are left for threads."""

    def __init__(self, name: str, objective: Objective, private: int) -> None:
        self._name, self._objective, self._private = name, objective, private
        self._size = objective.settings.vector_size
        self._rows = Rows.allocate(private, self._size)
        self._frozen = np.zeros(private, bool)
        self._places = empty(np.int32)
        self._folded = Folded.allocate(0, self._size)
        self._replacement: tuple[Array, RowValues] | None = None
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

    def read_rounded(self, numbers: Array) -> RoundedRows:
        slots, rounded = self._slots(numbers), RoundedRows.allocate(len(numbers), self._size)
        round_rows(self._rows.vectors, slots, self._objective.on_sphere, rounded.levels, rounded.scales)
        rounded.sums[:] = np.where(self._frozen[slots], FROZEN, self._rows.sums[slots])
        return rounded

    def column(self, content: str) -> Array:
        """A view of every row's "vectors", "sums" or "frozen" flag."""
        columns = {"vectors": self._rows.vectors[:, : self._size], "sums": self._rows.sums, "frozen": self._frozen}
        return columns[content][self._private : self._private + self.count]

    def turn(self, matrix: Array) -> None:
        """The sums are exact, because BLAS would round them by the shape, and so by the number of servers."""
        vectors, step = self.column("vectors"), _NUMBERS_A_TURN // self._size
        whole_matrix = np.rint(np.ldexp(matrix, _TURNING_BITS))
        for start in range(0, len(vectors), step):
            rows = vectors[start : start + step].astype(np.float64)
            shifts = _TURNING_BITS - np.frexp(np.linalg.norm(rows, axis=1, keepdims=True))[1]
            turned = np.rint(np.ldexp(rows, shifts)) @ whole_matrix + 0.0  # which makes every zero a positive one
            vectors[start : start + step] = np.ldexp(turned, -shifts - _TURNING_BITS)

    def lend(self) -> Rows:
        end = self._private + self.count
        return Rows(self._rows.vectors[:end], self._rows.sums[:end])

    def fold(self, push: Push) -> None:
        """No row changes before the merge, so that any block of the round can still be done again."""
        slots, values = self._slots(push.rows), push.values
        if isinstance(values, RowValues):
            self._replacement = slots, values
            return
        if len(self._folded.slots) < self.count:  # between rounds. Only the pages that a round writes cost memory.
            self._folded = Folded.allocate(len(self._rows.sums), self._size)
            self._places = np.zeros(len(self._rows.sums), np.int32)
        gains = values.sums.astype(np.float64)
        distances = self._objective.distances(self._rows.sums[slots], gains)
        self._folded_count = fold(
            self._folded, self._folded_count, self._places, slots, values.levels, values.scales, distances, gains
        )

    def merge(self, stage: Objective, curvature: Any, rate: float) -> None:
        if self._replacement:
            (slots, values), self._replacement = self._replacement, None
            moving = np.flatnonzero(values.sums < FROZEN)
            copy_rows(values.vectors, moving, self._rows.vectors, slots[moving])
            self._rows.sums[slots[moving]] = values.sums[moving]
        if self._folded_count:
            stage.merge(self._rows, self._folded, self._folded_count, curvature, rate)
            self._places[self._folded.slots[: self._folded_count]] = 0
            self._folded_count = 0

    def _slots(self, numbers: Array) -> Array:
        return numbers.astype(np.int64) + self._private
