"""Skip-gram with negative sampling, and AdaGrad with one sum a row.

A few windows in a row are one mini-batch, and share its negatives. The word rows of all their
positions are scored against the context rows of the centres and of the negatives. That is a small
matrix product, in which each row is loaded once, and each score has a weight: the number of pairs
that it is part of. The context rows are taken a tile at a time, as many as fit in registers.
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
from raysgns.kernels.windows import Sharing, Windows

Tile = tuple[int, ...]  # only its length matters: Numba compiles once for each


class Steps(NamedTuple):
    """For the rows of one table that are in a mini-batch. The sums are over the errors of a row's pairs."""

    squares: Array
    magnitudes: Array
    sizes: Array

    @classmethod
    def allocate(cls, rows: int) -> "Steps":
        return cls(*np.zeros((3, rows), f32))


class Scratch(NamedTuple):
    """Bit g of a position's *membership* is set if it is paired with the group's centre g."""

    changes: Array  # for each position, the bits in which its membership differs from the last one's
    weights: Array  # float32 (memberships, outputs + SCORES): by membership, the pairs that each score is part of
    errors: Array  # float32, SCORES for each position: weight * (label - σ(score))
    inputs: Steps
    outputs: Steps

    @classmethod
    def allocate(cls, window: int, sharing: Sharing) -> "Scratch":
        group, negative = sharing
        size = 2 * window + group + 1
        weights = np.zeros((2**group, group + negative + SCORES), f32)
        weights[:, :group] = np.arange(2**group)[:, None] >> np.arange(group) & 1
        weights[:, group : group + negative] = weights.sum(axis=1, keepdims=True)
        errors = np.zeros(size * SCORES, f32)
        return cls(np.zeros(size, np.int32), weights, errors, Steps.allocate(size), Steps.allocate(SCORES))


