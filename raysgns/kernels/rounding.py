"""Rows as they travel between several workers and their servers: 8-bit numbers, with one scale a row."""

import numpy as np
from numpy import float32 as f32

from raysgns.arrays import Array
from raysgns.kernels.jit import inlined, kernel
from raysgns.kernels.rows import ahead, prefetch_all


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
def round_rows(vectors: Array, slots: Array, unit: bool, levels: Array, scales: Array) -> None:
    """With `unit`, the scales are those that give the rounded rows a length of 1."""
    for i in range(len(slots)):
        prefetch_all(vectors[ahead(slots, i)])
        row = levels[i]
        scales[i] = _round(vectors[slots[i]], row)
        if unit:
            square = f32(1e-30)
            for k in range(len(row)):
                square += f32(row[k]) * f32(row[k])
            scales[i] = f32(1) / np.sqrt(square) + f32(0) * scales[i]


@kernel
def expand_rows(levels: Array, scales: Array, vectors: Array, slots: Array) -> None:
    for i in range(len(slots)):
        prefetch_all(vectors[ahead(slots, i)])
        row, vector, scale = levels[i], vectors[slots[i]], scales[i]
        for k in range(len(row)):
            vector[k] = row[k] * scale


@kernel
def keep_levels(levels: Array, kept: Array, slots: Array) -> None:
    """kept[slots] = levels"""
    for i in range(len(slots)):
        old, new = levels[i], kept[slots[i]]
        for k in range(len(old)):
            new[k] = old[k]


@kernel
def round_changes(
    vectors: Array, slots: Array, pulled: Array, pulled_scales: Array, change: Array, levels: Array, scales: Array
) -> None:
    """Rounds what training has added to the rows as they were pulled. `change` is scratch space for one."""
    for i in range(len(slots)):
        prefetch_all(vectors[ahead(slots, i)])
        prefetch_all(pulled[ahead(slots, i)])
        new, old, scale = vectors[slots[i]], pulled[slots[i]], pulled_scales[slots[i]]
        for k in range(len(change)):
            change[k] = new[k] - old[k] * scale
        scales[i] = _round(change, levels[i])
