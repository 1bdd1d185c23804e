"""Setting a run up, from a user's options to the coordinator, and cleaning up after it."""

import datetime
import logging
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Literal

from raysgns.config import MACHINE_OPTIONS, NEVER_STORED, ONE_RUN_OPTIONS, Config
from raysgns.corpus.files import list_files
from raysgns.corpus.formats import open_sources
from raysgns.corpus.source import Source, common_type
from raysgns.driver.batches import Feed, FileFeed, MemoryFeed
from raysgns.driver.editing import edit
from raysgns.driver.interrupts import Interrupted, Interrupts
from raysgns.driver.ledger import read_history
from raysgns.driver.loop import Coordinator
from raysgns.driver.progress import Observers
from raysgns.errors import ConfigError, InputError, ModelError
from raysgns.locations import Location, PathLike, StorageOptions, without_credentials
from raysgns.model.model import open_snapshot
from raysgns.runtime import open_runtime
from raysgns.settings import has_documents, with_defaults
from raysgns.storage.manifest import Checkpoint, Manifest, Run, arrow_type, read_manifest
from raysgns.storage.report import Report
from raysgns.storage.snapshot import Snapshot
from raysgns.storage.writer import Store

log = logging.getLogger("raysgns")

_LOCATION_OPTIONS = ("validation", "initial_vectors")


def train(data: Any, folder: Location, config: Config, observers: Observers) -> None:
    with Store(folder) as store:
        store.check_replaceable(config.overwrite)
        _start(store, None, data, config, observers)


def update(source: Location, folder: Location, data: Any, config: Config, observers: Observers) -> Report | None:
    """Returns a report only if there was nothing new, and so nothing was saved."""
    read_manifest(source)  # before anything is created
    with Store(folder) as store:
        is_in_place = str(source) == str(folder)
        base = _open_base(source)
        if not is_in_place:
            store.check_replaceable(config.overwrite)
        elif base.version != store.manifest.model:
            store.commit(base.version, None)
        return _start(store, base, data, _inherit(base, config), observers)


def resume(folder: Location, storage_options: StorageOptions, address: str | None, observers: Observers) -> None:
    read_manifest(folder)
    with Store(folder) as store:
        if store.manifest.checkpoint is None:
            log.info("The run at %s is finished: there is nothing to resume.", folder)
            return
        run, has_version = store.manifest.checkpoint.run, store.manifest.checkpoint.version is not None
        if run.files is None:
            advice = "Continue it with update." if _is_stream(store.manifest) else "Start it again."
            raise ModelError(
                f"The run at {folder} cannot be resumed: its input was in the memory of a process that has ended. "
                f"{advice}"
            )
        config = Config(
            **(run.settled | {"storage_options": storage_options} | ({"address": address} if address else {}))
        )
        base = None
        if run.base and not has_version:
            base = _open_base(folder if run.base == "." else Location.of(run.base, storage_options))
            if base.version.folder != run.base_version:
                raise ModelError(
                    f"Cannot resume: {base.model_folder} has changed since the update began. Run the update again."
                )
        _finish(
            store,
            base,
            FileFeed.of_interrupted_run(run.files, config),
            _open_validation(config),
            config,
            observers,
            None,
        )


def edit_model(
    folder: Location, kind: Literal["remove", "restore"], keys: Iterable[Any], documents: Iterable[Any]
) -> None:
    read_manifest(folder)
    with Store(folder) as store:
        base = _open_base(folder)
        _note_discarded(store)
        machine = {"use_ray": False, "num_workers": 1, "threads": 1, "num_servers": base.version.parts}
        with open_runtime(Config(**(base.state().settled | machine))) as runtime:
            edit(runtime, store, base, _new_report(kind), keys, documents)


def as_paths(data: Any) -> Sequence[PathLike] | None:
    """A path, or a list or tuple of them. Any other input is data in itself."""
    if isinstance(data, str | os.PathLike):
        return [data]
    if isinstance(data, list | tuple) and data and all(isinstance(item, str | os.PathLike) for item in data):
        return data
    return None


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
    for name in ("objective", "vector_size"):
        if name in config.model_fields_set and getattr(config, name) != state.settled[name]:
            raise ConfigError(
                f"An update cannot change {name}: the model has {state.settled[name]!r}, not {getattr(config, name)!r}."
            )
    config = Config(
        **(state.options | {name: state.settled[name] for name in ("objective", "vector_size")} | config.given())
    )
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


