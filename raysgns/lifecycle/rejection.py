"""Going back from a bad update, so that its files are neither trained again unasked nor replayed."""

import logging
from collections.abc import Sequence

from raysgns.errors import ModelError
from raysgns.files.location import Location, StorageOptions
from raysgns.storage import overwriting
from raysgns.storage.history import History
from raysgns.storage.manifest import Checkpoint, TrainedFile, Version, read_manifest, version_numbered
from raysgns.storage.snapshot import Snapshot
from raysgns.storage.writer import Writer

log = logging.getLogger("raysgns")

_NAMED_FILES = 10


def reject_update(writer: Writer, earlier: Checkpoint | None, files: Sequence[TrainedFile]) -> None:
    """Leaves the folder its model and the `earlier` checkpoint, which both know `files` as rejected."""
    model = writer.manifest.model
    if files and model:
        model = _rejecting(writer.folder, model, files)[0]
    if files and earlier and earlier.version:
        earlier = earlier.model_copy(update={"version": _rejecting(writer.folder, earlier.version, files)[0]})
    writer.commit(model, earlier)


def roll_back(folder: Location, number: int | None, storage_options: StorageOptions) -> None:
    """Makes a kept version the model: the one with that number, or else the one before."""
    read_manifest(folder)
    with Writer(folder) as writer:
        current, numbered = overwriting.to_roll_back(writer, storage_options), writer.manifest.numbered()
        if number is None:
            number = max((each for each in numbered if each < (current.number or 0)), default=None)
        if number is None:
            raise ModelError(
                f"{folder} keeps no version before its current one, number {current.number}. "
                "To keep earlier versions, give its updates a keep_versions above 1."
            )
        target = version_numbered(folder, writer.manifest, number)
        if target != current:
            target, rejected = _rejecting(folder, target, History(Snapshot(folder, current)).files)
            overwriting.note_discarded(writer, None)
            writer.commit(target, None, [version for each, version in numbered.items() if each != number])
            if rejected:
                log.warning("%s", describe_rejected(rejected))


def describe_rejected(urls: Sequence[str]) -> str:
    named = ", ".join(urls[-_NAMED_FILES:])
    if len(urls) > _NAMED_FILES:
        named += ", and others that info --json lists"
    return (
        f"Updates skip {len(urls):,} rejected file(s): {named}. "
        "To train any of them after all, give those to update with retry_rejected."
    )


def _rejecting(folder: Location, version: Version, files: Sequence[TrainedFile]) -> tuple[Version, list[str]]:
    """The same version, which knows as rejected those of `files` that it has not trained. Also their URLs."""
    lines = History(Snapshot(folder, version)).as_rejected(files)
    return version.model_copy(update={"amended": version.amended | lines}), [file.url for file in lines.values()]
