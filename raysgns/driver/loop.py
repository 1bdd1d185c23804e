"""The one training loop. Batch training is one batch, incremental training many, and an update more of them."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import pyarrow as pa

from raysgns.data.inputs import Batch, Input
from raysgns.data.source import Source
from raysgns.driver.admission import Admission
from raysgns.driver.batches import Planner, read_batches
from raysgns.driver.dispatcher import Dispatcher
from raysgns.driver.interrupts import Interrupted, Interrupts
from raysgns.driver.ledger import Ledger
from raysgns.driver.progress import Observers, Progress
from raysgns.driver.rounds import Rounds
from raysgns.driver.starting import start_model
from raysgns.errors import InputError, TrainingError
from raysgns.lifecycle.opening import check_has_whole_events
from raysgns.objectives import make_objective
from raysgns.options.objective_defaults import DEFAULTS
from raysgns.protocol.client import ServerLostError
from raysgns.protocol.runtime import Runtime
from raysgns.storage.snapshot import Snapshot
from raysgns.storage.writer import Writer

log = logging.getLogger("raysgns")

# With no new checkpoint between them, this many lost servers are taken to be the run's own doing.
_MOST_RESTORES = 5
_LEAST_PAIRED_SHARE = 0.01


@dataclass
class Loop:
    """Finishes the run that the writer's checkpoint describes."""

    runtime: Runtime
    writer: Writer
    base: Snapshot | None
    input: Input
    validation: Sequence[Source]
    facts: pa.Table | None  # the new lines of the table of features
    observers: Observers
    interrupts: Interrupts

    def __post_init__(self) -> None:
        self._settings, self._dispatcher = (
            self.runtime.settings,
            Dispatcher(self.runtime, self.interrupts.check_stalled),
        )
        self._saved_at = time.monotonic()  # a restore leaves it, or frequent losses would put every checkpoint off
        self._feed = self.input.feed

    def run(self, started: float) -> None:
        """`started` is when the runtime was asked for, on the performance counter."""
        restores = Counter[int]()
        while True:
            self._ledger = Ledger(self.writer, self.base, self._settings)
            try:
                self._attempt(started)
                return
            except ServerLostError as error:
                restores[self.writer.manifest.generation] += 1
                if max(restores.values()) >= _MOST_RESTORES:
                    raise TrainingError(
                        f"Servers died {_MOST_RESTORES} times with no checkpoint between. The last one: {error}"
                    ) from None
            except BaseException as error:
                if isinstance(error, Interrupted) or (
                    self._feed and (error is self._feed.failure or isinstance(error, InputError))
                ):
                    self._checkpoint_before_stopping()
                raise
            log.warning("A server was lost. Going back to the last checkpoint.")
            self._dispatcher.events["servers_lost"] += 1
            started = time.perf_counter()
            with self.interrupts.allowed():
                self.runtime.restart_hosts()

    def _attempt(self, started: float) -> None:
        ledger = self._ledger
        batches = read_batches(self.input, self.runtime, ledger.position)
        with self._interruptible():
            batch = next(batches, None)
            if batch is None and self._feed and self._feed.failure:
                raise self._feed.failure
            self._model = start_model(self.runtime, ledger, self.input.sources or (batch and batch.sources) or ())
            ledger.take_features(self.facts, self._model.key_type)
        ledger.is_whole = True
        ledger.add_seconds("start", time.perf_counter() - started)
        planner = Planner(self._settings, self.input, self.validation, ledger)
        admission = Admission(planner, self._dispatcher, self._model, ledger)
        while batch is not None and self._goes_on:
            self._train(admission, batch)
            with self._interruptible(), ledger.timing("read"):
                batch = next(batches, None) if self._goes_on else None
        if self._feed and self._feed.failure:
            raise self._feed.failure
        if not ledger.report.stopped_early:
            planner.remember_files(len(self.input.sources))  # the last ones may have had no rows
        self._check_trained()
        self._check_learnt()
        admission.finish()
        self._save(is_final=True)

    @property
    def _goes_on(self) -> bool:
        """A stream is stopped by closing it, so that the rows which have been pulled from it are still trained."""
        return self._feed is not None or not self._ledger.report.stopped_early

    def _interruptible(self) -> AbstractContextManager[None]:
        return nullcontext() if self._feed else self.interrupts.allowed()

    def _prepare(self, admission: Admission, batch: Batch) -> Rounds:
        # A mini-batch is soon read, but a whole corpus may take too long to wait for.
        with nullcontext() if self._settings.incremental else self.interrupts.allowed():
            shard_tokens = admission.prepare(batch)
        return Rounds(self.runtime, self._dispatcher, self._ledger, batch, shard_tokens)

    def _train(self, admission: Admission, batch: Batch) -> None:
        ledger, report, settings = self._ledger, self._ledger.report, self._settings
        rounds, prepared_epoch, number = self._prepare(admission, batch), ledger.position.epoch, ledger.position.batch
        if not number:
            self._check_input()
        while ledger.position.batch == number and self._goes_on:
            if rounds.are_done:
                ledger.end_batch(batch.end)
            elif admission.planner.replays and ledger.position.epoch != prepared_epoch:
                rounds, prepared_epoch = self._prepare(admission, batch), ledger.position.epoch
            else:
                # A round that is left halfway has changed no row, but may owe `patience` its held-out loss.
                ledger.is_whole = settings.patience is None
                progress = rounds.train_one()
                ledger.is_whole = True
                if rounds.are_done:  # before any checkpoint, so that a resume does not need the batch again
                    ledger.end_batch(batch.end)
                self._notify(progress)
                is_due = time.monotonic() - self._saved_at >= settings.checkpoint_seconds
                if is_due and report.loss is not None and progress.done != 1 and not report.stopped_early:
                    self._checkpoint()
                if not self._feed or self.interrupts.is_urgent:
                    self.interrupts.check()

    def _notify(self, progress: Progress) -> None:
        position, report, patience = self._ledger.position, self._ledger.report, self._settings.patience
        if report.stopped_early or (self._feed and self._feed.failure):
            return
        is_stale = patience is not None and position.losses_since_lowest >= patience
        try:
            report.stopped_early = self.observers.notify(progress, ends_epoch=position.fraction == 0) or is_stale
        except Exception as error:
            if not self._feed:
                raise
            self._feed.close(error)
        if report.stopped_early and self._feed:
            self._feed.close()

    def _checkpoint(self) -> None:
        self._save(is_final=False)
        self._saved_at = time.monotonic()
        self.input.release(self._ledger.position.batch)

    def _checkpoint_before_stopping(self) -> None:
        ledger = self._ledger
        # Files can be counted again, but a stream's counts are all that is left of its rows.
        has_news = ledger.has_unsaved_work and (ledger.report.loss is not None or self._feed is not None)
        if has_news and ledger.is_whole and not self.interrupts.is_urgent:
            try:
                self._checkpoint()
            except ServerLostError:
                log.warning("A server was lost, and with it the work since the last checkpoint.")

    def _save(self, is_final: bool) -> None:
        self._ledger.add(**self._dispatcher.events)
        self._ledger.save(self._model, is_final)
        self._dispatcher.events.clear()

    def _check_input(self) -> None:
        """Before any training. The few pairs of a log that was not grouped would give a healthy loss."""
        report, settings = self._ledger.report, self._settings
        if report.robots:
            log.warning(
                "Leaving out %s events of %s group(s) so much larger than the others as to be taken for robots.",
                f"{report.events_of_robots:,}",
                f"{report.robots:,}",
            )
        # Elsewhere a lone token is of some use, or more input is to come. No pair at all has a message of its own.
        needs_pairs = report.kind == "train" and not (settings.incremental or settings.has_documents)
        if needs_pairs and 0 < report.paired_share() < _LEAST_PAIRED_SHARE:
            raise InputError(report.lack_of_pairs())
        if report.paired_share() < 0.5:
            log.warning("%s", report.lack_of_pairs())

    def _check_learnt(self) -> None:
        report, objective = self._ledger.report, make_objective(self._settings)
        if (loss := report.closing_loss()) is None or loss <= objective.untrained_loss:
            return
        finding = f"loss ended at {loss:.4g}, and an untrained model's is under {objective.untrained_loss:.4g}"
        # A trained model can be sure and wrong about new input, and a safe rate has not made it any worse.
        if (
            report.kind == "update"
            and self._settings.learning_rate <= DEFAULTS[self._settings.objective].by_kind["train"].learning_rate
        ):
            log.warning("The update's %s. Its input is at odds with what the model has learnt.", finding)
        else:
            raise TrainingError(f"Training diverged: its {finding}. The result was not saved. Lower learning_rate.")

    def _check_trained(self) -> None:
        """A new model that never took a step would be a random one."""
        report, settings = self._ledger.report, self._settings
        if report.loss is not None or report.kind == "update":
            if (settings.holdout or settings.validation) and not report.held_out:
                log.warning("There is no held-out loss: no held-out row had two known tokens.")
            return
        check_has_whole_events(report)
        if not report.rows_read:
            raise InputError("The input has no rows.")
        if not report.tokens_read:
            raise InputError(f"The input has no tokens: its {report.rows_read:,} rows are all null or empty.")
        if not report.tokens_trained:
            highest = self._model.sizes().highest_count
            raise InputError(
                f"No key occurs min_count={settings.min_count} times: the highest count is {highest}. "
                "Lower min_count, or add text."
            )
        raise InputError(
            "No row has two tokens to pair, once rare keys are left out and frequent ones subsampled. "
            "Check that rows hold whole texts; for a tiny input, set min_count=1 and sample=0."
            + f" {report.lack_of_pairs()}"
            * (report.paired_share() < 0.5)
        )