def _note_discarded(store: Store) -> None:
    if store.manifest.checkpoint and not _is_stream(store.manifest):
        log.warning("Discarding the interrupted run at %s.", store.folder)


def _stored(options: dict[str, Any], config: Config) -> dict[str, Any]:
    """Options as they may be written down: with absolute paths, and without credentials."""
    stored = {name: value for name, value in options.items() if name not in NEVER_STORED}
    for name in _LOCATION_OPTIONS:
        if stored.get(name):
            stored[name] = str(Location.of(stored[name], config.storage_options))
    return stored | ({"address": without_credentials(stored["address"])} if stored.get("address") else {})


def _start(store: Store, base: Snapshot | None, data: Any, given: Config, observers: Observers) -> Report | None:
    config, report = with_defaults(given, base is not None), _new_report("update" if base else "train")
    _check_options(config, base is not None)
    validation = _open_validation(config)
    feed: Feed
    if paths := as_paths(data):
        feed = FileFeed.of_new_files(paths, config, store.folder, read_history(base), report)
    else:
        feed = MemoryFeed(data, config)
    if base and not feed.sources and not (config.incremental and not paths):
        log.info("There is nothing new to train on, so the model is unchanged.")
        report.keys, report.documents = base.version.keys, base.version.documents
        return report
    if not feed.sources and not config.incremental:
        raise InputError("The input has no rows.")
    common_type([*feed.sources, *validation], "key_type", arrow_type(base.version.key_type) if base else None, "key")

    inherited = {name: value for name, value in given.given().items() if name not in MACHINE_OPTIONS | ONE_RUN_OPTIONS}
    run = Run(given=_stored(inherited, config), settled={}, files=feed.inputs, report=report)
    if base:
        run.base = "." if str(base.model_folder) == str(store.folder) else str(base.model_folder)
        run.base_version, run.rows_before = base.version.folder, base.state().rows_read
    _finish(store, base, feed, validation, config, observers, run)
    return None


def _finish(
    store: Store,
    base: Snapshot | None,
    feed: Feed,
    validation: list[Source],
    config: Config,
    observers: Observers,
    new_run: Run | None,
) -> None:
    """Records `new_run` in the store if there is one, and takes the store's run to its end."""
    started, interrupts, generation = time.perf_counter(), Interrupts(), store.manifest.generation
    try:
        with interrupts.installed(), ExitStack() as stack:
            with interrupts.allowed():
                runtime = stack.enter_context(open_runtime(config))
            _announce(runtime.config)
            if new_run:
                _note_discarded(store)
                new_run.settled = new_run.report.options = _stored(runtime.config.model_dump(), runtime.config)
                store.commit(store.manifest.model, Checkpoint(run=new_run))
            Coordinator(runtime, store, base, feed, validation, observers, interrupts).run(started)
    except Interrupted as interrupt:
        has_begun = new_run is None or store.manifest.generation != generation
        message = _after_stopping(store) if has_begun else "Stopped before the run began."
        raise Interrupted(interrupt.signal_number, message) from None
    except Exception:
        checkpoint, has_begun = store.manifest.checkpoint, store.manifest.generation != generation
        if new_run and has_begun and checkpoint and checkpoint.version is None:  # nothing was saved, so leave no trace
            with suppress(ModelError):
                store.commit(store.manifest.model, None)
        raise


def _announce(config: Config) -> None:
    log.info(
        "Training %s with %d worker(s) of %d thread(s) and %d server(s).",
        "on Ray" if config.use_ray else "in this process",
        config.num_workers,
        config.threads,
        config.num_servers,
    )


def _after_stopping(store: Store) -> str:
    """What a user whose run was interrupted needs to know."""
    checkpoint = store.manifest.checkpoint
    if checkpoint is None:
        return f"Stopped, but the run at {store.folder} had finished."
    saved = f"Stopped with {checkpoint.run.report.rounds:,} round(s) saved at {store.folder}."
    if checkpoint.run.files is not None:
        return f"{saved} Finish the run with resume."
    if _is_stream(store.manifest):
        return f"{saved} Continue it with update."
    return f"{saved} The input was in memory, so the run cannot be resumed."
