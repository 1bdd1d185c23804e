"""CBOW: the mean of a window's word rows is scored against its centre's context row and against negatives.

It is skip-gram's step with eight such means as the inputs, and only negatives as the outputs. A centre
meets one mean alone, so the eight true pairs are one vector of scores, and their rows follow the negatives'.
Each mean's gradient then goes to the words of its window, divided by their number.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32

from raysgns.arrays import Array, aligned_rows, thread_scratch
from raysgns.kernels import simd
from raysgns.kernels.jit import inlined, kernel
from raysgns.kernels.rows import Rows
from raysgns.kernels.sgns import (
    INPUTS,
    REACH,
    Shape,
    Step,
    Tile,
    apportion,
    chance_and_loss,
    clear,
    forget,
    judge,
    move,
    score_means,
    score_outputs,
    size_moves,
    stiffen,
    take_negatives,
)
from raysgns.kernels.simd import LANES, fma, keep_rolled, load_scores, load_tile, store_scores, store_tile
from raysgns.kernels.windows import Windows

# Repeats of a key in a step are found by these last bits of its slot. Keys that share them are braked a little more.
_BINS = 1 << 10
# Neighbouring windows share most of their words, so their means brake as this many repeats of one key would.
_OVERLAP = 2.0


class Means(NamedTuple):
    """One thread's scratch space. A *word* here is a position in any of the step's windows."""

    rows: Array  # the gradients of the eight means
    errors: Array  # each mean's score with its centre, and later that pair's error
    shares: Array  # a vector a word: its share in each mean
    sizes: Array  # of each word's move
    brakes: Array  # by bin

    @classmethod
    def allocate(cls, shape: Shape) -> "Means":
        words = INPUTS + 2 * shape.window
        flat = (thread_scratch(length, f32) for length in (INPUTS, words * INPUTS, words, _BINS))
        return cls(aligned_rows(INPUTS, shape.vector_size), *flat)


@inlined
def _share_out(windows: Windows, first: int, inputs: int, low: int, high: int, means: Means) -> Any:
    """Returns 1 for each lane that has a window."""
    zero = simd.constant_scores(0)
    is_used = simd.if_negative(simd.lane_numbers() - f32(inputs), simd.constant_scores(1), zero)
    starts, centres = simd.as_scores(windows.starts, first), simd.as_scores(windows.centres, first)
    stops = simd.as_scores(windows.stops, first)
    each = is_used / simd.maximum(stops - starts - f32(1), f32(1))
    for i in range(high - low):
        keep_rolled()
        at = f32(low + i)
        shares = simd.if_negative(at - starts, zero, simd.if_negative(at - stops, each, zero))
        shares = simd.if_negative(simd.maximum(at - centres, centres - at) - f32(1), zero, shares)
        store_scores(means.shares, INPUTS * i, shares)
    return is_used


@inlined
def _average(
    words: Array, windows: Windows, first: int, inputs: int, low: int, column: int, tile: Tile, step: Step, means: Means
) -> None:
    for j in range(inputs):
        keep_rolled()
        start = windows.starts[first + j]
        values = load_tile(words, windows.kept[start], column, tile) * means.shares[INPUTS * (start - low) + j]
        for at in range(start + 1, windows.stops[first + j]):
            keep_rolled()
            values = fma(
                load_tile(words, windows.kept[at], column, tile), means.shares[INPUTS * (at - low) + j], values
            )
        simd.store_packed(step.inputs, j, column, values)
        step.norms[j] += simd.dot(values, values)


@inlined
def _score_centres(
    context: Array, inputs: int, centres: int, column: int, tile: Tile, step: Step, means: Means
) -> None:
    for j in range(inputs):
        keep_rolled()
        values = load_tile(context, step.slots[centres + j], column, tile)
        step.norms[centres + j] += simd.dot(values, values)
        means.errors[j] += simd.dot(values, simd.load_packed(step.inputs, j, column, tile))


@inlined
def _judge_centres(centres: int, offset: Any, step: Step, means: Means) -> Any:
    """As `judge`, and after it."""
    chance, losses = chance_and_loss(offset - load_scores(means.errors, 0), step)
    errors = chance * load_scores(step.pairs, 0)
    store_scores(means.errors, 0, errors)
    store_scores(step.squares, centres, errors * chance)
    store_scores(step.squares, 0, fma(errors, chance, load_scores(step.squares, 0)))
    store_scores(step.brakes, centres, errors * load_scores(step.stiffness, 0))
    store_scores(step.brakes, 0, fma(errors, load_scores(step.stiffness, centres), load_scores(step.brakes, 0)))
    return simd.total(losses * load_scores(step.pairs, 0))


@inlined
def _move_context(
    context: Array,
    running_means: Array,
    inputs: int,
    negatives: int,
    column: int,
    tile: Tile,
    rows: Array,
    step: Step,
    means: Means,
) -> None:
    """Also leaves the means' gradients in `rows`. They are of the context rows as they were."""
    centres = INPUTS + negatives
    for j in range(inputs):
        keep_rolled()
        store_tile(rows, j, column, load_tile(context, step.slots[centres + j], column, tile) * means.errors[j])
    move(rows, context, running_means, inputs, 0, negatives, column, tile, step)
    for j in range(inputs):
        keep_rolled()
        simd.prefetch_tile(context, step.upcoming[centres + j], column, tile)
        slot, size = step.slots[centres + j], step.sizes[centres + j] * means.errors[j]
        mean = simd.load_packed(step.inputs, j, column, tile)
        store_tile(context, slot, column, fma(mean, size, load_tile(context, slot, column, tile)))


