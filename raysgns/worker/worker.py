"""A worker. It holds nothing that cannot be rebuilt, and a block's result does not depend on who trains it."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from raysgns.arrays import Array, derive_seed, empty
from raysgns.config import Config
from raysgns.errors import TrainingError
from raysgns.kernels.rows import assign_slots
from raysgns.kernels.windows import NO_DOCUMENT, Epoch, Slots, mark_ids
from raysgns.locations import explaining
from raysgns.objectives.base import Tables, make_objective
from raysgns.protocol.messages import Assignment, Block, BlockResult, Link, ShardReport, ask
from raysgns.server.document_ids import DocumentTally
from raysgns.server.server import DIVERGED, trains_in_place
from raysgns.vocab.counter import Tally
from raysgns.worker.block import BlockCopy
from raysgns.worker.ingest import Ingest
from raysgns.worker.shard import Shard
from raysgns.worker.threads import places, private_slots, train_block

# With 8,000 draws or fewer, so few keys are ever negatives in a block that similarity scores collapse.
_FEWEST_NEGATIVES, _MOST_NEGATIVES = 32_000, 1 << 20
_SCRATCH = "write a worker's scratch files (TMPDIR says where they go)"


class Worker:
    def __init__(self, config: Config, servers: Sequence[Link]) -> None:
        self._config, self._servers, self._catalogue = config, servers, servers[0]
        self._objective = make_objective(config)
        self._threads = config.threads or 1
        self._margin = private_slots(self._threads)
        self._serial, self._ingests = -1, dict[int, Ingest]()

    def connect(self, servers: Sequence[Link]) -> None:
        self._servers, self._catalogue = servers, servers[0]

    def read(self, assignment: Assignment) -> tuple[ShardReport, Tally]:
        self._ingests.pop(assignment.shard, None)
        ingest = self._ingest(assignment)
        return ingest.report, ingest.tally()

    def bind(self, assignment: Assignment) -> tuple[ShardReport, DocumentTally | None]:
        with explaining(TrainingError, _SCRATCH):
            return self._ingest(assignment).describe(self._catalogue)

    def train(self, assignment: Assignment, block: Block) -> tuple[Any, ...]:
        """Returns the block's result, then a push for each server."""
        ingest = self._ingest(assignment)
        shard = ingest.bind(self._catalogue)
        epoch = shard.epoch(block.epoch_seed, self._config.window)
        first, last = places(epoch, block.start, block.stop)
        documents = ingest.document_rows(self._catalogue)
        documents = documents[epoch.order[first:last]] if len(documents) else documents
        negatives, row_count = ask(self._catalogue, "draw_negatives", self._pool_size(block), block.negatives_seed)
        if trains_in_place(self._config):
            slots = Slots(shard.rows + self._margin, negatives + self._margin, documents, first, 0)
            return self._run(ask(self._catalogue, "lend"), epoch, slots, slots.by_id[1:], block), {}

        copy, slots, frequent = self._pull(shard, epoch, block, negatives, row_count, documents)
        result = self._run(copy.tables, epoch, slots, frequent, block)
        curvature = self._objective.curvature(*copy.trained()) if block.measures_curvature else None
        pushes = copy.pushes(as_changes=self._config.num_workers != 1)
        return replace(result, curvature=curvature, bytes_moved=copy.bytes_moved + negatives.nbytes), *pushes

    def evaluate(self, assignment: Assignment) -> BlockResult:
        """The loss on the shard's held-out rows: the same windows and negatives every time, at a rate of 0."""
        ingest = self._ingest(assignment)
        ingest.bind(self._catalogue)
        if ingest.held_out is None:
            return BlockResult()
        shard, weights = ingest.held_out
        seed = derive_seed(self._config.seed, assignment.shard)
        block, epoch = Block(0, len(shard.tokens), seed, seed, (0.0, 0.0)), shard.epoch(seed, self._config.window)
        negatives = np.random.default_rng(seed).choice(
            shard.rows[1:], self._pool_size(block), p=weights / weights.sum()
        )
        copy, slots, frequent = self._pull(shard, epoch, block, negatives, int(shard.rows.max()) + 1, empty(np.int32))
        return self._run(copy.tables, epoch, slots, frequent, block)

    def _ingest(self, assignment: Assignment) -> Ingest:
        serial, shard, plan = assignment
        if serial != self._serial:
            self._serial, self._ingests = serial, {}
        if plan is not None:
            if shard not in self._ingests:
                with explaining(TrainingError, _SCRATCH):
                    self._ingests[shard] = Ingest(plan, self._config)
            self._ingests[shard].plan = plan
        return self._ingests[shard]

    def _pool_size(self, block: Block) -> int:
        windows, draws = self._objective.sharing
        return min(max((block.stop - block.start) * draws // windows, _FEWEST_NEGATIVES), _MOST_NEGATIVES)

    def _pull(
        self, shard: Shard, epoch: Epoch, block: Block, negatives: Array, row_count: int, documents: Array
    ) -> tuple[BlockCopy, Slots, Array]:
        """Copies the block's rows: its tokens' in both key tables, and after those the negatives' in one."""
        reach = places(epoch, block.start, block.stop)
        used = np.zeros(len(shard.rows), bool)
        mark_ids(epoch, reach, block.start, block.stop, used)
        ids = np.flatnonzero(used[1:]) + 1
        slot_by_row, listed = np.zeros(row_count, np.int32), np.empty(len(ids) + len(negatives), np.int32)
        frequent, pool = np.empty(len(ids), np.int32), np.empty(len(negatives), np.int32)
        assign_slots(shard.rows[ids], slot_by_row, listed, 0, frequent)
        count = assign_slots(np.array(negatives), slot_by_row, listed, len(ids), pool)
        by_id = np.zeros(len(used), np.int32)
        by_id[ids] = frequent = frequent + self._margin

        rows = {
            name: listed[: count if name == self._objective.negatives_table else len(ids)]
            for name in self._objective.tables
        }
        document_slots = np.full(len(documents), NO_DOCUMENT, np.int32)
        if "documents" in rows:
            has_row = documents != NO_DOCUMENT
            rows["documents"], document_slots[has_row] = np.unique(documents[has_row], return_inverse=True)
        copy = BlockCopy(self._servers, rows, self._margin, self._config.vector_size)
        return copy, Slots(by_id, pool + self._margin, document_slots, reach[0], 0), frequent

    def _run(self, tables: Tables, epoch: Epoch, slots: Slots, frequent: Array, block: Block) -> BlockResult:
        started = time.perf_counter()
        loss, terms = train_block(self._objective, tables, epoch, slots, frequent, block, self._threads)
        if not math.isfinite(loss):
            raise TrainingError(DIVERGED)
        return BlockResult(loss, terms, time.perf_counter() - started)
