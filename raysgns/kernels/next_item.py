"""The next-item objective: a sampled softmax over cosines, and AdaGrad. docs/algorithms.md has the formulas.

A *step* takes up to 96 histories, which share their negatives. Its *queries* are the histories' directions. Its
*outputs* are the directions of the distinct context rows: first the negatives, and then the other targets. Three
matrix products give the scores and both gradients, and each row then moves once.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32

from raysgns.arrays import Array, aligned_rows
from raysgns.kernels import simd
from raysgns.kernels.jit import inlined, kernel
from raysgns.kernels.rows import Rows, add_row, dot_rows, prefetch_all, scale_row
from raysgns.kernels.simd import LANES, SCORES, fma, keep_rolled, load_scores, load_tile, store_scores, store_tile
from raysgns.kernels.windows import DRAWS_AHEAD, Windows

HISTORIES = 96
# A new row is short or zero. By its real length, its first gradient would fill its sum and so stop it for good.
SHORTEST = 0.5
# A product is made in pieces of four rows by two vectors, which stay in registers.
_TILE_ROWS = 4
_TILE = (0, 0)
_TILE_WIDTH = len(_TILE) * LANES
_NEVER = -1e6  # the cosine of what is no negative


class Shape(NamedTuple):
    negative: int
    concentration: float
    length_weight: float  # of the logarithm of a context row's length, in its score
    least_length: float  # which keeps that logarithm finite
    negative_weight: float  # of each draw in the softmax, where the target has 1
    reversed_every: int  # of so many windows, one predicts its centre from what follows. 0 is none


class Queries(NamedTuple):
    """By history."""

    rows: Array
    columns: Array  # the rows, transposed
    gradients: Array
    lengths: Array
    targets: Array  # among the outputs
    errors: Array  # the target's score, and later the loss's derivative by its cosine


class Outputs(NamedTuple):
    rows: Array
    gradients: Array
    lengths: Array
    slots: Array
    biases: Array  # how often it was drawn, and later what its score has besides the cosine
    errors: Array  # summed over the histories
    places: Array  # by slot: 1 + its place here, or 0


class Entries(NamedTuple):
    """The items of all histories. Those of one slot are chained, by numbers that are 1 more than their places."""

    slots: Array
    histories: Array
    earlier: Array
    weights: Array
    latest: Array  # by slot


class Step(NamedTuple):
    """One thread's scratch space."""

    weights: Array  # of a history's items, newest first
    queries: Queries
    outputs: Outputs
    entries: Entries
    scores: Array  # (negatives, histories): cosines, and later the loss's derivatives by them
    by_history: Array  # the same memory, transposed
    losses: Array
    gradient: Array  # of one word row
    terms: Array  # of the polynomials

    @classmethod
    def allocate(cls, words: Rows, context: Rows, weights: Array, negative: int) -> "Step":
        width = -(-words.vectors.shape[1] // _TILE_WIDTH) * _TILE_WIDTH
        outputs = negative + HISTORIES
        entries = HISTORIES * len(weights)
        scores = aligned_rows(outputs, HISTORIES)
        return cls(
            weights.astype(f32),
            Queries(
                rows=aligned_rows(HISTORIES, width),
                columns=aligned_rows(width, HISTORIES),
                gradients=aligned_rows(HISTORIES, width),
                lengths=np.zeros(HISTORIES, f32),
                targets=np.zeros(HISTORIES, np.int32),
                errors=np.zeros(HISTORIES, f32),
            ),
            Outputs(
                rows=aligned_rows(outputs, width),
                gradients=aligned_rows(outputs, width),
                lengths=np.zeros(outputs, f32),
                slots=np.zeros(outputs, np.int32),
                biases=np.zeros(outputs, f32),
                errors=np.zeros(outputs, f32),
                places=np.zeros(len(context.sums), np.int32),
            ),
            Entries(*np.zeros((3, entries), np.int32), np.zeros(entries, f32), np.zeros(len(words.sums), np.int32)),
            scores,
            scores.T,
            np.zeros(SCORES, f32),
            aligned_rows(1, width),
            simd.polynomial_terms()[None],
        )


@inlined
def _multiply(left: Array, right: Array, product: Array, rows: int, inner: int) -> None:
    """product[:rows] = left[:rows, :inner] @ right[:inner], with `rows` rounded up to whole tiles."""
    for column in range(0, right.shape[1], _TILE_WIDTH):
        for i in range(0, rows, _TILE_ROWS):
            first = second = third = fourth = simd.zeros(_TILE)
            for k in range(inner):
                keep_rolled()
                values = load_tile(right, k, column, _TILE)
                first = fma(values, left[np.uint64(i), np.uint64(k)], first)
                second = fma(values, left[np.uint64(i + 1), np.uint64(k)], second)
                third = fma(values, left[np.uint64(i + 2), np.uint64(k)], third)
                fourth = fma(values, left[np.uint64(i + 3), np.uint64(k)], fourth)
            store_tile(product, i, column, first)
            store_tile(product, i + 1, column, second)
            store_tile(product, i + 2, column, third)
            store_tile(product, i + 3, column, fourth)


@inlined
def _take_output(context: Array, slot: int, count: int, shape: Shape, outputs: Outputs) -> int:
    """Adds the slot to the `count` outputs, unless it is among them. Returns their new number."""
    if outputs.places[slot]:
        return count
    row = simd.row(context, slot)
    length = np.sqrt(dot_rows(row, row, context.shape[1])) + f32(shape.least_length)
    scale_row(simd.row(outputs.rows, count), row, 1 / length, context.shape[1])
    outputs.lengths[count] = length
    outputs.slots[count] = slot
    outputs.biases[count] = 0
    outputs.places[slot] = count + 1
    return count + 1


@inlined
def _take_negatives(context: Array, windows: Windows, cursor: int, shape: Shape, outputs: Outputs) -> int:
    """Makes the draws from `cursor` on the first outputs, and returns how many are distinct."""
    count = 0
    for draw in range(cursor, cursor + shape.negative):
        at = draw % windows.draw_count[0]
        prefetch_all(context[windows.negatives[at + DRAWS_AHEAD // 2]])
        count = _take_output(context, windows.negatives[at], count, shape, outputs)
        outputs.biases[outputs.places[windows.negatives[at]] - 1] += 1
    for i in range(count):
        weight = outputs.biases[i] * shape.negative_weight
        outputs.biases[i] = np.log(weight) + shape.length_weight * np.log(outputs.lengths[i])
    return count


@inlined
def _take_history(words: Array, items: Array, history: int, count: int, shape: Shape, step: Step) -> int:
    """Makes a query of `items`, the nearest first, and adds them to the `count` entries. Returns their new number."""
    width = words.shape[1]
    entries = step.entries
    query = simd.row(step.queries.rows, history)
    scale_row(query, query, 0, width)
    for k in range(min(len(items), len(step.weights))):
        add_row(query, simd.row(words, items[k]), step.weights[k], width)
        entries.slots[count] = items[k]
        entries.histories[count] = history
        entries.weights[count] = step.weights[k]
        entries.earlier[count] = entries.latest[items[k]]
        count += 1
        entries.latest[items[k]] = count
    length = np.sqrt(dot_rows(query, query, width)) + f32(shape.least_length)
    step.queries.lengths[history] = length
    scale_row(query, query, 1 / length, width)
    for k in range(width):
        step.queries.columns[k, history] = step.queries.rows[history, k]
    return count


@inlined
def _score(negatives: int, histories: int, entries: int, width: int, shape: Shape, step: Step) -> None:
    """Gives the negatives their cosines and the targets their scores. A history's own items are no negatives of it."""
    queries = step.queries
    outputs = step.outputs
    _multiply(outputs.rows, queries.columns, step.scores, negatives, width)
    for entry in range(entries):
        place = outputs.places[step.entries.slots[entry]]
        if place:
            step.scores[place - 1, step.entries.histories[entry]] = _NEVER
    for history in range(histories):
        target = queries.targets[history]
        step.scores[target, history] = _NEVER
        cosine = dot_rows(simd.row(queries.rows, history), simd.row(outputs.rows, target), width)
        queries.errors[history] = shape.concentration * cosine + shape.length_weight * np.log(outputs.lengths[target])


@inlined
def _judge(negatives: int, histories: int, concentration: f32, step: Step) -> float:
    """Turns the scores into the loss's derivatives by the cosines, for eight histories at a time. Returns the loss."""
    terms = simd.row(step.terms, 0)[0]
    biases = step.outputs.biases
    loss = 0.0
    for first in range(0, histories, SCORES):
        true = highest = load_scores(step.queries.errors, first)
        for i in range(negatives):
            highest = simd.maximum(highest, fma(load_scores(step.scores[i], first), concentration, biases[i]))
        own = total = simd.decay_and_softness(true - highest, terms)[0]
        for i in range(negatives):
            scores = fma(load_scores(step.scores[i], first), concentration, biases[i])
            odds = simd.decay_and_softness(scores - highest, terms)[0]
            store_scores(step.scores[i], first, odds)
            total = total + odds
        scale = concentration / total
        for i in range(negatives):
            store_scores(step.scores[i], first, load_scores(step.scores[i], first) * scale)
        store_scores(step.queries.errors, first, own * scale - concentration)
        store_scores(step.losses, 0, total / own)
        for lane in range(min(SCORES, histories - first)):
            loss += np.log(step.losses[lane])
    return loss


@inlined
def _sum_gradients(negatives: int, output_count: int, histories: int, width: int, step: Step) -> None:
    """By the directions of the queries and of the outputs."""
    queries = step.queries
    outputs = step.outputs
    _multiply(step.by_history, outputs.rows, queries.gradients, histories, negatives)
    _multiply(step.scores, queries.rows, outputs.gradients, negatives, histories)
    for i in range(negatives):
        error = f32(0)
        for history in range(histories):
            error += step.scores[i, history]
        outputs.errors[i] = error
    for i in range(negatives, output_count):
        scale_row(simd.row(outputs.gradients, i), simd.row(outputs.rows, i), 0, width)
        outputs.errors[i] = 0
    for history in range(histories):
        target = queries.targets[history]
        error = queries.errors[history]
        add_row(simd.row(queries.gradients, history), simd.row(outputs.rows, target), error, width)
        add_row(simd.row(outputs.gradients, target), simd.row(queries.rows, history), error, width)
        outputs.errors[target] += error


@inlined
def _unnormalise(gradient: Any, direction: Any, length: Any, outward: Any, width: int) -> None:
    """From the gradient by a direction to that by its vector. `outward` is the derivative by ln(length)."""
    add_row(gradient, direction, f32(outward) - dot_rows(gradient, direction, width), width)
    scale_row(gradient, gradient, 1 / max(length, SHORTEST), width)


@inlined
def _descend(table: Rows, slot: int, gradient: Any, rate: float) -> None:
    width = table.vectors.shape[1]
    table.sums[slot] += dot_rows(gradient, gradient, width)
    add_row(simd.row(table.vectors, slot), gradient, f32(-rate / np.sqrt(table.sums[slot])), width)


@inlined
def _move_context(context: Rows, count: int, rate: float, shape: Shape, outputs: Outputs) -> None:
    for i in range(count):
        gradient = simd.row(outputs.gradients, i)
        outward = outputs.errors[i] * shape.length_weight / shape.concentration
        _unnormalise(gradient, simd.row(outputs.rows, i), outputs.lengths[i], outward, context.vectors.shape[1])
        _descend(context, outputs.slots[i], gradient, rate)
        outputs.places[outputs.slots[i]] = 0


@inlined
def _move_words(words: Rows, histories: int, count: int, rate: float, step: Step) -> None:
    width = words.vectors.shape[1]
    queries = step.queries
    entries = step.entries
    for history in range(histories):
        direction = simd.row(queries.rows, history)
        _unnormalise(simd.row(queries.gradients, history), direction, queries.lengths[history], 0, width)
    gradient = simd.row(step.gradient, 0)
    for first in range(count):
        slot = entries.slots[first]
        if entries.latest[slot]:
            scale_row(gradient, gradient, 0, width)
            while entries.latest[slot]:
                entry = entries.latest[slot] - 1
                add_row(gradient, simd.row(queries.gradients, entries.histories[entry]), entries.weights[entry], width)
                entries.latest[slot] = entries.earlier[entry]
            _descend(words, slot, gradient, rate)


@kernel
def train_next_item(
    words: Rows,
    context: Rows,
    windows: Windows,
    window_count: int,
    rates: tuple[float, float],
    shape: Shape,
    step: Step,
) -> tuple[float, float]:
    """Trains on the windows at a rate that goes from rates[0] to rates[1]. Returns (loss, histories)."""
    width = words.vectors.shape[1]
    steps = -(-window_count // HISTORIES)
    loss = all_histories = 0.0
    for number in range(steps):
        negatives = outputs = _take_negatives(context.vectors, windows, number * shape.negative, shape, step.outputs)
        histories = entries = 0
        # Neighbours have nearly the same history, so they go into different steps.
        for window in range(number, window_count, steps):
            upcoming = windows.centres[min(window + 2 * steps, window_count - 1)]
            prefetch_all(context.vectors[windows.kept[upcoming]])
            prefetch_all(words.vectors[windows.kept[max(upcoming - 1, 0)]])
            centre = windows.centres[window]
            items = windows.kept[windows.starts[window] : centre][::-1]
            if shape.reversed_every and (window + 1) % shape.reversed_every == 0:
                items = windows.kept[centre + 1 : windows.stops[window] : 1]
            if len(items):
                entries = _take_history(words.vectors, items, histories, entries, shape, step)
                outputs = _take_output(context.vectors, windows.kept[centre], outputs, shape, step.outputs)
                step.queries.targets[histories] = step.outputs.places[windows.kept[centre]] - 1
                histories += 1

        _score(negatives, histories, entries, width, shape, step)
        loss += _judge(negatives, histories, f32(shape.concentration), step)
        _sum_gradients(negatives, outputs, histories, width, step)
        rate = rates[0] + (rates[1] - rates[0]) * number / steps
        _move_context(context, outputs, rate, shape, step.outputs)
        _move_words(words, histories, entries, rate, step)
        all_histories += histories
    return loss, all_histories
