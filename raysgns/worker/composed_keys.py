"""Training keys that have pieces, in *laps*: compose their rows, train those, and spread the changes back."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from raysgns.arrays import Array, aligned_rows, empty
from raysgns.kernels.bags import Lap, Pieces, compose, credit, spread
from raysgns.kernels.rows import Rows
from raysgns.kernels.windows import Epoch, count_ids
from raysgns.objectives.base import Tables
from raysgns.protocol.messages import Block
from raysgns.worker.threads import places

# The longer a lap, the fewer keys it has for its tokens, and the later one key learns from another.
_THREAD_TOKENS = 1 << 17
_FEWEST_LAPS, _FEWEST_TOKENS = 16, 4_096
# The loss's curvature is taken from so many of a lap's context rows, by so many steps of the power method.
_BUSIEST_ROWS = 1_024
_POWER_STEPS = 4
_LEAST_EIGENVALUE = 0.5  # as threads assume of the rows that they share


def train_in_laps(
    train: Callable[[Array, Block], tuple[float, float]],
    tables: Tables,
    pieces: Pieces,
    epoch: Epoch,
    by_id: Array,
    block: Block,
    threads: int,
) -> tuple[float, float]:
    """`train` takes the slots of a lap's keys, most frequent first, and returns its loss and terms."""
    words = tables["words"]
    context = tables["context"]
    results = []
    length = min(_THREAD_TOKENS * threads, max(len(epoch.tokens) // _FEWEST_LAPS, _FEWEST_TOKENS))
    with ThreadPoolExecutor(threads) as pool:

        def on_threads(step: Callable[..., None], laps: list[Lap], *more: float) -> None:
            list(pool.map(lambda lap: step(words, tables["pieces"], pieces, lap, *more), laps))

        for start in range(block.start, block.stop, length):
            part = block.part(start, min(start + length, block.stop))
            tally = np.zeros(len(by_id), np.int32)
            count_ids(epoch, places(epoch, part.start, part.stop), part.start, part.stop, tally)
            ids = np.flatnonzero(tally[1:] > 0) + 1
            brakes = np.zeros(len(tables["pieces"].sums), np.float32)
            laps = [_lap(ids[thread::threads].copy(), by_id, words, brakes) for thread in range(threads)]
            on_threads(compose, laps)
            slots = by_id[ids]
            sums_before = context.sums[slots]
            results.append(train(slots, part))
            eigenvalue = _largest_eigenvalue(context.vectors, slots, context.sums[slots] - sums_before)
            on_threads(credit, laps, part.rates[0] * max(eigenvalue, _LEAST_EIGENVALUE))
            on_threads(spread, laps)
    return sum(loss for loss, _ in results), sum(terms for _, terms in results)


def compose_for_good(tables: Tables, pieces: Pieces, ids: Array, by_id: Array) -> None:
    """For a copy of the rows that has been pushed already."""
    compose(tables["words"], tables["pieces"], pieces, _lap(ids, by_id, tables["words"], empty(np.float32)))


def _largest_eigenvalue(vectors: Array, slots: Array, gains: Array) -> float:
    """Of the rows' second moment, weighted by their gains. It is how steeply a word row's loss curves."""
    if not gains.any():
        return 0.0
    busiest = np.argpartition(-gains, min(_BUSIEST_ROWS, len(gains) - 1))[:_BUSIEST_ROWS]
    weights = gains[busiest] / gains[busiest].sum()
    rows = vectors[slots[busiest]] * np.sqrt(weights, dtype=np.float32)[:, None]
    # Unlike a BLAS product, einsum gives the same bits on any number of threads.
    image = rows[np.einsum("ij,ij->i", rows, rows).argmax()]
    for _ in range(_POWER_STEPS):
        direction = image / (np.sqrt(np.square(image).sum()) + 1e-20)
        scores = np.einsum("ij,j->i", rows, direction)
        image = np.einsum("ij,i->j", rows, scores)
    return float(np.sqrt(np.square(image).sum()))


def _lap(ids: Array, by_id: Array, words: Rows, brakes: Array) -> Lap:
    width = words.vectors.shape[1]
    return Lap(ids, by_id[ids], aligned_rows(len(ids), width), Rows.allocate(len(ids), width), brakes)
