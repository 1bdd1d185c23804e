"""A thread's loop: take the block's next *stretch* of tokens, draw its windows, train on them, share the hot rows."""

from typing import Any, NamedTuple

import numpy as np

from raysgns.arrays import Array
from raysgns.kernels.jit import inlined, kernel
from raysgns.kernels.rows import Rows
from raysgns.kernels.threads.hogwild import Copies, Sharing, fill_copies, share_copies
from raysgns.kernels.threads.intrinsics import call_at, fetch_and_add
from raysgns.kernels.windows import Drawing, Epoch, Slots, Windows, draw_windows

STRETCH = np.dtype(
    [
        ("start", np.int64),  # positions in the epoch
        ("stop", np.int64),
        ("first_place", np.int64),  # the range of `Epoch.order` that holds them
        ("last_place", np.int64),
        ("leg", np.int64),
        ("first_draw", np.int64),  # the range of `Slots.negatives` that is the leg's pool
        ("last_draw", np.int64),
        ("first_rate", np.float64),
        ("last_rate", np.float64),
    ],
    align=True,
)
PROGRESS = np.dtype(
    [
        ("stretch", np.int64),  # that the thread took last
        ("is_waiting", np.bool_),  # for that stretch's rows
        ("has_trained", np.bool_),  # any stretch of this block
        ("loss", np.float64),
        ("terms", np.float64),
        ("words_eigenvalue", np.float64),
        ("context_eigenvalue", np.float64),
    ],
    align=True,
)
# Why `train_stretches` returned.
FINISHED, WAITING, PAUSED = -1, -2, -3
LEAST_EIGENVALUE = 0.5


class Work(NamedTuple):
    """A block, as all its threads see it."""

    epoch: Epoch
    slots: Slots
    drawing: Drawing
    stretches: Array
    taken: Array  # its one item is the number of stretches that threads have taken
    unfinished: Array  # for each leg, the number of its stretches that are not
    legs_arrived: Array  # its one item is the number of legs that have their rows
    words: Rows
    context: Rows
    hot: Array  # the slots that each thread has copies of
    damping: tuple[float, float]
    sharing: Sharing


class Workspace(NamedTuple):
    """What one thread has to itself."""

    windows: Windows
    word_copies: Copies
    context_copies: Copies
    progress: Array  # of one item


@inlined
def _share_hot_rows(work: Work, own: Workspace, rate: float) -> None:
    """A row's loss curves by the other table's eigenvalue."""
    progress = own.progress[0]
    fixed, by_eigenvalue = work.damping
    damping = fixed + by_eigenvalue * rate * max(progress.context_eigenvalue, LEAST_EIGENVALUE)
    progress.words_eigenvalue = share_copies(work.words, work.hot, own.word_copies, damping, work.sharing)
    damping = fixed + by_eigenvalue * rate * max(progress.words_eigenvalue, LEAST_EIGENVALUE)
    progress.context_eigenvalue = share_copies(work.context, work.hot, own.context_copies, damping, work.sharing)


@kernel
def next_stretch(work: Work, own: Workspace) -> int:
    """Ends the thread's last stretch and draws its next. Returns the number of windows, FINISHED or WAITING."""
    progress = own.progress[0]
    if not progress.is_waiting:
        if progress.has_trained:
            ended = work.stretches[progress.stretch]
            _share_hot_rows(work, own, ended.last_rate)
            fetch_and_add(work.unfinished, ended.leg, -1)
        progress.stretch = fetch_and_add(work.taken, 0, 1)
    if progress.stretch >= len(work.stretches):
        return FINISHED
    stretch = work.stretches[progress.stretch]
    progress.is_waiting = stretch.leg >= fetch_and_add(work.legs_arrived, 0, 0)
    if progress.is_waiting:
        return WAITING
    if not progress.has_trained:
        progress.words_eigenvalue = fill_copies(work.words, work.hot, own.word_copies, work.sharing)
        progress.context_eigenvalue = fill_copies(work.context, work.hot, own.context_copies, work.sharing)
        progress.has_trained = True

    by_id, negatives, documents, first_document, hot = work.slots
    slots = Slots(by_id, negatives[stretch.first_draw : stretch.last_draw], documents, first_document, hot)
    places = (stretch.first_place, stretch.last_place)
    offset = own.word_copies.offset
    return draw_windows(work.epoch, slots, places, stretch.start, stretch.stop, work.drawing, offset, own.windows)


@kernel
def train_stretches(
    work: Work, own: Workspace, next_address: int, step_address: int, tables: Any, others: Any, most: int
) -> int:
    """Trains until it is FINISHED, is WAITING for rows, or has PAUSED after the `most` stretches.

    The addresses are of `next_stretch`, and of an objective's kernel, which takes `tables` first and `others` last.
    """
    progress = own.progress[0]
    for _ in range(most):
        count: int = call_at(next_address, (work, own), 0)
        if count < 0:
            return count
        stretch = work.stretches[progress.stretch]
        drawn = (own.windows, count, (stretch.first_rate, stretch.last_rate))
        loss, terms = call_at(step_address, tables + drawn + others, (0.0, 0.0))
        progress.loss += loss
        progress.terms += terms
    return PAUSED
