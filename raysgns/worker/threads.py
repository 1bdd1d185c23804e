"""Training one block on all of a worker's threads."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from raysgns.arrays import Array
from raysgns.kernels.hogwild import share_changes
from raysgns.kernels.rows import Rows
from raysgns.kernels.windows import Epoch, Slots, Windows, draw_windows
from raysgns.objectives.base import KEY_TABLES, Objective, Tables
from raysgns.protocol.messages import Block
from raysgns.protocol.placement import HOT_ROWS

# Threads take this many tokens at a time, and share their private rows after each stretch.
STRETCH_TOKENS = 16_384
# Each thread takes at least so many, or most of a small block would be trained at once, from rows that are out of date.
_FEWEST_STRETCHES = 4
# Sharing the hot rows costs more than training a shorter stretch, so a small block gets fewer threads.
_SHORTEST_STRETCH = 512


def places(epoch: Epoch, start: int, stop: int) -> tuple[int, int]:
    """The range of `epoch.order` that holds the positions start:stop."""
    return int(epoch.ends.searchsorted(start, "right")), int(epoch.ends.searchsorted(stop)) + 1


class PrivateCopies:
    """One thread's copies of the hot rows, which start at the slot `offset`."""

    def __init__(self, objective: Objective, tables: Tables, hot: Array, offset: int) -> None:
        self._objective, self._tables, self._hot, self._offset = objective, tables, hot, offset
        self._before = {name: Rows.allocate(len(hot), objective.settings.vector_size) for name in KEY_TABLES}
        self._steepest = {name: np.zeros((2, rows.vectors.shape[1]), np.float32) for name, rows in self._before.items()}
        self._eigenvalues = dict.fromkeys(KEY_TABLES, 0.0)
        for name, rows in self._before.items():
            rows.sums[:] = np.inf  # they have gained nothing, so that sharing them only fills them
            self._steepest[name][0] = tables[name].vectors[hot[:8]].sum(axis=0)
        self.share(0.0)

    def share(self, rate: float) -> None:
        for name, other in zip(KEY_TABLES, reversed(KEY_TABLES), strict=True) if len(self._hot) else ():
            steepest, on_sphere = self._steepest[name], self._objective.on_sphere
            steepest[0] /= np.linalg.norm(steepest[0]) + 1e-20
            damping = self._objective.damping(rate, self._eigenvalues[other])
            share_changes(self._tables[name], self._hot, self._offset, self._before[name], damping, on_sphere, steepest)
            self._eigenvalues[name] = float(np.linalg.norm(steepest[1]))
            steepest[:] = steepest[1] + steepest[0] * 1e-6, np.zeros_like(steepest[1])


def load_kernels(objective: Objective) -> None:
    """Trains on nothing, which compiles the largest kernels or loads them from the cache."""
    tables = {name: Rows.allocate(1, objective.settings.vector_size) for name in objective.tables}
    windows, none, positions = Windows.allocate(1, 1, objective.drawing), np.zeros(1, np.int32), np.zeros(1, np.int64)
    for stage in objective.stages().values():
        stage.stepper(tables)(windows, 0, (0.0, 0.0))
    epoch = Epoch(none, positions, positions, positions, none.view(np.uint32), 1, 0)
    draw_windows(epoch, Slots(none, none, none, 0, 0), (0, 0), 0, 0, objective.drawing, 0, windows)


def run_side_by_side(threads: Sequence[Iterator[tuple[float, float]]]) -> list[tuple[float, float]]:
    """Runs each to its end, and returns all that they yield. A benchmark puts a fixed order in its place."""
    with ThreadPoolExecutor(len(threads)) as pool:
        others = [pool.submit(lambda steps: list(steps), thread) for thread in threads[1:]]
        return [*threads[0], *(result for other in others for result in other.result())]


def train_block(
    objective: Objective, tables: Tables, epoch: Epoch, slots: Slots, frequent: Array, block: Block, threads: int
) -> tuple[float, float]:
    """Returns (loss, its terms). `frequent` lists slots that both key tables have, most frequent first."""
    hot = frequent[: HOT_ROWS if threads > 1 else 0].astype(np.int64)
    if len(hot):
        alias = np.arange(max(len(tables[name].sums) for name in KEY_TABLES), dtype=np.int32)
        alias[hot] = np.arange(len(hot))
        slots = slots._replace(by_id=alias.take(slots.by_id), negatives=alias.take(slots.negatives), hot=len(hot))
    length = block.stop - block.start
    working = min(threads, max(length // (_SHORTEST_STRETCH * _FEWEST_STRETCHES), 1))
    stretch = STRETCH_TOKENS if working == 1 else min(STRETCH_TOKENS, length // (_FEWEST_STRETCHES * working))
    starts = itertools.count(block.start, stretch)  # shared: taking its next value is atomic

    def work(thread: int) -> Iterator[tuple[float, float]]:
        offset, step = thread * HOT_ROWS, objective.stepper(tables)
        windows = Windows.allocate(stretch, epoch.window, objective.drawing)
        copies = PrivateCopies(objective, tables, hot, offset)
        while (start := next(starts)) < block.stop:
            stop = min(start + stretch, block.stop)
            count = draw_windows(
                epoch, slots, places(epoch, start, stop), start, stop, objective.drawing, offset, windows
            )
            yield step(windows, count, (block.rate_at(start), block.rate_at(stop)))
            copies.share(block.rate_at(stop))

    results = run_side_by_side([work(thread) for thread in range(working)])
    return sum(loss for loss, _ in results), sum(terms for _, terms in results)
