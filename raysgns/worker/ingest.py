"""One shard of one batch on a worker, from its plan to tokens that can be trained on."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array, empty
from raysgns.data.columns import INTEGER, as_keys
from raysgns.data.events.log import Log
from raysgns.data.events.recency import TokenTimes
from raysgns.data.holdout import held_out_rows
from raysgns.data.source import Chunk, Source, Span, Split
from raysgns.data.splits import chunk_streams
from raysgns.data.subsets.fingerprints import Collector
from raysgns.data.text.analyzer import Analyzer
from raysgns.data.text.subwords import bags_of
from raysgns.files.scratch import ScratchArray, ScratchList
from raysgns.options.settings import Settings
from raysgns.protocol.messages import IdTally, Lexicon, ShardPlan, ShardReport, Weight
from raysgns.threaded import Threads
from raysgns.vocab.counter import Tally, counter_capacity
from raysgns.vocab.index import KeyIndex, hash_keys
from raysgns.vocab.unigram import keep_thresholds, weights
from raysgns.worker.catalogues import Catalogues
from raysgns.worker.shard import Shard
from raysgns.worker.shard_writer import ShardWriter, Staged

Result = TypeVar("Result")


class _Extras(NamedTuple):
    """What a chunk has besides its tokens. It waits on disk for the chunks before it."""

    ids: pa.Array | None
    held_rows: Array
    times: pa.Array | None
    is_trained: Array  # for each token, where times matter


class _ReadChunk(NamedTuple):
    span: Span
    trained: Staged
    held: Staged | None
    extras: slice
    tallies: Counter[str]


class Ingest:
    """The steps come in order: construction reads, `bind` looks keys up, and `document_rows` ids.

    Between them the driver has the catalogue admit keys and documents. A worker that takes a
    shard over runs the same steps, and what they report is ignored.
    """

    def __init__(self, plan: ShardPlan, settings: Settings) -> None:
        self.plan = plan
        self._settings = settings
        self._threads = Threads(settings.threads)
        self._writer = ShardWriter(plan.key_type, counter_capacity(settings.max_vocab_size), self._threads)
        self._held_writer = ShardWriter(plan.key_type, None, self._threads)
        self._times = TokenTimes(settings.half_life_seconds)
        self._held_times = TokenTimes(settings.half_life_seconds)
        self._analyzer = Analyzer(plan.tokenizer.fetch(), plan.key_type, plan.phrases and plan.phrases.fetch())
        self._tallies: Counter[str] = Counter()
        self._shard: Shard | None = None
        self.held_out: Shard | None = None
        self._document_rows: Array | None = None
        self._held_places = [empty(np.int64)]  # of the held-out rows, among all that were read
        collector = None if plan.most_hashes is None else Collector(plan.most_hashes)
        spans = self._read(plan.hand.splits.fetch(), is_new=True, collector=collector)
        pieces = collector.pieces if collector else []
        self.report = ShardReport(self._tallies, spans, pieces=pieces, timeline=self._times.timeline)
        self._new_rows = self._writer.row_count
        self._new_tokens = self._writer.token_count

    def tally(self) -> Tally:
        return self._writer.tally()

    def keys_read(self) -> Iterator[pa.Array]:
        """In pieces of bounded size. A key may be in several."""
        return (keys for keys, _ in self._writer.exact_counts())

    def bind(self, catalogue: Catalogues) -> Shard:
        if self._shard is None:
            self._read(self.plan.replayed, is_new=False)
            lexicon = catalogue.lexicon(self._writer.distinct_keys())
            self._shard = self._finish(self._writer, lexicon, self.plan.weights)
            self._bind_held_out(catalogue)
            self._shard.recency = self._times.recency(self.plan.present)
        return self._shard

    def describe(self, catalogue: Catalogues) -> tuple[ShardReport, IdTally]:
        """What there is to train on now that keys have rows, and the documents or pieces that should get one."""
        shard = self.bind(catalogue)
        known = shard.known_tokens()
        tokens = len(shard.tokens) if known.any() else 0
        known = known[: self._new_rows]
        tallies = Counter(
            tokens_replayed=len(shard.tokens) - self._new_tokens,
            tokens_without_vector=self._new_tokens - int(known.sum()),
            rows_without_known_tokens=len(known) - int(np.count_nonzero(known)) - self._tallies["rows_held_out"],
        )
        needed = IdTally(pa.nulls(0, INTEGER), empty(np.int64), empty(np.int64))
        if self.plan.id_type is not None:
            ids, positions = self._writer.identify(self.plan.origins, self.plan.id_type)
            has_id = ids[: self._new_rows].is_valid().to_numpy(zero_copy_only=False)
            if self.held_out:  # they get their vectors by inference
                places = self.held_places()
                known[places] = self.held_out.known_tokens()[: len(places)]
            tallies["documents_without_id"] = int(np.count_nonzero(known[~has_id]))
            wanted = np.flatnonzero(has_id & (known > 0))
            needed = IdTally(ids.take(wanted), known[wanted], positions[wanted])
        elif shard.bags:
            pieces = pc.unique(pa.array(shard.bags.ids))  # they stand for their own positions, which order new rows
            needed = IdTally(pieces, np.ones(len(pieces), np.int64), pieces.to_numpy())
        return ShardReport(tallies, tokens=tokens), needed

    def held_places(self) -> Array:
        """Which of the shard's rows are held out. They are the first rows of `held_out`, before those of validation."""
        return np.concatenate(self._held_places)

    def document_rows(self, catalogue: Catalogues) -> Array:
        """Each row's row in the table of documents, or -1. It is empty if there is no such table."""
        if self.plan.id_type is None:
            return empty(np.int32)
        if self._document_rows is None:
            ids, _ = self._writer.identify(self.plan.origins, self.plan.id_type)
            rows = np.full(len(ids), -1, np.int32)
            rows[ids.is_valid().to_numpy(zero_copy_only=False)] = catalogue.rows_of("documents", ids.drop_null())
            scratch = ScratchArray(np.int32)
            scratch.append(rows)
            self._document_rows = scratch.mapped()
        return self._document_rows

    def _for_each_chunk(self, function: Callable[[Source, Chunk], Result], splits: list[Split]) -> list[Result]:
        # A log's sort has threads and memory of its own, so one at a time is enough.
        has_log = any(isinstance(split.source, Log) for split in splits)
        streams = chunk_streams(splits, 1 if has_log else self._threads.count)
        return self._threads.each_of_streams(lambda read: function(*read), streams)

    def _read(self, splits: list[Split], is_new: bool, collector: Collector | None = None) -> list[tuple[Span, int]]:
        waiting = ScratchList[_Extras]()

        def stage(source: Source, chunk: Chunk) -> _ReadChunk:
            if collector and not isinstance(source, Log):  # whose rows were hashed as they were shuffled
                collector.add(chunk)
            return self._stage(source, chunk, is_new, waiting)

        chunks = self._for_each_chunk(stage, splits)
        for read in chunks:
            extras = waiting.at(read.extras)
            if is_new:
                self._tallies.update(read.tallies)
            if read.held:
                self._held_writer.append(read.held)
                self._held_places.append(self._writer.row_count + extras.held_rows)
            self._writer.append(read.trained)
            if self._settings.half_life:
                self._times.append(extras.times, extras.is_trained)
                if is_new:
                    self._held_times.append(extras.times, ~extras.is_trained)
            if self.plan.id_type is not None:
                self._writer.name_rows(read.span, extras.ids)
        return [(read.span, read.trained.token_count) for read in chunks]

    def _stage(self, source: Source, chunk: Chunk, is_new: bool, waiting: ScratchList[_Extras]) -> _ReadChunk:
        """All of a chunk's work that does not depend on the chunks before it."""
        settings = self._settings
        tokens = self._analyzer.tokens(chunk.texts, source.name)
        values = tokens.values
        lengths = tokens.lengths
        tallies = Counter(
            rows_read=len(chunk),
            tokens_read=len(values),
            rows_null=tokens.null_rows,
            tokens_null=tokens.null_tokens,
            tokens_alone=int(np.count_nonzero((tokens.unjoined or tokens).lengths == 1)),
        )
        tallies.update(chunk.tallies)
        is_trained = np.ones(len(values) if settings.half_life else 0, bool)
        is_held = empty(bool)
        held = None
        if settings.holdout:
            is_held = held_out_rows(tokens, settings.holdout)
            is_trained = np.repeat(~is_held, lengths)
            if is_new:
                held = self._held_writer.stage(values.filter(~is_trained), lengths[is_held])
                tallies.update(rows_held_out=int(is_held.sum()), tokens_held_out=held.token_count)
            values = values.filter(is_trained)
            lengths = np.where(is_held, 0, lengths)
        has_ids = self.plan.id_type is not None and chunk.ids is not None
        ids = as_keys(chunk.ids, self.plan.id_type, source.name) if has_ids else None
        # Copies, because pickling a slice of an Arrow array would copy the whole array.
        ids, times = (None if column is None else pa.concat_arrays([column]) for column in (ids, chunk.times))
        extras = _Extras(ids, np.flatnonzero(is_held), times, is_trained if settings.half_life else empty(bool))
        return _ReadChunk(chunk.span, self._writer.stage(values, lengths), held, waiting.append(extras), tallies)

    def _bind_held_out(self, catalogue: Catalogues) -> None:
        """Subsampling and negatives follow the held-out text's own counts, so its loss compares across updates."""

        def stage(source: Source, chunk: Chunk) -> Staged:
            tokens = self._analyzer.tokens(chunk.texts, source.name)
            return self._held_writer.stage(tokens.values, tokens.lengths)

        for staged in self._for_each_chunk(stage, self.plan.validation):
            self._held_writer.append(staged)
            if self._settings.half_life:  # validation counts in full, however old it is
                self._held_times.append(None, np.ones(staged.token_count, bool))
        if self._held_writer.token_count:
            tally = self._held_writer.tally()
            known = catalogue.lexicon(tally.keys)
            numbers = KeyIndex.of(tally.keys).find(known.keys)
            order = np.argsort(hash_keys(known.keys))  # which neither the model nor the threads have a say in
            counts = tally.counts[numbers[order]]
            if len(counts):
                own = Weight(int(counts.sum()), float(weights(counts, self._settings.ns_exponent).sum()))
                lexicon = Lexicon(known.keys.take(order), known.rows[order], counts)
                self.held_out = self._finish(self._held_writer, lexicon, [own])
                self.held_out.recency = self._held_times.recency(self.plan.present)

    def _finish(self, writer: ShardWriter, lexicon: Lexicon, whole: Sequence[Weight]) -> Shard:
        tokens, z = map(sum, zip(*whole, strict=True))
        threads = self._threads
        keep = threads.map(lambda counts: keep_thresholds(counts, tokens, self._settings.sample), lexicon.counts)
        chances = threads.map(
            lambda counts: weights(counts, self._settings.ns_exponent) / max(z, 1e-30), lexicon.counts
        )
        shard = Shard(*writer.finish(lexicon.keys), lexicon.rows, keep, chances, threads)
        if self._settings.has_pieces:
            shard.bags = bags_of(lexicon.keys, self._settings, self.plan.features and self.plan.features.fetch())
        return shard
