"""What each command may do to the work that a model's folder holds. docs/updates.md has this as a table.

Work that cannot be done again is discarded only with `overwrite`. Nothing else decides that.
"""

import logging
import shlex
from collections.abc import Callable
from typing import Any

from raysgns.errors import ModelError
from raysgns.files.location import Location, StorageOptions
from raysgns.storage.history.finding import Finder
from raysgns.storage.manifest import Checkpoint, Manifest, Run, Version
from raysgns.storage.snapshot import Snapshot
from raysgns.storage.writer import Writer

log = logging.getLogger("raysgns")


def irreplaceable(manifest: Manifest, storage_options: StorageOptions) -> Checkpoint | None:
    """The checkpoint, if there is one, that holds rows which cannot be read again."""
    if (checkpoint := manifest.checkpoint) is None:
        return None
    run = checkpoint.run
    # A batch `train` starts from whatever files there are, so one whose old files have gone is merely out of date.
    read = (run.files or [])[: run.position.files_read] if run.base or run.settled["incremental"] else []
    if checkpoint.version and (run.from_stream or not all(map(Finder(storage_options).has, read))):
        return checkpoint
    return checkpoint.earlier


def check_replaceable(writer: Writer, storage_options: StorageOptions, newcomer: Version | None = None) -> None:
    """For `train`, `update` into another folder, and `save`, unless they have `overwrite`."""
    model, held = writer.manifest.model, None
    if irreplaceable(writer.manifest, storage_options):
        held = "an unfinished run on input that cannot be read again"
    elif model and model != newcomer:
        state = Snapshot(writer.folder, model).state()
        if state.runs > 1 or max(writer.manifest.numbered()) != model.number:
            held = "a model that has been updated since it was trained"
        elif state.reports[0].from_stream:
            held = "a model of a stream"
    if held:
        raise ModelError(
            f"{writer.folder} holds {held}. Continue it with update, choose another output, "
            "or set overwrite to replace it."
        )


def to_update(folder: Location, manifest: Manifest, storage_options: StorageOptions) -> Checkpoint | Version:
    """What `update` goes on from: an unfinished run's checkpoint, or the finished model."""
    checkpoint = manifest.checkpoint
    if checkpoint and checkpoint.version and checkpoint.run.settled["incremental"]:
        files = checkpoint.run.files
        if files is None or (manifest.model is None and all(file.is_described for file in files)):
            return checkpoint
    if found := irreplaceable(manifest, storage_options) or manifest.model:
        return found
    raise _unfinished(folder, manifest)


def to_edit(writer: Writer, storage_options: StorageOptions) -> tuple[Version, Checkpoint | None]:
    """What `remove` and `restore` change: the finished model, and a checkpoint that has to stay beside it."""
    manifest = writer.manifest
    found = to_update(writer.folder, manifest, storage_options)
    kept = found if isinstance(found, Checkpoint) else None
    note_discarded(writer, kept)
    if manifest.model:
        return manifest.model, kept
    if kept and kept.version and kept.run.files is None:  # there is no more to come of it
        return kept.version, None
    raise _unfinished(writer.folder, manifest)


def to_roll_back(writer: Writer, storage_options: StorageOptions) -> Version:
    """The model that `rollback` leaves. An unfinished run goes with it, since that went on from it."""
    if writer.manifest.model is None:
        raise _unfinished(writer.folder, writer.manifest)
    if irreplaceable(writer.manifest, storage_options):
        raise ModelError(
            f"{writer.folder} holds an unfinished run on input that cannot be read again. "
            "Finish it with update, and then roll back."
        )
    return writer.manifest.model


def as_stream(checkpoint: Checkpoint, edit: Callable[[Version], Version]) -> Checkpoint:
    """An edited checkpoint is no longer a state of its run, so only `update` can go on from it."""
    assert checkpoint.version
    run = checkpoint.run.model_copy(deep=True)
    run.files = None
    run.from_stream = run.report.from_stream = True
    run.settled["incremental"] = True
    return Checkpoint(run=run, version=edit(checkpoint.version))


def begin(writer: Writer, new: Checkpoint, settled: dict[str, Any]) -> None:
    """Records a run that has saved nothing yet."""
    note_discarded(writer, new.earlier)
    new.run.settled = new.run.report.options = settled
    new.earlier = new.earlier and new.earlier.model_copy(update={"earlier": None})
    writer.commit(writer.manifest.model, new)


def keep(writer: Writer, run: Run, version: Version) -> None:
    """Records a checkpoint. A stream's is never discarded, so it needs no earlier one to fall back on."""
    assert writer.manifest.checkpoint
    earlier = None if run.from_stream else writer.manifest.checkpoint.earlier
    writer.commit(writer.manifest.model, Checkpoint(run=run, version=version, earlier=earlier))


def note_discarded(writer: Writer, kept: Checkpoint | None) -> None:
    checkpoint = writer.manifest.checkpoint
    if checkpoint and checkpoint != kept:
        log.warning("Discarding the interrupted run at %s.", writer.folder)


def note_replaced(writer: Writer, replaced: Version | None) -> None:
    """After a model from elsewhere has been published over the folder's own."""
    if replaced is None or replaced == writer.manifest.model:  # a gate may have turned the new one away
        return
    if replaced.number in writer.manifest.numbered():
        log.warning(
            "The model that was there stays as version %d, until later versions take its place. "
            "To get it back, run: raysgns rollback %s --to %d",
            replaced.number,
            shlex.quote(str(writer.folder)),
            replaced.number,
        )
    else:
        log.warning("The model that was at %s has been replaced for good, since keep_versions is 1.", writer.folder)


def _unfinished(folder: Location, manifest: Manifest) -> ModelError:
    assert manifest.checkpoint
    return ModelError(f"The model at {folder} is unfinished. {manifest.checkpoint.way_on()}")
