"""The one training loop. Batch training is one batch, incremental training many, and an update more of them."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from raysgns.data.inputs import Batch, Input
from raysgns.data.source import Mark, Source
from raysgns.driver import checks
from raysgns.driver.dispatcher import Dispatcher
from raysgns.driver.interrupts import Interrupts
from raysgns.driver.preparation import BatchPreparer, read_batches
from raysgns.driver.progress import Observers, Progress
from raysgns.driver.rounds import Rounds, Stage
from raysgns.driver.run_state import RunState
from raysgns.driver.starting import start_model
from raysgns.driver.stopping import stopping_for
from raysgns.driver.upkeep import NotReadyError, OpenUpkeep
from raysgns.errors import TrainingError
from raysgns.files.location import Location
from raysgns.model.moving_in.in_memory import InMemory
from raysgns.protocol.client import ServerLostError
from raysgns.protocol.runtime import Runtime
from raysgns.storage.manifest import Run
from raysgns.storage.snapshot import Snapshot
from raysgns.storage.writer import Writer

log = logging.getLogger("raysgns")

# With no new checkpoint between them, this many lost servers are taken to be the run's own doing.
_MOST_RESTORES = 5


@dataclass(frozen=True)
class Training:
    """What is to be trained, and who follows it."""

    base: Snapshot | None  # the model to go on from, unless the run has a checkpoint
    input: Input
    validation: Sequence[Source]
    open_upkeep: OpenUpkeep
    observers: Observers
    published: Location | InMemory | None = None  # the vectors that a new model starts from


class Loop:
    """Finishes the run that the writer's checkpoint describes."""

    def __init__(self, runtime: Runtime, writer: Writer, training: Training, interrupts: Interrupts) -> None:
        self._runtime = runtime
        self._settings = runtime.settings
        self._writer = writer
        self._training = training
        self._input = training.input
        self._interrupts = interrupts
        self._stopping = stopping_for(training.input.feed, interrupts)
        self._dispatcher = Dispatcher(runtime, interrupts.check_stalled)
        self._saved_at = time.monotonic()  # a restore leaves it, or frequent losses would put every checkpoint off

    def run(self, started: float) -> Run:
        """Returns the run as it ended. `started` is when the runtime was asked for, on the performance counter."""
        restores = Counter[int]()
        while True:
            self._state = RunState(self._writer, self._training.base, self._settings)
            try:
                self._attempt(started)
                return self._state.run
            except ServerLostError as error:
                restores[self._writer.manifest.generation] += 1
                if max(restores.values()) >= _MOST_RESTORES:
                    raise TrainingError(
                        f"Servers died {_MOST_RESTORES} times with no checkpoint between. The last one: {error}"
                    ) from None
            except BaseException as error:
                if self._stopping.saves_after(error, self._state.position):
                    self._checkpoint_before_stopping()
                raise
            log.warning("A server was lost. Going back to the last checkpoint.")
            self._dispatcher.events["servers_lost"] += 1
            started = time.perf_counter()
            with self._interrupts.allowed():
                self._runtime.restart_hosts()

    def _attempt(self, started: float) -> None:
        state = self._state
        batches = read_batches(self._input, self._runtime, state.position)
        with self._stopping.reading():
            batch = next(batches, None)
            if batch is None:
                self._stopping.raise_failure()
            self._start(self._input.sources or (batch and batch.sources) or ())
        state.report.add_seconds("start", time.perf_counter() - started)
        with self._stopping.reading():
            self._preparer.compare_ahead()
        while batch is not None and self._goes_on:
            self._train(batch)
            with self._stopping.reading(), state.timing("read"):
                batch = next(batches, None) if self._goes_on else None
        self._stopping.raise_failure()
        self._finish()

    def _start(self, sources: Sequence[Source]) -> None:
        self._model = start_model(self._runtime, self._state, sources, self._training.published)
        self._upkeep = self._training.open_upkeep(self._state, self._model)
        self._preparer = BatchPreparer(
            self._state, self._model, self._dispatcher, self._upkeep, self._input.sources, self._training.validation
        )

    def _finish(self) -> None:
        state = self._state
        if not state.position.stopped_early:
            self._upkeep.files.note_reached(Mark(source=len(self._input.sources)))  # the last may have had no rows
        checks.check_trained(state, self._model)
        checks.check_closing_loss(state)
        with state.changing_model():  # a resume would make the last changes again
            try:
                self._upkeep.finish()
            except NotReadyError:
                self._save(is_final=False)
                state.hold_back()
                raise
            self._save(is_final=True)

    @property
    def _goes_on(self) -> bool:
        return self._stopping.goes_on(self._state.position)

    def _prepare(self, batch: Batch) -> Rounds:
        # A mini-batch is soon read, but a whole corpus may take too long to wait for.
        with nullcontext() if self._settings.incremental else self._interrupts.allowed():
            shard_tokens = self._preparer.prepare(batch)
        return Rounds(self._runtime, self._dispatcher, self._state, batch, shard_tokens)

    def _train(self, batch: Batch) -> None:
        state = self._state
        number = state.position.batch
        rounds = self._prepare(batch)
        prepared_epoch = state.position.epoch
        if not number:
            checks.check_first_batch(state)
        while state.position.batch == number and self._goes_on:
            if rounds.are_done:
                self._end_batch(rounds)
            elif self._upkeep.files.replays and state.position.epoch != prepared_epoch:
                # The same sample in every epoch would be fitted at the cost of the rest.
                rounds = self._prepare(batch)
                prepared_epoch = state.position.epoch
            else:
                self._train_round(rounds)
        if state.position.batch == number:  # the run has stopped early
            self._end_stages(rounds.stages[rounds.stage.number : -1])
            rounds.infer_held_out()

    def _end_stages(self, stages: Sequence[Stage]) -> None:
        for stage in stages:
            with self._state.changing_model():
                self._model.end_stage(stage.name)

    def _end_batch(self, rounds: Rounds) -> None:
        rounds.infer_held_out()
        self._state.end_batch(rounds.batch.end)

    def _train_round(self, rounds: Rounds) -> None:
        state = self._state
        stage = rounds.stage
        # A round that is left halfway has changed no row, but may owe `patience` its held-out loss.
        with nullcontext() if self._settings.patience is None else state.changing_model():
            progress = rounds.train_one()
        self._end_stages(rounds.stages[stage.number : rounds.stage.number])
        if rounds.are_done:  # before any checkpoint, so that a resume does not need the batch again
            self._end_batch(rounds)
        if not state.position.stopped_early and self._stopping.wants_to_stop(lambda: self._notify(progress)):
            state.stop_early()
        is_due = time.monotonic() - self._saved_at >= self._settings.checkpoint_seconds
        if is_due and state.position.loss is not None and progress.done != 1 and not state.position.stopped_early:
            self._checkpoint()
        self._stopping.check_signals()

    def _notify(self, progress: Progress) -> bool:
        """Returns whether a callback or `patience` ends the run."""
        position = self._state.position
        patience = self._settings.patience
        is_stale = patience is not None and position.losses_since_lowest >= patience
        return self._training.observers.notify(progress, ends_epoch=position.fraction == 0) or is_stale

    def _checkpoint(self) -> None:
        self._save(is_final=False)
        self._saved_at = time.monotonic()
        self._input.release(self._state.position.batch)

    def _checkpoint_before_stopping(self) -> None:
        if self._state.has_work_to_save and not self._interrupts.is_urgent:
            try:
                self._checkpoint()
            except ServerLostError:
                log.warning("A server was lost, and with it the work since the last checkpoint.")

    def _save(self, is_final: bool) -> None:
        checks.check_not_ruined(self._state, self._model)
        self._state.report.add(**self._dispatcher.events)
        self._state.save(self._model, self._upkeep.tables_to_save, is_final)
        self._dispatcher.events.clear()
