"""A worker: it reads shards, and trains their blocks on copies of the servers' rows."""

import math
import time
from dataclasses import replace
from functools import partial

import numpy as np

from raysgns.arrays import Array, derive_seed, empty
from raysgns.data.events.shuffle import Receipt, Share, send
from raysgns.errors import DIVERGED, TrainingError
from raysgns.files.location import explaining
from raysgns.kernels.bags import Pieces
from raysgns.kernels.windows import Epoch, Slots
from raysgns.objectives import make_objective
from raysgns.objectives.base import Objective, Tables
from raysgns.options.settings import Settings
from raysgns.protocol.actors import ModelHosts, Server, Worker
from raysgns.protocol.client import MakeRef, Ref
from raysgns.protocol.counts import Census, Counts
from raysgns.protocol.messages import Assignment, Block, BlockResult, Inferred, ShardReport, Ticket
from raysgns.protocol.placement import private_slots
from raysgns.threaded import Threads
from raysgns.worker.block import BlockCopy
from raysgns.worker.catalogues import Catalogues
from raysgns.worker.composed_keys import compose_for_good, train_in_laps
from raysgns.worker.held_out_documents import infer_first_rows
from raysgns.worker.ingest import Ingest
from raysgns.worker.negatives import USES
from raysgns.worker.phrases import Survey
from raysgns.worker.row_plan import RowPlan, divide, plan_rows
from raysgns.worker.shard import Shard
from raysgns.worker.threads import places, train_block

# With 8,000 draws or fewer, so few keys are ever negatives in a block that similarity scores collapse.
_FEWEST_NEGATIVES, _MOST_NEGATIVES = 32_000, 1 << 20
# Among several workers a short block draws only what it uses, since each draw is a row to pull.
_FEWEST_SHARED_NEGATIVES = 600
_SCRATCH = "write a worker's scratch files (TMPDIR says where they go)"


