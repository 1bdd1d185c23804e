"""Keys whose vectors are made of pieces. docs/algorithms.md has the formulas.

A key's row is *composed* in place, trained through many windows as any other, and its change is
then *spread* over its pieces and its own row. So a piece is touched once a lap, not once a pair.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32 as f32

from raysgns.arrays import Array
from raysgns.kernels import simd
from raysgns.kernels.jit import inlined, kernel
from raysgns.kernels.rows import Rows, add_row, prefetch_row
from raysgns.kernels.simd import LANES

# Pieces that take less than this between them are frozen, and the key's own row must learn alone.
_FROZEN_SHARE = 1e-9


class Pieces(NamedTuple):
    """The key with id k has the rows slots[offsets[k]:offsets[k + 1]]."""

    offsets: Array
    slots: Array
    weights: Array  # float32 by id: of each of its pieces, counting those that have no row


class Lap(NamedTuple):
    """Some keys, and what their rows were before they were trained."""

    ids: Array
    slots: Array
    own: Array
    composed: Rows
    brakes: Array  # float32 by a piece's slot, and shared by all threads


@inlined
def _prefetch_bag(table: Rows, pieces: Pieces, lap: Lap, at: int) -> None:
    key = lap.ids[min(at, len(lap.ids) - 1)]
    for piece in range(pieces.offsets[key], pieces.offsets[key + 1]):
        prefetch_row(table, pieces.slots[piece], table.vectors.shape[1])


@inlined
def _copy(target: object, source: object, width: int) -> None:
    for column in range(0, width, LANES):
        simd.store(target, column, simd.load(source, column))


@kernel
def compose(words: Rows, table: Rows, pieces: Pieces, lap: Lap) -> None:
    width = words.vectors.shape[1]
    for i in range(len(lap.ids)):
        _prefetch_bag(table, pieces, lap, i + 1)
        key, row = lap.ids[i], simd.row(words.vectors, lap.slots[i])
        _copy(simd.row(lap.own, i), row, width)
        for piece in range(pieces.offsets[key], pieces.offsets[key + 1]):
            add_row(row, simd.row(table.vectors, pieces.slots[piece]), pieces.weights[key], width)
        _copy(simd.row(lap.composed.vectors, i), row, width)
        lap.composed.sums[i] = words.sums[lap.slots[i]]


@kernel
def credit(words: Rows, table: Rows, pieces: Pieces, lap: Lap, damping: float) -> None:
    """Adds what each key has gained to its pieces' sums. All do so before any piece moves, so each is braked by all."""
    for i in range(len(lap.ids)):
        key, before, after = lap.ids[i], lap.composed.sums[i], words.sums[lap.slots[i]]
        covered = min(damping * (np.sqrt(after) - np.sqrt(before)), 1.0)  # of the way to where its windows want it
        for piece in range(pieces.offsets[key], pieces.offsets[key + 1]):
            table.sums[pieces.slots[piece]] += after - before
            lap.brakes[pieces.slots[piece]] += covered * np.sqrt(after)


@kernel
def spread(words: Rows, table: Rows, pieces: Pieces, lap: Lap) -> None:
    """fastText gives every row the key's whole change. A piece that other keys share takes less, as AdaGrad would."""
    width = words.vectors.shape[1]
    for i in range(len(lap.ids)):
        _prefetch_bag(table, pieces, lap, i + 1)
        key, row, total = lap.ids[i], simd.row(words.vectors, lap.slots[i]), words.sums[lap.slots[i]]
        change = simd.row(lap.composed.vectors, i)  # negated
        add_row(change, row, -1, width)
        _copy(row, simd.row(lap.own, i), width)
        if total == lap.composed.sums[i]:  # it is frozen, or was subsampled away
            continue
        taken = 0.0
        for piece in range(pieces.offsets[key], pieces.offsets[key + 1]):
            slot = pieces.slots[piece]
            share = np.sqrt(total) / max(np.sqrt(table.sums[slot]) + lap.brakes[slot], np.sqrt(total))
            add_row(simd.row(table.vectors, slot), change, -share, width)
            taken += share
        add_row(row, change, -pieces.weights[key] if taken > _FROZEN_SHARE else f32(-1), width)
