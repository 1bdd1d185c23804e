"""A table as it is laid out for training, and the ways its rows start and travel."""

from typing import Any, NamedTuple

import numpy as np

from raysgns.arrays import CACHE_LINE_FLOATS, Array, aligned_rows
from raysgns.kernels import simd
from raysgns.kernels.hashing import scramble
from raysgns.kernels.jit import inlined, kernel

# A row whose sum is this does not move: AdaGrad's step vanishes, and adding to the sum changes
# nothing. It must be finite as a float32, since the fast inverse square root of infinity is NaN.
FROZEN = 1e30
ROWS_AHEAD = 8


class Rows(NamedTuple):
    vectors: Array  # float32 (rows, padded size), with zeros in the padding
    # float64 (rows): how much each row has trained, as its objective counts it. In float32 a
    # frequent row's sum would stop growing at 2^24 times its increment.
    sums: Array

    @classmethod
    def allocate(cls, count: int, vector_size: int) -> "Rows":
        return cls(aligned_rows(count, vector_size), np.zeros(count))


@inlined
def prefetch_row(table: Rows, slot: int, vector_size: int) -> None:
    simd.prefetch_item_to_write(table.sums, slot)
    for column in range(0, vector_size, CACHE_LINE_FLOATS):
        simd.keep_rolled()
        simd.prefetch(simd.row(table.vectors, slot), column)


@inlined
def ahead(slots: Array, at: int) -> int:
    """The slot that a loop over scattered rows will soon come to."""
    return slots[min(at + ROWS_AHEAD, len(slots) - 1)]


@inlined
def prefetch_all(row: Array) -> None:
    for column in range(0, len(row), 4 * CACHE_LINE_FLOATS // row.itemsize):
        simd.keep_rolled()
        simd.prefetch_item(row, column)
    simd.prefetch_item(row, len(row) - 1)


@inlined
def add_row(target: object, source: object, factor: Any, width: int) -> None:
    """Both rows are addresses, from `simd.row`."""
    for column in range(0, width, simd.LANES):
        simd.keep_rolled()
        simd.store(target, column, simd.fma(simd.load(source, column), np.float32(factor), simd.load(target, column)))


@inlined
def scale_row(target: object, source: object, factor: Any, width: int) -> None:
    for column in range(0, width, simd.LANES):
        simd.keep_rolled()
        simd.store(target, column, simd.load(source, column) * np.float32(factor))


@inlined
def dot_rows(left: object, right: object, width: int) -> Any:
    products = simd.zeros(left)
    for column in range(0, width, simd.LANES):
        simd.keep_rolled()
        products = simd.fma(simd.load(left, column), simd.load(right, column), products)
    return simd.total(products)


@inlined
def normalise(vector: Array) -> None:
    square = np.float32(0)
    for k in range(len(vector)):
        square += vector[k] * vector[k]
    scale = np.float32(1) / np.sqrt(square)
    for k in range(len(vector)):
        vector[k] *= scale


@inlined
def distance_covered(before: float, gain: float, is_adagrad: bool) -> float:
    """How far steps that added `gain` to a row's sum have carried it. AdaGrad's shrink as the sum grows."""
    return float(gain / (np.sqrt(before + gain) + np.sqrt(before))) if is_adagrad else gain


@kernel
def randomise(
    vectors: Array, slots: Array, hashes: Array, seed: int, vector_size: int, limit: float, unit: bool
) -> None:
    """Makes rows uniform in ±limit, then of unit length if asked. A row depends on its hash and the seed alone."""
    for i in range(len(slots)):
        vector, stream = vectors[slots[i]], scramble(seed, hashes[i])
        for k in range(vector_size):
            vector[k] = ((scramble(stream, k) >> np.uint64(40)) + 0.5 - 2**23) * (limit / 2**23)
        if unit:
            normalise(vector)


@kernel
def copy_rows(source: Array, taken: Array, target: Array, placed: Array) -> None:
    """target[placed] = source[taken], where one of the tables may have padding that the other lacks."""
    for i in range(len(taken)):
        prefetch_all(source[ahead(taken, i)])
        prefetch_all(target[ahead(placed, i)])
        old, new = source[taken[i]], target[placed[i]]
        for k in range(min(len(old), len(new))):
            new[k] = old[k]


@kernel
def assign_slots(rows: Array, slot_by_row: Array, listed: Array, count: int, slots: Array) -> int:
    """Appends the new ones of `rows` to the first `count` of `listed`, and returns its new length.

    slots[i] becomes the place of rows[i] in `listed`. `slot_by_row` holds those places plus one.
    """
    for i in range(len(rows)):
        row = np.uint32(rows[i])
        if slot_by_row[row] == 0:
            listed[count] = row
            count += 1
            slot_by_row[row] = count
        slots[i] = slot_by_row[row] - 1
    return count


@kernel
def note_leg(slots: Array, leg: int, first: Array, last: Array) -> None:
    """Widens the range of legs that use each of the slots."""
    for i in range(len(slots)):
        slot = np.uint32(slots[i])
        first[slot] = min(first[slot], leg)
        last[slot] = max(last[slot], leg)


@kernel
def group_rows(rows: Array, legs: Array, trip_of_leg: Array, servers: int, sorting: Array, ends: Array) -> None:
    """Sorts rows by trip and then by server. `ends` has a zero for each group and one more.

    sorting[0] gets their sorted places, sorting[1] their numbers on their servers, and sorting[2] where each has gone.
    """
    for i in range(len(rows)):
        ends[trip_of_leg[legs[i]] * servers + np.uint32(rows[i]) % np.uint32(servers) + 1] += 1
    for group in range(1, len(ends)):
        ends[group] += ends[group - 1]
    for i in range(len(rows)):
        group = trip_of_leg[legs[i]] * servers + np.uint32(rows[i]) % np.uint32(servers)
        sorting[0, ends[group]] = i
        sorting[1, ends[group]] = np.uint32(rows[i]) // np.uint32(servers)
        sorting[2, i] = ends[group]
        ends[group] += 1
