"""Counting keys, exactly or in bounded memory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, empty, grown
from raysgns.kernels.text.counting import count_numbers
from raysgns.threaded import ALONE, Threads
from raysgns.vocab.index import KeyIndex
from raysgns.vocab.parts import Places

_OWN_COUNTS = 1 << 16  # that a thread keeps to itself
_TOKENS_A_TASK = 1 << 20  # or more
_TASKS_A_THREAD = 4


def counter_capacity(max_vocab_size: int | None) -> int | None:
    """How many keys are counted at a time, to choose `max_vocab_size` among."""
    return None if max_vocab_size is None else max(4 * max_vocab_size, 1 << 16)


def count_tokens(read: Callable[[slice], Array], places: Sequence[slice], size: int, threads: Threads) -> Array:
    """How often each number under `size` occurs in what `read` gives for all the `places`."""
    counts = np.zeros(size, np.int64)
    own_size = min(size, _OWN_COUNTS)

    def count(places: Sequence[slice]) -> Array:
        own = np.zeros(own_size + 1, np.int64)
        for numbers in map(read, places):
            count_numbers(numbers, own, counts, np.empty(len(numbers), np.int32))
        return own[:-1]

    tokens = sum(place.stop - place.start for place in places)
    tasks = min(tokens // _TOKENS_A_TASK + 1, _TASKS_A_THREAD * threads.count)
    for own in threads.each(count, (places[first::tasks] for first in range(tasks))):
        counts[:own_size] += own
    return counts


@dataclass(frozen=True)
class Tally:
    """A counter's contents, as they travel."""

    keys: pa.Array
    counts: Array
    residuals: Array
    error: int = 0

    def take(self, places: Places, threads: Threads = ALONE) -> "Tally":
        keys, counts, residuals = (threads.take(values, places) for values in (self.keys, self.counts, self.residuals))
        return Tally(keys, counts, residuals, self.error)


class KeyCounter:
    """A mergeable Misra-Gries summary. Until it is pruned it is an exact count.

    `residuals` are the counters of Misra and Gries, from which pruning subtracts. `counts` are
    what has been seen of each key since it last entered, and never fall. A key's true count lies
    between its count and that plus `error`, and `error` is at most tokens / (capacity + 1).
    """

    def __init__(self, key_type: pa.DataType, threads: Threads = ALONE) -> None:
        self._threads = threads
        self.index = KeyIndex(key_type)
        self.error = 0
        self._counts = empty(np.int64)
        self._residuals = empty(np.int64)

    @property
    def counts(self) -> Array:
        return self._counts[: len(self.index)]

    @property
    def residuals(self) -> Array:
        return self._residuals[: len(self.index)]

    def add(self, tally: Tally) -> Array:
        """Merges in a tally, and returns its keys' numbers."""
        numbers = self.index.add(tally.keys, self._threads)
        self._counts = grown(self._counts, len(self.index))
        self._residuals = grown(self._residuals, len(self.index))

        def add_up(at: slice) -> None:
            places = numbers[at].astype(np.intp)
            self._counts[places] += tally.counts[at]
            self._residuals[places] += tally.residuals[at]

        self._threads.ranges(add_up, len(numbers))
        self.error += tally.error
        return numbers

    def prune(self, capacity: int) -> Array:
        """Lowers every residual until at most `capacity` are positive, and says which those are."""
        if len(self.index) > capacity:
            threshold = int(np.partition(self.residuals, -capacity - 1)[-capacity - 1])
            self._residuals = np.maximum(self.residuals - threshold, 0)
            self.error += threshold
        return self.residuals > 0

    def keep(self, kept: Array) -> None:
        """Forgets every key but those of a mask. They are numbered anew, in the same order."""
        self._counts, self._residuals = self.counts[kept], self.residuals[kept]
        self.index = KeyIndex.of(self.index.keys.filter(kept), self._threads)

    def tally(self) -> Tally:
        return Tally(self.index.keys, self.counts, self.residuals, self.error)
