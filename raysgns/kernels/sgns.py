"""Skip-gram with negative sampling, and AdaGrad with one sum a row. docs/algorithms.md has the formulas.

A *step* is a small matrix product. Its *inputs* are the word rows of up to eight centres. Its
*outputs* are the context rows of up to eight positions, and then of the negatives that the centres
share. Every score has a weight: the number of pairs that it stands for. What there is one of for
each input, such as an output's eight scores, is one vector.

A row is held in registers a *tile* at a time while the rows of the other table pass by, so it is
written once a step.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32

from raysgns.arrays import Array, aligned_rows, thread_scratch
from raysgns.kernels import simd
from raysgns.kernels.jit import inlined, kernel
from raysgns.kernels.rows import Rows
from raysgns.kernels.simd import LANES, SCORES, fma, keep_rolled, load_scores, load_tile, store_scores, store_tile
from raysgns.kernels.windows import DRAWS_AHEAD, Windows, distance_weights

INPUTS = SCORES
# The brake lets a step change no score by much more than this, however long the rows are.
REACH = 16.0
# The running means forget at this rate a step. Any slower, and in a tiny vocabulary they lag enough to oscillate.
FORGETTING = 1 / 6
# A row's usual error is at most this many times the error of its score against the running mean.
_MOST_USUAL = 4.0
_MEAN_INPUT, _MEAN_NEGATIVE = range(2)  # in `Step.means`
_WINDOWS_AHEAD = 40
_MOST_VECTORS = 13  # in a tile: AVX2 has 16 registers

Tile = tuple[int, ...]  # only its length matters: Numba compiles once for each


class Shape(NamedTuple):
    vector_size: int
    window: int
    negative: int
    shared_windows: int
    score_offset: float
    backward_weight: float = 1.0


class Step(NamedTuple):
    """One thread's scratch space. What has an item a row holds the inputs first, and then the outputs."""

    slots: Array
    upcoming: Array  # the slots that the next step is likely to have in the same places
    norms: Array  # squared
    stiffness: Array  # how hard the row brakes those that it is scored against
    usual: Array  # its score against the other table's running mean, and later its usual error with such rows
    squares: Array  # of the row's errors, summed
    brakes: Array
    sizes: Array  # of the row's move, for each unit of its gradient
    pulls: Array  # the multiple of the other table's running mean that the row gets
    pairs: Array  # for each input, the sum of its positions' weights
    weights: Array  # a vector an output, and later the multiple of that output that each input gets
    scores: Array  # a vector an output, and later the multiple of each input that this output gets
    inputs: Array  # the inputs' rows as they were before the step, tile by tile
    means: Array  # (2, width): the running means of the inputs and of the negatives
    mean_norms: Array  # theirs, squared
    running: Array  # the running mean of a negative's error, and the weight that the means give to the next step
    terms: Array  # of the polynomials

    @classmethod
    def allocate(cls, shape: Shape) -> "Step":
        rows = 4 * INPUTS + 2 * INPUTS * shape.negative // shape.shared_windows  # no weight is as much as 2
        slots, upcoming = aligned_rows(2, rows).view(np.int32)
        by_row = aligned_rows(8, rows)
        by_output = aligned_rows(2, rows * INPUTS)
        inputs = aligned_rows(INPUTS, shape.vector_size).ravel()
        means = aligned_rows(2, shape.vector_size)
        mean_norms = thread_scratch(2, f32)
        running = thread_scratch(2, f32)
        running[1] = 1
        return cls(slots, upcoming, *by_row, *by_output, inputs, means, mean_norms, running, simd.polynomial_terms())


