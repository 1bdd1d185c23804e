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
# A few events from a wrong clock must not make all others old. So the newest do not say what time it is if they
# are no more than this share of all, and come after a silence of this many half-lives.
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
        later = self.counts.sum() - np.cumsum(self.counts)
        silences = np.diff(self.ticks, append=np.inf)
        could_be_last = (silences > _SILENCE * _TICKS_A_HALF_LIFE) & (later <= _ODD_SHARE * self.counts.sum())
        return float(next(iter(self.ticks[could_be_last]), np.nan)) / _TICKS_A_HALF_LIFE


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
