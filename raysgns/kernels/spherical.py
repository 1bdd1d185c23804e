"""Spherical text embedding (Meng et al. 2019): a margin loss, descended along the unit sphere.

A *step* takes one anchor, some positive word rows and some negative ones. Each pair of a positive
and a negative is a triplet with the loss max(0, margin - cos(anchor, positive) + cos(anchor, negative)).
A window takes two steps: its positions against the centre's context row, then its centre against
the document's row. Every row moves by the paper's Equation 7,

    x <- R(x - η (1 + x·∇/|∇|) (∇ - (x·∇) x)),    R(y) = y / |y|

with the factor in brackets taken a triplet at a time, and one retraction R a step.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy import uint64 as unsigned  # an unsigned index spares Numba's check for a negative one

from raysgns.arrays import Array, aligned_rows
from raysgns.kernels import simd
from raysgns.kernels.hashing import below, scramble
from raysgns.kernels.jit import inlined, kernel
from raysgns.kernels.rows import FROZEN, Rows, prefetch_row
from raysgns.kernels.simd import LANES, SCORES, fma
from raysgns.kernels.windows import NO_DOCUMENT, Windows

_TILE = (0, 0, 0, 0)
_PLACES = 1 << 14
# The anchor's gradient is the difference of two unit vectors that are nearly orthogonal.
_INVERSE_GRADIENT_NORM = 0.70710678


class Scratch(NamedTuple):
    """One item for each word row of a step, negatives first."""

    slots: Array
    cosines: Array
    inverse_norms: Array
    triplets: Array  # the active triplets that it is in
    pulls: Array  # its weight in the anchor's gradient
    steps: Array  # its signed step towards the anchor
    active: Array
    places: Array  # by the low bits of a slot: where in `slots` it was last seen
    gradient: Array  # one row: the anchor's

    @classmethod
    def allocate(cls, window: int, negative: int, vector_size: int) -> "Scratch":
        size = 2 * window + 2 * negative + 2 * SCORES
        slots, active = aligned_rows(2, size).view(np.int32)
        cosines, inverse_norms, triplets, pulls, steps = aligned_rows(5, size)
        places, gradient = np.zeros(_PLACES, np.uint16), aligned_rows(1, vector_size)
        return cls(slots, cosines, inverse_norms, triplets, pulls, steps, active, places, gradient)


@inlined
def _measure(words: Rows, anchor: Any, count: int, width: int, scratch: Scratch) -> None:
    """Finds each row's cosine with the anchor. Norms are measured: rounding errors in them would compound."""
    for j in range(len(_TILE) - 1):
        scratch.slots[unsigned(count + j)] = scratch.slots[0]
    for j in range(0, count, len(_TILE)):
        tile = simd.rows(words.vectors, scratch.slots, j, _TILE)
        dots = squares = simd.zeros(_TILE)
        for column in range(0, width, LANES):
            simd.keep_rolled()
            values = simd.load(tile, column)
            dots, squares = fma(values, simd.load(anchor, column), dots), fma(values, values, squares)
        inverse_norms = f32(1) / simd.sqrt(simd.totals(squares) + f32(1e-30))
        simd.store_scores(scratch.inverse_norms, j, inverse_norms)
        simd.store_scores(scratch.cosines, j, simd.totals(dots) * inverse_norms)


@inlined
def _judge(negatives: int, count: int, margin: Any, scratch: Scratch) -> Any:
    """Finds the active triplets and each row's share of the anchor's gradient. Returns their loss."""
    loss = zero = simd.constant_scores(0)
    for q in range(negatives):
        simd.keep_rolled()
        scratch.triplets[q] = scratch.pulls[q] = 0
    for j in range(negatives, count, SCORES):
        # Lanes past the last positive get a cosine that no triplet is active with.
        cosines = simd.if_negative(simd.lane_numbers() - f32(count - j), simd.load_scores(scratch.cosines, j), f32(9))
        triplets = pulls = zero
        for q in range(negatives):
            simd.keep_rolled()
            gap = cosines - scratch.cosines[q]
            active = simd.if_negative(gap - margin, f32(1), zero)
            pull = active * fma(gap, f32(-_INVERSE_GRADIENT_NORM), f32(1))
            loss, triplets, pulls = fma(active, margin - gap, loss), triplets + active, pulls + pull
            scratch.triplets[q] += simd.total(active)
            scratch.pulls[q] -= simd.total(pull)
        simd.store_scores(scratch.triplets, j, triplets)
        simd.store_scores(scratch.pulls, j, pulls)
    return simd.total(loss)


