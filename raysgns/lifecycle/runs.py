"""Setting a run up, from a user's options to the loop, and cleaning up after it."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from raysgns.data.source import common_type
from raysgns.driver.interrupts import Interrupted, Interrupts
from raysgns.driver.loop import Loop, Training
from raysgns.driver.preparation import expected_plans
from raysgns.driver.progress import Observers, notebook_bar
from raysgns.errors import InputError, ModelError, TrainingError
from raysgns.files.location import Location, StorageOptions
from raysgns.lifecycle import features, opening, publishing, run_options
from raysgns.lifecycle.new_rows.first_run import SharedRowsError
from raysgns.lifecycle.new_rows.hashing import Hasher, MapInOrder
from raysgns.lifecycle.opening import RunInputs
from raysgns.lifecycle.replay import can_replay
from raysgns.lifecycle.upkeep.alignment import check_target
from raysgns.lifecycle.upkeep.steps import ModelUpkeep
from raysgns.model.moving_in.in_memory import InMemory
from raysgns.model.moving_in.initial_vectors import with_their_options
from raysgns.options.config import Config
from raysgns.options.objective_defaults import RunDefaults
from raysgns.options.settings import default_replay, with_defaults
from raysgns.options.settled_columns import SettledColumns
from raysgns.protocol.runtime import Demand, OpenRuntime
from raysgns.storage import overwriting
from raysgns.storage.history.history import MOST_HASHES, History
from raysgns.storage.manifest import Checkpoint, Run, arrow_type, read_manifest
from raysgns.storage.report import Report
from raysgns.storage.snapshot import Snapshot
from raysgns.storage.writer import Writer

log = logging.getLogger("raysgns")


@dataclass(frozen=True)
class Caller:
    """What a run needs from whoever starts it."""

    needs_ray: Callable[[Config], bool]
    open_runtime: OpenRuntime
    open_dataset: opening.OpenDataset
    map_in_order: MapInOrder
    observers: Observers = field(default_factory=lambda: Observers(None, None))
    features: Any = None  # the table, if the option was given one and not a path
    initial_vectors: InMemory | None = None  # likewise
    keeps_output: bool = True  # False if the folder is a temporary one


def train(data: Any, folder: Location, config: Config, caller: Caller) -> None:
    with Writer(folder) as writer:
        Runner(writer, caller).train(data, config)


def update(source: Location, folder: Location, data: Any, config: Config, caller: Caller) -> Report | None:
    read_manifest(source)  # before anything is created
    with Writer(folder) as writer, publishing.reporting(writer):
        return Runner(writer, caller).update(source, data, config)


def resume(folder: Location, storage_options: StorageOptions, address: str | None, caller: Caller) -> None:
    read_manifest(folder)
    with Writer(folder) as writer, publishing.reporting(writer):
        if (checkpoint := writer.manifest.checkpoint) is None:
            log.info("The run at %s is finished: there is nothing to resume.", folder)
            return
        if checkpoint.run.files is None:
            raise ModelError(
                f"The run at {folder} read from the memory of a process that has ended. {checkpoint.way_on()}"
            )
        moved = {"address": address, "use_ray": True} if address else {}
        Runner(writer, caller).resume(Config(**checkpoint.run.settled | {"storage_options": storage_options} | moved))


@dataclass(frozen=True)
class Runner:
    """Starts and finishes runs in the folder that `writer` holds."""

    writer: Writer
    caller: Caller

    def train(self, data: Any, config: Config) -> None:
        self._start(data, config, None, self._displaced(config))

    def update(self, source: Location, data: Any, config: Config) -> Report | None:
        """Returns a report only if there was nothing new, and so nothing was trained."""
        found = overwriting.to_update(source, read_manifest(source), config.storage_options)
        unfinished = found if isinstance(found, Checkpoint) else None
        version = found.version if isinstance(found, Checkpoint) else found
        assert version
        earlier = unfinished if str(source) == str(self.writer.folder) else self._displaced(config)
        return self._start(data, config, Snapshot(source, version), earlier)

    def resume(self, config: Config) -> None:
        """For a recorded run that read files."""
        checkpoint = self.writer.manifest.checkpoint
        assert checkpoint
        run = checkpoint.run
        base = None
        if checkpoint.version is None and (source := self._source_of(run, config)):
            if (version := read_manifest(source).versions().get(run.base_version or "")) is None:
                raise ModelError(f"Cannot resume: {source} has changed since the update began. Run the update again.")
            base = Snapshot(source, version)
        saved = Snapshot(self.writer.folder, checkpoint.version) if checkpoint.version else base
        history = History(saved, self.writer.folder)
        history.apply(run.changes)
        rows = opening.reopen_input(run, history, config)
        news = features.News(config.features) if checkpoint.version else features.read_again(base, config)
        self._finish(RunInputs(base, rows, opening.open_validation(config), news), config, None)

    def _displaced(self, config: Config) -> Checkpoint | None:
        """A checkpoint that a new model may replace, but only once it has something to show."""
        if config.overwrite:
            return overwriting.irreplaceable(self.writer.manifest, config.storage_options)
        overwriting.check_replaceable(self.writer, config.storage_options)
        return None

    def _start(self, data: Any, given: Config, base: Snapshot | None, earlier: Checkpoint | None) -> Report | None:
        """`earlier` is the checkpoint that stays in the folder while the run needs it, or has not replaced it."""
        manifest = self.writer.manifest
        if manifest.model and "keep_versions" not in given.given():  # it outlasts a rollback and a new model
            given = given.replacing(keep_versions=manifest.keep_versions)
        is_update = base is not None
        inherited = run_options.inherit(base.state(), given) if base else given
        if (published := self._published(inherited)) is not None:
            inherited = with_their_options(inherited, published)
        config = with_defaults(inherited, is_update).replacing(settled_columns=_settled_columns(base))
        asked = run_options.asked_for(given, config, is_update) & Config.names()
        config = config.replacing(use_ray=self.caller.needs_ray(config))
        run_options.check_options(asked, config, is_update)
        run = self._new_run(inherited, config, base)

        news = features.read_news(base, config, self.caller.features, is_inherited=given.features is None)
        config = config.replacing(features=news.features)
        validation = opening.open_validation(config)
        hasher = self._hasher(config)
        opener = opening.InputOpener(run, config, asked - news.options, validation, self.caller.open_dataset, hasher)
        rows = opener.open(data, base, self.writer.folder)
        config = config.replacing(settled_columns=rows.settled or config.settled_columns)
        is_idle = not rows.sources and not (config.incremental and run.files is None)
        # An update of a checkpoint makes a finished model of it, even with no new row.
        if base and is_idle and news.facts is None and base.version == read_manifest(base.model_folder).model:
            report = self._end_idle(run, base)
            publishing.repeat_rejection(self.writer, report, config)
            return report
        if is_idle and not base:
            raise InputError("The input has no rows.")

        if base and not is_idle and inherited.replay is None:
            config = _with_default_replay(config, inherited, base, run)
        key_type = arrow_type(base.version.key_type) if base else None
        key_type = common_type([*rows.sources, *validation], "key_type", key_type, "key")
        if config.align_to:
            check_target(config, key_type)
        if self._finish(RunInputs(base, rows, validation, news), config, Checkpoint(run=run, earlier=earlier)):
            self.update(self.writer.folder, data, given.replacing(retry_rejected=False))
        elif is_idle:  # new features alone do not end a rejection
            publishing.repeat_rejection(self.writer, run.report, config)
        return None

    def _published(self, config: Config) -> Location | InMemory | None:
        if config.initial_vectors != features.IN_MEMORY:
            return Location.of(config.initial_vectors, config.storage_options) if config.initial_vectors else None
        if self.caller.initial_vectors is None:
            raise ModelError("The run's initial_vectors were in memory, and are gone. Give them to train again.")
        return self.caller.initial_vectors

    def _new_run(self, inherited: Config, config: Config, base: Snapshot | None) -> Run:
        lasting = Config.names(lambda option: option.is_inherited)
        kept = {name: value for name, value in inherited.given().items() if name in lasting}
        report = Report.starting_now("update" if base else "train")
        run = Run(given=run_options.stored(kept, config), settled={}, files=None, report=report)
        if base:
            run.base = "." if str(base.model_folder) == str(self.writer.folder) else str(base.model_folder)
            run.base_version = base.version.folder
            run.rows_before = base.state().rows_read
            run.keys_before = (read_manifest(base.model_folder).model or base.version).keys
        return run

    def _end_idle(self, run: Run, base: Snapshot) -> Report:
        log.info("There is nothing new to train on, so the model is unchanged.")
        if run.changes.files and run.base == ".":
            self.writer.commit(base.version.changed(run.changes), self.writer.manifest.checkpoint)
        run.report.add(keys=base.version.keys, documents=base.version.documents)
        return run.report

    def _finish(self, inputs: RunInputs, config: Config, new: Checkpoint | None) -> bool:
        """Records the `new` run in the writer if there is one, and takes the writer's run to its end.

        Returns whether the gate rejected its result but spared some of its files, which are then due again.
        """
        try:
            return self._attempt(inputs, config, new)
        except SharedRowsError as shared:
            urls = shared.urls
        log.info("%d files share rows, so the run starts again and leaves the repeats out.", len(urls))
        checkpoint = new or self.writer.manifest.checkpoint
        assert checkpoint
        rows = opening.reopen_without_shared(
            urls, inputs.rows, checkpoint.run, self.writer.folder, self._hasher(config)
        )
        if not new:
            self.writer.commit(self.writer.manifest.model, checkpoint)
        return self._attempt(replace(inputs, rows=rows), config, new)

    def _hasher(self, config: Config) -> Hasher:
        return Hasher(config, self.caller.map_in_order)

    def _attempt(self, inputs: RunInputs, config: Config, new: Checkpoint | None) -> bool:
        writer = self.writer
        checkpoint = new or writer.manifest.checkpoint
        assert checkpoint
        source = inputs.base.model_folder if inputs.base else self._source_of(checkpoint.run, config)
        gate = publishing.gate_for(source, checkpoint.run, config, inputs.validation)
        if gate and new:
            if (admitted := publishing.admit(writer, gate, new, inputs, config)) is None:
                return False
            inputs = admitted
        replaced = None if checkpoint.run.base == "." else writer.manifest.model
        if replaced:
            inputs = replace(inputs, replaced=Snapshot(writer.folder, replaced))
        published = None if checkpoint.version else self._published(config)
        open_upkeep = partial(ModelUpkeep, inputs)
        interrupts = Interrupts(inputs.rows.feed)
        started = time.perf_counter()
        with self._explaining_stop(is_new=new is not None), interrupts.installed(), ExitStack() as stack:
            with interrupts.allowed():
                demand = Demand(_most_rows(inputs, config), inputs.rows.sources)
                if new and not inputs.base:
                    demand = demand._replace(
                        expected_plans=partial(expected_plans, demand.sources, config, MOST_HASHES)
                    )
                runtime = stack.enter_context(self.caller.open_runtime(config, demand))
            _announce(runtime.settings)
            if new:
                overwriting.begin(writer, new, run_options.stored(runtime.settings.model_dump(), runtime.settings))
            with notebook_bar() as bar:
                observers = self.caller.observers.with_bar(bar)
                training = Training(inputs.base, inputs.rows, inputs.validation, open_upkeep, observers, published)
                finished = Loop(runtime, writer, training, interrupts).run(started)
            goes_on = publishing.publish(writer, finished, gate, inputs.rows.sources, config)
        overwriting.note_replaced(writer, replaced)
        return goes_on

    @contextmanager
    def _explaining_stop(self, is_new: bool) -> Iterator[None]:
        """Whatever ends the block says what was saved. A new run that fails with nothing saved leaves no trace."""
        writer = self.writer
        generation = writer.manifest.generation
        try:
            yield
        except Interrupted as interrupt:
            has_begun = not is_new or writer.manifest.generation != generation
            message = self._after_stopping() if has_begun else "Stopped before the run began."
            raise Interrupted(interrupt.signal_number, message) from None
        except (Exception, KeyboardInterrupt, SystemExit) as error:
            checkpoint = writer.manifest.checkpoint
            if checkpoint and writer.manifest.generation != generation:
                if checkpoint.version:
                    error.add_note(self._after_stopping())
                elif is_new and isinstance(error, Exception):
                    with suppress(ModelError):
                        writer.commit(writer.manifest.model, checkpoint.earlier)
            if isinstance(error, MemoryError):
                problem = "The run needs more memory than it may have. Lower threads, vector_size or max_vocab_size."
                raise TrainingError(" ".join([problem, *getattr(error, "__notes__", ())])) from error
            raise

    def _after_stopping(self) -> str:
        """What a user whose run has stopped needs to know."""
        folder = self.writer.folder
        if not self.caller.keeps_output:
            return "Stopped, and nothing was kept. A run that is given an output folder saves its work there."
        if (checkpoint := self.writer.manifest.checkpoint) is None:
            return f"Stopped, but the run at {folder} had finished."
        return f"Stopped with {checkpoint.run.position.rounds:,} round(s) saved at {folder}. {checkpoint.way_on()}"

    def _source_of(self, run: Run, config: Config) -> Location | None:
        """The folder of the model that the run updates."""
        if run.base is None:
            return None
        return self.writer.folder if run.base == "." else Location.of(run.base, config.storage_options)


def _settled_columns(base: Snapshot | None) -> SettledColumns:
    if base is None:
        return SettledColumns()
    stored = SettledColumns.model_validate(base.state().settled.get("settled_columns", {}))
    return stored.with_types(base.version.key_type, base.version.id_type)


def _with_default_replay(config: Config, inherited: Config, base: Snapshot, run: Run) -> Config:
    """`config` has the defaults of an update with no replay, and `inherited` none."""
    history = History(base)
    history.apply(run.changes)  # which follow files that have moved
    if not (replay := default_replay(inherited)) or not can_replay(history, config):
        return config
    chosen = with_defaults(inherited.replacing(replay=replay), is_update=True)
    return config.replacing(replay=replay, **{name: getattr(chosen, name) for name in RunDefaults._fields})


def _most_rows(inputs: RunInputs, config: Config) -> float:
    """A generous bound, from before anything is counted: a token takes at least four units of weight."""
    sources = inputs.rows.sources
    tokens = sum(source.weight for source in sources) / 4 if sources else math.inf
    keys = min(math.inf if config.initial_vectors else tokens / config.min_count, config.max_vocab_size or math.inf)
    documents = tokens / 2 if config.has_documents else 0
    stored = sum(inputs.base.version.rows.values()) if inputs.base else 0
    return 2 * keys + documents + stored


def _announce(config: Config) -> None:
    log.info(
        "Training %s with %d worker(s) of %d thread(s) and %d server(s).",
        "on Ray" if config.use_ray else "in this process",
        config.num_workers,
        config.threads,
        config.num_servers,
    )
