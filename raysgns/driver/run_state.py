"""The state of a run. It changes only through `RunState`, which also saves it."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from raysgns.data.source import Mark
from raysgns.driver.live_model import LiveModel
from raysgns.objectives import make_objective
from raysgns.options.settings import Settings
from raysgns.storage import overwriting
from raysgns.storage.earlier_reports import EarlierReports
from raysgns.storage.figures import HeldOutPoint
from raysgns.storage.manifest import Position, State
from raysgns.storage.snapshot import PHRASES, Snapshot
from raysgns.storage.writer import Writer

log = logging.getLogger("raysgns")


class RunState:
    """Starts from a checkpoint of this run, or else from the model that the run updates, or from nothing.

    What the run does next follows from `run` and its `position`. The `report` only records what it did.
    """

    def __init__(self, writer: Writer, base: Snapshot | None, settings: Settings) -> None:
        assert writer.manifest.checkpoint is not None
        checkpoint = writer.manifest.checkpoint.model_copy(deep=True)
        self._writer = writer
        self.folder = writer.folder
        self.settings = settings
        self.run = checkpoint.run
        self.report = checkpoint.run.report
        self.is_resumed = checkpoint.version is not None
        self.snapshot = Snapshot(writer.folder, checkpoint.version) if checkpoint.version else base
        self._phrases = self.snapshot.phrases() if self.snapshot else None
        self._is_changing_model = False
        self._saved_position = self.position

        if self.snapshot:
            self._life = self.snapshot.state()
        else:
            self._life = State(document_rate=make_objective(settings).document_rate())
        if self.is_resumed:
            self._life.reports.pop()  # this run's own
        self.run_number = self._life.runs
        self._earlier_reports = EarlierReports(self.snapshot, self._life, self.report)
        self._life.options = self.run.given
        self._life.settled = self.run.settled

    @property
    def position(self) -> Position:
        return self.run.position

    @property
    def rows_read_in_life(self) -> int:
        """By all the model's runs."""
        return self._life.rows_read

    @property
    def tokens_trained_in_life(self) -> int:
        return self._life.tokens_trained

    @property
    def document_rate(self) -> float:
        return self._life.document_rate

    @property
    def has_work_to_save(self) -> bool:
        """Whether a checkpoint would hold anything new, and could be resumed."""
        return self.position != self._saved_position and not self._is_changing_model

    @contextmanager
    def changing_model(self) -> Iterator[None]:
        """For a step that leaves the model and the position at odds if it fails, and so spoils any later checkpoint."""
        self._is_changing_model = True
        yield
        self._is_changing_model = False

    @property
    def tokenizer(self) -> str | None:
        """The option, or what a sample has shown. `settings` are from before any sample."""
        return self.run.settled["tokenizer"]  # type: ignore[no-any-return]

    def settle_tokenizer(self, name: str) -> None:
        self.run.settled["tokenizer"] = self.report.options["tokenizer"] = name

    def settle_phrases(self, find: Callable[[], pa.Table]) -> None:
        """A model's first batch decides them for life, so that a key never changes its meaning."""
        if self._phrases is None:
            with self.timing("phrases"):
                self._phrases = find()

    @property
    def phrases(self) -> pa.Table | None:
        return self._phrases

    def keep_phrases(self, kept: pa.Table | None) -> None:
        self._phrases = kept

    def reach_files(self, count: int) -> None:
        self._move(files_read=max(self.position.files_read, count))

    def expire_keys(self, count: int) -> None:
        self.report.add(keys_evicted=count, keys_expired=count)
        self._move(has_expired_keys=self.position.has_expired_keys or count > 0)

    def end_counting(self, rows: int, has_tokens: bool, tokens_to_train: int) -> None:
        self._life.rows_read += rows
        self._move(
            counted=True,
            has_read_tokens=self.position.has_read_tokens or has_tokens,
            first_batch_tokens=self.position.first_batch_tokens or tokens_to_train,
        )

    def end_round(self, fraction: float, tokens: int, loss: float | None) -> None:
        position = self.position
        self._life.tokens_trained += tokens
        self._move(
            epoch=position.epoch + (fraction == 1),
            fraction=fraction % 1,
            rounds=position.rounds + 1,
            tokens_trained=position.tokens_trained + tokens,
            loss=position.loss if loss is None else loss,
        )

    def end_batch(self, mark: Mark) -> None:
        self._move(batch=self.position.batch + 1, mark=mark, counted=False, epoch=0)

    def stop_early(self) -> None:
        self._move(stopped_early=True)

    def add_held_out(self, loss: float) -> None:
        position = self.position
        self.report.held_out.append(HeldOutPoint(tokens=position.tokens_trained, loss=loss))
        if position.lowest_loss is None or loss < position.lowest_loss:
            self._move(lowest_loss=loss, losses_since_lowest=0)
        else:
            self._move(losses_since_lowest=position.losses_since_lowest + 1)

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.report.add_seconds(phase, time.perf_counter() - started)

    def save(self, model: LiveModel, other_tables: Callable[[bool], dict[str, pa.Table]], is_final: bool) -> None:
        """Commits a checkpoint, or leaves the final version as the writer's draft."""
        started = time.perf_counter()
        self._complete_report(model)
        tables = other_tables(is_final)
        if self._phrases is not None:
            tables[PHRASES] = self._phrases

        def timed_state() -> State:
            self.report.add_seconds("save", time.perf_counter() - started)
            return self._life

        version = self._earlier_reports.add_to(model.save(self._writer, timed_state, tables, is_final), self._writer)
        if is_final:
            self._writer.draft = version
        else:
            overwriting.keep(self._writer, self.run, version)
            log.debug("Wrote a checkpoint after round %d.", self.position.rounds)
        self._saved_position = self.position

    def hold_back(self) -> None:
        """Makes the last checkpoint one that no run discards or resumes, and that `update` goes on from."""
        manifest = self._writer.manifest
        assert manifest.checkpoint
        self._writer.commit(manifest.model, overwriting.as_stream(manifest.checkpoint, lambda version: version))

    def _complete_report(self, model: LiveModel) -> None:
        self.report.keys, self.report.documents, self.report.count_error, _ = model.sizes()
        for name in ("files_read", "rounds", "tokens_trained", "loss", "stopped_early"):
            setattr(self.report, name, getattr(self.position, name))

    def _move(self, **changes: object) -> None:
        self.run.position = self.position.model_copy(update=changes)
