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
_CURVATURE = 0.5  # the least that threads assume of the rows that they share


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
    words, results = tables["words"], []
    length = min(_THREAD_TOKENS * threads, max(len(epoch.tokens) // _FEWEST_LAPS, _FEWEST_TOKENS))
    with ThreadPoolExecutor(threads) as pool:

        def on_threads(step: Callable[..., None], laps: list[Lap], *more: float) -> None:
            list(pool.map(lambda lap: step(words, tables["pieces"], pieces, lap, *more), laps))

        for start in range(block.start, block.stop, length):
            part, tally = block.part(start, min(start + length, block.stop)), np.zeros(len(by_id), np.int32)
            count_ids(epoch, places(epoch, part.start, part.stop), part.start, part.stop, tally)
            ids = np.flatnonzero(tally[1:] > 0) + 1
            brakes = np.zeros(len(tables["pieces"].sums), np.float32)
            laps = [_lap(ids[thread::threads].copy(), by_id, words, brakes) for thread in range(threads)]
            on_threads(compose, laps)
            results.append(train(by_id[ids], part))
            on_threads(credit, laps, _CURVATURE * part.rates[0])
            on_threads(spread, laps)
    return sum(loss for loss, _ in results), sum(terms for _, terms in results)


def compose_for_good(tables: Tables, pieces: Pieces, ids: Array, by_id: Array) -> None:
    """For a copy of the rows that has been pushed already."""
    compose(tables["words"], tables["pieces"], pieces, _lap(ids, by_id, tables["words"], empty(np.float32)))


def _lap(ids: Array, by_id: Array, words: Rows, brakes: Array) -> Lap:
    width = words.vectors.shape[1]
    return Lap(ids, by_id[ids], aligned_rows(len(ids), width), Rows.allocate(len(ids), width), brakes)
