"""The first half of a batch: read it, count it, and give its new keys and documents their rows."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from raysgns.arrays import derive_seed
from raysgns.config import Config
from raysgns.corpus.plan import cut, deal, number_rows
from raysgns.corpus.source import Source, Span, common_type
from raysgns.driver.batches import Batch, Feed
from raysgns.driver.dispatcher import Crew, Job
from raysgns.driver.ledger import Ledger
from raysgns.driver.live_model import Servers
from raysgns.protocol.messages import ShardPlan, ShardReport

log = logging.getLogger("raysgns")

_DEALING, _REPLAYING, _ADMITTING = range(3)


@dataclass
class Counting:
    """After a resume the batch is in the model already. It is then read again, and nothing is counted."""

    config: Config
    feed: Feed
    validation: Sequence[Source]
    crew: Crew
    servers: Servers
    ledger: Ledger

    @property
    def replays(self) -> bool:
        """If so, each epoch is prepared anew: the same sample every epoch would be fitted at the cost of the rest."""
        return bool(self.config.replay and self.ledger.run.rows_before)

    def prepare(self, batch: Batch) -> list[int]:
        """Returns the tokens that each shard has to train on."""
        ledger, servers = self.ledger, self.servers
        is_new = not ledger.position.counted
        with ledger.timing("read"):
            plans = self._plan(batch)
            self.crew.begin_batch(plans)
            reports = self._on_every_shard("read", plans, "vocabulary.observe" if is_new else None)
        with ledger.timing("count"):
            spans = [entry for report in reports for entry in report.spans]
            if is_new:
                changes = servers.ask("vocabulary.admit", self._seed(_ADMITTING))
                servers.apply(changes)
                ledger.add({"keys_added": len(changes.started), "keys_evicted": len(changes.freed)})
                ledger.state.rows_read += sum(span.rows for span, _ in spans)
            origins = number_rows(
                (span for span, _ in spans), ledger.state.rows_read - sum(span.rows for span, _ in spans)
            )
            plans = self._with_replay(plans, origins, sum(tokens for _, tokens in spans))
            self.crew.revise(plans)
            admits_documents = is_new and servers.id_type is not None
            bound = self._on_every_shard("bind", plans, "documents.observe" if admits_documents else None)
            if admits_documents:
                changes, repeated, removed = servers.ask("documents.admit")
                servers.apply(changes, ("documents",))
                ledger.add(
                    {
                        "documents_added": len(changes.started),
                        "documents_repeated": repeated,
                        "documents_removed": removed,
                    }
                )
            if is_new:
                for report in (*reports, *bound):
                    ledger.add(report.tallies)
                self._remember(spans, origins)
        ledger.position.counted = True
        return [report.tokens for report in bound]

    def _seed(self, purpose: int) -> int:
        return derive_seed(self.config.seed, self.ledger.run_number, self.ledger.position.batch, purpose)

    def _plan(self, batch: Batch) -> list[ShardPlan]:
        key_type, id_type, workers = self.servers.key_type, self.servers.id_type, self.config.num_workers or 1
        common_type([*batch.sources, *self.validation], "key_type", key_type, "key")
        if id_type is not None:
            common_type(batch.sources, "id_type", id_type, "id")
        shards = deal(cut(batch.sources, workers), workers, self._seed(_DEALING))
        validation = deal(cut(self.validation, workers), workers, self.config.seed)
        return [ShardPlan(key_type, id_type, *splits) for splits in zip(shards, validation, strict=True)]

    def _on_every_shard(self, method: str, plans: Sequence[ShardPlan], observer: str | None) -> list[ShardReport]:
        """Runs a worker's method, and hands its payload to a method of server 0."""

        def deliver(shard: int, payloads: Sequence[Any]) -> None:
            if observer:
                self.servers.ask(observer, *payloads)

        jobs = {shard: Job(weight=sum(split.weight for split in plan.splits)) for shard, plan in enumerate(plans)}
        return list(self.crew.run(method, jobs, 1, deliver).values())

    def _with_replay(self, plans: list[ShardPlan], origins: dict[tuple[int, int], int], tokens: int) -> list[ShardPlan]:
        ledger, seed = self.ledger, derive_seed(self._seed(_REPLAYING), self.ledger.position.epoch)
        if not self.replays or not tokens:
            return [replace(plan, origins=origins) for plan in plans]
        first_number = max(len(self.feed.files), 1)
        replay = ledger.history.sample(
            self.config.replay * tokens, ledger.run.rows_before, first_number, self.config, seed
        )
        for urls, named, fate in (
            (replay.gone, ledger.report.files_gone, "is gone"),
            (replay.changed, ledger.report.files_changed, "has changed"),
        ):
            for url in (url for url in urls if url not in named):
                named.append(url)
                log.warning("%s %s, so it is not replayed.", url, fate)
        if not replay.splits and ledger.position.batch == ledger.position.epoch == 0:
            log.warning("There is nothing to replay: the model knows no earlier file that can still be read.")
        shards = deal(replay.splits, len(plans), seed)
        return [
            replace(plan, replayed=splits, origins=origins | replay.origins)
            for plan, splits in zip(plans, shards, strict=True)
        ]

    def _remember(self, spans: list[tuple[Span, int]], origins: dict[tuple[int, int], int]) -> None:
        if not self.feed.files:
            return
        history, report = self.ledger.history, self.ledger.report
        # Files with no rows count as read once the reading has passed them.
        reached = (
            max((span.source + 1 for span, _ in spans), default=0) if self.config.incremental else len(self.feed.files)
        )
        for file in self.feed.files[report.files_read : reached]:
            history.add_file(file)
        report.files_read = max(report.files_read, reached)
        history.add_spans(
            (
                span._replace(source=history.add_file(self.feed.files[span.source])),
                origins[span.source, span.first_byte],
                tokens,
            )
            for span, tokens in spans
        )