class ShardWorker(Worker):
    def __init__(self, settings: Settings, hosts: ModelHosts, cpus: int | None = None, make_ref: MakeRef = Ref) -> None:
        """With fewer `cpus` than the run has threads, it trains the same blocks on so many threads."""
        self._settings = settings
        self._stages = make_objective(settings).stages()
        self._threads = cpus or settings.threads
        self._private = private_slots(settings.threads)
        self._serial, self._ingests, self._surveys = -1, dict[int, Ingest](), dict[int, Survey]()
        self._make_ref = make_ref
        self.connect(hosts)

    def connect(self, hosts: ModelHosts) -> None:
        self._catalogue, self._servers = Catalogues(hosts.catalogues, self._settings), hosts.servers

    def release(self, shard: int) -> None:
        self._ingests.pop(shard, None)
        self._surveys.pop(shard, None)

    def count_words(self, assignment: Assignment) -> Census:
        with explaining(TrainingError, _SCRATCH):
            return self._survey(assignment).census()

    count_pairs = count_words  # the plan tells them apart, and the dispatcher times each name by itself

    def counted(self, assignment: Assignment, part: int, parts: int) -> Counts:
        with explaining(TrainingError, _SCRATCH):
            return self._survey(assignment).counts(part, parts)

    def send_events(self, assignment: Assignment, share: Share) -> Receipt:
        with explaining(TrainingError, _SCRATCH):
            return send(share, Threads(self._threads), self._make_ref)

    def read(self, assignment: Assignment) -> ShardReport:
        self.release(assignment.shard)
        return self._ingest(assignment).report

    def count(self, assignment: Assignment) -> None:
        with explaining(TrainingError, _SCRATCH):
            tally = self._ingest(assignment).tally()
        if tally.error:  # it has dropped rare keys, which must not expire as if they had not been seen
            for keys in self._ingest(assignment).keys_read():
                self._catalogue.see_keys(keys, assignment.serial, assignment.shard)
        self._catalogue.count_keys(tally, assignment.serial, assignment.shard)

    def bind(self, assignment: Assignment, is_new: bool) -> ShardReport:
        ingest = self._ingest(assignment)
        with explaining(TrainingError, _SCRATCH):
            report, ids = ingest.describe(self._catalogue)
        space = self._settings.id_space
        if is_new and space and (space == "documents" or self._settings.trains_pieces):
            self._catalogue.count_ids(space, ids, assignment.serial, assignment.shard)
        return report

    def train(self, assignment: Assignment, block: Block) -> BlockResult:
        ingest, settings = self._ingest(assignment), self._settings
        shard = ingest.bind(self._catalogue)
        documents, started = ingest.document_rows(self._catalogue), time.perf_counter()
        objective = self._stages[block.stage]
        epoch = _epoch(shard, block, objective)
        pieces = shard.find_pieces(partial(self._catalogue.rows_of, "pieces"))
        first, last = places(epoch, block.start, block.stop)
        documents = documents[epoch.order[first:last]] if len(documents) else documents
        is_alone = settings.num_workers == 1
        own = None if is_alone or settings.incremental else shard.own_negatives
        parts = [block] if is_alone else divide(block, settings.threads)
        count = self._pool_size(block, _FEWEST_NEGATIVES if is_alone else _FEWEST_SHARED_NEGATIVES)
        asked = time.perf_counter()
        draws = self._catalogue.draw_negatives(
            count // USES if own else count, block.negatives_seed, ingest.plan.weights
        )
        drawing = time.perf_counter() - asked
        if settings.trains_in_place:
            slots = Slots(shard.rows + self._private, draws + self._private, documents, first, 0)
            result = self._run(self._servers[0].ask(Server.lend), epoch, slots, slots.by_id[1:], block, pieces)
        else:
            row_plan = plan_rows(objective, shard, epoch, parts, draws, own, documents, pieces)
            result = self._travel(row_plan, epoch, block, shard.chances, assignment.shard)
            waiting = result.waiting_seconds + drawing
            result = replace(result, waiting_seconds=waiting, bytes_moved=result.bytes_moved + draws.nbytes)
        packing = time.perf_counter() - started - result.kernel_seconds - result.waiting_seconds
        return replace(result, packing_seconds=packing)

    def evaluate(self, assignment: Assignment) -> BlockResult:
        ingest = self._ingest(assignment)
        ingest.bind(self._catalogue)
        if (shard := ingest.held_out) is None:
            return BlockResult()
        seed, chances = derive_seed(self._settings.seed, assignment.shard), shard.chances.astype(np.float64)
        block = Block(0, len(shard.tokens), seed, seed, (0.0, 0.0))
        objective = self._stages[block.stage]
        epoch = _epoch(shard, block, objective)
        count = self._pool_size(block, _FEWEST_NEGATIVES)
        draws = np.random.default_rng(seed).choice(shard.rows, count, p=chances / chances.sum())
        pieces = shard.find_pieces(partial(self._catalogue.rows_of, "pieces"))
        row_plan = plan_rows(objective, shard, epoch, [block], draws, None, empty(np.int32), pieces)
        return self._travel(row_plan, epoch, block, shard.chances, None)

    def infer(self, assignment: Assignment, rate: float) -> Inferred:
        ingest = self._ingest(assignment)
        ingest.bind(self._catalogue)
        rows = ingest.document_rows(self._catalogue)[ingest.held_places()]
        if ingest.held_out is None or not len(rows):
            return Inferred(empty(np.int32), np.zeros((0, self._settings.vector_size), np.float32))
        seed = derive_seed(self._settings.seed, assignment.shard)
        negatives = self._catalogue.draw_negatives(_FEWEST_NEGATIVES, seed, ingest.plan.weights)
        seeds = np.random.default_rng(seed).integers(2**64, size=len(rows), dtype=np.uint64)
        vectors = infer_first_rows(ingest.held_out, seeds, negatives, rate, self._servers, self._settings)
        has_vector = (rows >= 0) & vectors.any(axis=1)
        return Inferred(rows[has_vector], vectors[has_vector])

    def _begin(self, serial: int) -> None:
        if serial != self._serial:
            self._serial, self._ingests, self._surveys = serial, {}, {}

    def _survey(self, assignment: Assignment) -> Survey:
        serial, shard, plan = assignment
        self._begin(serial)
        if plan is not None:
            self._surveys.setdefault(shard, Survey(plan, self._settings)).plan = plan
        return self._surveys[shard]

    def _ingest(self, assignment: Assignment) -> Ingest:
        serial, shard, plan = assignment
        self._begin(serial)
        if plan is not None:
            if shard not in self._ingests:
                with explaining(TrainingError, _SCRATCH):
                    self._ingests[shard] = Ingest(plan, self._settings)
            self._ingests[shard].plan = plan
        return self._ingests[shard]

    def _pool_size(self, block: Block, fewest: int) -> int:
        draws = int((block.stop - block.start) * self._stages[block.stage].drawing.negatives)
        return min(max(draws, fewest), _MOST_NEGATIVES)

    def _travel(self, row_plan: RowPlan, epoch: Epoch, block: Block, chances: Array, shard: int | None) -> BlockResult:
        """Trains the legs on a copy of their rows. Without a shard, nothing is pushed."""
        by_id, (first, _), results = row_plan.by_id + self._private, places(epoch, block.start, block.stop), []
        with BlockCopy(self._servers, row_plan, self._settings) as copy:
            for number, leg in enumerate(row_plan.legs):
                slots = Slots(by_id, leg.negatives + self._private, row_plan.documents, first, 0)
                copy.await_rows(number)
                results.append(
                    self._run(copy.tables, epoch, slots, leg.frequent + self._private, leg.block, row_plan.pieces)
                )
                if shard is not None:
                    copy.push(Ticket(block.round, shard, number))
            curvature = None
            if block.measures_curvature and results:
                if row_plan.pieces:
                    compose_for_good(copy.tables, row_plan.pieces, row_plan.ids, by_id)
                curvature = self._stages[block.stage].curvature(*copy.trained(), chances)
            copy.await_pushes()
        return BlockResult(
            loss=sum(result.loss for result in results),
            terms=sum(result.terms for result in results),
            kernel_seconds=sum(result.kernel_seconds for result in results),
            waiting_seconds=copy.waiting_seconds,
            bytes_moved=copy.bytes_moved,
            curvature=curvature,
            keys=len(row_plan.stays["words"].rows),
        )

    def _run(
        self, tables: Tables, epoch: Epoch, slots: Slots, frequent: Array, block: Block, pieces: Pieces | None
    ) -> BlockResult:
        started = time.perf_counter()

        def train(keys: Array, part: Block) -> tuple[float, float]:
            return train_block(self._stages[block.stage], tables, epoch, slots, keys, part, self._threads)

        if pieces:
            loss, terms = train_in_laps(train, tables, pieces, epoch, slots.by_id, block, self._threads)
        else:
            loss, terms = train(frequent, block)
        if not math.isfinite(loss):
            raise TrainingError(DIVERGED)
        return BlockResult(loss, terms, time.perf_counter() - started)


def _epoch(shard: Shard, block: Block, objective: Objective) -> Epoch:
    epoch = shard.epoch(block.epoch_seed, objective.settings.window)
    return epoch._replace(recency=shard.recency) if objective.settings.half_life else epoch
