"""From a shard's tokens to training windows. Both objectives train on what is drawn here.

An epoch is the shard's documents laid end to end in a shuffled order, and any range of positions
in it can be drawn alone. Whether a token is kept and how wide its window is depend only on the
epoch's seed and the token's place in the shard. So a document that is cut between two ranges
yields exactly the pairs of the whole.
"""

from typing import Any, NamedTuple

import numpy as np

from raysgns.arrays import CACHE_LINE_FLOATS, Array
from raysgns.kernels.hashing import below, scramble
from raysgns.kernels.jit import inlined, kernel
from raysgns.kernels.simd import SCORES, if_negative, keep_rolled, maximum, prefetch_item

NO_DOCUMENT = -1
_DOCUMENTS_AHEAD = 6
_TOKENS_AHEAD = 96
DRAWS_AHEAD = 8  # between fetching a negative's row and needing it
_SPARE_DRAWS = 64
_CHANCE_STEPS = 1 << 24
# A span's draws grow with window times negative. Past this many, which is several pools, they are used again.
_MOST_SPAN_DRAWS = 1 << 22


class Epoch(NamedTuple):
    tokens: Array  # int32 ids; 0 stands for every unknown key
    offsets: Array  # int64 (documents + 1): where each document starts in `tokens`
    order: Array  # int64 (documents): the shuffled order
    ends: Array  # int64 (documents): the position in the epoch at which order[i] ends
    keep: Array  # uint32 by id: the chance that subsampling keeps it, times 2^32 - 1
    window: int
    seed: int
    # float32 by token: the chance that it is a centre. It is in other centres' windows all the same. Empty for 1.
    recency: Array = np.zeros(0, np.float32)
    coincidence: float = 1.0  # the chance that two negatives are the same key, which is 1 / n for n equal keys


class Slots(NamedTuple):
    """Where a block's rows are in the worker's tables."""

    by_id: Array  # int32
    negatives: Array  # int32: the pool of draws from the unigram table
    documents: Array  # int32 for each document of the block, or empty when there are no document rows
    first_document: int  # the place in `Epoch.order` of documents[0]
    hot: int  # slots below this are private: each thread adds its own offset


class Drawing(NamedTuple):
    """What an objective wants drawn."""

    negatives: float  # for a window, on average at most
    # 0 gives each window a width of its own, uniform up to `window`. Otherwise a document that is longer than
    # this is cut into *spans* of this length, from a random place, and a window is its centre's whole span.
    span: int = 0


class Windows(NamedTuple):
    """Window w has the centre kept[centres[w]] and the other positions in starts[w]:stops[w]."""

    kept: Array  # int32 slots
    widths: Array  # of the window around each kept token, or 0 if it is no centre
    centres: Array
    starts: Array
    stops: Array
    documents: Array
    cuts: Array  # float32: the chance, in the window's document, that a span ends after any one token
    negatives: Array  # int32 slots
    draw_count: Array  # its one item is the number of negatives

    @classmethod
    def allocate(cls, tokens: int, window: int, drawing: Drawing) -> "Windows":
        # Kernels prefetch for windows past the last, so every array has room to spare.
        size = tokens + 3 * window + 2 * SCORES
        draws = int(tokens * drawing.negatives + drawing.negatives) + _SPARE_DRAWS
        negatives = np.zeros((min(draws, _MOST_SPAN_DRAWS) if drawing.span else draws) + DRAWS_AHEAD, np.int32)
        return cls(*np.zeros((6, size), np.int32), np.zeros(size, np.float32), negatives, np.zeros(1, np.int64))


@inlined
def distance_weights(distances: Any, cuts: Any, window: int) -> Any:
    """Of pairs in one span: the chance that word2vec's window holds each, over the chance that no cut parts it."""
    together = np.float32(1) - distances * cuts
    weights = maximum(np.float32(window + 1) - distances, np.float32(0)) / (together * np.float32(window))
    return if_negative(distances - np.float32(1), np.float32(0), weights)


@kernel
def shuffle(offsets: Array, order: Array, ends: Array, seed: int) -> None:
    """Fills an epoch's `order` and `ends`."""
    for i in range(len(order)):
        j = np.int64(scramble(seed, i) % np.uint64(i + 1))
        order[i] = order[j]
        order[j] = i
    position = 0
    for i in range(len(order)):
        position += offsets[order[i] + 1] - offsets[order[i]]
        ends[i] = position


@inlined
def _survives(epoch: Epoch, token: int, bits: np.uint64) -> bool:
    return np.uint32(bits) < epoch.keep[np.uint32(token)]


@inlined
def _is_kept(epoch: Epoch, at: int) -> bool:
    return _survives(epoch, epoch.tokens[at], scramble(epoch.seed, at))


@inlined
def _piece(epoch: Epoch, place: int, start: int, stop: int) -> tuple[int, int, int, int]:
    """The part of document order[place] inside start:stop, as indices into `tokens`.

    Returns (left, first, last, right): centres are in first:last, and left:right adds the tokens
    on either side that their windows can reach.
    """
    document = epoch.order[place]
    begin, end = epoch.offsets[document], epoch.offsets[document + 1]
    shift = end - epoch.ends[place]
    first, last = max(begin, start + shift), min(end, stop + shift)
    left, found = first, 0
    while left > begin and found < epoch.window:
        left -= 1
        found += _is_kept(epoch, left)
    right, found = last, 0
    while right < end and found < epoch.window:
        found += _is_kept(epoch, right)
        right += 1
    return left, first, last, right


