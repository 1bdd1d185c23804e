"""Setting a run up, from a user's options to the loop, and cleaning up after it."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from raysgns.data.inputs import Input
from raysgns.data.source import Source, common_type
from raysgns.driver.interrupts import Interrupted, Interrupts
from raysgns.driver.ledger import new_report
from raysgns.driver.loop import Loop
from raysgns.driver.progress import Observers
from raysgns.errors import InputError, ModelError
from raysgns.files.location import Location, StorageOptions
from raysgns.lifecycle import features, opening, publishing, run_options
from raysgns.lifecycle.alignment import check_target
from raysgns.options.config import Config
from raysgns.options.settings import with_defaults
from raysgns.protocol.runtime import Demand, OpenRuntime
from raysgns.storage import overwriting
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
    open_gate: object = None  # unused: it goes once no caller gives it
    observers: Observers = field(default_factory=lambda: Observers(None, None))
    features: Any = None  # the table, if the option was given one and not a path
    keeps_output: bool = True  # False if the folder is a temporary one


def train(data: Any, folder: Location, config: Config, caller: Caller) -> None:
    with Writer(folder) as writer:
        start_model(writer, data, config, caller)


def update(source: Location, folder: Location, data: Any, config: Config, caller: Caller) -> Report | None:
    read_manifest(source)  # before anything is created
    with Writer(folder) as writer:
        return start_update(writer, source, data, config, caller)


def resume(folder: Location, storage_options: StorageOptions, address: str | None, caller: Caller) -> None:
    read_manifest(folder)
    with Writer(folder) as writer:
        if (checkpoint := writer.manifest.checkpoint) is None:
            log.info("The run at %s is finished: there is nothing to resume.", folder)
            return
        if checkpoint.run.files is None:
            raise ModelError(
                f"The run at {folder} read from the memory of a process that has ended. {checkpoint.way_on()}"
            )
        moved = {"address": address, "use_ray": True} if address else {}
        finish_run(writer, Config(**checkpoint.run.settled | {"storage_options": storage_options} | moved), caller)


def start_model(writer: Writer, data: Any, config: Config, caller: Caller) -> None:
    _start(writer, None, _displaced(writer, config), data, config, caller)


def start_update(writer: Writer, source: Location, data: Any, config: Config, caller: Caller) -> Report | None:
    """Returns a report only if there was nothing new, and so nothing was trained."""
    found = overwriting.to_update(source, read_manifest(source), config.storage_options)
    version, unfinished = (found.version, found) if isinstance(found, Checkpoint) else (found, None)
    assert version
    earlier = unfinished if str(source) == str(writer.folder) else _displaced(writer, config)
    return _start(writer, Snapshot(source, version), earlier, data, config, caller)


def finish_run(writer: Writer, config: Config, caller: Caller) -> None:
    """Resumes the writer's run, which read files."""
    assert writer.manifest.checkpoint
    run, is_saved, base = writer.manifest.checkpoint.run, writer.manifest.checkpoint.version is not None, None
    if not is_saved and (source := _source_of(run, writer, config)):
        if (version := read_manifest(source).versions().get(run.base_version or "")) is None:
            raise ModelError(f"Cannot resume: {source} has changed since the update began. Run the update again.")
        base = Snapshot(source, version)
    opened = opening.reopen_input(run, config)
    facts = None if is_saved else features.read_again(base, config)
    _finish(writer, base, opened, opening.open_validation(config), facts, config, caller, None)


def _displaced(writer: Writer, config: Config) -> Checkpoint | None:
    """A checkpoint that a new model may replace, but only once it has something to show."""
    if config.overwrite:
        return overwriting.irreplaceable(writer.manifest, config.storage_options)
    overwriting.check_replaceable(writer, config.storage_options)
    return None


