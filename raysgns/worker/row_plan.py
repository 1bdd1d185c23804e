"""Which rows a block needs, and when.

A block is trained in *legs*. A row is pulled for the first leg that uses it and pushed after the
last, so that most rows travel while others are trained.
"""

import itertools
from typing import NamedTuple

import numpy as np

from raysgns.arrays import Array, empty
from raysgns.data.text.subwords import Bags
from raysgns.kernels.bags import Pieces
from raysgns.kernels.rows import assign_slots
from raysgns.kernels.windows import NO_DOCUMENT, Epoch, count_ids
from raysgns.objectives.base import KEY_TABLES, Objective
from raysgns.parallel import map_on_threads
from raysgns.protocol.messages import Block
from raysgns.worker.negatives import OwnNegatives
from raysgns.worker.shard import Shard
from raysgns.worker.threads import places

# A leg costs a call to each server, and the shorter it is, the more often a negative is from the same document.
_FEWEST_THREAD_TOKENS, _MOST_LEGS = 8_000, 16


class Leg(NamedTuple):
    block: Block  # the part of it
    frequent: Array  # the slots of its keys, most frequent first
    negatives: Array  # slots


class Stay(NamedTuple):
    """One table's rows in the order of their slots, each with the first and the last leg that uses it."""

    rows: Array
    first: Array
    last: Array

    @classmethod
    def of(cls, rows: Array, slots_by_leg: list[Array]) -> "Stay":
        stay = cls(rows, *np.zeros((2, len(rows)), np.uint8))
        for leg, slots in enumerate(slots_by_leg):
            stay.last[slots] = leg
        for leg, slots in reversed(list(enumerate(slots_by_leg))):
            stay.first[slots] = leg
        return stay


class RowPlan(NamedTuple):
    """Slots count from 0 here. The tokens' rows come first in both key tables, and then other negatives in one."""

    legs: list[Leg]
    stays: dict[str, Stay]
    by_id: Array
    documents: Array  # for each document of the block, its slot
    ids: Array  # of the block's keys
    pieces: Pieces | None


class _Survey(NamedTuple):
    """A leg before its rows have slots."""

    part: Block
    ids: Array  # of its keys
    drawn: Array  # the rows of the negatives that come from the unigram table
    replacing: Array  # the ids of its other negatives
    order: Array | slice  # that mixes the two kinds


def divide(block: Block, threads: int) -> list[Block]:
    """The legs at both ends are the shortest, since nothing hides the first one's pull or the last one's push."""
    length = block.stop - block.start
    legs = min(max(length // (_FEWEST_THREAD_TOKENS * threads), 1), _MOST_LEGS)
    edges = [block.start + length * leg**2 * (3 * legs - 2 * leg) // legs**3 for leg in range(legs + 1)]
    return [block.part(start, stop) for start, stop in itertools.pairwise(edges)]


def plan_rows(
    objective: Objective,
    shard: Shard,
    epoch: Epoch,
    parts: list[Block],
    draws: Array,
    own: OwnNegatives | None,
    documents: Array,
    pieces: Pieces | None,
) -> RowPlan:
    """`draws` are rows from the unigram table, and `documents` the rows of the block's documents."""

    def survey(part: Block, drawn: Array) -> _Survey:
        (first, last), tally = places(epoch, part.start, part.stop), np.zeros(len(shard.rows), np.int32)
        count_ids(epoch, (first, last), part.start, part.stop, tally)
        ids = (np.flatnonzero(tally[1:] > 0) + 1).astype(np.int32)
        if not own or not len(ids):
            return _Survey(part, ids, drawn, empty(np.int32), slice(None))
        lengths = np.diff(epoch.ends[first:last].clip(None, part.stop), prepend=part.start)
        random = np.random.default_rng([part.negatives_seed, part.start])
        unreplaced, replacing = own.replace(shard.ids_of(drawn), ids, tally[ids], lengths, random)
        return _Survey(part, ids, drawn[unreplaced], replacing, random.permutation(len(unreplaced) + len(replacing)))

    start, length = parts[0].start, parts[-1].stop - parts[0].start
    cuts = [len(draws) * (part.start - start) // length for part in parts[1:]]
    legs_with_draws = zip(parts, np.split(draws, cuts), strict=True)
    surveyed = map_on_threads(lambda leg: survey(*leg), legs_with_draws, objective.settings.threads)
    surveys = [found for _, found in surveyed if len(found.ids)]
    is_used = np.zeros(len(shard.rows), bool)
    for found in surveys:
        is_used[found.ids] = True
    ids = np.flatnonzero(is_used).astype(np.int32)
    by_id = np.zeros(len(is_used), np.int32)
    by_id[ids] = np.arange(len(ids))
    # Pages that are never written cost nothing, so this is no table of all the model's keys.
    slot_by_row = np.zeros(max(shard.rows.max(), draws.max()) + 1, np.int32)
    listed = np.empty(len(ids) + sum(len(found.drawn) for found in surveys), np.int32)
    count, legs = assign_slots(shard.rows[ids], slot_by_row, listed, 0, np.empty(len(ids), np.int32)), []
    for found in surveys:
        negatives = np.concatenate([found.drawn, by_id.take(found.replacing)])
        count = assign_slots(np.array(found.drawn), slot_by_row, listed, count, negatives)
        legs.append(Leg(found.part, by_id.take(found.ids), negatives[found.order]))

    stays = dict.fromkeys(KEY_TABLES, Stay.of(listed[: len(ids)], [leg.frequent for leg in legs]))
    stays[objective.negatives_table] = Stay.of(
        listed[:count], [np.concatenate([leg.frequent, leg.negatives]) for leg in legs]
    )
    slots = np.full(len(documents), NO_DOCUMENT, np.int32)
    if "documents" in objective.tables:
        stays["documents"] = _place_documents(epoch, parts[0], legs, documents, slots)
    if pieces:
        stays["pieces"], pieces = _place_pieces(pieces, [found.ids for found in surveys])
    return RowPlan(legs, stays, by_id, slots, ids, pieces)


def _place_pieces(pieces: Pieces, ids_by_leg: list[Array]) -> tuple[Stay, Pieces]:
    """Takes pieces whose slots are rows of the model, and returns them with slots of the block."""
    by_leg = [Bags(pieces.offsets, pieces.slots).take(ids).ids for ids in ids_by_leg]
    slot_by_row = np.zeros(pieces.slots.max(initial=0) + 1, np.int32)
    listed, count = np.empty(len(pieces.slots), np.int32), 0
    for rows in by_leg:
        count = assign_slots(rows, slot_by_row, listed, count, rows)
    return Stay.of(listed[:count], by_leg), pieces._replace(slots=slot_by_row.take(pieces.slots) - 1)


def _place_documents(epoch: Epoch, opening: Block, legs: list[Leg], rows: Array, slots: Array) -> Stay:
    """Fills `slots`."""
    has_row, (origin, _) = rows != NO_DOCUMENT, places(epoch, opening.start, opening.stop)
    distinct, slots[has_row] = np.unique(rows[has_row], return_inverse=True)
    reaches = (places(epoch, leg.block.start, leg.block.stop) for leg in legs)
    by_leg = (slots[first - origin : last - origin] for first, last in reaches)
    return Stay.of(distinct, [used[used != NO_DOCUMENT] for used in by_leg])
