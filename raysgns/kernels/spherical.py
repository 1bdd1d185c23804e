"""Spherical text embedding (Meng et al. 2019): a margin loss, descended along the unit sphere.

A *step* has eight *anchors*: the context rows of up to seven centres of one span, and their document's row. It
scores them against the word rows of the span's positions, and then of negatives that they share. What there is one of
for each anchor, such as a word row's eight cosines, is one vector.

An anchor, a position and a negative are a triplet with the loss max(0, margin - cos(anchor, position) +
cos(anchor, negative)). Every row moves by the paper's Equation 7,

    x <- R(x - η (1 + x·∇/|∇|) (∇ - (x·∇) x)),    R(y) = y / |y|

with the factor in brackets taken a triplet at a time, and one retraction R a step.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32

from raysgns.arrays import Array, aligned_rows, thread_scratch
from raysgns.kernels import simd
from raysgns.kernels.hashing import below, scramble
from raysgns.kernels.jit import inlined, kernel
from raysgns.kernels.rows import FROZEN, Rows, add_row, dot_rows, scale_row
from raysgns.kernels.simd import LANES, SCORES, fma, keep_rolled, load_scores, store_scores
from raysgns.kernels.windows import DRAWS_AHEAD, NO_DOCUMENT, Windows, distance_weights

CENTRES = SCORES - 1
_DOCUMENT = CENTRES  # its place among the anchors
_ANCHORS = (0,) * SCORES
# The anchor's gradient is the difference of two unit vectors that are nearly orthogonal.
_INVERSE_GRADIENT_NORM = 0.70710678


class Shape(NamedTuple):
    vector_size: int
    window: int
    negative: int
    margin: float
    document_margin: float
    document_weight: float

    @classmethod
    def of(cls, options: object) -> "Shape":
        """A whole number in the place of a float would compile the kernels again."""
        return cls(*(kind(getattr(options, name)) for name, kind in cls.__annotations__.items()))

    @property
    def span(self) -> int:
        return (self.window // CENTRES + 1) * CENTRES


class Step(NamedTuple):
    """One thread's scratch space. What has an item a word row holds the positions first, and then the negatives."""

    slots: Array
    upcoming: Array  # the slots that the next step is likely to have in the same places
    radials: Array  # the multiple of itself that the row gets
    moves: Array  # 1 if the row does, and otherwise 0
    cosines: Array  # a vector a word row
    weights: Array  # a vector a position: the weight of each of its triplets
    steps: Array  # a vector a word row: the weights of its active triplets, and later how much of each anchor it gets
    pulls: Array  # a vector a word row: their weighted gaps, and later how much of it each anchor gets
    of_anchors: Array  # two vectors: the multiple of itself that each anchor gets, and what it adds to its sum
    numbers: Array  # of the anchors


class Copies(NamedTuple):
    """Rows as they were before a step."""

    anchors: Array  # and later their moves
    column: Array  # one vector of each word row


def allocate(shape: Shape, draws: float) -> tuple[Step, Copies]:
    rows = shape.span + math.ceil(CENTRES * draws)
    slots, upcoming = aligned_rows(2, rows).view(np.int32)
    numbers = thread_scratch(SCORES, np.int32)
    numbers[:] = range(SCORES)
    by_anchor = aligned_rows(4, rows * SCORES)
    step = Step(slots, upcoming, *aligned_rows(2, rows), *by_anchor, thread_scratch(2 * SCORES, f32), numbers)
    return step, Copies(aligned_rows(SCORES, shape.vector_size), aligned_rows(rows, LANES))


@inlined
def _count_centres(windows: Windows, first: int, count: int) -> int:
    """Those from window `first` on that are in its span, and fit in a step."""
    return min(CENTRES, count - first, windows.stops[first] - windows.centres[first])


@inlined
def _take_positions(windows: Windows, first: int, centres: int, weight: Any, shape: Shape, step: Step) -> int:
    """A context row's partners are in its window, and the document's are the centres. Returns their number."""
    start = windows.starts[first]
    stop = windows.stops[first]
    lanes = simd.lane_numbers()
    places = lanes + f32(windows.centres[first] - start)
    document_weight = f32(shape.document_weight) * weight * f32(windows.documents[first] != NO_DOCUMENT)
    of_document = simd.if_negative(lanes - f32(_DOCUMENT), f32(0), document_weight)
    for i in range(stop - start):
        keep_rolled()
        distances = simd.maximum(f32(i) - places, places - f32(i))
        weights = distance_weights(distances, windows.cuts[first], shape.window) * weight
        weights = simd.if_negative(lanes - f32(centres), weights, f32(0))
        is_centre = np.uint32(start + i - windows.centres[first]) < centres
        store_scores(step.weights, SCORES * i, fma(of_document, f32(is_centre), weights))
        step.slots[i] = windows.kept[start + i]
        step.upcoming[i] = windows.kept[stop + i]
    return stop - start


