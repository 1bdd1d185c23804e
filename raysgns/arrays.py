"""Array helpers that every layer shares."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]

CACHE_LINE_FLOATS = 16


def padded_size(vector_size: int) -> int:
    """Floats in a row that fills whole cache lines, and so whole SIMD vectors of any width."""
    return -(-vector_size // CACHE_LINE_FLOATS) * CACHE_LINE_FLOATS


def aligned_rows(count: int, vector_size: int) -> Array:
    """A float32 table of zeros whose padded rows start on cache lines."""
    size = count * padded_size(vector_size)
    memory = np.zeros(size + CACHE_LINE_FLOATS, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + size].reshape(count, padded_size(vector_size))


def thread_scratch(count: int, dtype: DTypeLike) -> Array:
    """Zeros on cache lines of their own. Small arrays of two threads would share a line, and slow each other down."""
    floats = -(-count * np.dtype(dtype).itemsize // 4)
    return aligned_rows(1, floats).ravel().view(dtype)[:count]


def grown(array: Array, size: int, fill: Any = 0) -> Array:
    """`array` if it holds `size` items, or else a copy with room for them and half as many again."""
    if size <= len(array):
        return array
    larger = np.zeros((max(size, len(array) * 3 // 2), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    if fill:
        larger[len(array) :] = fill
    return larger


def sums_between(values: Array, offsets: Array) -> Array:
    """The sum of each values[offsets[i]:offsets[i + 1]]. Integers wrap round."""
    return np.diff(np.concatenate([np.zeros(1, values.dtype), np.cumsum(values)])[offsets])


def grouped(labels: Array, count: int) -> list[Array]:
    """For each label from 0 to `count`, which is at most 65,536, the places that have it."""
    ends = np.cumsum(np.bincount(labels, minlength=count))
    return np.split(np.argsort(labels.astype(np.uint16), kind="stable"), ends[:-1])  # in linear time


def empty(dtype: DTypeLike) -> Array:
    return np.empty(0, dtype)


def derive_seed(*parts: int) -> int:
    """An independent 63-bit seed for each tuple of non-negative integers."""
    return int(np.random.SeedSequence([len(parts), *parts]).generate_state(1, np.uint64)[0] >> np.uint64(1))


def other_than(keys: pa.Array, unwanted: pa.Array) -> pa.Array:
    return keys.filter(pc.invert(pc.is_in(keys, unwanted.cast(keys.type))))