def tiles(vector_size: int) -> tuple[Tile, Tile | None]:
    """Splits a row's vectors into tiles of one size, and a smaller last one if need be."""
    vectors = -(-vector_size // LANES)
    even = [size for size in range(8, _MOST_VECTORS + 1) if vectors % size == 0]
    size = max(even, default=-(-vectors // -(-vectors // _MOST_VECTORS)))
    return (0,) * size, (0,) * (vectors % size) or None


@inlined
def _score(words: Array, context: Array, outputs: int, column: int, tile: Tile, step: Step) -> None:
    """Adds one tile's share to the scores and the norms."""
    for j in range(simd.unknown(INPUTS)):
        keep_rolled()
        values = load_tile(words, step.slots[j], column, tile)
        simd.store_packed(step.inputs, j, column, values)
        step.norms[j] += simd.dot(values, values)
    score_outputs(context, outputs, column, tile, step)


@inlined
def score_outputs(context: Array, outputs: int, column: int, tile: Tile, step: Step) -> None:
    for i in range(outputs):
        keep_rolled()
        simd.prefetch_tile(context, step.upcoming[INPUTS + i], column, tile)
        scores, norm = simd.score_packed(step.inputs, column, context, step.slots[INPUTS + i], tile)
        store_scores(step.scores, INPUTS * i, load_scores(step.scores, INPUTS * i) + scores)
        step.norms[INPUTS + i] += norm


@inlined
def score_means(
    context: Array, means: Array, positions: int, outputs: int, column: int, tile: Tile, step: Step
) -> None:
    """Adds one tile's share to the scores of the inputs and the negatives against each other's running mean."""
    scores, norm = simd.score_packed(step.inputs, column, means, _MEAN_NEGATIVE, tile)
    store_scores(step.usual, 0, load_scores(step.usual, 0) + scores)
    step.mean_norms[_MEAN_NEGATIVE] += norm
    mean = load_tile(means, _MEAN_INPUT, column, tile)
    step.mean_norms[_MEAN_INPUT] += simd.dot(mean, mean)
    for i in range(positions, outputs):
        keep_rolled()
        step.usual[INPUTS + i] += simd.dot(load_tile(context, step.slots[INPUTS + i], column, tile), mean)


@inlined
def clear(outputs: int, step: Step) -> None:
    """Zeroes what the tiles add their shares to."""
    zero = simd.constant_scores(0)
    for i in range(outputs):
        keep_rolled()
        store_scores(step.scores, INPUTS * i, zero)
    for rows in range(0, INPUTS + outputs, SCORES):
        keep_rolled()
        store_scores(step.norms, rows, zero)
        store_scores(step.usual, rows, zero)
    step.mean_norms[_MEAN_INPUT] = step.mean_norms[_MEAN_NEGATIVE] = 0


@inlined
def _sum_by_key(values: Any, first: int, stop: int, rows: int, step: Step) -> Any:
    """For eight rows, the sum of `values` over those of the rows first:stop that have the same key."""
    sums = simd.constant_scores(0)
    for row in range(first, stop):
        keep_rolled()
        sums = sums + simd.where_equal(step.slots, rows, step.slots[row], values[row])
    return sums


@inlined
def stiffen(first: int, stop: int, per_reach: Any, step: Step) -> None:
    """A loss curves by the squared norms of the rows in it, and far more when they point one way.

    Repeats of a key do so, and where keys repeat the others tend to as well. So repeats count squared.
    """
    for rows in range(first, stop, SCORES):
        keep_rolled()
        norms = _sum_by_key(step.norms, first, stop, rows, step)
        repeats = norms / (load_scores(step.norms, rows) + f32(1e-20))
        store_scores(step.stiffness, rows, simd.maximum(norms * repeats * per_reach, f32(1)))


@inlined
def chance_and_loss(z: Any, step: Step) -> Any:
    """Of the wrong label. With z the score, negated for a true pair, the loss is max(z, 0) + ln(1 + e^-|z|)."""
    positive_part = simd.maximum(z, f32(0))
    decay, softness = simd.decay_and_softness(fma(positive_part, f32(-2), z), step.terms)
    return simd.if_negative(z, decay, f32(1)) / (decay + f32(1)), positive_part + softness


@inlined
def _set_usual(rows: int, offset: Any, step: Step) -> None:
    """Gives eight rows their usual errors: that of all rows, or less for one that scores low against the mean.

    What `apportion` does with a usual error cancels on average, and is noise in a row that has no real errors.
    Nothing would pull such a row back or slow it down, and as it grew it would shake the others harder.
    """
    chance, _ = chance_and_loss(load_scores(step.usual, rows) - offset, step)
    store_scores(step.usual, rows, simd.minimum(chance * f32(_MOST_USUAL), step.running[0]))


@inlined
def judge(positions: int, outputs: int, offset: Any, per_reach: Any, step: Step) -> Any:
    """Turns each score into the size of its weighted error, and sums squares and brakes. Returns the loss."""
    _set_usual(0, offset, step)
    for rows in range(INPUTS + positions, INPUTS + outputs, SCORES):
        keep_rolled()
        _set_usual(rows, offset, step)
    loss = squares = brakes = simd.constant_scores(0)
    for i in range(outputs):
        keep_rolled()
        z = (load_scores(step.scores, INPUTS * i) - offset) * (f32(-1) if i < positions else f32(1))
        chance, losses = chance_and_loss(z, step)
        store_scores(step.scores, INPUTS * i, chance)
        loss = fma(losses, load_scores(step.weights, INPUTS * i), loss)
    stiffness = load_scores(step.stiffness, 0)
    for i in range(outputs):
        keep_rolled()
        chance = load_scores(step.scores, INPUTS * i)  # of the wrong label
        weights = load_scores(step.weights, INPUTS * i)
        store_scores(step.scores, INPUTS * i, chance * weights)
        square = chance * weights * chance
        step.squares[INPUTS + i] = simd.total(square)
        squares = squares + square
        on_inputs = chance * step.stiffness[INPUTS + i]
        on_output = chance * stiffness
        if i >= positions:  # the usual error moves a row too, along both the row drawn and the running mean
            stiffer = max(step.stiffness[INPUTS + i], step.mean_norms[_MEAN_NEGATIVE] * per_reach)
            on_inputs = simd.maximum(on_inputs, load_scores(step.usual, 0) * stiffer)
            stiffer_ones = simd.maximum(stiffness, step.mean_norms[_MEAN_INPUT] * per_reach)
            on_output = simd.maximum(on_output, stiffer_ones * step.usual[INPUTS + i])
        step.brakes[INPUTS + i] = simd.total(on_output * weights)
        brakes = fma(on_inputs, weights, brakes)
    store_scores(step.squares, 0, squares)
    store_scores(step.brakes, 0, brakes)
    return simd.total(loss)


@inlined
def size_moves(sums: Any, first: int, stop: int, rate: Any, step: Step) -> None:
    """AdaGrad's step, braked. A key that is in the step several times moves once for each, with the brakes of all."""
    for row in range(first, stop):
        keep_rolled()
        simd.prefetch_item_to_write(sums, step.upcoming[row])
        sums[step.slots[row]] += step.squares[row]
        step.sizes[row] = sums[step.slots[row]]
    for rows in range(first, stop, SCORES):
        keep_rolled()
        brakes = _sum_by_key(step.brakes, first, stop, rows, step)
        store_scores(step.sizes, rows, rate / fma(brakes, rate, simd.sqrt(load_scores(step.sizes, rows))))


@inlined
def apportion(positions: int, outputs: int, step: Step) -> None:
    """Works out how much of which row each row gets.

    Most of a negative's error is the usual one, and which row was drawn adds only noise to that
    part. So it pushes away from the running mean of such rows, and only the rest from the one drawn.
    """
    sizes = load_scores(step.sizes, 0)
    weights = load_scores(step.weights, INPUTS * positions)  # of any one negative
    weight = simd.total(weights)
    usual = weights * load_scores(step.usual, 0)
    for i in range(positions):
        keep_rolled()
        errors = load_scores(step.scores, INPUTS * i)
        store_scores(step.weights, INPUTS * i, errors * sizes)
        store_scores(step.scores, INPUTS * i, errors * step.sizes[INPUTS + i])
    all_errors = simd.constant_scores(0)
    for i in range(positions, outputs):
        keep_rolled()
        errors = load_scores(step.scores, INPUTS * i)
        size = step.sizes[INPUTS + i]
        store_scores(step.weights, INPUTS * i, (usual - errors) * sizes)
        store_scores(step.scores, INPUTS * i, (weights * step.usual[INPUTS + i] - errors) * size)
        step.pulls[INPUTS + i] = -weight * step.usual[INPUTS + i] * size
        all_errors = all_errors + errors
    draws = f32(outputs - positions)
    store_scores(step.pulls, 0, usual * sizes * -draws)
    step.running[0] += step.running[1] * (simd.total(all_errors) / (weight * draws) - step.running[0])


@inlined
def move(
    words: Array,
    context: Array,
    means: Array,
    inputs: int,
    positions: int,
    outputs: int,
    column: int,
    tile: Tile,
    step: Step,
) -> None:
    """Moves one tile of every row, and of the running means."""
    share = step.running[1]
    values = load_tile(means, _MEAN_INPUT, column, tile) * (f32(1) - share)
    each = share / simd.total(load_scores(step.pairs, 0))
    for j in range(inputs):
        keep_rolled()
        values = fma(simd.load_packed(step.inputs, j, column, tile), each * step.pairs[j], values)
    store_tile(means, _MEAN_INPUT, column, values)
    values = load_tile(means, _MEAN_NEGATIVE, column, tile) * (f32(1) - share)
    each = share / f32(outputs - positions)
    for i in range(positions, outputs):
        keep_rolled()
        values = fma(load_tile(context, step.slots[INPUTS + i], column, tile), each, values)
    store_tile(means, _MEAN_NEGATIVE, column, values)

    for j in range(inputs):
        keep_rolled()
        simd.prefetch_tile(words, step.upcoming[j], column, tile)
        values = load_tile(words, step.slots[j], column, tile)
        values = fma(load_tile(means, _MEAN_NEGATIVE, column, tile), step.pulls[j], values)
        for i in range(outputs):
            keep_rolled()
            values = fma(load_tile(context, step.slots[INPUTS + i], column, tile), step.weights[INPUTS * i + j], values)
        store_tile(words, step.slots[j], column, values)
    for i in range(outputs):
        keep_rolled()
        values = load_tile(context, step.slots[INPUTS + i], column, tile)
        for j in range(inputs):
            keep_rolled()
            values = fma(simd.load_packed(step.inputs, j, column, tile), step.scores[INPUTS * i + j], values)
        if i >= positions:
            values = fma(load_tile(means, _MEAN_INPUT, column, tile), step.pulls[INPUTS + i], values)
        store_tile(context, step.slots[INPUTS + i], column, values)


@inlined
def take_negatives(windows: Windows, cursor: int, positions: int, outputs: int, weights: Any, step: Step) -> int:
    """Makes the draws from `cursor` on the outputs after the positions. Returns where the next step's begin."""
    for i in range(positions, outputs):
        keep_rolled()
        store_scores(step.weights, INPUTS * i, weights)
        step.slots[INPUTS + i] = windows.negatives[cursor]
        step.upcoming[INPUTS + i] = windows.negatives[cursor + DRAWS_AHEAD]
        cursor = cursor + 1 if cursor + 1 < windows.draw_count[0] else 0
    return cursor


@inlined
def forget(step: Step) -> None:
    """Sets the weight that the running means give to the next step. They are plain means at first."""
    step.running[1] = max(step.running[1] / (1 + step.running[1]), FORGETTING)


@inlined
def _choose_inputs(windows: Windows, first: int, count: int, step: Step) -> int:
    """Takes the centres from window `first` on, and returns how many. A span that fits one step is not divided."""
    inputs, after = min(INPUTS, count - first), first + INPUTS
    # Among so many rows under way, the processor does not see that these are read in order.
    for stream in (windows.starts, windows.stops, windows.centres):
        simd.prefetch_item(stream, first + _WINDOWS_AHEAD)
    simd.prefetch_item(windows.cuts, first + _WINDOWS_AHEAD)
    simd.prefetch_item(windows.kept, windows.centres[first] + _WINDOWS_AHEAD)
    if after < count and windows.stops[after] - windows.starts[after] <= INPUTS:
        inputs -= windows.centres[after] - windows.starts[after]
    for j in range(simd.unknown(INPUTS)):
        keep_rolled()
        centre = windows.centres[first + min(j, inputs - 1)]
        step.slots[j], step.upcoming[j] = windows.kept[centre], windows.kept[centre + inputs]
    return inputs


@inlined
def _weigh_positions(windows: Windows, first: int, inputs: int, low: int, high: int, shape: Shape, step: Step) -> Any:
    """Makes kept[low:high] the first outputs. Returns the sum of their weights."""
    pairs = zero = simd.constant_scores(0)
    window, backward_weight = shape.window, f32(shape.backward_weight)
    starts, centres = simd.as_scores(windows.starts, first), simd.as_scores(windows.centres, first)
    stops = simd.if_negative(simd.lane_numbers() - f32(inputs), simd.as_scores(windows.stops, first), zero)
    for i in range(high - low):
        keep_rolled()
        at = f32(low + i)
        weights = distance_weights(simd.maximum(at - centres, centres - at), load_scores(windows.cuts, first), window)
        weights = simd.if_negative(at - starts, zero, simd.if_negative(at - stops, weights, zero))
        weights = simd.if_negative(at - centres, weights * backward_weight, weights)
        store_scores(step.weights, INPUTS * i, weights)
        step.slots[INPUTS + i], step.upcoming[INPUTS + i] = windows.kept[low + i], windows.kept[high + i]
        pairs = pairs + weights
    store_scores(step.pairs, 0, pairs)
    return simd.total(pairs)


@kernel
def train_skip_gram(
    words: Rows,
    context: Rows,
    drawn: Windows,
    window_count: int,
    rates: tuple[float, float],
    shape: Shape,
    tile: Tile,
    last_tile: Tile | None,
    scratch: Step,
) -> tuple[float, float]:
    """Trains on the windows at a rate that goes from rates[0] to rates[1]. Returns (loss, pairs)."""
    windows, step = simd.pointers(drawn), simd.pointers(scratch)
    means = scratch.means
    tile_width = len(tile) * LANES
    last_column = (shape.vector_size + LANES - 1) // LANES // len(tile) * tile_width
    per_reach = f32(max(1 / REACH, 2 / shape.vector_size))  # in few dimensions, rows cannot but point alike
    loss, all_pairs, first, cursor = 0.0, 0.0, 0, 0
    while first < window_count:
        rate = f32(rates[0] + (rates[1] - rates[0]) * first / window_count)
        inputs = _choose_inputs(windows, first, window_count, step)
        stop = windows.stops[first + inputs - 1]
        for low in range(windows.starts[first], stop, INPUTS):
            positions = min(INPUTS, stop - low)
            pairs = _weigh_positions(windows, first, inputs, low, low + positions, shape, step)
            if pairs == 0:
                continue
            outputs = positions + 1 + int(pairs * shape.negative / (inputs * shape.shared_windows) - 0.01)
            weights = load_scores(step.pairs, 0) * (f32(shape.negative) / f32(outputs - positions))
            simd.prefetch_item(windows.negatives, cursor + _WINDOWS_AHEAD)
            cursor = take_negatives(windows, cursor, positions, outputs, weights, step)
            # Rows are fetched later, bit by bit. Asking for their pages here lets the misses overlap.
            for j in range(inputs):
                keep_rolled()
                simd.prefetch(simd.row(words.vectors, step.upcoming[j]), 0)
            for i in range(outputs):
                keep_rolled()
                simd.prefetch(simd.row(context.vectors, step.upcoming[INPUTS + i]), 0)
            clear(outputs, step)

            for column in range(0, last_column, tile_width):
                _score(words.vectors, context.vectors, outputs, column, tile, step)
                score_means(context.vectors, means, positions, outputs, column, tile, step)
            if last_tile is not None:
                _score(words.vectors, context.vectors, outputs, last_column, last_tile, step)
                score_means(context.vectors, means, positions, outputs, last_column, last_tile, step)
            stiffen(0, inputs, per_reach, step)
            stiffen(INPUTS, INPUTS + outputs, per_reach, step)
            loss += judge(positions, outputs, f32(shape.score_offset), per_reach, step)
            size_moves(simd.pointers(words).sums, 0, inputs, rate, step)
            size_moves(simd.pointers(context).sums, INPUTS, INPUTS + outputs, rate, step)
            apportion(positions, outputs, step)
            for column in range(0, last_column, tile_width):
                move(words.vectors, context.vectors, means, inputs, positions, outputs, column, tile, step)
            if last_tile is not None:
                move(words.vectors, context.vectors, means, inputs, positions, outputs, last_column, last_tile, step)
            forget(step)
            all_pairs += pairs
        first += inputs
    return loss, all_pairs
