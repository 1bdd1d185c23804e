"""The files of a Delta table that hold its rows now, and the commits that led to them."""

import json
import posixpath
import re
import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.location import Location
from raysgns.files.table_formats import DELTA_LOG

SCAN = "in Python give raysgns deltalake.DeltaTable(path).scan() in place of the path"
_WRITES = re.compile(r"WRITE|CREATE|REPLACE|STREAMING UPDATE|CLONE")  # how their operations' names begin
_VECTOR_FILE = re.compile(r"deletion_vector_.*\.bin")


class Origin(Enum):
    """What kind of commit added or removed a file."""

    APPEND = auto()  # all its rows are new
    COPY = auto()  # it kept the rows that it did not delete or change, as OPTIMIZE, DELETE, UPDATE and MERGE do
    OVERWRITE = auto()  # its rows came from outside, and may be anything


@dataclass(frozen=True)
class DeltaTable:
    folder: Location
    id: str  # a table that is dropped and made again gets another
    live: list[str]  # sorted
    deleted: dict[str, Array]  # the rows that a deletion vector hides, for each live file that has one
    added: dict[str, Origin]  # by path, as far back as the log goes
    removed: dict[str, Origin]
    stored: dict[str, dict[str, Any]]  # what the file system says of each file in the folder

    def files_within(self, paths: Iterable[str]) -> list[File]:
        """The live files at or below some paths."""
        # "0" is the character after the slash.
        ranges = [ends for path in paths for ends in ((path, f"{path}\0"), (f"{path}/", f"{path}0"))]
        parts = (self.live[bisect_left(self.live, first) : bisect_left(self.live, last)] for first, last in ranges)
        return [self._file(path) for path in sorted(set().union(*parts))]

    def _file(self, path: str) -> File:
        location = self.folder.at(path)
        if path not in self.stored:
            raise InputError(f"{location} is missing from its Delta table. Put it back, or run FSCK REPAIR TABLE.")
        return replace(File.from_info(location, self.stored[path]), deleted=self.deleted.get(path))


def read_delta(folder: Location) -> DeltaTable:
    try:
        import deltalake
    except ImportError:
        raise InputError(
            f"{folder} is a Delta table. To read it, install raysgns with its extra `delta`, or run "
            "`pip install deltalake`."
        ) from None
    with _local_log(folder) as copy:
        try:
            table = deltalake.DeltaTable(copy)
            files = pa.table(table.get_add_actions())
            deleted = _deleted_rows(folder, copy, table) if _has_deletion_vectors(files) else {}
        except (deltalake.exceptions.DeltaError, OSError) as error:
            reason = str(error).replace(copy.as_posix(), str(folder)).rstrip(". ")
            raise InputError(
                f"deltalake cannot read the Delta table {folder}: {reason}. "
                "Use the program that wrote it to write its rows to a new folder as plain Parquet."
            ) from None
        if table.metadata().configuration.get("delta.columnMapping.mode", "none").lower() != "none":
            raise _not_in_files(folder, "maps its columns to other names in its files")
        names = files["path"].to_pylist()
        if any(urlsplit(name).scheme or name.startswith("/") for name in names):
            raise _not_in_files(folder, "is a shallow clone, whose files lie elsewhere")
        live = [_path(folder, name) for name in names]
        added, removed = _origins(folder, copy, table.version())
        stored = folder.fs.find(folder.path, detail=True)  # after the log, so that no live file is newer
        return DeltaTable(folder, str(table.metadata().id), sorted(live), deleted, added, removed, stored)


def _has_deletion_vectors(files: pa.Table) -> bool:
    return "deletion_vector" in files.column_names and any(files["deletion_vector"].to_pylist())


def _deleted_rows(folder: Location, copy: Path, table: Any) -> dict[str, Array]:
    if not folder.is_local:  # all but the smallest vectors are in files of their own, beside the log
        paths = [path for path in folder.fs.find(folder.path) if _VECTOR_FILE.fullmatch(posixpath.basename(path))]
        _fetch(folder, paths, copy)
    root = table.table_uri.rstrip("/") + "/"
    return {
        _path(folder, uri.as_py().removeprefix(root)): np.flatnonzero(~is_kept.values.to_numpy(zero_copy_only=False))
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
        for uri, is_kept in zip(batch["filepath"], batch["selection_vector"], strict=True)
    }


def _not_in_files(folder: Location, reason: str) -> InputError:
    return InputError(f"The Delta table {folder} {reason}. Write its rows to a new folder as plain Parquet, or {SCAN}.")


@contextmanager
def _local_log(folder: Location) -> Iterator[Path]:
    """A folder on this machine with the table's log. deltalake has fewer file systems, and other storage options."""
    if folder.is_local:
        yield Path(folder.path)
        return
    paths = [path for path in folder.fs.find((folder / DELTA_LOG).path) if not path.endswith((".crc", "/"))]
    versions = {path: posixpath.basename(path)[:20] for path in paths if "checkpoint" in posixpath.basename(path)}
    # Each checkpoint lists the whole table, and the last may be unfinished. Sidecars are parts of checkpoints.
    last = sorted({version for path, version in versions.items() if version.isdigit()})[-2:]
    paths = [path for path in paths if path not in versions or versions[path] in last or "/_sidecars/" in path]
    with tempfile.TemporaryDirectory() as copy:
        _fetch(folder, paths, Path(copy))
        yield Path(copy)


def _fetch(folder: Location, paths: list[str], copy: Path) -> None:
    if paths:
        folder.fs.get(paths, [f"{copy}{path.removeprefix(folder.path)}" for path in paths])


def _path(folder: Location, name: str) -> str:
    return (folder / unquote(name)).path


def _origins(folder: Location, copy: Path, version: int) -> tuple[dict[str, Origin], dict[str, Origin]]:
    """By the last commit that added each file, and by the last that removed it. deltalake tells neither."""
    added: dict[str, Origin] = {}
    removed: dict[str, Origin] = {}
    while (file := copy / DELTA_LOG / f"{version:020}.json").exists():
        actions = [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]
        adds = {_path(folder, action["add"]["path"]) for action in actions if action.get("add")}
        removes = {_path(folder, action["remove"]["path"]) for action in actions if action.get("remove")}
        info: dict[str, Any] = next((action["commitInfo"] for action in actions if action.get("commitInfo")), {})
        operation = info.get("operation") or ""
        changes_data = any(action["add"].get("dataChange", True) for action in actions if action.get("add"))
        if not removes and operation != "RESTORE":
            origin = Origin.APPEND
        else:
            origin = Origin.OVERWRITE if changes_data and _WRITES.match(operation) else Origin.COPY
        for path in adds - removes:  # a file that gets a deletion vector is removed and added again
            added.setdefault(path, origin)
        for path in removes:
            removed.setdefault(path, origin)
        version -= 1
    return added, removed
