"""Rows as they travel between several workers and their servers: 8-bit numbers, with one scale a row."""

import numpy as np
from numpy import float32 as f32

from raysgns.arrays import Array
from raysgns.kernels.jit import inlined, kernel
from raysgns.kernels.rows import FROZEN, Rows, ahead, prefetch_all
from raysgns.kernels.simd import prefetch_item

# Row i is levels[i] * scales[i], and has the sum sums[i].
Rounded = tuple[Array, Array, Array]


@inlined
def _round(values: Array, levels: Array) -> f32:
    """Returns the scale, which is NaN or infinite if any value is."""
    largest = np.int32(0)
    for k in range(len(levels)):  # magnitudes sort as their bits do, and integers' maximum is vectorised
        largest = np.int32(max(largest, np.int32(f32(values[k]).view(np.int32) & 0x7FFFFFFF)))
    scale = np.int32(largest).view(f32) / f32(127) + f32(1e-30)
    inverse = f32(1) / scale
    for k in range(len(levels)):
        levels[k] = np.int32(np.rint(values[k] * inverse))
    return scale


@kernel
def round_rows(table: Rows, frozen: Array, numbers: Array, unit: bool, rounded: Rounded) -> None:
    """With `unit`, the scales are those that give the rounded rows a length of 1."""
    levels, scales, sums = rounded
    for i in range(len(numbers)):
        prefetch_all(table.vectors[ahead(numbers, i)])
        prefetch_item(table.sums, ahead(numbers, i))
        row = levels[i]
        scales[i] = _round(table.vectors[numbers[i]], row)
        sums[i] = FROZEN if frozen[numbers[i]] else table.sums[numbers[i]]
        if unit:
            square = f32(1e-30)
            for k in range(len(row)):
                square += f32(row[k]) * f32(row[k])
            scales[i] = f32(1) / np.sqrt(square) + f32(0) * scales[i]


@kernel
def expand_rows(rounded: Rounded, slots: Array, table: Rows, kept: Rounded) -> None:
    """Fills the table's `slots`, and copies the rounded rows to `kept`, for `round_changes`."""
    levels, scales, sums = rounded
    kept_levels, kept_scales, kept_sums = kept
    for i in range(len(slots)):
        prefetch_all(table.vectors[ahead(slots, i)])
        slot = slots[i]
        row = levels[i]
        vector = table.vectors[slot]
        copy = kept_levels[i]
        scale = kept_scales[i] = scales[i]
        table.sums[slot] = kept_sums[i] = sums[i]
        for k in range(len(row)):
            vector[k] = row[k] * scale
        for k in range(len(row)):
            copy[k] = row[k]


@kernel
def round_changes(table: Rows, slots: Array, origins: Array, pulled: Rounded, change: Array, changes: Rounded) -> None:
    """Rounds what training has added to the rows as they were pulled, which is at origins[slot] in `pulled`.

    `change` is scratch space for one row.
    """
    pulled_levels, pulled_scales, pulled_sums = pulled
    levels, scales, gains = changes
    for i in range(len(slots)):
        prefetch_all(table.vectors[ahead(slots, i)])
        prefetch_all(pulled_levels[origins[ahead(slots, i)]])
        slot = slots[i]
        new = table.vectors[slot]
        old = pulled_levels[origins[slot]]
        scale = pulled_scales[origins[slot]]
        for k in range(len(change)):
            change[k] = new[k] - old[k] * scale
        scales[i] = _round(change, levels[i])
        gains[i] = table.sums[slot] - pulled_sums[origins[slot]]


@kernel
def list_moved(sums: Array, origins: Array, pulled_sums: Array, slots: Array, numbers: Array, moved: Array) -> int:
    """Fills moved[0] and moved[1] with the slots and the numbers of the rows that have trained. Returns how many."""
    count = 0
    for i in range(len(slots)):
        moved[0, count] = slots[i]
        moved[1, count] = numbers[i]
        count += sums[slots[i]] > pulled_sums[origins[slots[i]]]
    return count
