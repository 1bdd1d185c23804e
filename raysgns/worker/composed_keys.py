"""Training keys that have pieces, in *laps*: compose their rows, train those, and spread the changes back."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from raysgns.arrays import Array, aligned_rows, empty
from raysgns.kernels.bags import Lap, Pieces, compose, credit, spread
from raysgns.kernels.rows import Rows
from raysgns.kernels.threads.stretches import LEAST_EIGENVALUE
from raysgns.kernels.windows import Epoch, Slots
from raysgns.objectives.base import Tables
from raysgns.parallel import run_on_threads
from raysgns.worker.row_plan import list_keys
from raysgns.worker.threads import Crew, Leg, Supply, Trained

# The longer a lap, the fewer keys it has for its tokens, and the later one key learns from another.
_THREAD_TOKENS = 1 << 17
_FEWEST_LAPS, _FEWEST_TOKENS = 16, 4_096
# The loss's curvature is taken from so many of a lap's context rows, by so many steps of the power method.
_BUSIEST_ROWS = 1_024
_POWER_STEPS = 4


def train_in_laps(
    crew: Crew, tables: Tables, pieces: Pieces, epoch: Epoch, slots: Slots, legs: Sequence[Leg], supply: Supply
) -> Trained:
    length = min(_THREAD_TOKENS * crew.threads, max(len(epoch.tokens) // _FEWEST_LAPS, _FEWEST_TOKENS))
    results = []
    waiting_seconds = 0.0
    for number, (block, draws) in enumerate(legs):
        asked = time.perf_counter()
        supply.await_rows(number)
        waiting_seconds += time.perf_counter() - asked
        for start in range(block.start, block.stop, length):
            part = Leg(block.part(start, min(start + length, block.stop)), draws)
            results.append(_train_lap(crew, tables, pieces, epoch, slots, part))
        supply.release(number + 1)
    return Trained(sum(lap.loss for lap in results), sum(lap.terms for lap in results), waiting_seconds)


def _train_lap(crew: Crew, tables: Tables, pieces: Pieces, epoch: Epoch, slots: Slots, part: Leg) -> Trained:
    words = tables["words"]
    context = tables["context"]
    ids = list_keys(epoch, part.block, len(slots.by_id), crew.threads)
    brakes = np.zeros(len(tables["pieces"].sums), np.float32)
    laps = [_lap(ids[thread :: crew.threads].copy(), slots.by_id, words, brakes) for thread in range(crew.threads)]

    def on_threads(step: Callable[..., None], *more: float) -> None:
        run_on_threads(lambda lap: step(words, tables["pieces"], pieces, lap, *more), laps, crew.threads)

    on_threads(compose)
    trained_slots = slots.by_id[ids]
    sums_before = context.sums[trained_slots]
    trained = crew.train(tables, epoch, slots, ids, [part], Supply())
    eigenvalue = _largest_eigenvalue(context.vectors, trained_slots, context.sums[trained_slots] - sums_before)
    on_threads(credit, part.block.rates[0] * max(eigenvalue, LEAST_EIGENVALUE))
    on_threads(spread)
    return trained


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