@inlined
def _list_active(negatives: int, count: int, scratch: Scratch) -> int:
    """Lists the rows that move, each once, with its step in units of the rate.

    A row that is in the step twice has its shares added up. Were it retracted twice by one measured
    norm, that norm would grow without bound. A repeat is missed only when another slot with the
    same low bits lies between the two, and the next measurement mends that.
    """
    listed = 0
    for j in range(count):
        simd.keep_rolled()
        slot, triplets, cosine = scratch.slots[j], scratch.triplets[j], scratch.cosines[j]
        step = triplets * ((f32(1) if j >= negatives else f32(-1)) - cosine)
        place = unsigned(slot & (_PLACES - 1))
        earlier = scratch.places[place]
        if earlier < j and scratch.slots[earlier] == slot and scratch.triplets[earlier] > 0:
            scratch.steps[earlier] += step
            scratch.triplets[earlier] += triplets
            scratch.pulls[earlier] += scratch.pulls[j]
        else:
            scratch.places[place] = j
            scratch.steps[j] = step
            scratch.active[unsigned(listed)] = j
            listed += triplets > 0
    return listed


@inlined
def _move_words(words: Rows, anchor: Any, listed: int, width: int, rate: Any, scratch: Scratch) -> tuple[Any, Any]:
    """Moves the active rows, and sums the anchor's gradient. Returns (its radial part, the triplets' count)."""
    gradient = simd.row(scratch.gradient, 0)
    radial = triplets = f32(0)
    for i in range(listed):
        j = np.uint32(scratch.active[i])
        slot, cosine, inverse_norm = np.uint32(scratch.slots[j]), scratch.cosines[j], scratch.inverse_norms[j]
        radial += scratch.pulls[j] * cosine
        triplets += scratch.triplets[j]
        word, pull = simd.row(words.vectors, slot), scratch.pulls[j] * inverse_norm
        if rate > 0 and words.sums[slot] < FROZEN:
            words.sums[slot] += rate * scratch.triplets[j]
            # The step is orthogonal to the row, so the length to retract by is known beforehand.
            step = rate * scratch.steps[j]
            shrink = f32(1) / np.sqrt(f32(1) + step * step * max(f32(0), f32(1) - cosine * cosine))
            own, toward = (f32(1) - step * cosine) * shrink * inverse_norm, step * shrink
            for column in range(0, width, LANES):
                simd.keep_rolled()
                values = simd.load(word, column)
                simd.store(gradient, column, fma(values, pull, simd.load(gradient, column)))
                simd.store(word, column, fma(simd.load(anchor, column), toward, values * own))
        else:
            for column in range(0, width, LANES):
                simd.store(gradient, column, fma(simd.load(word, column), pull, simd.load(gradient, column)))
    return radial, triplets


@inlined
def _move_anchor(anchor: Any, width: int, rate: Any, radial: Any, scratch: Scratch) -> None:
    gradient = simd.row(scratch.gradient, 0)
    squares = simd.zeros(anchor)
    for column in range(0, width, LANES):
        moved = fma(simd.load(gradient, column), rate, simd.load(anchor, column) * (f32(1) - rate * radial))
        simd.store(gradient, column, moved)
        squares = fma(moved, moved, squares)
    inverse_norm = f32(1) / np.sqrt(simd.total(squares))
    for column in range(0, width, LANES):
        simd.store(anchor, column, simd.load(gradient, column) * inverse_norm)


