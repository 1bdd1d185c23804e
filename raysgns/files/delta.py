"""The files of a Delta table that hold its rows now, and the commits that led to them."""

import json
import posixpath
import re
import tempfile
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.errors import InputError
from raysgns.files.location import Location
from raysgns.files.table_formats import DELTA_LOG

SCAN = "in Python give raysgns deltalake.DeltaTable(path).scan() in place of the path"
_VECTOR_FILE = re.compile(r"deletion_vector_.*\.bin")


@dataclass(frozen=True)
class Commit:
    added: dict[str, str]  # each file's path, and its partition
    removed: dict[str, str]
    only_moves: bool  # its new files hold exactly the rows of those that it removed
    keeps_partitions: bool
    may_insert: bool

    def flows(self) -> Iterator[tuple[list[str], list[str]]]:
        """Files that it removed, and the files into which their rows may have gone."""
        if not self.keeps_partitions:
            yield list(self.removed), list(self.added)
            return
        sources, products = defaultdict(list), defaultdict(list)
        for path, partition in self.added.items():
            products[partition].append(path)
        # Two writers may spell a partition differently, so a file that matches none may have gone into any.
        for path, partition in self.removed.items():
            sources[partition if partition in products else None].append(path)
        yield from ((sources[partition] + sources[None], paths) for partition, paths in products.items())


@dataclass(frozen=True)
class DeltaTable:
    live: list[str]  # sorted
    deleted: dict[str, Array]  # the rows that a deletion vector hides, for each live file that has one
    commits: list[Commit]  # as far back as the log goes, oldest first

    def live_within(self, paths: Iterable[str]) -> list[str]:
        """The live files at or below some paths."""
        # "0" is the character after the slash.
        ranges = [ends for path in paths for ends in ((path, f"{path}\0"), (f"{path}/", f"{path}0"))]
        parts = (self.live[bisect_left(self.live, first) : bisect_left(self.live, last)] for first, last in ranges)
        return sorted(set().union(*parts))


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
        return DeltaTable(sorted(live), deleted, list(_commits(folder, copy, table.version()))[::-1])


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


def _commits(folder: Location, copy: Path, version: int) -> Iterator[Commit]:
    """Newest first. deltalake does not tell which files a commit added and removed."""
    while (file := copy / DELTA_LOG / f"{version:020}.json").exists():
        actions = [json.loads(line) for line in file.read_bytes().splitlines() if line.strip()]
        adds, removes, infos = ([a[kind] for a in actions if a.get(kind)] for kind in ("add", "remove", "commitInfo"))
        info = infos[0] if infos else {}
        metrics = info.get("operationMetrics") or {}
        inserted = metrics.get("numTargetRowsInserted", metrics.get("num_target_rows_inserted"))  # of a MERGE
        only_moves = not any(action.get("dataChange", True) for action in adds + removes)
        keeps_partitions = only_moves or info.get("operation") == "DELETE"
        yield Commit(
            added={_path(folder, add["path"]): json.dumps(add.get("partitionValues"), sort_keys=True) for add in adds},
            removed={_path(folder, r["path"]): json.dumps(r.get("partitionValues"), sort_keys=True) for r in removes},
            only_moves=only_moves,
            keeps_partitions=keeps_partitions,
            may_insert=not (keeps_partitions or info.get("operation") == "UPDATE" or str(inserted) == "0"),
        )
        version -= 1
