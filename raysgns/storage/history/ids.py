"""Sets of rows' ids, as ranges."""

from collections.abc import Sequence

import numpy as np

from raysgns.arrays import Array
from raysgns.storage.history.records import IdRange


def ranges_of(ids: Array) -> Array:
    """A line for each run of consecutive ids, in their order, with its first id and the one after its last."""
    breaks = np.flatnonzero(np.diff(ids) != 1)
    return np.column_stack([np.append(ids[:1], ids[breaks + 1]), np.append(ids[breaks], ids[-1:]) + 1])


def as_pairs(ranges: Array) -> list[IdRange]:
    return [(first, stop) for first, stop in ranges.tolist()]


class IdSet:
    def __init__(self, ranges: Sequence[IdRange] | Array = ()) -> None:
        """The ranges may be in any order, and overlap."""
        pairs = np.asarray(ranges, np.int64).reshape(-1, 2)
        firsts, stops = np.sort(pairs[pairs[:, 0] < pairs[:, 1]], axis=0).T
        is_gap = firsts[1:] > stops[:-1]
        self._firsts = np.append(firsts[:1], firsts[1:][is_gap])
        self._stops = np.append(stops[:-1][is_gap], stops[-1:])
        self._sizes_before = np.append(0, np.cumsum(self._stops - self._firsts))

    def ranges(self) -> Array:
        return np.column_stack([self._firsts, self._stops])

    def union(self, *others: Array) -> "IdSet":
        return IdSet(np.concatenate([self.ranges(), *others]))

    def holds(self, ids: Array) -> Array:
        return np.asarray(self._firsts.searchsorted(ids, "right") > self._stops.searchsorted(ids, "right"))

    def count_within(self, firsts: Array | int, stops: Array | int) -> Array:
        return np.asarray(self._count_below(stops) - self._count_below(firsts))

    def without(self, other: "IdSet") -> "IdSet":
        cuts = np.unique(np.concatenate([self._firsts, self._stops, other._firsts, other._stops]))
        is_kept = self.holds(cuts[:-1]) & ~other.holds(cuts[:-1])
        return IdSet(np.column_stack([cuts[:-1], cuts[1:]])[is_kept])

    def _count_below(self, ids: Array | int) -> Array:
        whole = self._stops.searchsorted(ids, "right")
        next_firsts = np.append(self._firsts, np.iinfo(np.int64).max)[whole]
        return np.asarray(self._sizes_before[whole] + np.maximum(ids - next_firsts, 0))


class Claims:
    """Gives each id to the first that asks for it. Several files may hold one row, and only one of them is read."""

    def __init__(self) -> None:
        self._claimed = IdSet()
        self._recent: list[Array] = []  # not yet among those, since new files' ids ascend and need no search
        self._highest = -1

    def claim(self, ids: Array, is_wanted: Array) -> Array:
        """Which of the wanted rows it gets. A row without an id is anybody's."""
        places = np.flatnonzero(is_wanted & (ids >= 0))
        wanted = ids[places]
        if not len(wanted):
            return is_wanted
        is_late = np.zeros(len(wanted), bool)
        if (np.diff(wanted) <= 0).any():
            is_late[:] = True
            is_late[np.unique(wanted, return_index=True)[1]] = False
        if wanted.min() <= self._highest:
            self._claimed = self._claimed.union(*self._recent)
            self._recent = []
            is_late |= self._claimed.holds(wanted)
        self._recent.append(ranges_of(wanted))
        self._highest = max(self._highest, int(wanted.max()))
        is_granted = is_wanted.copy()
        is_granted[places[is_late]] = False
        return is_granted
