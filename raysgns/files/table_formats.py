"""Telling a table format's folder from plain parts. Its files include rows that were deleted, or never committed."""

import posixpath
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from raysgns.errors import InputError
from raysgns.files.location import Location

DELTA_LOG = "_delta_log"


class _Format(NamedTuple):
    name: str
    mark: str  # a name in the table's folder
    inner_mark: str | None = None  # a name inside that, where the first is an everyday word
    reader: str | None = None  # gives its rows as something that can be trained on


_DELTA = _Format("a Delta table", DELTA_LOG)
_HIVE_FOLDER = r"base_\d{7}(_v\d+)?|(delete_)?delta_\d{7}_\d{7}(_\w+)?"
_FORMATS = (
    _DELTA,  # first, since it may carry the others' metadata too
    _Format(
        "an Iceberg table", "metadata", r".*\.metadata\.json(\.gz)?", "pyiceberg's table.scan().to_arrow_batch_reader()"
    ),
    _Format("a Hudi table", r"\.hoodie(_partition_metadata.*)?"),
    _Format("a Paimon table", "schema", r"schema-\d+"),
    _Format("a Lance dataset", "_versions", r".*\.manifest", "lance.dataset(path)"),
    _Format("a Hive transactional table", _HIVE_FOLDER),
    _Format("a DuckLake table", r"ducklake-[-0-9a-f]{36}(-delete)?\.parquet"),
    _Format("the output of a Spark stream", "_spark_metadata"),
    _Format("a saved Hugging Face dataset", r"dataset_dict\.json", reader="a split of datasets.load_from_disk(path)"),
    _Format("a saved Hugging Face dataset", r"data-\d{5}-of-\d{5}\.arrow", reader="datasets.load_from_disk(path)"),
)
# A look into a folder is a call to a store, so a table is sought above an input only along names that tables use.
_INNER_FOLDER = re.compile(rf".*=.*|data|\d+|\w\w|bucket-\d+|{DELTA_LOG}|_change_data|{_HIVE_FOLDER}")
_PART = re.compile(r".*\.(parquet|orc|avro|arrow|lance)|part-.*|bucket_\d+.*")


class TableFinder:
    """It looks into each folder once, however many inputs lie there."""

    def __init__(self) -> None:
        self._formats: dict[Location, _Format | None] = {}

    def delta_tables(self, root: Location, paths: Iterable[str]) -> dict[str, Location]:
        """The Delta table of each file in one, among those at or below `root`. Any other table is refused."""
        if root.speaks("http"):  # a web server has pages, and no folders
            return {}
        files = [root.at(path) for path in paths if path != root.path or _PART.fullmatch(root.name)]
        folders = list(dict.fromkeys(file.parent for file in files))
        with ThreadPoolExecutor(16) as pool:
            tables = dict(zip(folders, pool.map(lambda folder: self._table_at(folder, root), folders), strict=True))
        return {file.path: table for file in files if (table := tables[file.parent])}

    def _table_at(self, folder: Location, root: Location) -> Location | None:
        if folder not in self._formats:
            self._formats[folder] = _format_of(folder)
        if (found := self._formats[folder]) is _DELTA:
            return folder
        if found:
            in_python = f", or in Python give raysgns {found.reader} in place of the path" if found.reader else ""
            raise InputError(
                f"{folder} belongs to {found.name}, whose rows only its own programs can tell from its files. "
                f"Use one to write the rows to a new folder as plain Parquet{in_python}."
            )
        goes_on = len(folder.path) > len(root.path) or _INNER_FOLDER.fullmatch(folder.name)
        return self._table_at(folder.parent, root) if goes_on and folder.parent.name else None


def _format_of(folder: Location) -> _Format | None:
    names = names_in(folder)
    for kind in _FORMATS:
        for name in filter(re.compile(kind.mark).fullmatch, names):
            if not kind.inner_mark or any(map(re.compile(kind.inner_mark).fullmatch, names_in(folder / name))):
                return kind
    return None


def names_in(folder: Location) -> list[str]:
    try:
        return [posixpath.basename(path.rstrip("/")) for path in folder.fs.ls(folder.path, detail=False)]
    except (PermissionError, FileNotFoundError):  # the right to a file need not include the folders above it
        return []
