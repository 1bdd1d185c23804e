"""Skip-gram with negative sampling, and AdaGrad with one sum a row.

One window is one mini-batch. Its positions' word rows are scored against the context rows of the
centre and of the negatives, which they share. That is a small matrix product, in which each row
is loaded once. The context rows are taken a tile at a time, as many as fit in registers.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as unsigned  # an unsigned index spares Numba's check for a negative one

from raysgns.arrays import Array
from raysgns.kernels import simd
from raysgns.kernels.jit import inlined, kernel
from raysgns.kernels.rows import Rows, prefetch_row
from raysgns.kernels.simd import LANES, SCORES, fma
from raysgns.kernels.windows import Windows

# Two word rows against six context rows take 12 sums and 3 operands, of AVX2's 16 registers.
MAX_TILE = 6
# A float32 holds the product of this many factors in [1, 2].
_FACTORS = 64

Tile = tuple[int, ...]  # only its length matters: Numba compiles once for each


class Scratch(NamedTuple):
    inputs: Array  # int32 slots of the window's positions
    errors: Array  # float32, SCORES for each position: label - σ(score)
    input_steps: Array
    output_steps: Array

    @classmethod
    def allocate(cls, window: int) -> "Scratch":
        size = 2 * window + 2
        return cls(np.zeros(size, np.int32), np.zeros(size * SCORES, f32), np.zeros(size, f32), np.zeros(SCORES, f32))


def tiles(negative: int) -> tuple[Tile, Tile | None]:
    """Splits the centre and its negatives into tiles of one size, and a smaller last one if need be."""
    outputs = 1 + negative
    size = -(-outputs // -(-outputs // MAX_TILE))
    return (0,) * size, (0,) * (outputs % size) or None


@inlined
def _exp_of_negative(x: Any) -> Any:
    """e^x for x ≤ 0, to a relative error of 1e-5. It stops at e^-21, well clear of denormals."""
    rounder = f32(2**23 + 127)  # adding it rounds to a whole number and leaves its exponent in the low byte
    power = simd.maximum(x * f32(1.442695041), f32(-30))
    whole = power + rounder
    rest = power - (whole - rounder)
    series = fma(fma(rest, f32(0.00958285), f32(0.05590642)), rest, f32(0.24024099))
    return fma(fma(series, rest, f32(0.69312419)), rest, f32(1)) * simd.low_bits_as_exponent(whole)


@inlined
def _log(x: Any) -> Any:
    """ln x for x ≥ 1, to 1e-5, by the series of artanh."""
    ratio = (simd.mantissa(x) - f32(1)) / (simd.mantissa(x) + f32(1))
    square = ratio * ratio
    series = fma(fma(fma(square, f32(2 / 7), f32(2 / 5)), square, f32(2 / 3)), square, f32(2))
    return fma(simd.exponent(x), f32(0.693147181), series * ratio)


@inlined
def _score(words: Rows, outputs: Any, count: int, width: int, scratch: Scratch) -> None:
    """Puts the dot product of each position and each output in `scratch.errors`."""
    for j in range(0, count, 2):
        first = simd.row(words.vectors, scratch.inputs[unsigned(j)])
        second = simd.row(words.vectors, scratch.inputs[unsigned(j + 1)])
        first_dots = second_dots = simd.zeros(outputs)
        for column in range(0, width, LANES):
            simd.keep_rolled()
            one, other = simd.load(first, column), simd.load(second, column)
            first_dots, second_dots = simd.add_products(outputs, column, one, other, first_dots, second_dots)
        simd.store_scores(scratch.errors, SCORES * j, simd.totals(first_dots))
        simd.store_scores(scratch.errors, SCORES * (j + 1), simd.totals(second_dots))


@inlined
def _judge(words: Rows, count: int, outputs: int, has_centre: bool, rate: Any, scratch: Scratch) -> Any:
    """Turns scores into errors, and sets each position's step. Returns the loss.

    With z the score, negated for the centre, the loss is max(z, 0) + ln(1 + e^-|z|). The second
    terms are multiplied together, so that a window takes one logarithm.
    """
    zero = simd.constant_scores(0)
    used = simd.if_negative(simd.lane_numbers() - f32(outputs), f32(1), zero)
    sign = simd.if_negative(simd.lane_numbers() - f32(has_centre), f32(-1), used)
    loss = squares = zero
    for begin in range(0, count, _FACTORS):
        product = simd.constant_scores(1)
        for j in range(begin, min(count, begin + _FACTORS)):
            simd.keep_rolled()
            z = simd.load_scores(scratch.errors, SCORES * j) * sign
            positive_part = simd.maximum(z, f32(0))
            decay = _exp_of_negative(fma(positive_part, f32(-2), z))
            errors = simd.if_negative(z, decay, f32(1)) * (zero - sign) / (decay + f32(1))
            simd.store_scores(scratch.errors, SCORES * j, errors)
            loss, product = loss + positive_part, product * (decay + f32(1))
            squares = fma(errors, errors, squares)
            slot = np.uint32(scratch.inputs[unsigned(j)])
            words.sums[slot] += simd.total(errors * errors)
            scratch.input_steps[unsigned(j)] = rate / np.sqrt(f32(words.sums[slot]))
        loss = loss + _log(product)
    simd.store_scores(scratch.output_steps, 0, squares)
    return simd.total(loss * used)


@inlined
def _update(words: Rows, outputs: Any, upcoming: Any, count: int, width: int, scratch: Scratch) -> None:
    """Moves every row along its gradient, and meanwhile fetches the rows of the next tile."""
    for column in range(0, width, LANES):
        simd.prefetch(upcoming, column)
        targets = simd.load(outputs, column)
        gradients = simd.zeros(outputs)
        for j in range(count):
            simd.keep_rolled()
            position = simd.row(words.vectors, scratch.inputs[unsigned(j)])
            values = simd.load(position, column)
            gradient, gradients = simd.exchange(scratch.errors, SCORES * j, values, targets, gradients)
            simd.store(position, column, fma(gradient, scratch.input_steps[unsigned(j)], values))
        simd.add_scaled(outputs, column, gradients, scratch.output_steps)


@inlined
def _train_tile(
    words: Rows,
    context: Rows,
    slots: Array,
    at: int,
    tile: Tile,
    has_centre: bool,
    count: int,
    width: int,
    rate: Any,
    scratch: Scratch,
) -> Any:
    outputs = simd.rows(context.vectors, slots, at, tile)
    upcoming = simd.rows(context.vectors, slots, at + len(tile), tile)
    for i in range(len(tile)):
        simd.prefetch_item(context.sums, slots[unsigned(at + len(tile) + i)])
    _score(words, outputs, count, width, scratch)
    loss = _judge(words, count, len(tile), has_centre, rate, scratch)
    for i in range(len(tile)):
        slot = np.uint32(slots[unsigned(at + i)])
        context.sums[slot] += scratch.output_steps[i]
        scratch.output_steps[i] = rate / np.sqrt(f32(context.sums[slot]))
    _update(words, outputs, upcoming, count, width, scratch)
    return loss


@kernel
def train_skip_gram(
    words: Rows,
    context: Rows,
    windows: Windows,
    window_count: int,
    rates: tuple[float, float],
    vector_size: int,
    window: int,
    negative: int,
    tile: Tile,
    last_tile: Tile | None,
    scratch: Scratch,
) -> tuple[float, int]:
    """Trains on the windows at a rate that goes from rates[0] to rates[1]. Returns (loss, pairs)."""
    loss, pairs = 0.0, 0
    outputs = 1 + negative
    for w in range(window_count):
        rate = f32(rates[0] + (rates[1] - rates[0]) * w / window_count)
        centre, start = windows.centres[w], windows.starts[w]
        count = windows.stops[w] - start - 1
        for j in range(count + 1):  # one more than there are, because they are scored in twos
            simd.keep_rolled()
            scratch.inputs[j] = windows.kept[unsigned(start + j + (start + j >= centre))]

        prefetch_row(words, windows.kept[unsigned(centre + window + 1)], vector_size)

        at, end = w * outputs, (w + 1) * outputs
        while at + len(tile) <= end:
            is_first = at == w * outputs
            loss += _train_tile(words, context, windows.outputs, at, tile, is_first, count, vector_size, rate, scratch)
            at += len(tile)
        if last_tile is not None:
            loss += _train_tile(
                words, context, windows.outputs, at, last_tile, False, count, vector_size, rate, scratch
            )
        pairs += count
    return loss, pairs
