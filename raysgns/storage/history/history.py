"""One version's history."""

import json
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.files.location import Location
from raysgns.storage.history.ids import IdSet, as_pairs
from raysgns.storage.history.records import (
    OLD,
    RESERVED_IDS,
    Changes,
    IdRange,
    InputFile,
    KnownFile,
    SeenFile,
    StoredHistory,
)
from raysgns.storage.history.row_lists import RowLists
from raysgns.storage.manifest import Manifest
from raysgns.storage.snapshot import COUNTED, FILES, Snapshot

# The hashes of this many rows are kept, which is 2 GB. The newest files have them.
MOST_HASHES = 2**28
NO_POSITION = -1
# Neighbouring ranges are recorded as one up to this many tokens, within which rows are taken to be of one length.
_TOKENS_A_RANGE = 200_000

_TYPES = {str: pa.string(), int: pa.int64(), bool: pa.bool_(), list[int]: pa.list_(pa.int64())}
_FILE_SCHEMA = pa.schema({field.name: _TYPES[field.type] for field in fields(KnownFile)})  # type: ignore[index]


class CountedRange(NamedTuple):
    first_id: int
    stop_id: int
    position: int  # of its first row, among all the rows that the model has read
    tokens: int


class History:
    def __init__(self, snapshot: Snapshot | None, model_folder: Location | None = None) -> None:
        """`model_folder` has the lists of rows, if the snapshot's own has not."""
        folder = model_folder or (snapshot and snapshot.model_folder)
        assert folder
        self.lists = RowLists(folder)
        self.files: dict[str, KnownFile] = {}  # oldest first
        self.life = uuid.uuid4().hex  # two histories give a row the same id only if this is the same
        self.rejected_features: list[str] = []
        self._ranges = np.zeros((0, len(CountedRange._fields)), np.int64)
        self._added: list[CountedRange] = []
        self._rejected = IdSet()
        if snapshot:
            self._load(snapshot.history())
            self.apply(snapshot.version.changes)

    def apply(self, changes: Changes) -> None:
        for name, record in changes.files.items():
            if record:
                self.files[name] = record
            else:
                self.files.pop(name, None)
        self._rejected = self._rejected.union(IdSet(changes.rejected).ranges())
        self.rejected_features = list(dict.fromkeys(self.rejected_features + changes.rejected_features))

    def count(self, new: CountedRange) -> None:
        vars(self).pop("counted", None)
        if self._added:
            last = self._added[-1]
            follows = (last.stop_id, last.position + last.stop_id - last.first_id) == (new.first_id, new.position)
            if follows and last.tokens + new.tokens <= _TOKENS_A_RANGE:
                self._added[-1] = last._replace(stop_id=new.stop_id, tokens=last.tokens + new.tokens)
                return
        self._added.append(new)

    @cached_property
    def counted(self) -> IdSet:
        return IdSet(self._all_ranges()[:, :2])

    def rejected(self) -> IdSet:
        return self._rejected.without(self.counted)

    def next_id(self) -> int:
        handled = self._rejected.union(self.counted.ranges()).ranges()
        return max([int(handled.max(initial=0)), *(record.stop_id for record in self.files.values())])

    def with_ids(self, files: Sequence[InputFile]) -> list[InputFile]:
        """Files that were not hashed before their run get a range of ids each, and a record if they have none."""
        if all(file.taken for file in files):
            return list(files)
        by_bytes = {(record.url, record.digest): record for record in self.files.values()}
        by_digest = {record.digest: record for record in self.files.values()}
        next_id = self.next_id()
        completed = []
        for file in files:
            if file.taken:
                completed.append(file)
                continue
            record = by_bytes.get((file.url, file.digest)) or (by_digest.get(file.digest) if file.unread else None)
            if record is None:
                seen: dict[str, Any] = {field.name: getattr(file, field.name) for field in fields(SeenFile)}
                seen["name"] = str(next_id)
                record = self.files[str(next_id)] = KnownFile(**seen, first_id=next_id, stop_id=next_id + RESERVED_IDS)
                next_id += RESERVED_IDS
            completed.append(replace(file, name=record.name, taken=[(record.first_id, record.first_id + RESERVED_IDS)]))
        return completed

    def uncounted_end(self, taken: Sequence[IdRange]) -> list[IdRange]:
        """What a run has still to count of these ids, which it counts in their order."""
        firsts, stops = np.array(taken, np.int64).reshape(-1, 2).T
        firsts = firsts + self.counted.count_within(firsts, stops)
        return as_pairs(np.column_stack([firsts, stops])[firsts < stops])

    def ids_of(self, record: KnownFile) -> Array:
        """For each row of its blocks."""
        rows = sum(span.rows for span in record.spans())
        if not record.ids:
            return record.first_id + np.arange(rows)
        ids = self.lists.read(record.ids)
        return np.full(rows, OLD) if ids is None else ids

    @staticmethod
    def bounds_of(records: Sequence[KnownFile]) -> tuple[Array, Array]:
        firsts = np.array([record.first_id for record in records], np.int64)
        return firsts, np.array([record.stop_id for record in records], np.int64)

    def holding(self, ids: IdSet, records: Sequence[KnownFile]) -> list[KnownFile]:
        """Those of the records that have a row among `ids`."""
        firsts, stops = self.bounds_of(records)
        near = (records[place] for place in np.flatnonzero(ids.count_within(firsts, stops)).tolist())
        return [record for record in near if not record.ids or ids.holds(self.ids_of(record)).any()]

    def rejected_files(self) -> list[str]:
        records = [record for record in self.files.values() if not record.is_replaced]
        return [record.url for record in self.holding(self.rejected(), records)]

    def positions_and_tokens(self, ids: Array) -> tuple[Array, Array]:
        """For rows that the stored version has counted. The tokens are those of a usual row of its range."""
        if not len(self._ranges):  # all that it has counted came from memory
            return np.full(len(ids), NO_POSITION), np.ones(len(ids))
        firsts, stops, positions, tokens = self._ranges.T
        places = (firsts.searchsorted(ids, "right") - 1).clip(0)
        is_placed = (ids >= 0) & (positions[places] >= 0)
        rows = stops - firsts
        usual = tokens[positions >= 0].sum() / max(rows[positions >= 0].sum(), 1) or 1
        return (
            np.where(is_placed, positions[places] + ids - firsts[places], NO_POSITION),
            np.where(is_placed, tokens[places] / rows[places], usual),
        )

    def tokens_of(self, record: KnownFile) -> int:
        """For a file that is known only by its bytes."""
        firsts, _, _, tokens = self._ranges.T
        return int(tokens[slice(*firsts.searchsorted([record.first_id, record.stop_id]))].sum())

    def list_names(self) -> set[str]:
        """Those that it needs."""
        names = {record.ids for record in self.files.values() if record.ids} | set(self.rejected_features)
        room = MOST_HASHES
        for record in reversed(self.files.values()):
            if 0 < record.rows <= room and not record.is_replaced and record.hashes not in names:
                names.add(record.hashes)
                room -= record.rows
        return names

    def tables(self) -> dict[str, pa.Table]:
        records = self.files.values()
        files = pa.table({name: [getattr(each, name) for each in records] for name in _FILE_SCHEMA.names}, _FILE_SCHEMA)
        facts = {
            "life": self.life,
            "rejected": as_pairs(self.rejected().ranges()),
            "rejected_features": self.rejected_features,
        }
        counted = dict(zip(CountedRange._fields, self._all_ranges().T, strict=True))
        return {FILES: files, COUNTED: pa.table(counted, metadata={"history": json.dumps(facts)})}

    def _all_ranges(self) -> Array:
        ranges = np.concatenate([self._ranges, np.array(self._added, np.int64).reshape(-1, self._ranges.shape[1])])
        return ranges[np.argsort(ranges[:, 0], kind="stable")]

    def _load(self, stored: StoredHistory) -> None:
        self.files = {line["name"]: KnownFile(**line) for line in stored.files}
        self._ranges = np.asarray(stored.counted, np.int64).reshape(-1, len(CountedRange._fields))
        self.life = stored.life
        self._rejected = IdSet(stored.rejected)
        self.rejected_features = stored.rejected_features


def copy_lists(snapshot: Snapshot, model_folder: Location) -> None:
    """Gives another model's folder the lists that a version needs."""
    history = History(snapshot)
    RowLists(model_folder).copy_from(history.lists, history.list_names())


def unneeded_lists(names: Iterable[str], model_folder: Location, manifest: Manifest) -> set[str]:
    unneeded = set(names)
    if manifest.checkpoint:
        changes = manifest.checkpoint.run.changes
        unneeded -= {name for record in changes.files.values() if record for name in (record.hashes, record.ids)}
    for version in manifest.versions().values():
        if unneeded:
            unneeded -= History(Snapshot(model_folder, version)).list_names()
    return unneeded
