"""Setting a run up, from a user's options to the loop, and cleaning up after it."""

import datetime
import logging
import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Literal

from raysgns.config import MACHINE_OPTIONS, NEVER_STORED, ONE_RUN_OPTIONS, Config
from raysgns.corpus.formats import open_sources
from raysgns.corpus.frames import is_ray_dataset
from raysgns.corpus.inputs import FileInput, Input, MemoryInput, SourceInput, as_paths
from raysgns.corpus.listing import list_files
from raysgns.corpus.source import Source, common_type
from raysgns.driver.batches import new_files, record_files, recorded_files
from raysgns.driver.editing import edit
from raysgns.driver.interrupts import Interrupted, Interrupts
from raysgns.driver.loop import Loop
from raysgns.driver.progress import Observers
from raysgns.errors import ConfigError, InputError, ModelError
from raysgns.locations import Location, StorageOptions, without_credentials
from raysgns.protocol.runtime import Demand, OpenRuntime
from raysgns.settings import has_documents, with_defaults
from raysgns.storage.history import History
from raysgns.storage.manifest import Checkpoint, Manifest, Run, arrow_type, read_manifest
from raysgns.storage.report import Report
from raysgns.storage.snapshot import Snapshot, open_snapshot
from raysgns.storage.writer import Writer

log = logging.getLogger("raysgns")

_FIXED_FOR_LIFE = ("objective", "vector_size", "score_offset")
_LOCATION_OPTIONS = ("validation", "initial_vectors")


@dataclass(frozen=True)
class Caller:
    """What a run needs from whoever starts it."""

    needs_ray: Callable[[Config], bool]
    open_runtime: OpenRuntime
    open_dataset: Callable[[Any, Config], Sequence[Source]]  # a Ray Dataset
    observers: Observers


def train(data: Any, folder: Location, config: Config, caller: Caller) -> None:
    with Writer(folder) as writer:
        writer.check_replaceable(config.overwrite)
        _start(writer, None, data, config, caller)


def update(source: Location, folder: Location, data: Any, config: Config, caller: Caller) -> Report | None:
    """Returns a report only if there was nothing new, and so nothing was saved."""
    read_manifest(source)  # before anything is created
    with Writer(folder) as writer:
        is_in_place = str(source) == str(folder)
        base = _open_base(source)
        if not is_in_place:
            writer.check_replaceable(config.overwrite)
        elif base.version != writer.manifest.model:
            writer.commit(base.version, None)
        return _start(writer, base, data, _inherit(base, config), caller)


def resume(folder: Location, storage_options: StorageOptions, address: str | None, caller: Caller) -> None:
    read_manifest(folder)
    with Writer(folder) as writer:
        if writer.manifest.checkpoint is None:
            log.info("The run at %s is finished: there is nothing to resume.", folder)
            return
        run, has_version = writer.manifest.checkpoint.run, writer.manifest.checkpoint.version is not None
        if run.files is None:
            advice = "Continue it with update." if _is_stream(writer.manifest) else "Start it again."
            raise ModelError(
                f"The run at {folder} cannot be resumed: its input was in the memory of a process that has ended. "
                f"{advice}"
            )
        moved = {"address": address, "use_ray": True} if address else {}
        config = Config(**run.settled | {"storage_options": storage_options} | moved)
        base = None
        if run.base and not has_version:
            base = _open_base(folder if run.base == "." else Location.of(run.base, storage_options))
            if base.version.folder != run.base_version:
                raise ModelError(
                    f"Cannot resume: {base.model_folder} has changed since the update began. Run the update again."
                )
        _finish(writer, base, recorded_files(run.files, config), _open_validation(config), config, caller, None)


def edit_model(
    folder: Location,
    kind: Literal["remove", "restore"],
    keys: Iterable[Any],
    documents: Iterable[Any],
    open_runtime: OpenRuntime,
) -> None:
    read_manifest(folder)
    with Writer(folder) as writer:
        base = _open_base(folder)
        _note_discarded(writer)
        machine = {"use_ray": False, "num_workers": 1, "threads": 1, "num_servers": base.version.parts}
        with open_runtime(with_defaults(Config(**base.state().settled | machine), True), Demand()) as runtime:
            edit(runtime, writer, base, _new_report(kind), keys, documents)


