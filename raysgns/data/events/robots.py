"""Cutting down the groups that have far more events than the others."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array, empty

# A robot has more events than this, and more than so many times those of the median group.
_FEWEST_EVENTS = 10_000
_TIMES_THE_MEDIAN = 100
# Its last events are kept: enough for a vector of its own, and too few to move those of the items.
_EVENTS_KEPT = 100
_SAMPLE_GROUPS = 1_001


class GroupSizes:
    """Those of the groups with the lowest hashes. Every worker gets that same sample, in whatever order rows come."""

    def __init__(self) -> None:
        self._hashes = empty(np.uint64)
        self._sizes = empty(np.int64)

    @classmethod
    def joined(cls, shares: Iterable["GroupSizes"]) -> "GroupSizes":
        """Those of a log, from those of its shares."""
        whole = cls()
        for share in shares:
            whole._add(share._hashes, share._sizes)
        return whole

    def count(self, hashes: Array) -> None:
        if len(self._hashes) == _SAMPLE_GROUPS:
            hashes = hashes[hashes <= self._hashes[-1]]
        self._add(*np.unique(hashes, return_counts=True))

    def _add(self, hashes: Array, sizes: Array) -> None:
        distinct, places = np.unique(np.concatenate([self._hashes, hashes[:_SAMPLE_GROUPS]]), return_inverse=True)
        sums = np.bincount(places, np.concatenate([self._sizes, sizes[:_SAMPLE_GROUPS]])).astype(np.int64)
        self._hashes = distinct[:_SAMPLE_GROUPS]
        self._sizes = sums[:_SAMPLE_GROUPS]

    def limit(self) -> int:
        """The most events of a group that is no robot."""
        median = np.quantile(self._sizes, 0.5, method="lower") if len(self._sizes) else 0
        return max(_FEWEST_EVENTS, _TIMES_THE_MEDIAN * int(median))


def opens_group(events: pa.Table, fields: Sequence[str]) -> Array:
    """For each of some sorted events, whether it is the first of its group among them."""
    differs = reduce(pc.or_, (pc.not_equal(events[field][1:], events[field][:-1]) for field in fields))
    return np.concatenate([[True], differs.to_numpy()], dtype=bool)


def without_robots(
    batches: Iterable[pa.Table], fields: Sequence[str], limit: int, tallies: Counter[str]
) -> Iterator[pa.Table]:
    """Sorted events, cut again so that no group is divided. No more of a robot is held than shows it to be one."""

    def trimmed(events: pa.Table, let_go: int) -> pa.Table:
        starts = np.flatnonzero(opens_group(events, fields))
        sizes = np.diff(starts, append=len(events))
        is_robot = sizes > limit
        is_robot[0] |= let_go > 0
        if not is_robot.any():
            return events
        to_come = np.repeat(starts + sizes, sizes) - np.arange(len(events))
        kept = events.filter((to_come <= _EVENTS_KEPT) | np.repeat(~is_robot, sizes))
        tallies.update(robots=int(is_robot.sum()), events_of_robots=let_go + len(events) - len(kept))
        return kept

    held = None  # the last group so far
    let_go = 0  # its events that are gone already
    for batch in batches:
        events = batch if held is None else pa.concat_tables([held, batch])
        seen = max(len(events) - len(batch) - 1, 0)
        if last := int(np.flatnonzero(opens_group(events[seen:], fields))[-1]):
            yield trimmed(events[: seen + last], let_go)
            events = events[seen + last :]
            let_go = 0
        held = events[-_EVENTS_KEPT:] if len(events) > limit else events
        let_go += len(events) - len(held)
    if held is not None:
        yield trimmed(held, let_go)
