"""The first half of a batch: read it, count it, and give its new keys, documents and pieces their rows."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from raysgns.arrays import derive_seed
from raysgns.data.events.log import Log, grouped
from raysgns.data.events.recency import Timeline
from raysgns.data.events.shuffle import Shuffle
from raysgns.data.inputs import Batch, Input, SourceInput
from raysgns.data.source import Source, Split, by_source, common_type
from raysgns.data.splits import cut, deal, number_rows
from raysgns.data.subsets.fingerprints import pieces_of
from raysgns.data.text.sample import choose_tokenizer, draw_sample
from raysgns.data.text.tokenize import Tokenizer
from raysgns.driver.dispatcher import Dispatcher, Job
from raysgns.driver.live_model import LiveModel
from raysgns.driver.phrases import PhraseFinder
from raysgns.driver.run_state import RunState
from raysgns.driver.starting import settle_tokenizer, types_of
from raysgns.driver.upkeep import Origins, Upkeep
from raysgns.options.config import Config
from raysgns.protocol.actors import Catalogue, Reader, Worker
from raysgns.protocol.client import Ref
from raysgns.protocol.messages import Rivals, ShardPlan, ShardReport, deal_hands
from raysgns.protocol.runtime import Runtime
from raysgns.storage.manifest import Position

log = logging.getLogger("raysgns")

_DEALING, _REPLAYING, _ADMITTING = range(3)  # what a seed is for
# What is read ahead passes through the driver's memory. A larger input makes Ray's start a small part of the run.
_MOST_WEIGHT_READ_AHEAD = 256 << 20


def read_batches(given: Input, runtime: Runtime, position: Position) -> Iterator[Batch]:
    """Mini-batches stay with the cluster's reader, unless only the driver can get at the input."""
    settings, reader = runtime.settings, runtime.hosts.reader
    is_streamed = settings.incremental and settings.use_ray and isinstance(given, SourceInput)
    if is_streamed and reader.ask(Reader.open_stream, given.sources, position.batch, position.mark):
        while True:
            reply = reader.submit(Reader.advance)
            while not runtime.wait([reply], 1):
                runtime.workers()  # which makes room for a dataset's lost blocks, if the reader waits for those
            if (batch := reply.result()) is None:
                return
            yield batch
    if is_streamed:
        log.info("The cluster cannot see the input files, so their rows pass through this process.")
    yield from given.batches(position.batch, position.mark)