def _start(
    writer: Writer, base: Snapshot | None, earlier: Checkpoint | None, data: Any, given: Config, caller: Caller
) -> Report | None:
    """`earlier` is the checkpoint that stays in the folder while the run needs it, or has not replaced it."""
    if writer.manifest.model and "keep_versions" not in given.given():  # it outlasts a rollback and a new model
        given = given.replacing(keep_versions=writer.manifest.keep_versions)
    inherited, is_update = run_options.inherit(base.state(), given) if base else given, base is not None
    config = with_defaults(inherited, is_update)
    config, asked = config.replacing(use_ray=caller.needs_ray(config)), run_options.asked_for(given, config, is_update)
    run_options.check_options(asked, config, is_update)
    lasting = Config.names(lambda option: option.is_inherited)
    kept = {name: value for name, value in inherited.given().items() if name in lasting}
    run = Run(
        given=run_options.stored(kept, config), settled={}, files=None, report=new_report("update" if base else "train")
    )
    if base:
        run.base = "." if str(base.model_folder) == str(writer.folder) else str(base.model_folder)
        run.base_version, run.rows_before = base.version.folder, base.state().rows_read
    news = features.read_news(base, config, caller.features, is_inherited=given.features is None)
    config, asked = config.replacing(features=news.features), asked - news.options
    validation = opening.open_validation(config)
    opened = opening.open_input(data, writer.folder, base, run, config, asked, validation, caller.open_dataset)
    # An update of a checkpoint makes a finished model of it, even with no new row.
    is_idle = not opened.sources and not (config.incremental and run.files is None)
    if base and is_idle and news.facts is None and base.version == read_manifest(base.model_folder).model:
        log.info("There is nothing new to train on, so the model is unchanged.")
        if run.amended and run.base == ".":
            amended = base.version.model_copy(update={"amended": base.version.amended | run.amended})
            writer.commit(amended, writer.manifest.checkpoint)
        run.report.keys, run.report.documents = base.version.keys, base.version.documents
        return run.report
    if is_idle and not base:
        raise InputError("The input has no rows.")
    key_type = arrow_type(base.version.key_type) if base else None
    key_type = common_type([*opened.sources, *validation], "key_type", key_type, "key")
    if config.align_to:
        check_target(config, key_type)
    _finish(writer, base, opened, validation, news.facts, config, caller, Checkpoint(run=run, earlier=earlier))
    return None


def _finish(
    writer: Writer,
    base: Snapshot | None,
    opened: Input,
    validation: list[Source],
    facts: pa.Table | None,
    config: Config,
    caller: Caller,
    new: Checkpoint | None,
) -> None:
    """Records the `new` run in the writer if there is one, and takes the writer's run to its end."""
    checkpoint = new or writer.manifest.checkpoint
    assert checkpoint
    source = base.model_folder if base else _source_of(checkpoint.run, writer, config)
    gate = publishing.gate_for(source, checkpoint.run, config, validation)
    if gate and new:
        publishing.admit(writer, gate, new, opened.sources)
    started, interrupts, generation = time.perf_counter(), Interrupts(opened.feed), writer.manifest.generation
    try:
        with interrupts.installed(), ExitStack() as stack:
            with interrupts.allowed():
                demand = Demand(_most_rows(opened, base, config), opened.sources)
                runtime = stack.enter_context(caller.open_runtime(config, demand))
            _announce(runtime.settings)
            if new:
                overwriting.begin(writer, new, run_options.stored(runtime.settings.model_dump(), runtime.settings))
            Loop(runtime, writer, base, opened, validation, facts, caller.observers, interrupts).run(started)
            rejection = publishing.publish(writer, gate, config)
    except Interrupted as interrupt:
        has_begun = new is None or writer.manifest.generation != generation
        message = _after_stopping(writer, caller) if has_begun else "Stopped before the run began."
        raise Interrupted(interrupt.signal_number, message) from None
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        checkpoint, has_begun = writer.manifest.checkpoint, writer.manifest.generation != generation
        if checkpoint and checkpoint.version and has_begun:
            error.add_note(_after_stopping(writer, caller))
        elif checkpoint and new and has_begun and isinstance(error, Exception):  # nothing was saved, so leave no trace
            with suppress(ModelError):
                writer.commit(writer.manifest.model, checkpoint.earlier)
        raise
    if rejection:
        raise rejection


def _source_of(run: Run, writer: Writer, config: Config) -> Location | None:
    """The folder of the model that the run updates."""
    if run.base is None:
        return None
    return writer.folder if run.base == "." else Location.of(run.base, config.storage_options)


def _most_rows(opened: Input, base: Snapshot | None, config: Config) -> float:
    """A generous bound, from before anything is counted: a token takes at least four units of weight."""
    tokens = sum(source.weight for source in opened.sources) / 4 if opened.sources else math.inf
    keys = min(math.inf if config.initial_vectors else tokens / config.min_count, config.max_vocab_size or math.inf)
    return 2 * keys + (tokens / 2 if config.has_documents else 0) + (sum(base.version.rows.values()) if base else 0)


def _announce(config: Config) -> None:
    log.info(
        "Training %s with %d worker(s) of %d thread(s) and %d server(s).",
        "on Ray" if config.use_ray else "in this process",
        config.num_workers,
        config.threads,
        config.num_servers,
    )


def _after_stopping(writer: Writer, caller: Caller) -> str:
    """What a user whose run has stopped needs to know."""
    if not caller.keeps_output:
        return "Stopped, and nothing was kept. A run that is given an output folder saves its work there."
    if (checkpoint := writer.manifest.checkpoint) is None:
        return f"Stopped, but the run at {writer.folder} had finished."
    return f"Stopped with {checkpoint.run.report.rounds:,} round(s) saved at {writer.folder}. {checkpoint.way_on()}"