@inlined
def _take_negatives(windows: Windows, cursor: int, positions: int, rows: int, step: Step) -> int:
    """Returns where the next step's draws begin."""
    for i in range(positions, rows):
        keep_rolled()
        step.slots[i] = windows.negatives[cursor]
        step.upcoming[i] = windows.negatives[cursor + DRAWS_AHEAD]
        cursor = cursor + 1 if cursor + 1 < windows.draw_count[0] else 0
    return cursor


@inlined
def _copy_anchor(table: Rows, slot: int, upcoming: int, anchor: int, width: int, copies: Copies) -> None:
    simd.prefetch_item_to_write(table.sums, upcoming)
    for column in range(0, width, LANES):
        keep_rolled()
        simd.prefetch(simd.row(table.vectors, upcoming), column)
        simd.store(simd.row(copies.anchors, anchor), column, simd.load(simd.row(table.vectors, slot), column))


@inlined
def _score(words: Rows, rows: int, width: int, step: Step, copies: Copies) -> None:
    anchors = simd.rows(copies.anchors, step.numbers, 0, _ANCHORS)
    for i in range(rows):
        keep_rolled()
        word = simd.row(words.vectors, step.slots[i])
        upcoming = simd.row(words.vectors, step.upcoming[i])
        simd.prefetch_item_to_write(words.sums, step.upcoming[i])
        dots = simd.zeros(_ANCHORS)
        for column in range(0, width, LANES):
            keep_rolled()
            simd.prefetch(upcoming, column)
            dots = fma(simd.load(anchors, column), simd.load(word, column), dots)
        store_scores(step.cosines, SCORES * i, simd.totals(dots))


@inlined
def _judge(positions: int, rows: int, margins: Any, step: Step) -> Any:
    """Sums the weights and the gaps of each row's active triplets. Returns their loss."""
    loss = zero = simd.constant_scores(0)
    for q in range(SCORES * positions, SCORES * rows, SCORES):
        keep_rolled()
        store_scores(step.steps, q, zero)
        store_scores(step.pulls, q, zero)
    for p in range(0, SCORES * positions, SCORES):
        keep_rolled()
        cosines = load_scores(step.cosines, p)
        weights = load_scores(step.weights, p)
        triplets = gaps = zero
        for q in range(SCORES * positions, SCORES * rows, SCORES):
            keep_rolled()
            gap = cosines - load_scores(step.cosines, q)
            active = simd.if_negative(gap - margins, weights, zero)
            triplets = triplets + active
            gaps = fma(active, gap, gaps)
            store_scores(step.steps, q, load_scores(step.steps, q) + active)
            store_scores(step.pulls, q, fma(active, gap, load_scores(step.pulls, q)))
        store_scores(step.steps, p, triplets)
        store_scores(step.pulls, p, gaps)
        loss = loss + triplets * margins - gaps
    return simd.total(loss)


@inlined
def _apportion(sums: Array, positions: int, rows: int, rate: Any, step: Step) -> None:
    """Works out how much of which row each row gets."""
    radials = gains = simd.constant_scores(0)
    for i in range(rows):
        keep_rolled()
        sign = f32(1) if i < positions else f32(-1)
        cosines = load_scores(step.cosines, SCORES * i)
        triplets = load_scores(step.steps, SCORES * i) * rate
        pulls = fma(load_scores(step.pulls, SCORES * i), rate * f32(-_INVERSE_GRADIENT_NORM), triplets) * sign
        store_scores(step.pulls, SCORES * i, pulls)
        radials = radials - pulls * cosines
        gains = fma(triplets, f32(0.5), gains)  # each triplet is counted by both of its words

        gain = simd.total(triplets)
        step.moves[i] = (gain > 0) & (sums[step.slots[i]] < FROZEN)
        sums[step.slots[i]] += gain
        steps = triplets * (sign - cosines) * step.moves[i]
        store_scores(step.steps, SCORES * i, steps)
        step.radials[i] = -simd.total(steps * cosines)
    store_scores(step.of_anchors, 0, radials)
    store_scores(step.of_anchors, SCORES, gains)


@inlined
def _move_words(words: Array, rows: int, width: int, step: Step, copies: Copies) -> None:
    """Also turns the anchors' copies into their moves. A word that is in the step twice gets both its shares."""
    anchors = simd.rows(copies.anchors, step.numbers, 0, _ANCHORS)
    for column in range(0, width, LANES):
        keep_rolled()
        moves = simd.load(anchors, column) * simd.spread(step.of_anchors, 0, _ANCHORS)
        for i in range(rows):
            keep_rolled()
            values = simd.load(simd.row(words, step.slots[i]), column)
            simd.store(simd.row(copies.column, i), 0, values)
            moves = fma(simd.spread(step.pulls, SCORES * i, _ANCHORS), values, moves)
        before = simd.load(anchors, column)
        simd.store(anchors, column, moves)
        for i in range(rows):
            keep_rolled()
            word = simd.row(words, step.slots[i])
            move = simd.load(simd.row(copies.column, i), 0) * step.radials[i]
            move = simd.add_products(before, simd.spread(step.steps, SCORES * i, _ANCHORS), move)
            simd.store(word, column, simd.load(word, column) + move)


@inlined
def _retract(row: Any, width: int) -> None:
    scale_row(row, row, f32(1) / np.sqrt(dot_rows(row, row, width) + f32(1e-30)), width)


