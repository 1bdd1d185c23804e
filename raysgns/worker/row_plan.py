"""Which rows a block needs, and when.

A block is trained in *legs*. A row has to be there from the first leg that uses it to the last, so
most rows can travel while others are trained.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from raysgns.arrays import Array, derive_seed, empty
from raysgns.data.text.subwords import Bags
from raysgns.kernels.bags import Pieces
from raysgns.kernels.rows import assign_slots, note_leg
from raysgns.kernels.windows import NO_DOCUMENT, Epoch, count_ids
from raysgns.objectives.base import KEY_TABLES, Objective
from raysgns.parallel import Result, run_on_threads
from raysgns.protocol.messages import Block
from raysgns.protocol.placement import HOT_ROWS
from raysgns.threaded import ITEMS_A_RANGE, Threads
from raysgns.vocab.unigram import shuffled
from raysgns.worker.negatives import OwnNegatives
from raysgns.worker.shard import Shard
from raysgns.worker.threads import Leg, places

# Listing a leg's keys costs less for each token the longer the leg is, and its negatives are less often from the same
# document. So a block has one leg for each of these many tokens.
_LEG_TOKENS = 1 << 17
# Threads plan one leg each, so a short block has shorter legs, down to this.
_THREAD_LEG_TOKENS = 1 << 15
_MOST_LEGS = 16
_NO_LEG = 255
_MOST_COUNT = 2**31 - 1


class Stay(NamedTuple):
    """One table's rows in the order of their slots, each with the first and the last leg that uses it."""

    rows: Array
    first: Array
    last: Array

    @classmethod
    def unused(cls, rows: Array) -> "Stay":
        return cls(rows, np.full(len(rows), _NO_LEG, np.uint8), np.zeros(len(rows), np.uint8))

    def used_by(self, slots_by_leg: Iterable[Array]) -> "Stay":
        for leg, slots in enumerate(slots_by_leg):
            note_leg(slots, leg, self.first, self.last)
        return self


class RowPlan(NamedTuple):
    """Slots count from 0 here. The tokens' rows come first in both key tables, and then other negatives in one."""

    legs: list[Leg]
    stays: dict[str, Stay]
    by_id: Array
    negatives: Array  # slots, leg after leg
    documents: Array  # for each document of the block, its slot
    ids: Array  # of the block's keys, most frequent first
    pieces: Pieces | None


class _Survey(NamedTuple):
    """A leg before its rows have slots."""

    part: Block
    ids: Array  # of its keys
    drawn: Array  # the rows of the negatives that come from the unigram table
    replacing: Array  # the ids of its other negatives


