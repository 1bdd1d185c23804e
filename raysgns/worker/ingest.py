"""One shard of one batch on a worker, from its plan to tokens that can be trained on."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array, empty
from raysgns.data.columns import INTEGER, as_keys
from raysgns.data.events.log import Log
from raysgns.data.events.recency import TokenTimes
from raysgns.data.holdout import held_out_rows
from raysgns.data.source import Chunk, Source, Span, Split, read_splits
from raysgns.data.subsets.fingerprints import Collector
from raysgns.data.text.analyzer import Analyzer
from raysgns.data.text.subwords import bags_of
from raysgns.data.text.tokenize import Tokens
from raysgns.files.scratch import ScratchArray
from raysgns.options.settings import Settings
from raysgns.parallel import map_on_threads
from raysgns.protocol.messages import IdTally, Lexicon, ShardPlan, ShardReport, Weight
from raysgns.vocab.counter import Tally, counter_capacity
from raysgns.vocab.index import KeyIndex
from raysgns.vocab.unigram import keep_thresholds, weights
from raysgns.worker.catalogues import Catalogues
from raysgns.worker.shard import Shard, ShardWriter


class Ingest:
    """The steps come in order: construction reads, `bind` looks keys up, and `document_rows` ids.

    Between them the driver has the catalogue admit keys and documents. A worker that takes a
    shard over runs the same steps, and what they report is ignored.
    """

    def __init__(self, plan: ShardPlan, settings: Settings) -> None:
        self.plan, self._settings = plan, settings
        self._writer = ShardWriter(plan.key_type, counter_capacity(settings.max_vocab_size))
        self._held_writer = ShardWriter(plan.key_type, None)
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
        self._new_rows, self._new_tokens = self._writer.row_count, self._writer.token_count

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
        known = shard.known_tokens()[: self._new_rows]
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
        return ShardReport(tallies, tokens=len(shard.tokens) if shard.tokens.any() else 0), needed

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

    def _tokenized(
        self, splits: list[Split], collector: Collector | None = None
    ) -> Iterator[tuple[tuple[Source, Chunk], Tokens]]:
        def split_text(read: tuple[Source, Chunk]) -> Tokens:
            source, chunk = read
            if collector and not isinstance(source, Log):
                collector.add(chunk)
            return self._analyzer.tokens(chunk.texts, source.name)

        # Decoding and numbering stay on this thread, and more helpers than this would only wait for it.
        return map_on_threads(split_text, read_splits(splits), min(self._settings.threads, 4))

    def _read(self, splits: list[Split], is_new: bool, collector: Collector | None = None) -> list[tuple[Span, int]]:
        spans = []
        for (source, chunk), tokens in self._tokenized(splits, collector):
            values, lengths = tokens.values, tokens.lengths
            if is_new:
                self._tallies.update(
                    rows_read=len(chunk),
                    tokens_read=len(values),
                    rows_null=tokens.null_rows,
                    tokens_null=tokens.null_tokens,
                    tokens_alone=int(np.count_nonzero((tokens.unjoined or tokens).lengths == 1)),
                )
                self._tallies.update(chunk.tallies)
            is_trained = np.ones(len(values) if self._settings.half_life else 0, bool)
            if self._settings.holdout:
                held = held_out_rows(tokens, self._settings.holdout)
                is_trained = np.repeat(~held, lengths)
                held_tokens = pa.array(np.repeat(held, lengths))
                if is_new:
                    self._held_writer.append(values.filter(held_tokens), lengths[held])
                    self._held_places.append(self._writer.row_count + np.flatnonzero(held))
                    self._tallies.update(rows_held_out=int(held.sum()), tokens_held_out=held_tokens.true_count)
                values, lengths = values.filter(is_trained), np.where(held, 0, lengths)
            self._writer.append(values, lengths)
            if self._settings.half_life:
                self._times.append(chunk.times, is_trained)
                if is_new:
                    self._held_times.append(chunk.times, ~is_trained)
            if self.plan.id_type is not None:
                self._writer.name_rows(
                    chunk.span, None if chunk.ids is None else as_keys(chunk.ids, self.plan.id_type, source.name)
                )
            spans.append((chunk.span, len(values)))
        return spans

    def _bind_held_out(self, catalogue: Catalogues) -> None:
        """Subsampling and negatives follow the held-out text's own counts, so its loss compares across updates."""
        for _, tokens in self._tokenized(self.plan.validation):
            self._held_writer.append(tokens.values, tokens.lengths)
            if self._settings.half_life:  # validation counts in full, however old it is
                self._held_times.append(None, np.ones(len(tokens.values), bool))
        if self._held_writer.token_count:
            tally = self._held_writer.tally()
            known = catalogue.lexicon(tally.keys)
            numbers = KeyIndex.of(tally.keys).find(known.keys)
            order = np.argsort(numbers)
            counts = tally.counts[numbers[order]]
            if len(counts):
                own = Weight(int(counts.sum()), float(weights(counts, self._settings.ns_exponent).sum()))
                lexicon = Lexicon(known.keys.take(order), known.rows[order], counts)
                self.held_out = self._finish(self._held_writer, lexicon, [own])
                self.held_out.recency = self._held_times.recency(self.plan.present)

    def _finish(self, writer: ShardWriter, lexicon: Lexicon, whole: Sequence[Weight]) -> Shard:
        tokens, z = map(sum, zip(*whole, strict=True))
        keep = keep_thresholds(lexicon.counts, tokens, self._settings.sample)
        chances = weights(lexicon.counts, self._settings.ns_exponent) / max(z, 1e-30)
        shard = Shard(*writer.finish(lexicon.keys), lexicon.rows, keep, chances)
        if self._settings.has_pieces:
            shard.bags = bags_of(lexicon.keys, self._settings, self.plan.features and self.plan.features.fetch())
        return shard
