"""The two sides of a comparison: an earlier file's rows, and the rows of new files that are not accounted for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from raysgns.arrays import Array
from raysgns.data.fields.paths import partition_of
from raysgns.data.subsets.fingerprints import Summary
from raysgns.files.delta import Origin


@dataclass(eq=False)
class FileRows:
    """A file's rows, in its order and without those that are deleted."""

    url: str
    rows: int
    summary_text: str
    digest: str  # of its bytes
    table: str  # the id of its Delta table, if it is in one
    load_hashes: Callable[[], Array | None]
    load_ids: Callable[[], Array]
    has_just_left: bool = False  # since the last run. Its rows are then expected elsewhere
    origin: Origin | None = None  # how it came into its Delta table, or how it left
    is_text: bool = False  # and so can grow by lines
    carried: int = 0  # how many of its rows have been found in other files

    @cached_property
    def summary(self) -> Summary:
        return Summary.from_text(self.summary_text)

    @cached_property
    def partition(self) -> dict[str, object]:
        return {name: value.as_py() for name, value in partition_of(self.url).items()}

    @cached_property
    def hashes(self) -> Array | None:
        return self.load_hashes()

    @cached_property
    def ids(self) -> Array:
        return self.load_ids()

    @cached_property
    def is_unfound(self) -> Array:
        """For each row, as long as no other file is known to hold it."""
        return np.ones(self.rows, bool)

    @property
    def is_wanted(self) -> bool:
        return self.has_just_left and self.carried < self.rows

    def unfound_hashes(self) -> Array:
        assert self.hashes is not None
        return np.asarray(self.hashes[self.is_unfound])

    def mark_found(self, rows: Array | slice) -> None:
        self.is_unfound[rows] = False
        self.carried = self.rows - int(np.count_nonzero(self.is_unfound))


@dataclass(eq=False)
class NewFile(FileRows):
    """A file that no record describes. Each row has a stand-in for its id until it is found to be an earlier one."""

    accounted: int = 0  # rows that are
    is_labelled: bool = False  # its rows have ids or times, so that they seldom equal others by chance
    begins_as: FileRows | None = None  # the earlier file with whose rows it begins

    @cached_property
    def own_hashes(self) -> Array:
        assert self.hashes is not None
        return self.hashes

    @cached_property
    def is_free(self) -> Array:
        return np.ones(self.rows, bool)

    def free_hashes(self) -> Array:
        return np.asarray(self.own_hashes[self.is_free])

    def account_for(self, rows: Array | slice, ids: Array | int) -> None:
        self.ids[rows] = ids
        self.accounted += int(np.count_nonzero(self.is_free[rows]))
        self.is_free[rows] = False

    def may_hold(self, earlier: FileRows) -> bool:
        """Rows of two partitions differ. A table may hold the same rows twice, and means it."""
        if self.table and self.table == earlier.table:
            return earlier.has_just_left and self.origin is not Origin.APPEND and self._shares_partition(earlier)
        return self._shares_partition(earlier)

    def _shares_partition(self, other: FileRows) -> bool:
        return all(other.partition.get(name, value) == value for name, value in self.partition.items())


class Tally(NamedTuple):
    values: Array  # distinct hashes, ascending
    counts: Array
    rows: int
    singles: int = 0  # values with a count of 1
    doubles: int = 0

    @classmethod
    def of(cls, hashes: Array) -> Self:
        values, counts = np.unique(hashes, return_counts=True)
        return cls(values, counts, len(hashes), int(np.count_nonzero(counts == 1)), int(np.count_nonzero(counts == 2)))

    def count_of(self, values: Array) -> Array:
        if not len(self.values):
            return np.zeros(len(values), np.int64)
        places = self.values.searchsorted(values).clip(max=len(self.values) - 1)
        return np.where(self.values[places] == values, self.counts[places], 0)


class Pool:
    """The free rows of some new files, by hash. A file may be in only one pool that is in use."""

    def __init__(self, files: Sequence[NewFile]) -> None:
        self.files = files
        self._rows = [np.flatnonzero(file.is_free) for file in files]
        self._ends = np.cumsum([len(rows) for rows in self._rows])
        hashes = np.concatenate([file.own_hashes[rows] for file, rows in zip(files, self._rows, strict=True)])
        self._order = np.argsort(hashes, kind="stable")
        self._values, self._starts, self._sizes = _groups(hashes[self._order])
        self._free = self._sizes.copy()
        self.rows = len(hashes)

    def count(self, values: Array) -> Array:
        """How many free rows have each of these hashes."""
        return Tally(self._values, self._free, self.rows).count_of(values)

    def rows_with(self, value: int) -> Array:
        """For a pool of one file: the numbers of the rows with this hash that were free at first."""
        place = int(self._values.searchsorted(np.uint64(value)))
        if place == len(self._values) or self._values[place] != np.uint64(value):
            return self._rows[0][:0]
        return np.asarray(self._rows[0][self._order[self._starts[place] :][: self._sizes[place]]])

    def take(self, earlier: FileRows, rows: Array) -> None:
        """Accounts for a free row by each of these rows of an earlier file, as far as there is one with its hash."""
        assert earlier.hashes is not None
        rows = rows[np.argsort(earlier.hashes[rows], kind="stable")]
        values, starts, counts = _groups(earlier.hashes[rows])
        taken = np.minimum(counts, self.count(values))
        is_shared = taken > 0
        places = self._values.searchsorted(values[is_shared])
        taken = taken[is_shared]
        steps = np.arange(taken.sum()) - np.repeat(np.cumsum(taken) - taken, taken)
        found = rows[np.repeat(starts[is_shared], taken) + steps]
        first_free = self._starts[places] + self._sizes[places] - self._free[places]
        self._account_for(self._order[np.repeat(first_free, taken) + steps], earlier.ids[found])
        self._free[places] -= taken
        self.rows -= len(found)
        earlier.mark_found(found)

    def _account_for(self, places: Array, ids: Array) -> None:
        order = np.argsort(places)
        places = places[order]
        numbers, starts, counts = _groups(self._ends.searchsorted(places, "right"))
        for number, start, count in zip(numbers, starts, counts, strict=True):
            own = slice(start, start + count)
            rows = self._rows[number]
            self.files[number].account_for(rows[places[own] - (self._ends[number] - len(rows))], ids[order[own]])


def likeliest_first(files: Sequence[NewFile], earlier: Sequence[FileRows]) -> Sequence[NewFile]:
    """For a pool. A row that comes every day should stay new in a new day's file, which may yet be rejected."""
    hashes = [each.hashes for each in earlier if each.hashes is not None]
    if len(files) < 2 or not hashes:
        return files
    old = Tally.of(np.concatenate(hashes))

    def share_of_old_rows(file: NewFile) -> float:
        new = Tally.of(file.free_hashes())
        return float(np.minimum(new.counts, old.count_of(new.values)).sum() / max(new.rows, 1))

    return sorted(files, key=share_of_old_rows, reverse=True)


def _groups(ascending: Array) -> tuple[Array, Array, Array]:
    """The distinct values, where each starts, and how often it occurs."""
    starts = np.flatnonzero(np.append(np.ones(min(len(ascending), 1), bool), ascending[1:] != ascending[:-1]))
    return ascending[starts], starts, np.diff(starts, append=len(ascending))
