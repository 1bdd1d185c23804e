"""The adaptive unigram table (Kaji and Kobayashi 2017, Algorithm 1), updated a batch at a time."""

import numpy as np

from raysgns.arrays import Array, empty, grown
from raysgns.kernels.hashing import draw_evenly
from raysgns.kernels.text.counting import fill_runs
from raysgns.threaded import ALONE, Threads

# A table that is rebuilt at every batch has this many slots a key, whatever the weights' scale.
_REBUILT_SLOTS_A_KEY = 64
_ROWS_A_FILL = 1 << 14  # few, because the first rows have most of the slots


def keep_thresholds(counts: Array, total: int, sample: float) -> Array:
    """word2vec's chance of keeping each key in subsampling, times 2^32 - 1."""
    ratio = sample * total / np.maximum(counts, 1) if sample else np.ones(len(counts))
    return (np.minimum(np.sqrt(ratio) + ratio, 1) * (2**32 - 1)).astype(np.uint32)


def weights(counts: Array, exponent: float) -> Array:
    return np.where(counts > 0, np.maximum(counts, 1).astype(np.float64) ** exponent, 0)


def spread(rows: Array, shares: Array, slots: int, offset: float = 0.5, threads: Threads = ALONE) -> Array:
    """`slots` copies of the rows, each within one copy of its share: systematic sampling."""
    sums = np.cumsum(shares)
    ends = threads.map(lambda some: np.minimum((some / sums[-1] * slots + offset).astype(np.int64), slots), sums)
    return _runs(rows, ends, threads)


def _runs(rows: Array, ends: Array, threads: Threads) -> Array:
    """Each row, repeated up to its end."""
    runs = np.empty(ends[-1] if len(ends) else 0, np.int32)

    def fill(at: slice) -> None:
        fill_runs(rows[at].astype(np.int32), int(ends[at.start - 1]) if at.start else 0, ends[at], runs)

    threads.ranges(fill, len(rows), _ROWS_A_FILL)
    return runs


def shuffled(draws: Array, seed: int) -> Array:
    result = np.zeros_like(draws)
    draw_evenly(draws, seed, result)
    return result


def _rounded(rows: Array, amounts: Array) -> Array:
    """Rounds at random, but with one fixed dither a row, so that errors do not add up over batches."""
    turns = rows * 0.6180339887498949
    return np.asarray((amounts + (turns - np.floor(turns))).astype(np.int64))


class UnigramTable:
    """Slots that hold rows in proportion to count^exponent, kept so as the counts grow.

    Until it is full, a row has count^exponent slots. After that the table is a reservoir sample.
    `z` is the sum of count^exponent over all rows.
    """

    def __init__(
        self, capacity: int, exponent: float, slots: Array | None = None, z: float = 0, threads: Threads = ALONE
    ) -> None:
        self._capacity = capacity
        self._exponent = exponent
        self._threads = threads
        self.z = z
        self._slots = empty(np.int32) if slots is None else slots
        self._size = len(self._slots)

    @property
    def slots(self) -> Array:
        return self._slots[: self._size]

    def draw(self, count: int, seed: int) -> Array:
        """Evenly spaced slots, shuffled. A block reuses its draws, so the errors of independent ones would add up."""
        assert self._size, "the kernel checks no bounds"
        draws = np.zeros(count, np.int32)
        draw_evenly(self.slots, seed, draws)
        return draws

    def rebuild(self, counts: Array) -> None:
        """Starts again from every row's count."""
        threads = self._threads
        rows = np.arange(len(counts))
        shares = self._weights(counts)
        self.z = float(shares.sum())
        copies = threads.map(_rounded, rows, shares)
        if not self.z:
            self._slots = empty(np.int32)
        elif self._exponent <= 0:
            self._slots = spread(rows, shares, min(self._capacity, max(1 << 16, _REBUILT_SLOTS_A_KEY * len(rows))))
        elif copies.sum() < self._capacity:
            self._slots = _runs(rows, np.cumsum(copies), threads)
        else:
            self._slots = spread(rows, shares, self._capacity, threads=threads)
        self._size = len(self._slots)

    def grow(self, rows: Array, before: Array, counts: Array, random: np.random.Generator) -> None:
        """Follows the counts of `rows` from `before` to what they are in `counts`, which covers every row."""
        threads = self._threads
        old = self._weights(before)
        new = self._weights(threads.take(counts, rows))
        gains = threads.map(np.subtract, new, old)
        gain = float(gains.sum())
        self.z += gain
        if self._exponent <= 0:  # weights do not grow with the counts, so there is nothing to add
            self.rebuild(counts)
        elif self._size < self._capacity:
            copies = threads.map(lambda rows, new, old: _rounded(rows, new) - _rounded(rows, old), rows, new, old)
            size = self._size + int(copies.sum())
            if size >= self._capacity:
                self.rebuild(counts)
            else:
                added = _runs(rows, np.cumsum(copies), threads)
                if self._size:
                    self._slots = grown(self._slots, size)
                    self._slots[self._size : size] = added
                else:
                    self._slots = added
                self._size = size
        elif gain > 0:
            # The slots must be distinct: drawn with replacement, they would favour the older counts.
            replaced = random.choice(self._size, random.binomial(self._size, min(1, gain / self.z)), replace=False)
            self._slots[replaced] = spread(rows, gains, len(replaced), random.random(), threads)

    def evict(self, rows: Array, before: Array, counts: Array, random: np.random.Generator) -> None:
        """Takes out `rows`, whose counts were `before` and are now zero in `counts`."""
        self.z -= float(weights(before, self._exponent).sum())
        gone = np.zeros(len(counts), bool)
        gone[rows] = True
        holes = gone[self.slots]
        if self._size < self._capacity or not counts.any():
            self._slots = self.slots[~holes]
            self._size = len(self._slots)
        else:
            shares = weights(counts, self._exponent)
            self.slots[holes] = spread(np.arange(len(counts)), shares, int(holes.sum()), random.random())

    def _weights(self, counts: Array) -> Array:
        return self._threads.map(lambda some: weights(some, self._exponent), counts)
