"""Going back from a bad update, so that its rows are neither trained again unasked nor replayed."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from raysgns.errors import ModelError
from raysgns.files.location import Location, StorageOptions
from raysgns.storage import overwriting
from raysgns.storage.features import Features
from raysgns.storage.history.history import History
from raysgns.storage.history.ids import as_pairs
from raysgns.storage.history.records import RESERVED_IDS, Changes, InputFile, KnownFile
from raysgns.storage.history.row_lists import RowLists, name_for
from raysgns.storage.manifest import Checkpoint, Run, Version, read_manifest, version_numbered
from raysgns.storage.snapshot import Snapshot
from raysgns.storage.writer import Writer

log = logging.getLogger("raysgns")

_NAMED_FILES = 10


def reject_update(
    writer: Writer, earlier: Checkpoint | None, run: Run, files: Sequence[InputFile], draft: Version | None = None
) -> None:
    """Leaves the folder its model and the `earlier` checkpoint. The one that `run` updated rejects the rows of `files`.

    It also rejects the new features of the `draft`, if the run got so far.
    """

    def rejecting(version: Version) -> Version:
        if run.base != "." or version.folder != run.base_version:  # an update into another folder leaves its model be
            return version
        snapshot = Snapshot(writer.folder, version)
        history = History(snapshot)
        known = dict(history.files)
        history.apply(run.changes)
        taken = [ids for file in history.with_ids(files) for ids in file.taken]
        features = _new_features(Snapshot(writer.folder, draft), snapshot) if draft else []
        changes = Changes(files=_difference(known, history.files), rejected=taken, rejected_features=features)
        return version.changed(changes)

    model = writer.manifest.model and rejecting(writer.manifest.model)
    if earlier and earlier.version:
        earlier = earlier.model_copy(update={"version": rejecting(earlier.version)})
    writer.commit(model, earlier)


def roll_back(folder: Location, number: int | None, storage_options: StorageOptions) -> None:
    """Makes a kept version the model: the one with that number, or else the one before."""
    read_manifest(folder)
    with Writer(folder) as writer:
        current = overwriting.to_roll_back(writer, storage_options)
        numbered = writer.manifest.numbered()
        if number is None:
            number = max((each for each in numbered if each < (current.number or 0)), default=None)
        if number is None:
            raise ModelError(
                f"{folder} keeps no version before its current one, number {current.number}. "
                "To keep earlier versions, give its updates a keep_versions above 1."
            )
        target = version_numbered(folder, writer.manifest, number)
        if target != current:
            target = target.changed(_rejecting_rest(Snapshot(folder, current), Snapshot(folder, target)))
            overwriting.note_discarded(writer, None)
            writer.commit(target, None, [version for each, version in numbered.items() if each != number])
            if rejected := History(Snapshot(folder, target)).rejected_files():
                log.warning("%s", describe_rejected(rejected))


def describe_rejected(urls: Sequence[str]) -> str:
    named = ", ".join(urls[-_NAMED_FILES:])
    if len(urls) > _NAMED_FILES:
        named += ", and others that info --json lists"
    return (
        f"Updates skip the rows that were rejected in {len(urls):,} file(s): {named}. "
        "To train them after all, give those files to update with retry_rejected."
    )


def _rejecting_rest(current: Snapshot, target: Snapshot) -> Changes:
    """What makes the target reject every row that the current version has dealt with, and it has not counted."""
    left = History(current)
    history = History(target)
    handled = left.rejected().union(left.counted.ranges())
    is_back = (target.version.number or 0) < (current.version.number or 0)
    features = left.rejected_features + (_new_features(current, target) if is_back else [])
    if left.life == history.life:
        rejected = as_pairs(handled.without(history.counted).ranges())
        return Changes(files=_difference(history.files, left.files), rejected=rejected, rejected_features=features)

    # The target was trained apart from the current version, so only the same content shows the same rows.
    changes = Changes(rejected_features=features)
    known = {content: record for record in history.files.values() for content in (record.digest, record.summary)}
    next_id = history.next_id()
    for record in left.holding(handled, [record for record in left.files.values() if not record.is_replaced]):
        if own := known.get(record.digest) or (record.summary and known.get(record.summary)):
            changes.rejected += [] if own.ids else [(own.first_id, own.stop_id)]
            continue
        stop_id = next_id + (sum(span.rows for span in record.spans()) if record.summary else RESERVED_IDS)
        name = f"{next_id}-{record.name}"[:32]
        changes.files[name] = replace(record, name=name, first_id=next_id, stop_id=stop_id, ids="", deletions="")
        changes.rejected.append((next_id, stop_id))
        next_id = stop_id
    return changes


def _difference(before: Mapping[str, KnownFile], after: Mapping[str, KnownFile]) -> dict[str, KnownFile | None]:
    return {name: after.get(name) for name in {**before, **after} if before.get(name) != after.get(name)}


def _new_features(later: Snapshot, earlier: Snapshot) -> list[str]:
    """Stores the hashes of the lines that only the later version has. Returns that list's name, if any."""
    if (features := Features.load(later)) is None:
        return []
    old = Features.load(earlier)
    hashes = np.setdiff1d(features.line_hashes(), old.line_hashes() if old else np.empty(0, np.uint64))
    if not len(hashes):
        return []
    name = name_for(hashes, "features")
    RowLists(later.model_folder).write({name: hashes})
    return [name]