def _new_report(kind: Any) -> Report:
    return Report(kind=kind, started=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"))


def _is_stream(manifest: Manifest) -> bool:
    """Whether the checkpoint is of an incremental run on input that is gone, and so all there will be of it."""
    checkpoint = manifest.checkpoint
    return bool(
        checkpoint and checkpoint.version and checkpoint.run.files is None and checkpoint.run.settled["incremental"]
    )


def _open_base(folder: Location) -> Snapshot:
    is_stream = _is_stream(read_manifest(folder))
    manifest, snapshot = open_snapshot(folder, checkpoint=is_stream)
    if manifest.model is None and not is_stream:
        raise ModelError(f"The model at {folder} is unfinished. Finish it with resume first.")
    return snapshot


def _inherit(base: Snapshot, config: Config) -> Config:
    state = base.state()
    if config.initial_vectors:
        raise ConfigError("initial_vectors starts a new model: give it to train, not to update.")
    for name in _FIXED_FOR_LIFE:
        if config.given().get(name) not in (None, state.settled[name]):
            raise ConfigError(
                f"An update cannot change {name}: the model has {state.settled[name]!r}, not {getattr(config, name)!r}."
            )
    fixed = {name: state.settled[name] for name in _FIXED_FOR_LIFE}
    config = Config(**state.options | {"initial_norm": state.settled["initial_norm"]} | config.given() | fixed)
    if has_documents(config) and (config.id_column is None) != (state.settled["id_column"] is None):
        keyed_by = "position" if state.settled["id_column"] is None else "a column"
        raise ConfigError(f"An update cannot add or drop id_column: the model's documents are keyed by {keyed_by}.")
    return config


def _check_options(config: Config, is_update: bool) -> None:
    if config.patience and not (config.holdout or config.validation):
        raise ConfigError("patience needs a held-out loss to watch. Set holdout or validation.")
    if config.freeze and not (is_update or config.initial_vectors):
        raise ConfigError(
            "freeze keeps existing vectors, and a new model has none. Use it with update or initial_vectors."
        )


def _open_validation(config: Config) -> list[Source]:
    if config.validation is None:
        return []
    (files,) = list_files([config.validation], config.storage_options, None).groups
    return open_sources(files, config.replacing(id_column=None))


def _note_discarded(writer: Writer) -> None:
    if writer.manifest.checkpoint and not _is_stream(writer.manifest):
        log.warning("Discarding the interrupted run at %s.", writer.folder)


def _stored(options: dict[str, Any], config: Config) -> dict[str, Any]:
    """Options as they may be written down: with absolute paths, and without credentials."""
    stored = {name: value for name, value in options.items() if name not in NEVER_STORED}
    for name in _LOCATION_OPTIONS:
        if stored.get(name):
            stored[name] = str(Location.of(stored[name], config.storage_options))
    return stored | ({"address": without_credentials(stored["address"])} if stored.get("address") else {})


def _start(writer: Writer, base: Snapshot | None, data: Any, given: Config, caller: Caller) -> Report | None:
    config, report = with_defaults(given, base is not None), _new_report("update" if base else "train")
    config = config.replacing(use_ray=caller.needs_ray(config))
    _check_options(config, base is not None)
    validation = _open_validation(config)
    opened: Input
    if paths := as_paths(data):
        opened = new_files(list_files(paths, config.storage_options, writer.folder), History(base), config, report)
    elif is_ray_dataset(data):
        opened = SourceInput(caller.open_dataset(data, config), config)
    else:
        opened = MemoryInput(data, config)
    if base and not opened.sources and not (config.incremental and not paths):
        log.info("There is nothing new to train on, so the model is unchanged.")
        report.keys, report.documents = base.version.keys, base.version.documents
        return report
    if not opened.sources and not config.incremental:
        raise InputError("The input has no rows.")
    common_type([*opened.sources, *validation], "key_type", arrow_type(base.version.key_type) if base else None, "key")

    inherited = {name: value for name, value in given.given().items() if name not in MACHINE_OPTIONS | ONE_RUN_OPTIONS}
    files = record_files(opened) if isinstance(opened, FileInput) else None
    run = Run(given=_stored(inherited, config), settled={}, files=files, report=report)
    if base:
        run.base = "." if str(base.model_folder) == str(writer.folder) else str(base.model_folder)
        run.base_version, run.rows_before = base.version.folder, base.state().rows_read
    _finish(writer, base, opened, validation, config, caller, run)
    return None


def _finish(
    writer: Writer,
    base: Snapshot | None,
    opened: Input,
    validation: list[Source],
    config: Config,
    caller: Caller,
    new_run: Run | None,
) -> None:
    """Records `new_run` in the writer if there is one, and takes the writer's run to its end."""
    started, interrupts, generation = time.perf_counter(), Interrupts(), writer.manifest.generation
    try:
        with interrupts.installed(), ExitStack() as stack:
            with interrupts.allowed():
                demand = Demand(_most_rows(opened, base, config), opened.sources)
                runtime = stack.enter_context(caller.open_runtime(config, demand))
            _announce(runtime.settings)
            if new_run:
                _note_discarded(writer)
                new_run.settled = new_run.report.options = _stored(runtime.settings.model_dump(), runtime.settings)
                writer.commit(writer.manifest.model, Checkpoint(run=new_run))
            Loop(runtime, writer, base, opened, validation, caller.observers, interrupts).run(started)
    except Interrupted as interrupt:
        has_begun = new_run is None or writer.manifest.generation != generation
        message = _after_stopping(writer) if has_begun else "Stopped before the run began."
        raise Interrupted(interrupt.signal_number, message) from None
    except Exception:
        checkpoint, has_begun = writer.manifest.checkpoint, writer.manifest.generation != generation
        if new_run and has_begun and checkpoint and checkpoint.version is None:  # nothing was saved, so leave no trace
            with suppress(ModelError):
                writer.commit(writer.manifest.model, None)
        raise


def _most_rows(opened: Input, base: Snapshot | None, config: Config) -> float:
    """A generous bound, from before anything is counted: a token takes at least four units of weight."""
    tokens = sum(source.weight for source in opened.sources) / 4 if opened.sources else math.inf
    keys = min(math.inf if config.initial_vectors else tokens / config.min_count, config.max_vocab_size or math.inf)
    return 2 * keys + (tokens / 2 if has_documents(config) else 0) + (sum(base.version.rows.values()) if base else 0)


def _announce(config: Config) -> None:
    log.info(
        "Training %s with %d worker(s) of %d thread(s) and %d server(s).",
        "on Ray" if config.use_ray else "in this process",
        config.num_workers,
        config.threads,
        config.num_servers,
    )


def _after_stopping(writer: Writer) -> str:
    """What a user whose run was interrupted needs to know."""
    checkpoint = writer.manifest.checkpoint
    if checkpoint is None:
        return f"Stopped, but the run at {writer.folder} had finished."
    saved = f"Stopped with {checkpoint.run.report.rounds:,} round(s) saved at {writer.folder}."
    if checkpoint.run.files is not None:
        return f"{saved} Finish the run with resume."
    if _is_stream(writer.manifest):
        return f"{saved} Continue it with update."
    return f"{saved} The input was in memory, so the run cannot be resumed."
