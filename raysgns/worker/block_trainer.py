"""Training one block of a shard: in place, or on a copy of the servers' rows."""

import math
import operator
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from raysgns.arrays import Array
from raysgns.errors import DIVERGED, TrainingError
from raysgns.kernels.bags import Pieces
from raysgns.kernels.windows import Epoch, Slots
from raysgns.objectives.base import Objective, Tables
from raysgns.parallel import run_on_threads
from raysgns.protocol.actors import Server
from raysgns.protocol.client import Client
from raysgns.protocol.messages import Block, BlockResult, Ticket
from raysgns.protocol.placement import HOT_ROWS, private_slots
from raysgns.worker.block import BlockCopy, TableCopy
from raysgns.worker.composed_keys import compose_for_good, train_in_laps
from raysgns.worker.negatives import OwnNegatives
from raysgns.worker.row_plan import RowPlan, divide, plan_rows
from raysgns.worker.shard import Shard
from raysgns.worker.threads import Crew, Leg, Supply, places


class Material(NamedTuple):
    """What a block is trained on."""

    shard: Shard
    block: Block
    draws: Callable[[], Array]  # waits for rows from the unigram table
    own_negatives: OwnNegatives | None
    documents: Array  # the row of each of the shard's documents, or none
    pieces: Pieces | None


class BlockTrainer:
    """It keeps its threads' workspaces and its room for rows from block to block."""

    def __init__(self, objective: Objective, threads: int) -> None:
        self.objective = objective
        self._settings = objective.settings
        self._private = private_slots(self._settings.threads)
        self._crew = Crew(objective, threads)
        self._copies: dict[str, TableCopy] = {}

    def train_in_place(self, tables: Tables, material: Material) -> BlockResult:
        shard, block = material.shard, material.block
        epoch, documents, first = self._open(material)
        negatives = material.draws() + self._private
        slots = Slots(shard.rows + self._private, negatives, documents, first, 0)
        frequent = np.arange(1, min(len(shard.rows), HOT_ROWS + 1))
        legs = [Leg(block, slice(0, len(negatives)))]
        return self._train(tables, epoch, slots, frequent, legs, material.pieces, Supply())

    def train_on_copy(
        self, servers: Sequence[Client[Server]], material: Material, ticket: Ticket | None
    ) -> BlockResult:
        """Without a ticket, nothing is pushed."""
        shard, block, draws, own_negatives, _, pieces = material
        epoch, documents, first = self._open(material)
        parts = divide(block, self._settings.threads) if ticket and self._settings.num_workers > 1 else [block]
        plan = plan_rows(self.objective, shard, epoch, parts, draws, own_negatives, documents, pieces)
        if not plan.legs:
            return BlockResult()

        threads = self._crew.threads
        copies = self._copies or {name: TableCopy(name, self._settings, threads) for name in self.objective.tables}
        self._copies = {}  # until the block has succeeded
        copy = BlockCopy(servers, plan, copies, ticket, self._settings, threads)
        slots = Slots(plan.by_id + self._private, plan.negatives + self._private, plan.documents, first, 0)
        result = self._train(copy.tables, epoch, slots, plan.ids, plan.legs, plan.pieces, copy)
        curvature = self._push_and_measure(copy, plan, slots.by_id, material)
        pushed = time.perf_counter()
        copy.await_pushes()
        self._copies = copies
        return replace(
            result,
            waiting_seconds=result.waiting_seconds + time.perf_counter() - pushed,
            bytes_moved=copy.bytes_moved + draws().nbytes,
            curvature=curvature,
            keys=len(plan.ids),
        )

    def _open(self, material: Material) -> tuple[Epoch, Array, int]:
        """The epoch, the rows of the block's documents, and the place of the first of those."""
        shard, block = material.shard, material.block
        epoch = shard.epoch(block.epoch_seed, self._settings.window)
        if self._settings.half_life:
            epoch = epoch._replace(recency=shard.recency)
        first, last = places(epoch, block.start, block.stop)
        documents = material.documents
        return epoch, documents[epoch.order[first:last]] if len(documents) else documents, first

    def _train(
        self,
        tables: Tables,
        epoch: Epoch,
        slots: Slots,
        frequent: Array,
        legs: Sequence[Leg],
        pieces: Pieces | None,
        supply: Supply,
    ) -> BlockResult:
        started = time.perf_counter()
        if pieces:
            trained = train_in_laps(self._crew, tables, pieces, epoch, slots, legs, supply)
        else:
            trained = self._crew.train(tables, epoch, slots, frequent, legs, supply)
        if not math.isfinite(trained.loss):
            raise TrainingError(DIVERGED)
        seconds = time.perf_counter() - started - trained.waiting_seconds
        return BlockResult(trained.loss, trained.terms, seconds, trained.waiting_seconds)

    def _push_and_measure(
        self, copy: BlockCopy, plan: RowPlan, by_id: Array, material: Material
    ) -> dict[str, Any] | None:
        """Pushes the last rows, and returns the curvature if the block is to measure it."""
        legs = len(plan.legs)
        if not material.block.measures_curvature:
            copy.release(legs)
            return None
        if plan.pieces:  # composing changes the rows, so they must have left
            copy.release(legs)
            compose_for_good(copy.tables, plan.pieces, plan.ids, by_id)
        tasks: list[Callable[[], Any]] = [
            lambda: self.objective.for_keys(material.shard.coincidence).curvature(*copy.trained()),
            lambda: copy.release(legs),
        ]
        curvature: dict[str, Any] = run_on_threads(operator.call, tasks, self._crew.threads)[0]
        return curvature
