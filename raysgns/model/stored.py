"""The rows of a stored table, read only when they are asked for."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from raysgns.arrays import Array
from raysgns.errors import ModelError

DTYPES = ("float32", "float16", "int8")


class VectorSource(Protocol):
    """A table's vectors, in the order of its keys."""

    vector_size: int

    def take(self, places: Array | slice) -> Array:
        """A copy of some of them."""

    def whole(self) -> Array:
        """All of them, which must not be changed."""


class StoredRows:
    """Chosen rows of a table that is stored in parts, in a chosen order."""

    def __init__(self, parts: Sequence[Array], rows: Array) -> None:
        self._parts = parts
        self._rows = rows
        self.vector_size = int(parts[0].shape[1])

    def take(self, places: Array | slice) -> Array:
        rows = self._rows[places]
        if len(self._parts) == 1:
            return np.asarray(self._parts[0]).take(rows, axis=0)
        taken = np.empty((len(rows), self.vector_size), np.float32)
        for number, part in enumerate(self._parts):
            here = rows % len(self._parts) == number
            taken[here] = part[rows[here] // len(self._parts)]
        return taken

    def whole(self) -> Array:
        """All of them: the stored table itself if it is in this order, and otherwise a copy."""
        if len(self._parts) == 1 and np.array_equal(self._rows, np.arange(len(self._rows))):
            return self._parts[0][: len(self._rows)]
        return self.take(slice(None))


class NarrowRows:
    """Rows of any of DTYPES, which are widened only as they are taken. Those of int8 have `scales`."""

    def __init__(self, values: Array, scales: Array | None) -> None:
        self.values = values
        self._scales = scales
        self.vector_size = int(values.shape[1])

    def take(self, places: Array | slice) -> Array:
        taken = self.values[places].astype(np.float32)
        if self._scales is not None:
            taken *= self._scales[places, None]
        return taken

    def whole(self) -> Array:
        return self.values if self.values.dtype == np.float32 else self.take(slice(None))


def narrowed(vectors: Array, dtype: str) -> tuple[Array, Array | None]:
    """The values and the scales of NarrowRows. With int8, the largest number of each row becomes 127."""
    if dtype == "int8":
        scales = (np.abs(vectors).max(axis=1) / 127).astype(np.float32)
        return np.rint(vectors / np.where(scales > 0, scales, 1)[:, None]).astype(np.int8), scales
    if dtype == "float16" and np.abs(vectors).max(initial=0) > np.finfo(np.float16).max:
        raise ModelError("The table has numbers beyond 65,504, which float16 cannot hold. Choose another dtype.")
    return vectors.astype(dtype, copy=False), None


class SummedRows:
    """The sums of two tables' rows."""

    def __init__(self, first: VectorSource, second: VectorSource) -> None:
        self._first = first
        self._second = second
        self.vector_size = first.vector_size

    def take(self, places: Array | slice) -> Array:
        taken = self._first.take(places)
        taken += self._second.take(places)
        return taken

    def whole(self) -> Array:
        return self.take(slice(None))
