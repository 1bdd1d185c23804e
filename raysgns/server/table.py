"""One server's rows of one table."""

from collections.abc import Callable
from typing import Any

import numpy as np

from raysgns.arrays import Array, empty, grown
from raysgns.errors import DIVERGED, TrainingError
from raysgns.kernels.merge import Folded, fold
from raysgns.kernels.rounding import round_rows
from raysgns.kernels.rows import FROZEN, Rows, assign_slots, copy_rows
from raysgns.objectives.base import Objective
from raysgns.protocol.messages import Push, RoundedRows, RowValues
from raysgns.threaded import Threads

_NUMBERS_A_RANGE = 1 << 19
_ROWS_A_MERGE = 1_024
_NUMBERS_A_TURN = 1 << 20
_TURNING_BITS = 26  # two vectors of whole numbers that are this long have a product that float64 holds exactly


class Table:
    """Rows are addressed by their number on this server. The first `private` slots are left for threads."""

    def __init__(self, name: str, objective: Objective, private: int) -> None:
        self._name, self._objective, self._private = name, objective, private
        self._size = objective.settings.vector_size
        self._threads = Threads(objective.settings.threads)
        self._rows = Rows.allocate(private, self._size)
        self._frozen = np.zeros(private, bool)
        self._places = empty(np.int32)
        self._folded = Folded.allocate(0, self._size)
        self._replacement: tuple[Array, RowValues] | None = None
        self._folded_count = self.count = 0

    def resize(self, count: int) -> None:
        needed = self._private + count
        if needed > len(self._rows.sums):
            old = self._rows
            # Pages that are never written cost no memory, so room to spare is free.
            self._rows = Rows.allocate(needed * 3 // 2, self._size)

            def copy(at: slice) -> None:
                self._rows.vectors[at] = old.vectors[at]
                self._rows.sums[at] = old.sums[at]

            self._in_ranges(copy, self._private + self.count)
        self._frozen = grown(self._frozen, needed)
        self.count = count

    def reset(self, started: Array, hashes: Array, freed: Array) -> None:
        def clear(numbers: Array) -> Array:
            slots = self._slots(numbers)
            self._rows.vectors[slots] = 0
            self._rows.sums[slots] = self._objective.first_sum
            self._frozen[slots] = False
            return slots

        def start(at: slice) -> None:
            self._objective.start_rows(self._name, self._rows, clear(started[at]), hashes[at])

        self._in_ranges(lambda at: clear(freed[at]), len(freed))
        self._in_ranges(start, len(started))

    def longest(self, count: int) -> Array:
        """So many of the longest vectors. One with a NaN counts as longer than any other."""
        vectors = self.column("vectors")

        def longest(some: Array) -> Array:
            with np.errstate(over="ignore", invalid="ignore"):
                squares = np.einsum("ij,ij->i", some, some)
            return some[np.argsort(squares)[-count:]]

        return longest(np.concatenate(self._threads.ranges(lambda at: longest(vectors[at]), len(vectors))))

    def _in_ranges(self, function: Callable[[slice], object], count: int) -> None:
        self._threads.ranges(function, count, _NUMBERS_A_RANGE // self._size + 1)

    def read(self, numbers: Array) -> RowValues:
        slots = self._slots(numbers)
        vectors = np.empty((len(slots), self._size), np.float32)
        order = np.arange(len(slots))
        self._in_ranges(lambda part: copy_rows(self._rows.vectors, slots[part], vectors, order[part]), len(slots))
        return RowValues(vectors, np.where(self._frozen[slots], FROZEN, self._rows.sums[slots]))

    def read_rounded(self, numbers: Array) -> RoundedRows:
        """Among several workers no slot is private, so a row's number is its slot."""
        rounded = RoundedRows.allocate(len(numbers), self._size)

        def round_slice(part: slice) -> None:
            round_rows(self._rows, self._frozen, numbers[part], self._objective.on_sphere, rounded.some(part))

        self._in_ranges(round_slice, len(numbers))
        return rounded

    def column(self, content: str) -> Array:
        """A view of every row's "vectors", "sums" or "frozen" flag."""
        columns = {"vectors": self._rows.vectors[:, : self._size], "sums": self._rows.sums, "frozen": self._frozen}
        return columns[content][self._private : self._private + self.count]

    def copy_of(self, content: str, numbers: Array | slice) -> Array:
        """Of some rows of a `column`. It raises TrainingError unless every number in them is finite."""
        column = self.column(content)
        if isinstance(numbers, slice):
            numbers = np.arange(*numbers.indices(len(column)))
        places = numbers
        copy = np.empty((len(places), *column.shape[1:]), column.dtype)

        def fill(at: slice) -> None:
            copy[at] = column[places[at]]
            if not np.isfinite(copy[at]).all():
                raise TrainingError(DIVERGED)

        self._in_ranges(fill, len(places))
        return copy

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
        slots, values = push
        if isinstance(values, RowValues):
            self._replacement = self._slots(slots), values
            return
        if len(self._folded.slots) < self.count:  # between rounds. Only the pages that a round writes cost memory.
            self._folded = Folded.allocate(len(self._rows.sums), self._size)
            self._places = np.zeros(len(self._rows.sums), np.int32)
        old = self._folded_count
        places = np.empty(len(slots), np.int32)
        self._folded_count = assign_slots(slots, self._places, self._folded.slots, old, places)

        def fold_slice(part: slice) -> None:
            fold(self._folded, old, places[part], values.some(part), self._rows.sums, self._objective.is_adagrad)

        self._in_ranges(fold_slice, len(slots))

    def merge(self, stage: Objective, curvature: Any, rate: float) -> None:
        if self._replacement:
            (slots, values), self._replacement = self._replacement, None
            moving = np.flatnonzero(values.sums < FROZEN)
            targets = slots[moving]
            self._in_ranges(
                lambda part: copy_rows(values.vectors, moving[part], self._rows.vectors, targets[part]), len(moving)
            )
            self._rows.sums[targets] = values.sums[moving]

        def merge_slice(part: slice) -> None:
            folded = self._folded.some(part)
            stage.merge(self._rows, folded, len(folded.slots), curvature, rate)
            self._places[folded.slots] = 0

        if self._folded_count:
            self._threads.ranges(merge_slice, self._folded_count, _ROWS_A_MERGE)
            self._folded_count = 0

    def _slots(self, numbers: Array) -> Array:
        return numbers.astype(np.int64) + self._private
