"""The one deliberate data race.

A worker's threads read and write the same tables with no lock (Hogwild). Two of them seldom hold
the same rare row at once, and when they do, one small step is lost. The most frequent rows are
different: every thread writes them all the time, and their cache lines would never settle. So each
thread trains a private copy of those, and adds its changes to the shared rows now and then.
"""

import numpy as np

from raysgns.arrays import Array
from raysgns.kernels.jit import kernel
from raysgns.kernels.rows import Rows, normalise


@kernel
def share_changes(
    table: Rows, shared: Array, offset: int, before: Rows, damping: float, on_sphere: bool, steepest: Array
) -> None:
    """Adds a thread's changes to the shared rows, and refreshes its copies.

    Row shared[i] has its private copy at offset + i, and `before` holds that copy as it was last
    refreshed. The further that other threads have moved a row since, the less of a change is
    kept: they have covered the same ground, and the plain sum of many threads would overshoot.

    The rows' second moment times steepest[0] is added to steepest[1], for the power method.
    """
    direction, image, scale = steepest[0], steepest[1], 0.5 / np.sqrt(len(shared) + 1)
    for i in range(len(shared)):
        slot, private = shared[i], offset + i
        row, copy, old = table.vectors[slot], table.vectors[private], before.vectors[i]
        gain = table.sums[private] - before.sums[i]
        if gain > 0:
            now, then = table.sums[slot], before.sums[i]
            distance = now - then if on_sphere else np.sqrt(now) - np.sqrt(then)
            share = np.float32(np.exp(-damping * max(distance, 0.0)))
            for k in range(len(row)):
                row[k] += share * (copy[k] - old[k])
            if on_sphere:
                normalise(row)
            table.sums[slot] += gain
        along = np.float32(0)
        for k in range(len(row)):
            copy[k] = old[k] = row[k]
        for k in range(len(row)):
            along += old[k] * direction[k]
        along *= np.float32(scale / np.sqrt(i + 1))  # about the row's share of the windows, after subsampling
        for k in range(len(row)):
            image[k] += along * old[k]
        table.sums[private] = before.sums[i] = table.sums[slot]