@inlined
def _move_anchor(table: Rows, slot: int, anchor: int, width: int, step: Step, copies: Copies) -> None:
    if step.of_anchors[SCORES + anchor] > 0 and table.sums[slot] < FROZEN:
        table.sums[slot] += step.of_anchors[SCORES + anchor]
        add_row(simd.row(table.vectors, slot), simd.row(copies.anchors, anchor), 1, width)


@inlined
def _retract_anchor(table: Rows, slot: int, anchor: int, width: int, step: Step) -> None:
    if step.of_anchors[SCORES + anchor] > 0 and table.sums[slot] < FROZEN:
        _retract(simd.row(table.vectors, slot), width)


@kernel
def train_spherical(
    words: Rows,
    context: Rows,
    documents: Rows,
    drawn: Windows,
    window_count: int,
    rates: tuple[float, float],
    shape: Shape,
    draws: float,
    scratch: Step,
    copies: Copies,
) -> tuple[float, float]:
    """Trains on the windows at a rate that goes from rates[0] to rates[1]. Returns (loss, windows).

    A step has `draws` negatives for each of its centres. Together they have the weight of `shape.negative`.
    """
    windows = simd.pointers(drawn)
    step = simd.pointers(scratch)
    width = shape.vector_size
    margins = simd.if_negative(simd.lane_numbers() - f32(_DOCUMENT), f32(shape.margin), f32(shape.document_margin))
    loss = 0.0
    first = cursor = 0
    while first < window_count:
        rate = f32(rates[0] + (rates[1] - rates[0]) * first / window_count)
        centres = _count_centres(windows, first, window_count)
        negatives = math.ceil(centres * draws)
        positions = _take_positions(windows, first, centres, f32(shape.negative / negatives), shape, step)
        rows = positions + negatives
        cursor = _take_negatives(windows, cursor, positions, rows, step)

        centre = windows.centres[first]
        document = windows.documents[first]
        for j in range(centres):
            keep_rolled()
            _copy_anchor(context, windows.kept[centre + j], windows.kept[centre + centres + j], j, width, copies)
        if document != NO_DOCUMENT:
            upcoming = max(windows.documents[first + centres], 0)
            _copy_anchor(documents, document, upcoming, _DOCUMENT, width, copies)

        _score(words, rows, width, step, copies)
        loss += _judge(positions, rows, margins, step)
        _apportion(simd.pointers(words).sums, positions, rows, rate, step)
        _move_words(words.vectors, rows, width, step, copies)
        for j in range(centres):
            keep_rolled()
            _move_anchor(context, windows.kept[centre + j], j, width, step, copies)
        if document != NO_DOCUMENT:
            _move_anchor(documents, document, _DOCUMENT, width, step, copies)
            _retract_anchor(documents, document, _DOCUMENT, width, step)
        for i in range(rows):
            keep_rolled()
            if step.moves[i]:
                _retract(simd.row(words.vectors, step.slots[i]), width)
        for j in range(centres):
            keep_rolled()
            _retract_anchor(context, windows.kept[centre + j], j, width, step)
        first += centres
    return loss, float(window_count)


@kernel
def infer_documents(
    words: Array,
    documents: Array,
    tokens: Array,
    offsets: Array,
    seeds: Array,
    keep: Array,
    negatives: Array,
    epochs: int,
    first_rate: float,
    shape: Shape,
    scratch: Array,
) -> None:
    """Trains each document's row by the document's hinge alone, a token at a time, at a rate that falls to zero.

    Document d is the word rows tokens[offsets[d]:offsets[d + 1]]. Its draws come from seeds[d]
    alone, so its vector does not depend on its neighbours. `words` is only read, and `scratch` is one row.
    """
    width = shape.vector_size
    gradient = simd.row(scratch, 0)
    for document in range(len(seeds)):
        text = tokens[offsets[document] : offsets[document + 1]]
        anchor = simd.row(documents, document)
        steps = epochs * len(text)
        for step in range(steps):
            bits = scramble(seeds[document], step)
            token = text[step % len(text)]
            # The first token is always kept, so that subsampling cannot leave a short text untrained.
            if step % len(text) and np.uint32(bits) >= keep[token]:
                continue
            word = simd.row(words, token)
            cosine = dot_rows(anchor, word, width)
            pulls = radial = f32(0)
            for q in range(shape.negative):
                negative = simd.row(words, negatives[below(scramble(bits, q), len(negatives))])
                gap = cosine - dot_rows(anchor, negative, width)
                if gap < f32(shape.document_margin):
                    pull = f32(1) - gap * f32(_INVERSE_GRADIENT_NORM)
                    add_row(gradient, negative, -pull, width)
                    pulls += pull
                    radial += pull * gap
            if pulls:
                rate = f32(first_rate * (1 - step / steps))
                add_row(gradient, word, pulls, width)
                scale_row(anchor, anchor, f32(1) - rate * radial, width)
                add_row(anchor, gradient, rate, width)
                _retract(anchor, width)
                scale_row(gradient, gradient, f32(0), width)