@inlined
def _prefetch_documents(epoch: Epoch, place: int) -> None:
    """Fetches the start of a document that is soon to come: the shuffle has scattered them."""
    final = len(epoch.order) - 1
    prefetch_item(epoch.offsets, epoch.order[min(place + 2 * _DOCUMENTS_AHEAD, final)])
    upcoming = epoch.order[min(place + _DOCUMENTS_AHEAD, final)]
    start = epoch.offsets[upcoming]
    stop = min(epoch.offsets[upcoming + 1], start + _TOKENS_AHEAD)
    for at in range(start, stop, CACHE_LINE_FLOATS):
        keep_rolled()
        prefetch_item(epoch.tokens, at)
    prefetch_item(epoch.tokens, stop - 1)


@kernel
def count_ids(epoch: Epoch, places: tuple[int, int], start: int, stop: int, counts: Array, most: int) -> None:
    """Adds to counts[id] for every token that the positions start:stop, in the documents `places`, can train.

    A count stops at `most`. If that is 1, threads can share the counts, since they then seldom write.
    """
    for place in range(places[0], places[1]):
        _prefetch_documents(epoch, place)
        left, _, _, right = _piece(epoch, place, start, stop)
        for at in range(left, right):
            token = np.uint32(epoch.tokens[np.uint64(at)])
            if counts[token] < most:
                counts[token] += 1


@inlined
def _private(slot: int, hot: int, offset: int) -> int:
    return slot + (offset if slot < hot else 0)


@inlined
def _prefetch_ahead(epoch: Epoch, by_id: Array, place: int, first: int, last: int) -> None:
    """Fetches what tokens[first:last] look up, and documents to come."""
    _prefetch_documents(epoch, place)
    for at in range(first, last):
        keep_rolled()
        prefetch_item(epoch.keep, epoch.tokens[np.uint64(at)])
        prefetch_item(by_id, epoch.tokens[np.uint64(at)])


@inlined
def _subsample(epoch: Epoch, start: int, stop: int, windows: Windows, count: int) -> int:
    """Appends the ids kept from tokens[start:stop] to the `count` in `windows.kept`."""
    for at in range(start, stop):
        keep_rolled()
        token, bits = epoch.tokens[np.uint64(at)], scramble(epoch.seed, at)
        windows.kept[np.uint64(count)] = token
        windows.widths[np.uint64(count)] = 1 + below(bits, epoch.window)
        if len(epoch.recency) and below(scramble(bits, 0), _CHANCE_STEPS) >= epoch.recency[at] * _CHANCE_STEPS - 0.5:
            windows.widths[np.uint64(count)] = 0
        count += _survives(epoch, token, bits)
    return count


@kernel
def draw_windows(
    epoch: Epoch,
    slots: Slots,
    places: tuple[int, int],
    start: int,
    stop: int,
    drawing: Drawing,
    offset: int,
    out: Windows,
) -> int:
    """Fills `out` with the windows of the positions start:stop, and returns how many there are.

    `offset` is where this thread's private slots are.
    """
    kept = count = 0
    cut_chance = np.float32(1 / max(drawing.span, 1))
    for place in range(places[0], places[1]):
        left, first, last, right = _piece(epoch, place, start, stop)
        document = slots.documents[place - slots.first_document] if len(slots.documents) else NO_DOCUMENT
        _prefetch_ahead(epoch, slots.by_id, place, first, last)
        lowest = kept
        first_centre = _subsample(epoch, left, first, out, lowest)
        last_centre = _subsample(epoch, first, last, out, first_centre)
        kept = _subsample(epoch, last, right, out, last_centre)
        if kept == lowest and document != NO_DOCUMENT:
            # Subsampling must not leave a short document's row untrained.
            for at in range(first, last):
                if epoch.tokens[at]:
                    out.kept[lowest] = epoch.tokens[at]
                    kept = last_centre = lowest + 1
        if kept - lowest < 2 and document == NO_DOCUMENT:
            kept = lowest
            continue
        # The span that holds the centre, which moves on as the centre does.
        is_cut = 0 < drawing.span < kept - lowest
        edge = lowest - below(scramble(~epoch.seed, ~first), drawing.span) if is_cut else lowest
        for centre in range(first_centre, last_centre):
            keep_rolled()
            w, width = np.uint64(count), out.widths[np.uint64(centre)]
            edge += drawing.span if centre >= edge + drawing.span else 0
            low, high = (edge, edge + drawing.span) if drawing.span else (centre - width, centre + width + 1)
            out.centres[w], out.documents[w], out.cuts[w] = centre, document, is_cut * cut_chance
            out.starts[w], out.stops[w] = max(lowest, low), min(kept, high)
            count += width > 0

    ids, by_id, hot = out.kept, slots.by_id, slots.hot
    for i in range(kept):
        ids[i] = _private(by_id[np.uint32(ids[i])], hot, offset)
    ids[kept] = 0
    # The pool's draws are shuffled already, and reading it in order from a random start misses no cache.
    cursor = below(scramble(~epoch.seed, start), len(slots.negatives))
    out.draw_count[0] = min(count * drawing.negatives + _SPARE_DRAWS, len(out.negatives) - DRAWS_AHEAD)
    for i in range(out.draw_count[0]):
        keep_rolled()
        out.negatives[i] = _private(slots.negatives[np.uint64(cursor)], hot, offset)
        cursor = cursor + 1 if cursor + 1 < len(slots.negatives) else 0
    return count


@kernel
def count_known(tokens: Array, offsets: Array, counts: Array) -> None:
    """Counts each document's tokens that have a row."""
    for document in range(len(counts)):
        known = 0
        for token in tokens[offsets[document] : offsets[document + 1]]:
            known += token != 0
        counts[document] = known