def tiles(sharing: Sharing) -> tuple[Tile, Tile | None]:
    """Splits the centres and the negatives into tiles of one size, and a smaller last one if need be."""
    outputs = sum(sharing)
    size = -(-outputs // -(-outputs // SCORES))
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
def _log_of_one_plus(x: Any) -> Any:
    """ln(1 + x) for x in [0, 1], to 2e-5, and exact at both ends."""
    series = fma(fma(fma(x, f32(0.03129491), f32(-0.13417639)), x, f32(0.28807612)), x, f32(-0.49150819))
    return fma(series, x, f32(0.99946073)) * x


@inlined
def _gather(windows: Windows, first_window: int, group: int, changes: Array) -> tuple[int, int, int]:
    """Fills `changes`. Returns where the group's positions start in `windows.kept`, their number, and its pairs."""
    first, last, pairs = windows.starts[first_window], 0, 0
    for w in range(first_window, first_window + group):
        simd.keep_rolled()
        start, stop = windows.starts[unsigned(w)], windows.stops[unsigned(w)]
        first, last, pairs = min(first, start), max(last, stop), pairs + stop - start - 1
    for j in range(last - first + 1):
        changes[j] = 0
    for g in range(group):
        w = unsigned(first_window + g)
        for edge in (windows.starts[w], windows.centres[w], np.int32(windows.centres[w] + 1), windows.stops[w]):
            changes[unsigned(edge - first)] ^= 1 << g
    return first, last - first, pairs


@inlined
def _score(words: Rows, inputs: Array, outputs: Any, width: int, scratch: Scratch) -> None:
    """Puts the dot product of each position and each output in `scratch.errors`."""
    for j in range(len(inputs)):
        position, dots = simd.row(words.vectors, inputs[j]), simd.zeros(outputs)
        for column in range(0, width, LANES):
            simd.keep_rolled()
            dots = fma(simd.load(outputs, column), simd.load(position, column), dots)
        simd.store_scores(scratch.errors, SCORES * j, simd.totals(dots))


@inlined
def _judge(count: int, group: int, first_output: int, outputs: int, scratch: Scratch) -> Any:
    """Turns scores into errors, and sums them for each row. Returns the loss.

    With z the score, negated for a centre, a pair's loss is max(z, 0) + ln(1 + e^-|z|).
    """
    loss = squares = magnitudes = zero = simd.constant_scores(0)
    used = simd.if_negative(simd.lane_numbers() - f32(outputs), f32(1), zero)
    sign = simd.if_negative(simd.lane_numbers() - f32(group - first_output), f32(-1), used)
    membership = 0
    for j in range(count):
        simd.keep_rolled()
        membership ^= scratch.changes[j]
        weights = simd.load_scores(scratch.weights, membership * scratch.weights.shape[1] + first_output)
        z = simd.load_scores(scratch.errors, SCORES * j) * sign
        positive_part = simd.maximum(z, f32(0))
        decay = _exp_of_negative(fma(positive_part, f32(-2), z))
        chance = simd.if_negative(z, decay, f32(1)) * used / (decay + f32(1))  # of the wrong label
        magnitude = chance * weights
        square = magnitude * chance
        simd.store_scores(scratch.errors, SCORES * j, magnitude * (zero - sign))
        scratch.inputs.squares[j], scratch.inputs.magnitudes[j] = simd.total(square), simd.total(magnitude)
        squares, magnitudes = squares + square, magnitudes + magnitude
        loss = fma(positive_part + _log_of_one_plus(decay), weights, loss)
    simd.store_scores(scratch.outputs.squares, 0, squares)
    simd.store_scores(scratch.outputs.magnitudes, 0, magnitudes)
    return simd.total(loss * used)


@inlined
def _set_steps(sums: Array, slots: Array, count: int, rate: Any, steps: Steps) -> None:
    """AdaGrad's step, braked so that it adds at most a weighted mean of the rows that this one was scored against.

    Without the brake, a row that has trained little overshoots when many of its pairs pull one way.
    """
    for i in range(count):
        simd.keep_rolled()
        slot = np.uint32(slots[i])
        sums[slot] += steps.squares[i]
        steps.sizes[i] = rate / (np.sqrt(f32(sums[slot])) + rate * steps.magnitudes[i])


@inlined
def _update(words: Rows, inputs: Array, outputs: Any, upcoming: Any, width: int, scratch: Scratch) -> None:
    """Moves every row along its gradient, and meanwhile fetches the rows of the next tile."""
    for column in range(0, width, LANES):
        simd.prefetch(upcoming, column)
        targets = simd.load(outputs, column)
        gradients = simd.zeros(outputs)
        for j in range(len(inputs)):
            simd.keep_rolled()
            position = simd.row(words.vectors, inputs[j])
            values = simd.load(position, column)
            gradient, gradients = simd.exchange(scratch.errors, SCORES * j, values, targets, gradients)
            simd.store(position, column, fma(gradient, scratch.inputs.sizes[j], values))
        simd.add_scaled(outputs, column, gradients, scratch.outputs.sizes)


@inlined
def _train_tile(
    words: Rows,
    context: Rows,
    inputs: Array,
    slots: Array,
    group: int,
    first_output: int,
    tile: Tile,
    width: int,
    rate: Any,
    scratch: Scratch,
) -> Any:
    """Trains the word rows `inputs` against the context rows slots[first_output : first_output + len(tile)]."""
    outputs = simd.rows(context.vectors, slots, first_output, tile)
    upcoming = simd.rows(context.vectors, slots, first_output + len(tile), tile)
    for i in range(len(tile)):
        simd.prefetch_item_to_write(context.sums, slots[unsigned(first_output + len(tile) + i)])
    _score(words, inputs, outputs, width, scratch)
    loss = _judge(len(inputs), group, first_output, len(tile), scratch)
    _set_steps(words.sums, inputs, len(inputs), rate, scratch.inputs)
    _set_steps(context.sums, slots[first_output:], len(tile), rate, scratch.outputs)
    _update(words, inputs, outputs, upcoming, width, scratch)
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
    sharing: Sharing,
    tile: Tile,
    last_tile: Tile | None,
    scratch: Scratch,
) -> tuple[float, int]:
    """Trains on the windows at a rate that goes from rates[0] to rates[1]. Returns (loss, pairs)."""
    loss, pairs = 0.0, 0
    group, outputs = sharing.windows, sharing.windows + sharing.draws
    for w in range(0, window_count, group):
        rate = f32(rates[0] + (rates[1] - rates[0]) * w / window_count)
        first, count, group_pairs = _gather(windows, w, group, scratch.changes)
        inputs, slots = windows.kept[first : first + count], windows.outputs[w // group * outputs :]
        for g in range(group):
            prefetch_row(words, windows.kept[unsigned(windows.centres[w] + group + window + g)], vector_size)
        for at in range(0, outputs - len(tile) + 1, len(tile)):
            loss += _train_tile(words, context, inputs, slots, group, at, tile, vector_size, rate, scratch)
        if last_tile is not None:
            at = outputs - len(last_tile)
            loss += _train_tile(words, context, inputs, slots, group, at, last_tile, vector_size, rate, scratch)
        pairs += group_pairs
    return loss, pairs
