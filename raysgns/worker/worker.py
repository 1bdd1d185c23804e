"""A worker: it reads shards, and trains their blocks on copies of the servers' rows."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from raysgns.arrays import Array, derive_seed, empty
from raysgns.errors import DIVERGED, TrainingError
from raysgns.kernels.rows import assign_slots
from raysgns.kernels.windows import NO_DOCUMENT, Epoch, Slots, mark_ids
from raysgns.locations import explaining
from raysgns.objectives.base import Tables
from raysgns.protocol.actors import Catalogue, ModelHosts, Server, Worker
from raysgns.protocol.client import Parcel
from raysgns.protocol.messages import Assignment, Block, BlockResult, DocumentTally, Push, ShardReport
from raysgns.protocol.placement import private_slots
from raysgns.settings import Settings
from raysgns.vocab.counter import Tally
from raysgns.worker.block import BlockCopy
from raysgns.worker.ingest import Ingest
from raysgns.worker.shard import Shard
from raysgns.worker.threads import places, train_block

# With 8,000 draws or fewer, so few keys are ever negatives in a block that similarity scores collapse.
_FEWEST_NEGATIVES, _MOST_NEGATIVES = 32_000, 1 << 20
_SCRATCH = "write a worker's scratch files (TMPDIR says where they go)"


class ShardWorker(Worker):
    def __init__(self, settings: Settings, hosts: ModelHosts) -> None:
        self._settings, self._objective = settings, settings.make_objective()
        self._private = private_slots(settings.threads)
        self._serial, self._ingests = -1, dict[int, Ingest]()
        self.connect(hosts)

    def connect(self, hosts: ModelHosts) -> None:
        self._catalogue, self._servers = hosts

    def read(self, assignment: Assignment) -> Parcel[ShardReport, Tally]:
        self._ingests.pop(assignment.shard, None)
        ingest = self._ingest(assignment)
        return Parcel(ingest.report, [ingest.tally()])

    def bind(self, assignment: Assignment) -> Parcel[ShardReport, DocumentTally]:
        with explaining(TrainingError, _SCRATCH):
            report, documents = self._ingest(assignment).describe(self._catalogue)
        return Parcel(report, [documents])

    def train(self, assignment: Assignment, block: Block) -> Parcel[BlockResult, Mapping[str, Push]]:
        ingest = self._ingest(assignment)
        shard = ingest.bind(self._catalogue)
        epoch = shard.epoch(block.epoch_seed, self._settings.window)
        first, last = places(epoch, block.start, block.stop)
        documents = ingest.document_rows(self._catalogue)
        documents = documents[epoch.order[first:last]] if len(documents) else documents
        negatives, row_count = self._catalogue.ask(
            Catalogue.draw_negatives, self._pool_size(block), block.negatives_seed
        )
        if self._settings.trains_in_place:
            slots = Slots(shard.rows + self._private, negatives + self._private, documents, first, 0)
            return Parcel(self._run(self._servers[0].ask(Server.lend), epoch, slots, slots.by_id[1:], block), [{}])

        copy, slots, frequent = self._pull(shard, epoch, block, negatives, row_count, documents)
        result = self._run(copy.tables, epoch, slots, frequent, block)
        curvature = self._objective.curvature(*copy.trained()) if block.measures_curvature else None
        pushes = copy.pushes(as_changes=self._settings.num_workers != 1)
        bytes_moved = copy.bytes_moved + negatives.nbytes
        return Parcel(replace(result, curvature=curvature, keys=len(frequent), bytes_moved=bytes_moved), pushes)

    def evaluate(self, assignment: Assignment) -> Parcel[BlockResult, None]:
        ingest = self._ingest(assignment)
        ingest.bind(self._catalogue)
        if ingest.held_out is None:
            return Parcel(BlockResult(), ())
        shard, weights = ingest.held_out
        seed = derive_seed(self._settings.seed, assignment.shard)
        block, epoch = Block(0, len(shard.tokens), seed, seed, (0.0, 0.0)), shard.epoch(seed, self._settings.window)
        negatives = np.random.default_rng(seed).choice(
            shard.rows[1:], self._pool_size(block), p=weights / weights.sum()
        )
        copy, slots, frequent = self._pull(shard, epoch, block, negatives, int(shard.rows.max()) + 1, empty(np.int32))
        return Parcel(self._run(copy.tables, epoch, slots, frequent, block), ())

    def _ingest(self, assignment: Assignment) -> Ingest:
        serial, shard, plan = assignment
        if serial != self._serial:
            self._serial, self._ingests = serial, {}
        if plan is not None:
            if shard not in self._ingests:
                with explaining(TrainingError, _SCRATCH):
                    self._ingests[shard] = Ingest(plan, self._settings)
            self._ingests[shard].plan = plan
        return self._ingests[shard]

    def _pool_size(self, block: Block) -> int:
        draws = int((block.stop - block.start) * self._objective.drawing.negatives)
        return min(max(draws, _FEWEST_NEGATIVES), _MOST_NEGATIVES)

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
        by_id[ids] = frequent = frequent + self._private

        rows = {
            name: listed[: count if name == self._objective.negatives_table else len(ids)]
            for name in self._objective.tables
        }
        document_slots = np.full(len(documents), NO_DOCUMENT, np.int32)
        if "documents" in rows:
            has_row = documents != NO_DOCUMENT
            rows["documents"], document_slots[has_row] = np.unique(documents[has_row], return_inverse=True)
        copy = BlockCopy(self._servers, rows, self._private, self._settings.vector_size)
        return copy, Slots(by_id, pool + self._private, document_slots, reach[0], 0), frequent

    def _run(self, tables: Tables, epoch: Epoch, slots: Slots, frequent: Array, block: Block) -> BlockResult:
        started = time.perf_counter()
        loss, terms = train_block(self._objective, tables, epoch, slots, frequent, block, self._settings.threads)
        if not math.isfinite(loss):
            raise TrainingError(DIVERGED)
        return BlockResult(loss, terms, time.perf_counter() - started)