def divide(block: Block, threads: int) -> list[Block]:
    """The legs at both ends are the shortest, since nothing hides the first one's pull or the last one's push."""
    length = block.stop - block.start
    legs = min(max(length // _LEG_TOKENS, min(length // _THREAD_LEG_TOKENS, threads), 1), _MOST_LEGS)
    edges = [block.start + length * leg**2 * (3 * legs - 2 * leg) // legs**3 for leg in range(legs + 1)]
    return [block.part(start, stop) for start, stop in itertools.pairwise(edges)]


def list_keys(epoch: Epoch, part: Block, key_count: int, threads: int) -> Array:
    """The ids that a part of a block can train, ascending."""
    seen = np.zeros(key_count, np.int32)

    def mark(positions: slice) -> None:
        start = part.start + positions.start
        stop = part.start + positions.stop
        count_ids(epoch, places(epoch, start, stop), start, stop, seen, 1)

    _in_even_ranges(mark, part.stop - part.start, threads)
    return _counted_ids(seen)


def _in_even_ranges(function: Callable[[slice], Result], length: int, threads: int) -> list[Result]:
    return Threads(threads).ranges(function, length, max(-(-length // threads), ITEMS_A_RANGE))


def _counted_ids(counts: Array) -> Array:
    counts[0] = 0
    return np.flatnonzero(counts > 0).astype(np.int32)


def plan_rows(
    objective: Objective,
    shard: Shard,
    epoch: Epoch,
    parts: list[Block],
    draws: Callable[[], Array],
    own: OwnNegatives | None,
    documents: Array,
    pieces: Pieces | None,
) -> RowPlan:
    """`draws` waits for rows from the unigram table, and `documents` are the rows of the block's documents."""
    threads = objective.settings.threads
    origin = parts[0].start
    length = parts[-1].stop - origin

    def share_of_draws(part: Block) -> Array:
        pool = draws()
        return pool[len(pool) * (part.start - origin) // length : len(pool) * (part.stop - origin) // length]

    def survey(part: Block) -> _Survey:
        if not own:
            ids = list_keys(epoch, part, len(shard.rows), max(threads // len(parts), 1))
            return _Survey(part, ids, share_of_draws(part), empty(np.int32))
        first, last = places(epoch, part.start, part.stop)
        counts = np.zeros(len(shard.rows), np.int32)
        count_ids(epoch, (first, last), part.start, part.stop, counts, _MOST_COUNT)
        ids = _counted_ids(counts)
        drawn = share_of_draws(part)
        if not len(ids):
            return _Survey(part, ids, drawn, empty(np.int32))
        lengths = np.diff(epoch.ends[first:last].clip(None, part.stop), prepend=part.start)
        random = np.random.default_rng([part.negatives_seed, part.start])
        unreplaced, replacing = own.replace(shard.ids_of(drawn), ids, counts.take(ids), lengths, random)
        return _Survey(part, ids, drawn[unreplaced], replacing)

    surveys = [found for found in run_on_threads(survey, parts, threads) if len(found.ids)]
    ids, by_id, keys = _place_keys(shard, surveys, threads)
    with_drawn, drawn_slots = _place_drawn(shard, surveys, by_id, keys)
    stays = dict.fromkeys(KEY_TABLES, keys) | {objective.negatives_table: with_drawn}

    def mix(leg: int) -> Array:
        found = surveys[leg]
        if not own:  # the table's draws are shuffled already
            return drawn_slots[leg]
        both = np.concatenate([drawn_slots[leg], by_id.take(found.replacing)])
        return shuffled(both, derive_seed(found.part.negatives_seed, found.part.start))

    pools = run_on_threads(mix, range(len(surveys)), threads)
    edges = itertools.accumulate(map(len, pools), initial=0)
    legs = [Leg(found.part, slice(*pool)) for found, pool in zip(surveys, itertools.pairwise(edges), strict=True)]
    slots = np.full(len(documents), NO_DOCUMENT, np.int32)
    if "documents" in objective.tables:
        stays["documents"] = _place_documents(epoch, parts[0], legs, documents, slots)
    if pieces:
        stays["pieces"], pieces = _place_pieces(pieces, [found.ids for found in surveys])
    return RowPlan(legs, stays, by_id, np.concatenate([empty(np.int32), *pools]), slots, ids, pieces)


def _place_keys(shard: Shard, surveys: list[_Survey], threads: int) -> tuple[Array, Array, Stay]:
    """Returns the ids of the block's keys, each id's slot or -1, and the slots' stay."""
    by_id = np.empty(len(shard.rows), np.int32)
    everyone = Stay.unused(shard.rows)

    def find(some: slice) -> tuple[slice, Array]:
        ends = np.int32(some.start), np.int32(some.stop)
        everyone.used_by(found.ids[slice(*found.ids.searchsorted(ends))] for found in surveys)
        return some, np.flatnonzero(everyone.first[some] != _NO_LEG) + some.start

    found = _in_even_ranges(find, len(by_id), threads)
    edges = list(itertools.accumulate((len(ids) for _, ids in found), initial=0))
    stay = Stay(*(np.empty(edges[-1], column.dtype) for column in everyone))
    all_ids = np.empty(edges[-1], np.int32)

    def number(part: int) -> None:
        some, ids = found[part]
        slots = slice(edges[part], edges[part + 1])
        all_ids[slots] = ids
        by_id[some] = -1
        by_id[ids] = np.arange(slots.start, slots.stop)
        for column, source in zip(stay, everyone, strict=True):
            column[slots] = source.take(ids)

    run_on_threads(number, range(len(found)), threads)
    if threads > 1 and surveys:  # threads keep their copies of these from the first leg to the last
        stay.first[:HOT_ROWS] = 0
        stay.last[:HOT_ROWS] = len(surveys) - 1
    return all_ids, by_id, stay


def _place_drawn(shard: Shard, surveys: list[_Survey], by_id: Array, keys: Stay) -> tuple[Stay, list[Array]]:
    """Returns the stay of the keys and the other rows that were drawn, and the slots of each leg's draws."""
    drawn = np.concatenate([empty(np.int32), *(found.drawn for found in surveys)])
    slots = by_id.take(shard.ids_of(drawn))
    lacking = np.flatnonzero(slots < 0)
    rows = drawn[lacking]
    # Pages that are never written cost nothing, so this is no table of all the model's keys.
    slot_by_row = np.zeros(rows.max(initial=0) + 1, np.int32)
    listed = np.empty_like(rows)
    others = Stay.unused(listed[: assign_slots(rows, slot_by_row, listed, 0, rows)])
    slots[lacking] = rows + len(keys.rows)
    by_leg = np.split(slots, np.cumsum([len(found.drawn) for found in surveys], dtype=np.int64))[:-1]
    return Stay(*map(np.concatenate, zip(keys, others, strict=True))).used_by(by_leg), by_leg


def _place_pieces(pieces: Pieces, ids_by_leg: list[Array]) -> tuple[Stay, Pieces]:
    """Takes pieces whose slots are rows of the model, and returns them with slots of the block."""
    by_leg = [Bags(pieces.offsets, pieces.slots).take(ids).ids for ids in ids_by_leg]
    slot_by_row = np.zeros(pieces.slots.max(initial=0) + 1, np.int32)
    listed = np.empty(len(pieces.slots), np.int32)
    count = 0
    for rows in by_leg:
        count = assign_slots(rows, slot_by_row, listed, count, rows)
    return Stay.unused(listed[:count]).used_by(by_leg), pieces._replace(slots=slot_by_row.take(pieces.slots) - 1)


def _place_documents(epoch: Epoch, opening: Block, legs: list[Leg], rows: Array, slots: Array) -> Stay:
    """Fills `slots`."""
    has_row = rows != NO_DOCUMENT
    origin, _ = places(epoch, opening.start, opening.stop)
    distinct, slots[has_row] = np.unique(rows[has_row], return_inverse=True)
    reaches = (places(epoch, leg.block.start, leg.block.stop) for leg in legs)
    by_leg = (slots[first - origin : last - origin] for first, last in reaches)
    stay = Stay.unused(distinct).used_by(used[used != NO_DOCUMENT] for used in by_leg)
    stay.first[stay.first == _NO_LEG] = 0  # of a leg that was dropped, for want of any known token
    return stay
