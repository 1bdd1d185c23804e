"""The driver's part of a run's state. Only the ledger moves the run's position, and it saves all of the state."""

import datetime
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from raysgns.data.features import with_key_type
from raysgns.data.inputs import Mark
from raysgns.driver.live_model import LiveModel
from raysgns.lifecycle.drift import measure_drift, take_landmarks
from raysgns.lifecycle.features import warn_if_unused
from raysgns.objectives import make_objective
from raysgns.options.settings import Settings
from raysgns.storage import overwriting
from raysgns.storage.features import Features
from raysgns.storage.history import History
from raysgns.storage.journal import Journal
from raysgns.storage.manifest import Position, State
from raysgns.storage.report import HeldOutPoint, Report
from raysgns.storage.snapshot import PHRASES, Snapshot
from raysgns.storage.writer import Writer

log = logging.getLogger("raysgns")

_LANDMARKS = "landmarks.parquet"


def new_report(kind: Any) -> Report:
    return Report(kind=kind, started=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"))


class Ledger:
    """Starts from a checkpoint of this run, or else from the model that the run updates, or from nothing."""

    def __init__(self, writer: Writer, base: Snapshot | None, settings: Settings) -> None:
        assert writer.manifest.checkpoint is not None
        checkpoint = writer.manifest.checkpoint.model_copy(deep=True)
        self._writer, self.run, self.report = writer, checkpoint.run, checkpoint.run.report
        self.is_resumed = checkpoint.version is not None
        self.snapshot = Snapshot(writer.folder, checkpoint.version) if checkpoint.version else base
        new = State(document_rate=make_objective(settings).document_rate())
        self.state = self.snapshot.state() if self.snapshot else new
        self.history = History(self.snapshot)
        self.phrases = self.snapshot.phrases() if self.snapshot else None
        if not self.is_resumed:
            self.history.amend(self.run.amended)
        self.is_whole = False  # whether the model agrees with the ledger, so that a checkpoint can be written
        self._features = Features.load(self.snapshot)
        self._landmarks: pa.Table | None = None
        if self.snapshot and self.is_resumed:
            self.state.reports.pop()
            self._landmarks = self.snapshot.table(_LANDMARKS) if _LANDMARKS in self.snapshot.version.files else None
        self.run_number = self.state.runs
        self._journal = Journal(self.snapshot, self.state, self.report)
        self.state.options, self.state.settled = self.run.given, self.run.settled
        self._saved_position = self.position

    @property
    def position(self) -> Position:
        return self.run.position

    @property
    def has_unsaved_work(self) -> bool:
        return self.position != self._saved_position

    @property
    def features(self) -> pa.Table | None:
        """As `bags_of` takes them."""
        return self._features.lines if self._features else None

    def take_features(self, facts: pa.Table | None, key_type: pa.DataType) -> None:
        if facts is not None and not self.is_resumed:
            self._features = (self._features or Features.none(key_type)).taking(with_key_type(facts, key_type))

    def end_counting(self, new_rows: int, tokens: int) -> None:
        self.state.rows_read += new_rows
        self._move(counted=True, first_batch_tokens=self.position.first_batch_tokens or tokens)

    def end_round(self, fraction: float, tokens: int) -> None:
        self.state.tokens_trained += tokens
        self.add(rounds=1, tokens_trained=tokens)
        self._move(epoch=self.position.epoch + (fraction == 1), fraction=fraction % 1)

    def end_batch(self, mark: Mark) -> None:
        self._move(batch=self.position.batch + 1, mark=mark, counted=False, epoch=0)

    def add_held_out(self, loss: float) -> None:
        self.report.held_out.append(HeldOutPoint(tokens=self.report.tokens_trained, loss=loss))
        if self.position.lowest_loss is None or loss < self.position.lowest_loss:
            self._move(lowest_loss=loss, losses_since_lowest=0)
        else:
            self._move(losses_since_lowest=self.position.losses_since_lowest + 1)

    def add(self, **amounts: float) -> None:
        """Adds to fields of the report."""
        for name, amount in amounts.items():
            setattr(self.report, name, getattr(self.report, name) + amount)

    def add_seconds(self, phase: str, seconds: float) -> None:
        self.report.seconds[phase] = self.report.seconds.get(phase, 0) + seconds

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.add_seconds(phase, time.perf_counter() - started)

    def set_landmarks(self, model: LiveModel) -> None:
        self._landmarks = take_landmarks(model, self.features)

    def save(self, model: LiveModel, is_final: bool) -> None:
        started, report, tables = time.perf_counter(), self.report, self.history.tables()
        report.keys, report.documents, report.count_error, _ = model.sizes()
        tables |= {} if self.phrases is None else {PHRASES: self.phrases}
        tables |= self._features.tables() if self._features else {}
        if self._landmarks is not None:
            report.drift = measure_drift(model, self._landmarks, self.features)
            tables |= {} if is_final else {_LANDMARKS: self._landmarks}

        if is_final and self._features:
            warn_if_unused(model, self._features)

        def state() -> State:
            self.add_seconds("save", time.perf_counter() - started)
            return self.state

        version = self._journal.add_to(model.save(self._writer, state, tables, is_final), self._writer)
        if is_final:
            self._writer.draft = version
        else:
            overwriting.keep(self._writer, self.run, version)
            log.debug("Wrote a checkpoint after round %d.", report.rounds)
        self._saved_position = self.position

    def _move(self, **changes: object) -> None:
        self.run.position = self.position.model_copy(update=changes)
