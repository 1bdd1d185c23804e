"""Training one block on all of a worker's threads."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from typing import NamedTuple

import numpy as np

from raysgns.arrays import Array, empty
from raysgns.kernels.jit import address_of
from raysgns.kernels.rows import Rows
from raysgns.kernels.threads.hogwild import Copies, Sharing
from raysgns.kernels.threads.stretches import (
    FINISHED,
    PROGRESS,
    STRETCH,
    WAITING,
    Work,
    Workspace,
    next_stretch,
    train_stretches,
)
from raysgns.kernels.windows import Epoch, Slots, Windows
from raysgns.objectives.base import Objective, Tables
from raysgns.parallel import in_background
from raysgns.protocol.messages import Block
from raysgns.protocol.placement import HOT_ROWS

# Threads take up to this many tokens at a time, and share their private rows after each stretch.
STRETCH_TOKENS = 16_384
# Each thread takes at least so many, or most of a small block would be trained at once, from rows that are out of date.
_FEWEST_STRETCHES = 4
# Sharing the hot rows costs more than training a shorter stretch, so a small block gets fewer threads.
_SHORTEST_STRETCH = 512
# That a thread trains before it yields. Only a simulation of many cores wants fewer than all.
_STRETCHES_A_TURN = sys.maxsize
_TOKENS_A_HOT_ROW = 64
_FEWEST_HOT_ROWS = 128
_WATCH_SECONDS = 0.002


class Leg(NamedTuple):
    block: Block  # the part of it
    draws: slice  # its pool among the block's negatives


class Trained(NamedTuple):
    loss: float
    terms: float
    waiting_seconds: float = 0  # for rows, by the mean thread


class Supply:
    """How a block's rows come and go. These are all in place, and stay there."""

    def __init__(self) -> None:
        self.legs_arrived = np.array([sys.maxsize])

    def await_rows(self, leg: int) -> None:
        """Returns once `legs_arrived` has passed the leg."""

    def release(self, legs_trained: int) -> bool:
        """Lets the rows go that no later leg uses. Returns whether more can go before the block's end."""
        return False

    def abandon(self) -> None:
        """Wakes all that wait, with an error."""


def places(epoch: Epoch, start: int, stop: int) -> tuple[int, int]:
    """The range of `epoch.order` that holds the positions start:stop."""
    return int(epoch.ends.searchsorted(start, "right")), int(epoch.ends.searchsorted(stop)) + 1


def load_kernels(objective: Objective) -> None:
    """Trains on nothing, which compiles the largest kernels or loads them from the cache."""
    tables = {name: Rows.allocate(1, objective.settings.vector_size) for name in objective.tables}
    tokens = np.zeros(1, np.int32)
    order = np.zeros(1, np.int64)
    epoch = Epoch(tokens, np.array([0, 1]), order, order + 1, tokens.view(np.uint32), 1, 0)
    slots = Slots(tokens, tokens, empty(np.int32), 0, 0)
    for stage in objective.stages().values():
        Crew(stage, 1).train(tables, epoch, slots, tokens, [], Supply())


def run_side_by_side(threads: Sequence[Iterator[bool]], watch: Callable[[], bool], stop: Callable[[], None]) -> None:
    """Runs each to its end, and calls `watch` for as long as it asks. A simulation puts a fixed order in its place.

    The caller trains nothing itself, so that it can push rows, and hears Ctrl-C.
    """
    running: list[Future[list[bool]]] = [in_background(list, thread) for thread in threads]
    try:
        while watch() and not any(thread.done() for thread in running):
            wait(running, _WATCH_SECONDS, FIRST_EXCEPTION)
        for thread in wait(running, None, FIRST_EXCEPTION).done:
            thread.result()
    except BaseException:
        stop()
        wait(running)
        raise


