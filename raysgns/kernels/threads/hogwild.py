"""The one deliberate data race.

A worker's threads read and write the same tables with no lock (Hogwild). Two of them seldom hold
the same rare row at once, and when they do, one small step is lost. The most frequent rows are
different: every thread writes them all the time, and their cache lines would never settle. So each
thread trains a private copy of those, and adds its changes to the shared rows now and then.
"""

from typing import NamedTuple

import numpy as np

from raysgns.arrays import Array, aligned_rows
from raysgns.kernels import simd
from raysgns.kernels.jit import inlined, kernel
from raysgns.kernels.rows import Rows, ahead, distance_covered, normalise, prefetch_row
from raysgns.kernels.simd import LANES, fma

# The power method starts from the sum of so many of the most frequent rows.
_STARTING_ROWS = 8


class Copies(NamedTuple):
    """What a thread knows of its copies of one table's hot rows."""

    offset: int  # the slot of the first
    before: Rows  # the copies as they were last refreshed
    steepest: Array  # (2, width): the direction that the power method has found, and its image

    @classmethod
    def allocate(cls, offset: int, count: int, vector_size: int) -> "Copies":
        return cls(offset, Rows.allocate(count, vector_size), aligned_rows(2, vector_size))


class Sharing(NamedTuple):
    """What sharing needs to know of the objective."""

    on_sphere: bool
    is_adagrad: bool


@inlined
def _add_change(table: Rows, slot: int, private: int, before: Array, i: int, share: float) -> None:
    row = simd.row(table.vectors, slot)
    for column in range(0, table.vectors.shape[1], LANES):
        simd.keep_rolled()
        change = simd.load(simd.row(table.vectors, private), column) - simd.load(simd.row(before, i), column)
        simd.store(row, column, fma(change, np.float32(share), simd.load(row, column)))


@inlined
def _refresh(table: Rows, slot: int, private: int, before: Array, i: int, steepest: Array, weight: float) -> None:
    """Copies the shared row, and adds its weighted term to the power method's image."""
    old = simd.row(before, i)
    along = simd.zeros(old)
    for column in range(0, table.vectors.shape[1], LANES):
        simd.keep_rolled()
        values = simd.load(simd.row(table.vectors, slot), column)
        simd.store(simd.row(table.vectors, private), column, values)
        simd.store(old, column, values)
        along = fma(values, simd.load(simd.row(steepest, 0), column), along)
    factor = simd.total(along) * np.float32(weight)
    image = simd.row(steepest, 1)
    for column in range(0, table.vectors.shape[1], LANES):
        simd.keep_rolled()
        simd.store(image, column, fma(simd.load(old, column), factor, simd.load(image, column)))


@kernel
def share_changes(table: Rows, shared: Array, copies: Copies, damping: float, sharing: Sharing) -> None:
    """Adds a thread's changes to the shared rows, and refreshes its copies.

    Row shared[i] has its private copy at copies.offset + i. The further that other threads have
    moved a row since that was refreshed, the less of a change is kept: they have covered the same
    ground, and the plain sum of many threads would overshoot.

    The rows' second moment times steepest[0] is added to steepest[1], for the power method.
    """
    offset, before, steepest = copies
    scale = 0.5 / np.sqrt(len(shared) + 1)
    for i in range(len(shared)):
        prefetch_row(table, ahead(shared, i), table.vectors.shape[1])
        slot = shared[i]
        private = offset + i
        gain = table.sums[private] - before.sums[i]
        if gain > 0:
            others = max(table.sums[slot] - before.sums[i], 0.0)
            share = np.exp(-damping * distance_covered(before.sums[i], others, sharing.is_adagrad)) if others else 1.0
            _add_change(table, slot, private, before.vectors, i, share)
            if sharing.on_sphere:
                normalise(table.vectors[slot])
            table.sums[slot] += gain
        weight = scale / np.sqrt(i + 1)  # about the row's share of the windows, after subsampling
        _refresh(table, slot, private, before.vectors, i, steepest, weight)
        table.sums[private] = before.sums[i] = table.sums[slot]


@inlined
def _length(vector: Array) -> float:
    square = 0.0
    for k in range(len(vector)):
        square += vector[k] * vector[k]
    return float(np.sqrt(square))


@kernel
def share_copies(table: Rows, hot: Array, copies: Copies, damping: float, sharing: Sharing) -> float:
    """Shares a thread's changes, and returns its estimate of the largest eigenvalue of the rows' second moment."""
    direction = copies.steepest[0]
    image = copies.steepest[1]
    scale = 1 / (_length(direction) + 1e-20)
    for k in range(len(direction)):
        direction[k] *= scale
        image[k] = 0
    share_changes(table, hot, copies, damping, sharing)
    for k in range(len(direction)):
        direction[k] = image[k] + direction[k] * 1e-6
    return _length(image)


@inlined
def fill_copies(table: Rows, hot: Array, copies: Copies, sharing: Sharing) -> float:
    """As `share_copies`, for a thread that has not trained yet."""
    for i in range(len(hot)):
        copies.before.sums[i] = np.inf  # it has gained nothing, so that sharing only fills it
    for k in range(copies.steepest.shape[1]):
        copies.steepest[0, k] = 0
        for i in range(min(len(hot), _STARTING_ROWS)):
            copies.steepest[0, k] += table.vectors[hot[i], k]
    return share_copies(table, hot, copies, 0.0, sharing)
