"""`half_life`: how much each event counts, by its age. Ages count from the newest event, never from the clock."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, empty
from raysgns.files.scratch import ScratchArray

_EVENTS_A_PASS = 1 << 20
_TICKS_A_HALF_LIFE = 16
_MOST_TICKS = 10_000
# Wrong clocks and stragglers must not make all other events old. So up to this share of all may lie after the present:
# those that follow a silence of so many half-lives, or a time at which the volume of events has halved for good.
_ODD_SHARE = 0.01
_SILENCE = 10


class Timeline(NamedTuple):
    """How many events there are in each tick that has any. The earliest ticks may be counted as one."""

    ticks: Array = empty(np.float64)
    counts: Array = empty(np.float64)

    @classmethod
    def joined(cls, timelines: Sequence[Self]) -> Self:
        ticks, places = np.unique(np.concatenate([each.ticks for each in timelines]), return_inverse=True)
        first = max(len(ticks) - _MOST_TICKS, 0)
        counts = np.bincount(np.maximum(places - first, 0), np.concatenate([each.counts for each in timelines]))
        return cls(ticks[first:], counts)

    def present(self) -> float:
        """In half-lives. It is NaN if there are no events."""
        if not len(self.ticks):
            return np.nan
        times = self.ticks / _TICKS_A_HALF_LIFE
        earliest = int(np.cumsum(self.counts).searchsorted((1 - _ODD_SHARE) * self.counts.sum()))
        latest = earliest + int(np.argmax(np.diff(times[earliest:], append=np.inf) > _SILENCE))
        # The logarithm of what all events up to each time count together, seen from that time.
        volumes = np.logaddexp2.accumulate(np.log2(self.counts) + times) - times
        return float(times[: latest + 1][volumes[: latest + 1] >= volumes[earliest] - 1][-1])


class TokenTimes:
    """The time of each of a shard's tokens, in half-lives, or NaN if it has none."""

    def __init__(self, half_life: float) -> None:
        self._half_life = half_life
        self._times = ScratchArray(np.float64)
        self.timeline = Timeline()

    def append(self, seconds: pa.Array | None, wanted: Array) -> None:
        """`seconds` has a list for each row, if the rows are events. `wanted` has a flag for each of their tokens."""
        if seconds is None:
            self._times.append(np.full(np.count_nonzero(wanted), np.nan))
            return
        times = seconds.flatten().to_numpy()[wanted] / self._half_life
        self._times.append(times)
        added = Timeline(*np.unique(np.ceil(times * _TICKS_A_HALF_LIFE), return_counts=True))
        self.timeline = Timeline.joined([self.timeline, added])

    def recency(self, present: float) -> Array:
        """What each token counts: 1 if it has no time, or a later one than `present`. Nothing can be appended after."""
        times = self._times.mapped()
        weights = ScratchArray(np.float32)
        for start in range(0, len(times), _EVENTS_A_PASS):
            weights.append(np.exp2(np.fmin(times[start : start + _EVENTS_A_PASS] - present, 0)))
        return weights.mapped()
