"""Merging the changes that several workers made to the same rows. docs/algorithms.md derives the rule.

Everything goes row by row, so a row's result does not depend on which server holds it or on what
else that server holds. A BLAS product would vary with the shape of its operands.
"""

from typing import NamedTuple

import numpy as np

from raysgns.arrays import Array
from raysgns.kernels.jit import inlined, kernel
from raysgns.kernels.rows import Rows, normalise


class Folded(NamedTuple):
    """Sums over a round's pushes, with one item for each row that any of them moved."""

    slots: Array  # the row's place in the server's table
    changes: Array  # float32 (rows, vector size)
    distances: Array  # Σp, where p is how far a worker moved the row
    squares: Array  # Σp²
    gains: Array  # what the workers added to the row's sum


@kernel
def fold(
    folded: Folded, count: int, places: Array, slots: Array, changes: Array, distances: Array, gains: Array
) -> int:
    """Adds one push to the first `count` items of `folded`, and returns their new number.

    places[slot] is one more than the slot's item in `folded`, or 0 if it has none.
    """
    for i in range(len(slots)):
        is_new = places[slots[i]] == 0
        if is_new:
            folded.slots[count] = slots[i]
            folded.distances[count] = folded.squares[count] = folded.gains[count] = 0
            count += 1
            places[slots[i]] = count
        place = places[slots[i]] - 1
        summed, change = folded.changes[place], changes[i]
        for k in range(len(change)):
            summed[k] = change[k] if is_new else summed[k] + change[k]
        folded.distances[place] += distances[i]
        folded.squares[place] += distances[i] ** 2
        folded.gains[place] += gains[i]
    return count


@inlined
def _kept_share(curvature: float, one: float, together: float) -> float:
    """φ(c·together) / φ(c·one), with φ(x) = (1 - e^-x) / x."""
    x, y = curvature * together + 1e-9, curvature * one + 1e-9
    return np.expm1(-x) * y / (np.expm1(-y) * x)


@kernel
def merge_in_bowl(table: Rows, folded: Folded, count: int, curvatures: Array, directions: Array) -> None:
    """curvatures[k + 1] belongs to the unit vector directions[k], and curvatures[0] to all other directions."""
    for i in range(count):
        slot, change = folded.slots[i], folded.changes[i]
        row, before = table.vectors[slot], table.sums[slot]
        table.sums[slot] += folded.gains[i]
        rest = 1.0
        if folded.squares[i] < folded.distances[i] ** 2 * (1 - 1e-9):  # more than one worker moved it
            one = folded.squares[i] / folded.distances[i]
            together = folded.gains[i] / (np.sqrt(table.sums[slot]) + np.sqrt(before))
            most = min(1.0, together / folded.distances[i])
            rest = most * _kept_share(curvatures[0], one, together)
            for d in range(len(directions)):
                direction, along = directions[d], np.float32(0)
                for k in range(len(change)):
                    along += change[k] * direction[k]
                along *= np.float32(most * _kept_share(curvatures[d + 1], one, together) - rest)
                for k in range(len(change)):
                    row[k] += along * direction[k]
        for k in range(len(change)):
            row[k] += np.float32(rest) * change[k]


@kernel
def merge_on_sphere(table: Rows, folded: Folded, count: int, curvature: float) -> None:
    for i in range(count):
        slot, change = folded.slots[i], folded.changes[i]
        row = table.vectors[slot]
        share = np.float32(_kept_share(curvature, folded.squares[i] / folded.distances[i], folded.distances[i]))
        for k in range(len(change)):
            row[k] += share * change[k]
        normalise(row)
        table.sums[slot] += folded.gains[i]
