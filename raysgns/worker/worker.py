"""A worker: it reads shards, and trains their blocks on copies of the servers' rows."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from raysgns.arrays import derive_seed, empty
from raysgns.data.events.shuffle import Receipt, Share, send
from raysgns.errors import TrainingError
from raysgns.files.location import explaining
from raysgns.kernels.bags import Pieces
from raysgns.objectives import make_objective
from raysgns.options.settings import Settings
from raysgns.parallel import in_background
from raysgns.protocol.actors import ModelHosts, Server, Worker
from raysgns.protocol.client import MakeRef, Ref
from raysgns.protocol.counts import Census, Counts
from raysgns.protocol.messages import Assignment, Block, BlockResult, HeadStart, Inferred, ShardReport, Ticket
from raysgns.threaded import Threads
from raysgns.worker.block_trainer import BlockTrainer, Material
from raysgns.worker.catalogues import Catalogues
from raysgns.worker.held_out_documents import infer_first_rows
from raysgns.worker.ingest import Ingest
from raysgns.worker.negatives import USES
from raysgns.worker.phrases import Survey
from raysgns.worker.shard import Shard

# With 8,000 draws or fewer, so few keys are ever negatives in a block that similarity scores collapse.
_FEWEST_NEGATIVES, _MOST_NEGATIVES = 32_000, 1 << 20
# Among several workers a short block draws only what it uses, since each draw is a row to pull.
_FEWEST_SHARED_NEGATIVES = 600
_SCRATCH = "write a worker's scratch files (TMPDIR says where they go)"


class ShardWorker(Worker):
    def __init__(self, settings: Settings, hosts: ModelHosts, cpus: int | None = None, make_ref: MakeRef = Ref) -> None:
        """With fewer `cpus` than the run has threads, it trains the same blocks on so many threads."""
        self._settings = settings
        self._threads = cpus or settings.threads
        stages = make_objective(settings).stages()
        self._trainers = {name: BlockTrainer(stage, self._threads) for name, stage in stages.items()}
        self._serial, self._ingests, self._surveys = -1, dict[int, Ingest](), dict[int, Survey]()
        self._make_ref = make_ref
        self._head_starts: dict[int, HeadStart] = {}
        self.connect(hosts)

    def connect(self, hosts: ModelHosts) -> None:
        self._catalogue, self._servers = Catalogues(hosts.catalogues, self._settings), hosts.servers

    def offer(self, head_starts: Sequence[HeadStart]) -> None:
        self._head_starts = dict(enumerate(head_starts))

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
        self._head_starts = {}  # every shard has been read, so Ray may free them
        ingest = self._ingest(assignment)
        with explaining(TrainingError, _SCRATCH):
            report, ids = ingest.describe(self._catalogue)
        space = self._settings.id_space
        if is_new and space and (space == "documents" or self._settings.trains_pieces):
            self._catalogue.count_ids(space, ids, assignment.serial, assignment.shard)
        return report

    def train(self, assignment: Assignment, block: Block) -> BlockResult:
        ingest = self._ingest(assignment)
        shard = ingest.bind(self._catalogue)
        documents = ingest.document_rows(self._catalogue)
        started = time.perf_counter()
        is_alone = self._settings.num_workers == 1
        own = None if is_alone or self._settings.incremental else shard.own_negatives
        count = self._pool_size(shard, block, _FEWEST_NEGATIVES if is_alone else _FEWEST_SHARED_NEGATIVES)
        draws = in_background(
            self._catalogue.draw_negatives, count // USES if own else count, block.negatives_seed, ingest.plan.weights
        )
        material = Material(shard, block, draws.result, own, documents, self._pieces(shard))
        trainer = self._trainers[block.stage]
        if self._settings.trains_in_place:
            result = trainer.train_in_place(self._servers[0].ask(Server.lend), material)
        else:
            result = trainer.train_on_copy(self._servers, material, Ticket(block.round, assignment.shard, 0))
        packing = time.perf_counter() - started - result.kernel_seconds - result.waiting_seconds
        return replace(result, packing_seconds=packing)

    def evaluate(self, assignment: Assignment) -> BlockResult:
        ingest = self._ingest(assignment)
        ingest.bind(self._catalogue)
        if (shard := ingest.held_out) is None:
            return BlockResult()
        seed = derive_seed(self._settings.seed, assignment.shard)
        block = Block(0, len(shard.tokens), seed, seed, (0.0, 0.0))
        chances = shard.chances.astype(np.float64)
        count = self._pool_size(shard, block, _FEWEST_NEGATIVES)
        draws = np.random.default_rng(seed).choice(shard.rows, count, p=chances / chances.sum())
        material = Material(shard, block, lambda: draws, None, empty(np.int32), self._pieces(shard))
        return self._trainers[block.stage].train_on_copy(self._servers, material, None)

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
                    early = self._head_starts.pop(shard, None)
                    taken = early.ingest.fetch_if_kept() if early and early.fits(plan) else None
                    self._ingests[shard] = taken or Ingest(plan, self._settings)
            self._ingests[shard].plan = plan
        return self._ingests[shard]

    def _pieces(self, shard: Shard) -> Pieces | None:
        return shard.find_pieces(partial(self._catalogue.rows_of, "pieces"))

    def _pool_size(self, shard: Shard, block: Block, fewest: int) -> int:
        objective = self._trainers[block.stage].objective.for_keys(shard.coincidence)
        draws = int((block.stop - block.start) * objective.drawing.negatives)
        return min(max(draws, fewest), _MOST_NEGATIVES)