@inlined
def _size_words(sums: Any, windows: Windows, low: int, high: int, rate: Any, step: Step, means: Means) -> None:
    """AdaGrad's step for each word, with its shares of the means' squares and brakes."""
    squares, brakes = load_scores(step.squares, 0), load_scores(step.brakes, 0)
    for i in range(high - low):
        keep_rolled()
        slot, shares = windows.kept[low + i], load_scores(means.shares, INPUTS * i)
        simd.prefetch_item_to_write(sums, windows.kept[high + i // 2])
        sums[slot] += simd.total(shares * squares)
        means.sizes[i] = sums[slot]
        means.brakes[slot & (_BINS - 1)] += simd.total(shares * brakes)
    for i in range(high - low):
        keep_rolled()
        means.sizes[i] = rate / (np.sqrt(means.sizes[i]) + rate * means.brakes[windows.kept[low + i] & (_BINS - 1)])
    for at in range(low, high):
        keep_rolled()
        means.brakes[windows.kept[at] & (_BINS - 1)] = 0


@inlined
def _move_words(
    words: Array, windows: Windows, low: int, high: int, column: int, tile: Tile, rows: Array, means: Means
) -> None:
    for i in range(high - low):
        keep_rolled()
        slot, size = windows.kept[low + i], means.sizes[i]
        simd.prefetch_tile(words, windows.kept[high + i // 2], column, tile)
        values = load_tile(words, slot, column, tile)
        for j in range(simd.unknown(INPUTS)):
            keep_rolled()
            values = fma(load_tile(rows, j, column, tile), size * means.shares[INPUTS * i + j], values)
        store_tile(words, slot, column, values)


@kernel
def train_cbow(
    words: Rows,
    context: Rows,
    drawn: Windows,
    window_count: int,
    rates: tuple[float, float],
    shape: Shape,
    tile: Tile,
    last_tile: Tile | None,
    step_scratch: Step,
    means_scratch: Means,
) -> tuple[float, float]:
    """Trains on the windows at a rate that goes from rates[0] to rates[1]. Returns (loss, windows)."""
    windows, step, means = simd.pointers(drawn), simd.pointers(step_scratch), simd.pointers(means_scratch)
    rows = means_scratch.rows
    running_means = step_scratch.means
    tile_width = len(tile) * LANES
    zero = simd.constant_scores(0)
    last_column = (shape.vector_size + LANES - 1) // LANES // len(tile) * tile_width
    per_reach = f32(max(1 / REACH, 2 / shape.vector_size))
    loss, cursor = 0.0, 0
    for first in range(0, window_count, INPUTS):
        rate, inputs = f32(rates[0] + (rates[1] - rates[0]) * first / window_count), min(INPUTS, window_count - first)
        negatives = (inputs * shape.negative - 1) // shape.shared_windows + 1
        centres, low, high = INPUTS + negatives, windows.starts[first], windows.stops[first]
        for j in range(inputs):
            keep_rolled()
            low, high = min(low, windows.starts[first + j]), max(high, windows.stops[first + j])
            centre = windows.centres[first + j]
            step.slots[j], step.upcoming[j] = j, j
            step.slots[centres + j], step.upcoming[centres + j] = windows.kept[centre], windows.kept[centre + inputs]
        is_used = _share_out(windows, first, inputs, low, high, means)
        store_scores(step.pairs, 0, is_used)
        cursor = take_negatives(windows, cursor, 0, negatives, is_used * (f32(shape.negative) / f32(negatives)), step)
        clear(negatives, step)
        store_scores(step.norms, centres, zero)
        store_scores(means.errors, 0, zero)

        for column in range(0, last_column, tile_width):
            _average(words.vectors, windows, first, inputs, low, column, tile, step, means)
            _score_centres(context.vectors, inputs, centres, column, tile, step, means)
            score_outputs(context.vectors, negatives, column, tile, step)
            score_means(context.vectors, running_means, 0, negatives, column, tile, step)
        if last_tile is not None:
            _average(words.vectors, windows, first, inputs, low, last_column, last_tile, step, means)
            _score_centres(context.vectors, inputs, centres, last_column, last_tile, step, means)
            score_outputs(context.vectors, negatives, last_column, last_tile, step)
            score_means(context.vectors, running_means, 0, negatives, last_column, last_tile, step)
        stiffness = load_scores(step.norms, 0) * (per_reach * f32(_OVERLAP**2))
        store_scores(step.stiffness, 0, simd.maximum(stiffness, f32(1)))
        stiffen(INPUTS, centres + inputs, per_reach, step)
        loss += judge(0, negatives, f32(shape.score_offset), per_reach, step)
        loss += _judge_centres(centres, f32(shape.score_offset), step, means)
        _size_words(simd.pointers(words).sums, windows, low, high, rate, step, means)
        size_moves(simd.pointers(context).sums, INPUTS, centres + inputs, rate, step)
        store_scores(step.sizes, 0, is_used)  # so that `move` adds plain gradients to `rows`
        apportion(0, negatives, step)
        for column in range(0, last_column, tile_width):
            _move_context(context.vectors, running_means, inputs, negatives, column, tile, rows, step, means)
            _move_words(words.vectors, windows, low, high, column, tile, rows, means)
        if last_tile is not None:
            _move_context(context.vectors, running_means, inputs, negatives, last_column, last_tile, rows, step, means)
            _move_words(words.vectors, windows, low, high, last_column, last_tile, rows, means)
        forget(step)
    return loss, float(window_count)
