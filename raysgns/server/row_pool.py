"""The rows of one part of the catalogue, numbered from 0, and which of them are free."""

import numpy as np

from raysgns.arrays import Array, empty


class RowPool:
    def __init__(self, count: int = 0, taken: Array | None = None) -> None:
        is_free = np.ones(count, bool)
        is_free[empty(np.int32) if taken is None else taken] = False
        self.count, self.free = count, np.flatnonzero(is_free).astype(np.int32)

    def take(self, count: int) -> Array:
        """The lowest free rows, and new ones when those have run out."""
        reused, self.free = self.free[:count], self.free[count:]
        added = np.arange(self.count, self.count + count - len(reused), dtype=np.int32)
        self.count += len(added)
        return np.concatenate([reused, added])

    def give_back(self, rows: Array) -> None:
        self.free = np.sort(np.concatenate([self.free, rows]))
