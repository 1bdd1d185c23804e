"""Counting keys, exactly or in bounded memory."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, empty, grown
from raysgns.vocab.index import KeyIndex
from raysgns.vocab.parts import Places, pick


def counter_capacity(max_vocab_size: int | None) -> int | None:
    """How many keys are counted at a time, to choose `max_vocab_size` among."""
    return None if max_vocab_size is None else max(4 * max_vocab_size, 1 << 16)


@dataclass(frozen=True)
class Tally:
    """A counter's contents, as they travel."""

    keys: pa.Array
    counts: Array
    residuals: Array
    error: int = 0

    def take(self, places: Places) -> "Tally":
        return Tally(pick(self.keys, places), self.counts[places], self.residuals[places], self.error)


class KeyCounter:
    """A mergeable Misra-Gries summary. Until it is pruned it is an exact count.

    `residuals` are the counters of Misra and Gries, from which pruning subtracts. `counts` are
    what has been seen of each key since it last entered, and never fall. A key's true count lies
    between its count and that plus `error`, and `error` is at most tokens / (capacity + 1).
    """

    def __init__(self, key_type: pa.DataType) -> None:
        self.index = KeyIndex(key_type)
        self.error = 0
        self._counts, self._residuals = empty(np.int64), empty(np.int64)

    @property
    def counts(self) -> Array:
        return self._counts[: len(self.index)]

    @property
    def residuals(self) -> Array:
        return self._residuals[: len(self.index)]

    def add(self, tally: Tally) -> Array:
        """Merges in a tally, and returns its keys' numbers."""
        numbers = self.index.add(tally.keys)
        self._counts, self._residuals = grown(self._counts, len(self.index)), grown(self._residuals, len(self.index))
        self._counts[numbers] += tally.counts
        self._residuals[numbers] += tally.residuals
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
        self.index = KeyIndex.of(self.index.keys.filter(kept))

    def tally(self) -> Tally:
        return Tally(self.index.keys, self.counts, self.residuals, self.error)