class Crew:
    """A worker's training threads. Each keeps its workspace from block to block."""

    def __init__(self, objective: Objective, threads: int) -> None:
        self.objective = objective
        self.threads = threads
        self._workspaces: list[Workspace] = []

    def train(
        self, tables: Tables, epoch: Epoch, slots: Slots, frequent: Array, legs: Sequence[Leg], supply: Supply
    ) -> Trained:
        """`frequent` lists ids whose rows stay in both key tables for all the legs, most frequent first."""
        objective = self.objective.for_keys(epoch.coincidence)
        length = sum(leg.block.stop - leg.block.start for leg in legs)
        working = min(self.threads, max(length // (_SHORTEST_STRETCH * _FEWEST_STRETCHES), 1))
        longest = STRETCH_TOKENS if working == 1 else min(STRETCH_TOKENS, length // (_FEWEST_STRETCHES * working))
        stretches = _cut(epoch, legs, longest, working)
        frequent = frequent[: _hot_rows(longest, working)]
        work = Work(
            epoch=epoch,
            slots=_with_private_slots(slots, frequent, max(len(tables["words"].sums), len(tables["context"].sums))),
            drawing=objective.drawing,
            stretches=stretches,
            taken=np.zeros(1, np.int64),
            unfinished=np.bincount(stretches["leg"], minlength=len(legs)),
            legs_arrived=supply.legs_arrived,
            words=tables["words"],
            context=tables["context"],
            hot=slots.by_id[frequent].astype(np.int64),
            damping=objective.damping,
            sharing=Sharing(objective.on_sphere, objective.is_adagrad),
        )
        workspaces = self._ready(working)
        stepper = objective.stepper(tables)
        drawn = (workspaces[0].windows, 0, (0.0, 0.0))
        addresses = (
            address_of(next_stretch, (work, workspaces[0]), 0),
            address_of(stepper.kernel, (*stepper.tables, *drawn, *stepper.others), (0.0, 0.0)),
        )
        waits: list[float] = []

        def thread(own: Workspace) -> Iterator[bool]:
            others = objective.stepper(tables).others  # fresh scratch space, so that no block sways another
            arguments = (work, own, *addresses, stepper.tables, others, _STRETCHES_A_TURN)
            while (status := train_stretches(*arguments)) != FINISHED:
                if status == WAITING:
                    started = time.perf_counter()
                    supply.await_rows(int(stretches["leg"][own.progress["stretch"][0]]))
                    waits.append(time.perf_counter() - started)
                else:
                    yield True

        def watch() -> bool:
            open_legs = (leg for leg, count in enumerate(work.unfinished.tolist()) if count)
            return supply.release(next(open_legs, len(legs)))

        def stop() -> None:
            work.taken[0] = len(stretches)
            supply.abandon()

        run_side_by_side([thread(own) for own in workspaces], watch, stop)
        progress = np.concatenate([own.progress for own in workspaces])
        return Trained(float(progress["loss"].sum()), float(progress["terms"].sum()), sum(waits) / working)

    def _ready(self, count: int) -> list[Workspace]:
        settings = self.objective.settings
        hot = HOT_ROWS if self.threads > 1 else 0
        for number in range(len(self._workspaces), count):
            windows = Windows.allocate(STRETCH_TOKENS, settings.window, self.objective.drawing)
            word_copies = Copies.allocate(number * HOT_ROWS, hot, settings.vector_size)
            context_copies = Copies.allocate(number * HOT_ROWS, hot, settings.vector_size)
            self._workspaces.append(Workspace(windows, word_copies, context_copies, np.zeros(1, PROGRESS)))
        for own in self._workspaces[:count]:
            own.progress[:] = 0
        return self._workspaces[:count]


def _hot_rows(stretch: int, threads: int) -> int:
    """A copy pays for its sharing only if the threads together use the row a few times in a stretch."""
    return min(max(stretch * threads // _TOKENS_A_HOT_ROW, _FEWEST_HOT_ROWS), HOT_ROWS) if threads > 1 else 0


def _cut(epoch: Epoch, legs: Sequence[Leg], longest: int, threads: int) -> Array:
    """Even stretches. The last leg has the same number for each thread, so that all end together."""
    parts = [np.zeros(0, STRETCH)]
    for number, (block, draws) in enumerate(legs):
        length = block.stop - block.start
        count = -(-length // longest)
        if number == len(legs) - 1:
            count = min(count + -(count + sum(map(len, parts))) % threads, length)
        edges = block.start + length * np.arange(count + 1) // count
        rates = np.interp(edges, [block.start, block.stop], block.rates)
        stretches = np.zeros(count, STRETCH)
        stretches["start"] = edges[:-1]
        stretches["stop"] = edges[1:]
        stretches["first_place"] = epoch.ends.searchsorted(edges[:-1], "right")
        stretches["last_place"] = epoch.ends.searchsorted(edges[1:]) + 1
        stretches["leg"] = number
        stretches["first_draw"] = draws.start
        stretches["last_draw"] = draws.stop
        stretches["first_rate"] = rates[:-1]
        stretches["last_rate"] = rates[1:]
        parts.append(stretches)
    return np.concatenate(parts, dtype=STRETCH)


def _with_private_slots(slots: Slots, hot_ids: Array, slot_count: int) -> Slots:
    """Points the hot keys at the first thread's copies."""
    if not len(hot_ids):
        return slots
    copies = np.arange(len(hot_ids), dtype=np.int32)
    shift = np.zeros(slot_count, np.int32)  # pages that are never written cost nothing
    shift[slots.by_id[hot_ids]] = copies - slots.by_id[hot_ids]
    by_id = slots.by_id.copy()
    by_id[hot_ids] = copies
    return slots._replace(by_id=by_id, negatives=slots.negatives + shift.take(slots.negatives), hot=len(hot_ids))