def expected_plans(sources: Sequence[Source], config: Config, most_hashes: int, workers: int) -> list[ShardPlan]:
    """Those that a new model will get for its one batch of files, where they can be told before the run begins."""
    is_plain = not (config.incremental or config.phrases or config.group_by or config.tokenizer_file)
    is_small = sum(source.weight for source in sources) <= _MOST_WEIGHT_READ_AHEAD
    if not (is_plain and is_small and sources and all(source.file for source in sources)):
        return []
    tokenizer = Tokenizer(config.tokenizer or choose_tokenizer(draw_sample(sources).texts), config.word_boundaries)
    return [
        ShardPlan(*types_of(sources, config), Ref(tokenizer), hand, [], most_hashes=most_hashes // workers)
        for hand in deal_hands(sources, workers, derive_seed(config.seed, 0, 0, _DEALING))
    ]


@dataclass
class BatchPreparer:
    """After a resume the batch is in the model already. It is then read again, and nothing is counted."""

    state: RunState
    model: LiveModel
    dispatcher: Dispatcher
    upkeep: Upkeep
    sources: Sequence[Source]  # of the whole run
    validation: Sequence[Source]

    def __post_init__(self) -> None:
        self._settings = self.state.settings
        self._hosts = self.model.hosts
        self._phrases: Ref[pa.Table] | None = None
        self._tokenizer: Ref[Tokenizer] | None = None

    def compare_ahead(self) -> None:
        """An incremental run trains one file before it reads the next, so it cannot wait for the workers' hashes."""
        if not (self._settings.incremental and self.upkeep.files.must_compare):
            return
        with self.state.timing("read"):
            most_rows = (self.upkeep.files.hashes_a_shard or 0) * self._settings.num_workers
            pieces = self._hosts.reader.ask(Reader.fingerprint, self.sources, most_rows)
            self.upkeep.files.compare(pieces_of(self.sources, most_rows) if pieces is None else pieces)

    def prepare(self, batch: Batch) -> list[int]:
        """Returns the tokens that each shard has to train on."""
        state = self.state
        # A stream may begin with rows that show nothing. Other input is sampled from all over, and so only once.
        if self._tokenizer is None or (state.tokenizer is None and not self.sources):
            tokenizer = settle_tokenizer(state, self.model, self.sources or batch.sources or ())
            self._tokenizer = self._hosts.reader.ask(Reader.share, tokenizer)
        with state.timing("read"):
            hashes = None if state.position.counted else self.upkeep.files.hashes_a_shard
            plans, sent = self._with_logs_shuffled([replace(plan, most_hashes=hashes) for plan in self._deal(batch)])
        if self._settings.phrases and self._phrases is None:
            finder = PhraseFinder(self._settings, self.dispatcher, self._hosts.reader)
            state.settle_phrases(lambda: finder.find(plans))
        self.upkeep.before_reading()
        if state.phrases is not None and self._phrases is None:
            self._phrases = self._hosts.reader.ask(Reader.share, state.phrases)
        with state.timing("read"):
            plans = [replace(plan, phrases=self._phrases) for plan in plans]
            self.dispatcher.begin_batch(plans)
            reports = self.dispatcher.run(Worker.read, _jobs(plans))
        with state.timing("count"), nullcontext() if state.position.counted else state.changing_model():
            return self._count(batch, plans, [*sent, *reports])

    def _count(self, batch: Batch, plans: list[ShardPlan], reports: list[ShardReport]) -> list[int]:
        state = self.state
        is_new = not state.position.counted
        tokens_read = sum(report.tallies["tokens_read"] for report in reports)
        has_tokens = tokens_read > 0
        spans = [entry for report in reports for entry in report.spans]
        pieces = [piece for report in reports for piece in report.pieces]
        rows = sum(span.rows for span, _ in spans)
        first_row = state.rows_read_in_life if is_new else state.rows_read_in_life - rows
        origins = number_rows((span for span, _ in spans), first_row)
        if is_new:
            if self.upkeep.files.must_compare and not self._settings.incremental:
                self.upkeep.files.compare(pieces)
            self._admit_keys(plans, tokens_read)
        present = Timeline.joined([report.timeline for report in reports]).present()
        plans = [replace(plan, present=present) for plan in plans]
        bound = self._bind(self._with_replay(plans, origins, sum(tokens for _, tokens in spans)), is_new)
        shard_tokens = [report.tokens for report in bound]
        self.upkeep.files.note_reached(batch.end)
        if is_new:
            self._admit_ids(has_tokens)
            for report in (*reports, *bound):
                state.report.add(**report.tallies)
            self.upkeep.files.note_spans(spans, origins, pieces)
        state.end_counting(rows if is_new else 0, has_tokens, sum(shard_tokens))
        return shard_tokens

    def _seed(self, purpose: int) -> int:
        return derive_seed(self._settings.seed, self.state.run_number, self.state.position.batch, purpose)

    def _deal(self, batch: Batch) -> list[ShardPlan]:
        """Which shard gets which rows."""
        model = self.model
        workers = self._settings.num_workers
        sources = self.sources if batch.sources is None else batch.sources
        common_type([*sources, *self.validation], "key_type", model.key_type, "key")
        if model.id_type is not None:
            common_type(sources, "id_type", model.id_type, "id")
        if batch.sources is None:
            inputs = self._hosts.reader.ask(Reader.deal, self._seed(_DEALING))
        else:
            inputs = deal_hands(grouped(batch.sources, self._settings), workers, self._seed(_DEALING))
        validation = deal(cut(grouped(self.validation, self._settings), workers), workers, self._settings.seed)
        assert self._tokenizer
        return [
            ShardPlan(model.key_type, model.id_type, self._tokenizer, *dealt)
            for dealt in zip(inputs, validation, strict=True)
        ]

    def _with_logs_shuffled(self, plans: list[ShardPlan]) -> tuple[list[ShardPlan], list[ShardReport]]:
        """Also returns the reports on the reading of the new events."""
        if not self._settings.group_by:
            return plans, []
        self.dispatcher.begin_batch(plans)
        most_hashes = plans[0].most_hashes and plans[0].most_hashes * len(plans)
        hands, reports = self._shuffle([plan.hand.splits.fetch() for plan in plans], most_hashes)
        validation, _ = self._shuffle([plan.validation for plan in plans])
        return [
            replace(plan, hand=plan.hand._replace(splits=Ref(hand)), validation=held)
            for plan, hand, held in zip(plans, hands, validation, strict=True)
        ], reports

    def _shuffle(
        self, shards: list[list[Split]], most_hashes: int | None = None
    ) -> tuple[list[list[Split]], list[ShardReport]]:
        """Has the workers divide the reading of each log among the shards' splits. Returns those to read instead."""
        delivered: dict[Split, Split] = {}
        reports = []
        for splits in by_source(split for shard in shards for split in shard):
            if isinstance(source := splits[0].source, Log):
                shuffle = Shuffle(source, splits, self._settings.threads, most_hashes)
                jobs = {shard: Job((share,), share.weight) for shard, share in enumerate(shuffle.shares)}
                receipts = self.dispatcher.run(Worker.send_events, jobs)
                delivered.update(zip(splits, shuffle.delivered(splits, receipts), strict=True))
                reports += [ShardReport(receipt.tallies, pieces=receipt.pieces) for receipt in receipts]
        return [[delivered.get(split, split) for split in shard] for shard in shards], reports

    def _with_replay(self, plans: list[ShardPlan], origins: Origins, tokens: int) -> list[ShardPlan]:
        if not self.upkeep.files.replays or not tokens:
            return [replace(plan, origins=origins) for plan in plans]
        seed = derive_seed(self._seed(_REPLAYING), self.state.position.epoch)
        splits, earlier_origins = self.upkeep.files.draw_replay(tokens, seed)
        replayed, _ = self._shuffle(deal(splits, len(plans), seed))
        return [
            replace(plan, replayed=share, origins=origins | earlier_origins)
            for plan, share in zip(plans, replayed, strict=True)
        ]

    def _bind(self, plans: list[ShardPlan], is_new: bool) -> list[ShardReport]:
        weights = self._hosts.ask_parts(Catalogue.weights)
        features = self.upkeep.shared_features()
        self.dispatcher.revise([replace(plan, weights=weights, features=features) for plan in plans])
        jobs = {shard: Job((is_new,), plan.hand.weight) for shard, plan in enumerate(plans)}
        return self.dispatcher.run(Worker.bind, jobs)

    def _admit_keys(self, plans: list[ShardPlan], tokens_read: int) -> None:
        cap = self._settings.max_vocab_size
        jobs = _jobs(plans)
        if tokens_read:
            self.upkeep.before_counting(tokens_read)
        # Counts add up in any order, but a bounded summary depends on it.
        for together in [{shard: job} for shard, job in jobs.items()] if cap else [jobs]:
            self.dispatcher.run(Worker.count, together)
        if tokens_read:
            self.upkeep.before_keys_get_rows()
        rooms = share_rooms(self._hosts.ask_parts(Catalogue.rivals), cap) if cap else None
        growth = self.model.grow("keys", self._hosts.ask_parts(Catalogue.admit_keys, self._seed(_ADMITTING), rooms))
        self.state.report.add(keys_added=growth.started, keys_evicted=growth.freed)
        self.upkeep.after_keys_get_rows()

    def _admit_ids(self, has_tokens: bool) -> None:
        if self.model.id_space == "documents":
            growth = self.model.grow("documents", self._hosts.ask_parts(Catalogue.admit_ids, "documents"))
            self.state.report.add(
                documents_added=growth.started, documents_repeated=growth.repeated, documents_removed=growth.removed
            )
            if has_tokens:
                self.upkeep.after_documents_get_rows()
        elif self._settings.trains_pieces:
            self.model.grow("pieces", self._hosts.ask_parts(Catalogue.admit_ids, "pieces"))


def _jobs(plans: Sequence[ShardPlan]) -> dict[int, Job[()]]:
    return {shard: Job((), plan.hand.weight) for shard, plan in enumerate(plans)}


def share_rooms(rivals: Sequence[Rivals], cap: int) -> list[int]:
    """How many of the `cap` most frequent keys each part has. A tie leaves a row with its present owner."""
    counts, keys, are_waiting = map(np.concatenate, zip(*rivals, strict=True))
    parts = np.repeat(np.arange(len(rivals)), [len(part.counts) for part in rivals])
    order = np.lexsort((parts, are_waiting, -counts))
    winners = np.diff(np.minimum(np.cumsum(keys[order]), cap), prepend=0)
    return [int(room) for room in np.bincount(parts[order], winners, len(rivals))]
