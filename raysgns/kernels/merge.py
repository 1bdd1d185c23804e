"""Merging the changes that several workers made to the same rows. docs/algorithms.md derives the rule.

Everything goes row by row, so a row's result does not depend on which server holds it or on what
else that server holds. A BLAS product would vary with the shape of its operands.

Nor does it depend on the order of the pushes, so none has to wait for another. Every term is first
rounded to a multiple of QUANTUM, and float64 adds those exactly while the sum is under 8,192.
"""

from typing import NamedTuple

import numpy as np

from raysgns.arrays import Array
from raysgns.kernels import simd
from raysgns.kernels.jit import inlined, kernel
from raysgns.kernels.rounding import Rounded
from raysgns.kernels.rows import Rows, add_row, ahead, distance_covered, dot_rows, normalise, prefetch_all
from raysgns.kernels.simd import prefetch_item

QUANTUM = 2.0**-40
# Of a row's totals. p is how far a worker moved the row, and a gain is what it added to the row's sum.
DISTANCES, SQUARES, GAINS = range(3)  # Σp, Σp² and Σgain


class Folded(NamedTuple):
    """Sums over a round's pushes, with one item for each row that any of them moved."""

    slots: Array  # the row's place in the server's table
    pushes: Array  # that moved it
    changes: Array  # float64 (rows, vector size)
    totals: Array  # float64 (rows, 3, 2). They can be large, so whole numbers and fractions are summed apart.

    @classmethod
    def allocate(cls, count: int, vector_size: int) -> "Folded":
        return cls(*np.zeros((2, count), np.int32), np.zeros((count, vector_size)), np.zeros((count, 3, 2)))

    def some(self, part: slice) -> "Folded":
        return Folded(*(column[part] for column in self))


@inlined
def _quantised(value: float) -> float:
    """Upwards, so that a row that moved has a distance."""
    return np.ceil(value / QUANTUM) * QUANTUM


@inlined
def _add(folded: Folded, place: int, total: int, value: float) -> None:
    whole = np.floor(value)
    folded.totals[place, total, 0] += whole
    folded.totals[place, total, 1] += _quantised(value - whole)


@inlined
def _total(folded: Folded, place: int, total: int) -> float:
    return folded.totals[place, total, 0] + folded.totals[place, total, 1]


@kernel
def fold(folded: Folded, old: int, places: Array, pushed: Rounded, sums: Array, is_adagrad: bool) -> None:
    """Adds one push to the items `places` of `folded`. Those from `old` on have had none before.

    `sums` are the table's.
    """
    levels, scales, gains = pushed
    for i in range(len(places)):
        prefetch_all(folded.changes[ahead(places, i)])
        prefetch_item(folded.totals[ahead(places, i)][0], 0)
        prefetch_item(sums, folded.slots[ahead(places, i)])
        place = places[i]
        is_new = place >= old
        if is_new:
            folded.pushes[place] = 0
            for total in range(3):
                folded.totals[place, total, 0] = folded.totals[place, total, 1] = 0
        summed = folded.changes[place]
        change = levels[i]
        scale = _quantised(np.float64(scales[i]))
        for k in range(len(change)):
            summed[k] = change[k] * scale + (0.0 if is_new else summed[k])
        folded.pushes[place] += 1
        gain = np.float64(gains[i])
        distance = distance_covered(sums[folded.slots[place]], gain, is_adagrad)
        _add(folded, place, DISTANCES, distance)
        _add(folded, place, SQUARES, distance**2)
        _add(folded, place, GAINS, gain)


@inlined
def _decay(x: float) -> float:
    """1 - e^-x, to nine digits. Unlike libm's, it can be vectorised: a short series for x / 1024, doubled ten times."""
    x = min(x, 40.0) / 1024
    y = x * (1 - x * (1 / 2 - x * (1 / 6 - x * (1 / 24 - x / 120))))
    for _ in range(10):
        y *= 2 - y
    return y


@inlined
def _kept_share(curvature: float, one: float, together: float) -> float:
    """φ(c·together) / φ(c·one), with φ(x) = (1 - e^-x) / x."""
    x, y = curvature * together + 1e-9, curvature * one + 1e-9
    return _decay(x) * y / (_decay(y) * x)


@kernel
def merge_in_bowl(
    table: Rows, folded: Folded, count: int, curvatures: Array, directions: Array, change: Array, shares: Array
) -> None:
    """curvatures[k + 1] belongs to the unit vector directions[k], and curvatures[0] to all other directions.

    The directions are padded as the table's rows are. `change` is scratch space for one such row, with zeros in its
    padding, and `shares` for a number for each curvature.
    """
    width = change.shape[1]
    for i in range(count):
        prefetch_all(table.vectors[ahead(folded.slots[:count], i)])
        slot = folded.slots[i]
        row = simd.row(table.vectors, slot)
        summed = folded.changes[i]
        gain = _total(folded, i, GAINS)
        before = table.sums[slot]
        table.sums[slot] += gain
        for k in range(len(summed)):
            change[0, k] = summed[k]
        rest = 1.0
        if folded.pushes[i] > 1:
            distance = _total(folded, i, DISTANCES)
            one = _total(folded, i, SQUARES) / distance
            together = distance_covered(before, gain, True)
            most = min(1.0, together / distance)
            for d in range(len(shares)):
                shares[d] = most * _kept_share(curvatures[d], one, together)
            rest = shares[0]
            for d in range(len(directions)):
                along = dot_rows(simd.row(change, 0), simd.row(directions, d), width)
                add_row(row, simd.row(directions, d), along * (shares[d + 1] - rest), width)
        add_row(row, simd.row(change, 0), rest, width)


@kernel
def merge_on_sphere(table: Rows, folded: Folded, count: int, curvature: float) -> None:
    for i in range(count):
        prefetch_all(table.vectors[ahead(folded.slots[:count], i)])
        slot, change, distance = folded.slots[i], folded.changes[i], _total(folded, i, DISTANCES)
        row = table.vectors[slot]
        share = _kept_share(curvature, _total(folded, i, SQUARES) / distance, distance) if folded.pushes[i] > 1 else 1.0
        for k in range(len(change)):
            row[k] += np.float32(share * change[k])
        normalise(row)
        table.sums[slot] += _total(folded, i, GAINS)
