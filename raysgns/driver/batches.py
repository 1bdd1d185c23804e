"""What a run trains on: which shard gets which rows of a batch, and what is replayed."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from raysgns.arrays import derive_seed
from raysgns.data.events.log import grouped
from raysgns.data.inputs import Batch, Input, SourceInput
from raysgns.data.source import Source, Span, common_type
from raysgns.data.splits import cut, deal
from raysgns.driver.ledger import Ledger
from raysgns.driver.live_model import LiveModel
from raysgns.options.settings import Settings
from raysgns.protocol.actors import Reader
from raysgns.protocol.messages import ShardPlan, deal_hands
from raysgns.protocol.runtime import Runtime
from raysgns.storage.manifest import Position

log = logging.getLogger("raysgns")

_DEALING, _REPLAYING, ADMITTING = range(3)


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


@dataclass
class Planner:
    settings: Settings
    input: Input
    validation: Sequence[Source]
    ledger: Ledger

    @property
    def replays(self) -> bool:
        """If so, each epoch is prepared anew: the same sample every epoch would be fitted at the cost of the rest."""
        return bool(self.settings.replay and self.ledger.run.rows_before)

    def seed(self, purpose: int) -> int:
        return derive_seed(self.settings.seed, self.ledger.run_number, self.ledger.position.batch, purpose)

    def deal(self, batch: Batch, model: LiveModel) -> list[ShardPlan]:
        workers, sources = self.settings.num_workers, self.input.sources if batch.sources is None else batch.sources
        common_type([*sources, *self.validation], "key_type", model.key_type, "key")
        if model.id_type is not None:
            common_type(sources, "id_type", model.id_type, "id")
        if batch.sources is None:
            hands = model.hosts.reader.ask(Reader.deal, self.seed(_DEALING))
        else:
            hands = deal_hands(grouped(batch.sources, self.settings), workers, self.seed(_DEALING))
        validation = deal(cut(grouped(self.validation, self.settings), workers), workers, self.settings.seed)
        return [ShardPlan(model.key_type, model.id_type, *dealt) for dealt in zip(hands, validation, strict=True)]

    def with_replay(self, plans: list[ShardPlan], origins: dict[tuple[int, int], int], tokens: int) -> list[ShardPlan]:
        ledger, seed = self.ledger, derive_seed(self.seed(_REPLAYING), self.ledger.position.epoch)
        if not self.replays or not tokens:
            return [replace(plan, origins=origins) for plan in plans]
        first_number = max(len(ledger.run.files or ()), 1)
        replay = ledger.history.sample(
            self.settings.replay * tokens, ledger.run.rows_before, first_number, self.settings, seed
        )
        for urls, named, fate in (
            (replay.gone, ledger.report.files_gone, "is gone"),
            (replay.refused, ledger.report.files_gone, "needs a signature or a password, which is never stored"),
            (replay.changed, ledger.report.files_changed, "has changed"),
        ):
            for url in (url for url in urls if url not in named):
                named.append(url)
                log.warning("%s %s, so it is not replayed.", url, fate)
        if not replay.splits and ledger.position.batch == ledger.position.epoch == 0:
            log.warning("There is nothing to replay: the model knows no earlier file that can still be read.")
        return [
            replace(plan, replayed=splits, origins=origins | replay.origins)
            for plan, splits in zip(plans, deal(replay.splits, len(plans), seed), strict=True)
        ]

    def remember_files(self, whole: int, begun: int = 0) -> None:
        """Enters the run's first `whole` files in the model's history, and those up to `begun` as partly counted."""
        files, report = self.ledger.run.files or [], self.ledger.report
        reached = min(max(whole, begun), len(files))
        for number in range(max(report.files_read - 1, 0), reached):
            self.ledger.history.enter(files[number], number < whole)
        report.files_read = max(report.files_read, reached)

    def remember_spans(self, spans: list[tuple[Span, int]], origins: dict[tuple[int, int], int]) -> None:
        if files := self.ledger.run.files:
            history = self.ledger.history
            if logged := [number for number, source in enumerate(self.input.sources) if source.has_events]:
                spans, origins = self._with_log_by_file(logged, spans, origins)
            history.add_spans(
                (
                    span._replace(source=history.number_of(files[span.source])),
                    origins[span.source, span.range_start],
                    tokens,
                )
                for span, tokens in spans
            )

    def _with_log_by_file(
        self, numbers: list[int], spans: list[tuple[Span, int]], origins: dict[tuple[int, int], int]
    ) -> tuple[list[tuple[Span, int]], dict[tuple[int, int], int]]:
        """A sequence is in no one file. So a log's files get spans with no rows and one origin, which ties them."""
        tokens = sum(tokens for span, tokens in spans if span.source == numbers[0])
        filled = [number for number in numbers if self.input.sources[number].row_count != 0]
        of_files = [(Span(number, stop_row=0), tokens * (number == filled[0])) for number in filled]
        others = [entry for entry in spans if entry[0].source != numbers[0]]
        return others + of_files, origins | {(number, 0): origins[numbers[0], 0] for number in filled}
