"""The first half of a batch: read it, count it, and give its new keys and documents their rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from raysgns.data.inputs import Batch
from raysgns.data.splits import number_rows
from raysgns.driver.batches import ADMITTING, Planner
from raysgns.driver.dispatcher import Dispatcher, Job
from raysgns.driver.ledger import Ledger
from raysgns.driver.live_model import LiveModel
from raysgns.driver.phrases import PhraseFinder
from raysgns.lifecycle.alignment import Aligner
from raysgns.lifecycle.expiry import Expiry
from raysgns.protocol.actors import Catalogue, Reader, Worker
from raysgns.protocol.client import Ref
from raysgns.protocol.messages import Rivals


@dataclass
class Admission:
    """After a resume the batch is in the model already. It is then read again, and nothing is counted."""

    planner: Planner
    dispatcher: Dispatcher
    model: LiveModel
    ledger: Ledger
    _phrases: Ref[pa.Table] | None = None
    _features: Ref[pa.Table] | None = None

    def __post_init__(self) -> None:
        settings = self.planner.settings
        self._expiry = Expiry(settings, self.model, self.ledger)
        self._aligner = Aligner(settings, self.model, self.ledger) if settings.align_to else None

    def prepare(self, batch: Batch) -> list[int]:
        """Returns the tokens that each shard has to train on."""
        ledger, model = self.ledger, self.model
        is_new = not ledger.position.counted
        if self.planner.settings.phrases and self._phrases is None:
            self._phrases = model.hosts.reader.ask(Reader.share, self._settle_phrases(batch))
        self._share_features()
        with ledger.timing("read"):
            plans = [replace(plan, phrases=self._phrases) for plan in self.planner.deal(batch, model)]
            self.dispatcher.begin_batch(plans)
            jobs = {shard: Job((), plan.hand.weight) for shard, plan in enumerate(plans)}
            reports = self.dispatcher.run(Worker.read, jobs)
        with ledger.timing("count"):
            has_tokens = any(report.tallies["tokens_read"] for report in reports)
            if is_new:
                ledger.is_whole = False
                self._admit_keys(jobs, has_tokens)
            spans = [entry for report in reports for entry in report.spans]
            rows = sum(span.rows for span, _ in spans)
            origins = number_rows((span for span, _ in spans), ledger.state.rows_read - (0 if is_new else rows))
            plans = self.planner.with_replay(plans, origins, sum(tokens for _, tokens in spans))
            weights = model.hosts.ask_parts(Catalogue.weights)
            self.dispatcher.revise([replace(plan, weights=weights, features=self._features) for plan in plans])
            bound = self.dispatcher.run(Worker.bind, {shard: Job((is_new,), job.weight) for shard, job in jobs.items()})
            if is_new and model.id_type is not None:
                self._admit_documents(has_tokens)
            if is_new and self.planner.settings.trains_pieces:
                model.grow(model.hosts.ask_parts(Catalogue.admit_documents), ("pieces",))
            self.planner.remember_files(batch.end.source, batch.end.source + (batch.end.unread is not None))
            if is_new:
                for report in (*reports, *bound):
                    ledger.add(**report.tallies)
                self.planner.remember_spans(spans, origins)
        shard_tokens = [report.tokens for report in bound]
        ledger.end_counting(rows if is_new else 0, sum(shard_tokens))
        ledger.is_whole = True
        return shard_tokens

    def finish(self) -> None:
        """The last changes to a model that has been trained."""
        self.ledger.is_whole = False  # a resume would make them again
        self._share_features()
        self._expiry.end_run(self._features)
        if self._aligner:
            with self.ledger.timing("align"):
                self._aligner.align()

    def _share_features(self) -> None:
        if self.ledger.features is not None and self._features is None:
            self._features = self.model.hosts.reader.ask(Reader.share, self.ledger.features)

    def _settle_phrases(self, batch: Batch) -> pa.Table:
        """A model's first batch decides them for life, so that a key never changes its meaning."""
        if self.ledger.phrases is None:
            with self.ledger.timing("phrases"):
                finder = PhraseFinder(self.planner.settings, self.dispatcher, self.model.hosts.reader)
                self.ledger.phrases = finder.find(self.planner.deal(batch, self.model))
        return self.ledger.phrases

    def _admit_keys(self, jobs: dict[int, Job[()]], has_tokens: bool) -> None:
        hosts, cap = self.model.hosts, self.planner.settings.max_vocab_size
        if has_tokens:
            self._expiry.begin_batch()
        # Counts add up in any order, but a bounded summary depends on it.
        for together in [{shard: job} for shard, job in jobs.items()] if cap else [jobs]:
            self.dispatcher.run(Worker.count, together)
        if has_tokens and self._expiry.batch_ends_update:  # first, so that the new keys get their rows and their room
            self._expiry.expire_keys()
        rooms = share_rooms(hosts.ask_parts(Catalogue.rivals), cap) if cap else None
        growth = self.model.grow(hosts.ask_parts(Catalogue.admit_keys, self.planner.seed(ADMITTING), rooms))
        self.ledger.add(keys_added=growth.started, keys_evicted=growth.freed)
        if self._aligner and not self.planner.settings.incremental:
            self._aligner.check_shared()

    def _admit_documents(self, has_tokens: bool) -> None:
        growth = self.model.grow(self.model.hosts.ask_parts(Catalogue.admit_documents), ("documents",))
        self.ledger.add(
            documents_added=growth.started, documents_repeated=growth.repeated, documents_removed=growth.removed
        )
        if has_tokens and self._expiry.batch_ends_update:
            self._expiry.expire_documents()


def share_rooms(rivals: Sequence[Rivals], cap: int) -> list[int]:
    """How many of the `cap` most frequent keys each part has. A tie leaves a row with its present owner."""
    counts, keys, are_waiting = map(np.concatenate, zip(*rivals, strict=True))
    parts = np.repeat(np.arange(len(rivals)), [len(part.counts) for part in rivals])
    order = np.lexsort((parts, are_waiting, -counts))
    winners = np.diff(np.minimum(np.cumsum(keys[order]), cap), prepend=0)
    return [int(room) for room in np.bincount(parts[order], winners, len(rivals))]