@inlined
def _step(
    words: Rows,
    anchors: Rows,
    slot: int,
    negatives: int,
    count: int,
    width: int,
    margin: Any,
    rate: Any,
    anchor_rate: Any,
    scratch: Scratch,
) -> Any:
    """One anchor against the word rows in `scratch.slots[:count]`. Returns the loss."""
    anchor = simd.row(anchors.vectors, slot)
    _measure(words, anchor, count, width, scratch)
    loss = _judge(negatives, count, margin, scratch)
    if loss > 0 and anchor_rate > 0:
        for column in range(0, width, LANES):
            simd.store(simd.row(scratch.gradient, 0), column, simd.zeros(anchor))
        listed = _list_active(negatives, count, scratch)
        radial, triplets = _move_words(words, anchor, listed, width, rate, scratch)
        if anchors.sums[slot] < FROZEN:
            anchors.sums[slot] += anchor_rate * triplets / 2  # each triplet was counted by both of its words
            _move_anchor(anchor, width, anchor_rate, radial, scratch)
    return loss


@kernel
def train_spherical(
    words: Rows,
    context: Rows,
    documents: Rows,
    windows: Windows,
    window_count: int,
    rates: tuple[float, float],
    margins: tuple[float, float],
    document_weight: float,
    vector_size: int,
    window: int,
    negative: int,
    scratch: Scratch,
) -> tuple[float, float]:
    """Trains on the windows at a rate that goes from rates[0] to rates[1]. Returns (loss, windows).

    `margins` are those of the word step and of the document step, whose loss has `document_weight`.
    """
    loss, shared, drawn = 0.0, 2 * negative, 3 * negative
    for w in range(window_count):
        rate = f32(rates[0] + (rates[1] - rates[0]) * w / window_count)
        centre, start, at = windows.centres[w], windows.starts[w], w * drawn
        positions, document = windows.stops[w] - start - 1, windows.documents[w]

        if positions:
            prefetch_row(context, windows.kept[unsigned(centre + 1)], vector_size)
            for q in range(shared):
                prefetch_row(words, windows.negatives[unsigned(at + drawn + q)], vector_size)
                scratch.slots[q] = windows.negatives[unsigned(at + q)]
            for j in range(positions):
                simd.keep_rolled()
                scratch.slots[unsigned(shared + j)] = windows.kept[unsigned(start + j + (start + j >= centre))]
            half = rate / f32(2)  # twice the negatives, each at half the weight
            anchor, margin = windows.kept[unsigned(centre)], f32(margins[0])
            hinge = _step(words, context, anchor, shared, shared + positions, vector_size, margin, half, half, scratch)
            loss += hinge / 2

        prefetch_row(words, windows.kept[unsigned(centre + window + 1)], vector_size)
        if document != NO_DOCUMENT:
            for q in range(negative):
                prefetch_row(words, windows.negatives[unsigned(at + drawn + shared + q)], vector_size)
                scratch.slots[q] = windows.negatives[unsigned(at + shared + q)]
            scratch.slots[unsigned(negative)] = windows.kept[unsigned(centre)]
            own_rate, margin = rate * f32(document_weight), f32(margins[1])
            hinge = _step(
                words, documents, document, negative, negative + 1, vector_size, margin, own_rate, own_rate, scratch
            )
            loss += document_weight * hinge
    return loss, float(window_count)


@kernel
def infer_documents(
    words: Rows,
    documents: Rows,
    tokens: Array,
    offsets: Array,
    seeds: Array,
    keep: Array,
    negatives: Array,
    epochs: int,
    first_rate: float,
    margin: float,
    vector_size: int,
    negative: int,
    scratch: Scratch,
) -> None:
    """Trains each document's row by the document step alone, at a rate that falls to zero.

    Document d is the word rows tokens[offsets[d]:offsets[d + 1]]. Its draws come from seeds[d]
    alone, so its vector does not depend on its neighbours. `words` is only read.
    """
    for document in range(len(seeds)):
        text = tokens[offsets[document] : offsets[document + 1]]
        steps = epochs * len(text)
        for step in range(steps):
            bits, word = scramble(seeds[document], step), text[step % len(text)]
            # The first token is always kept, so that subsampling cannot leave a short text untrained.
            if step % len(text) == 0 or np.uint32(bits) < keep[word]:
                for q in range(negative):
                    scratch.slots[q] = negatives[below(scramble(bits, q), len(negatives))]
                scratch.slots[negative] = word
                rate = f32(first_rate * (1 - step / steps))
                _step(
                    words, documents, document, negative, negative + 1, vector_size, f32(margin), f32(0), rate, scratch
                )
