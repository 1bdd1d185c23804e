"""Small epochs and tables for the kernels' tests."""

import numpy as np

from raysgns.kernels.rows import Rows
from raysgns.kernels.windows import Drawing, Epoch, Slots, Windows, draw_windows, shuffle
from raysgns.worker.threads import places

ALWAYS = 2**32 - 1
OWN_WIDTHS, SPANS = Drawing(1.0), Drawing(1.0, 8)


def make_epoch(rows, window, keep=ALWAYS, seed=3):
    tokens = np.array([token for row in rows for token in row], np.int32)
    offsets = np.cumsum([0, *map(len, rows)])
    order, ends = np.zeros((2, len(rows)), np.int64)
    shuffle(offsets, order, ends, seed)
    thresholds = np.full(tokens.max(initial=0) + 1, keep, np.uint32)
    thresholds[0] = 0
    return Epoch(tokens, offsets, order, ends, thresholds, window, seed)


def draw(epoch, drawing, start=0, stop=None, with_documents=False):
    stop = len(epoch.tokens) if stop is None else stop
    ids = np.arange(len(epoch.keep), dtype=np.int32)
    pool = np.random.default_rng(0).choice(ids, 500)
    slots = Slots(ids, pool, epoch.order.astype(np.int32)[: len(epoch.order) * with_documents], 0, 0)
    windows = Windows.allocate(stop - start, epoch.window, drawing)
    return windows, draw_windows(epoch, slots, places(epoch, start, stop), start, stop, drawing, 0, windows)


def random_rows(count, size, seed, scale=None):
    """Of unit length, unless there is a scale."""
    rows, values = Rows.allocate(count, size), np.random.default_rng(seed).normal(size=(count, size))
    rows.vectors[:, :size] = values * scale if scale else values / np.linalg.norm(values, axis=1, keepdims=True)
    rows.sums[:] = 10
    return rows


def random_text(lengths, keys=12):
    random = np.random.default_rng(1)
    return [random.integers(1, keys, length).tolist() for length in lengths]
