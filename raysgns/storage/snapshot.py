"""Reading and writing the files of one version of a model."""

import gzip
import io
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.lib import format as npy
from numpy.typing import DTypeLike

from raysgns.arrays import Array
from raysgns.errors import ModelError
from raysgns.files.location import Location, explaining
from raysgns.files.scratch import map_file
from raysgns.storage import migrations
from raysgns.storage.history.records import StoredHistory
from raysgns.storage.manifest import Manifest, State, Version, read_manifest, version_numbered
from raysgns.storage.report import Report

STATE = "state.json"
REPORTS = "reports.jsonl.gz"
FILES = "files.parquet"
COUNTED = "counted.parquet"
PHRASES = "phrases.parquet"
# What has been removed from a version since it was published. Whoever copied its vectors earlier still has those.
ERASED = {"keys": "erased-keys.parquet", "documents": "erased-documents.parquet"}
# Tables are read and written in pieces of this size, so that no process needs room for a whole one.
PIECE_BYTES = 32 << 20


class MissingFileError(ModelError):
    """A version's file is not there: the model is damaged, or a newer version has replaced this one."""


def part_name(table: str, part: int, content: str = "vectors") -> str:
    return f"{table}-{part:03}.{content}.npy"


def catalogue_name(name: str, part: int, parts: int) -> str:
    """That of a part's file, such as "keys.parquet"."""
    return name if parts == 1 else name.replace(".", f"-{part:03}.")


def write_array(location: Location, shape: tuple[int, ...], dtype: DTypeLike, pieces: Iterable[Array]) -> int:
    """Writes a .npy file from consecutive pieces, and returns its size."""
    with location.writing() as file:
        npy.write_array_header_1_0(file, {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape})
        for piece in pieces:
            file.write(np.ascontiguousarray(piece, dtype).reshape(-1).view(np.uint8).data)
        return file.tell()


def write_table(location: Location, table: pa.Table) -> int:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, use_dictionary=False, write_page_checksum=True)
    return write_bytes(location, memoryview(sink.getvalue()).cast("B"))


def write_bytes(location: Location, content: bytes | memoryview) -> int:
    with location.writing() as file:
        file.write(content)
    return len(content)


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    npy.read_magic(file)
    shape, _, dtype = npy.read_array_header_1_0(file)
    return shape, dtype


class Snapshot:
    """One version of a stored model. Opening it checks that every file is there and whole.

    Local files are mapped at once. A mapping outlives its file's name, so they can still be read
    after an update has replaced the version.
    """

    def __init__(self, model_folder: Location, version: Version) -> None:
        self.model_folder, self.version = model_folder, version
        self.folder = model_folder / version.folder
        with self._reading(""):
            fs = self.folder.fs
            fs.invalidate_cache()
            if self.folder.speaks("http"):  # a web server need not list its folders
                sizes = {name: fs.size((self.folder / name).path) for name in version.files}
            else:
                found = fs.find(self.folder.path, detail=True)
                sizes = {path.rpartition("/")[2]: info["size"] for path, info in found.items()}
        self._mapped: dict[str, Array] = {}
        for name, size in version.files.items():
            if name not in sizes:
                raise MissingFileError(f"The model is damaged: {self.folder / name} is missing.")
            if sizes[name] != size:
                raise ModelError(f"The model is damaged: {self.folder / name} has {sizes[name]:,} bytes, not {size:,}.")
            if self.folder.is_local:
                with self._reading(name):
                    self._mapped[name] = map_file((self.folder / name).path)

    def content(self, name: str) -> Array:
        """A file's bytes."""
        if name in self._mapped:
            return self._mapped[name]
        with self._reading(name):
            return np.frombuffer(self.folder.fs.cat_file((self.folder / name).path), np.uint8)

    def state(self) -> State:
        with self._reading(STATE):
            return State.model_validate(migrations.upgrade_state(json.loads(self.content(STATE).tobytes())))

    def reports(self) -> list[Report]:
        """Of every run, oldest first."""
        with self._reading(REPORTS), gzip.open(io.BytesIO(self.earlier_reports())) as lines:
            earlier = [Report.model_validate(migrations.upgrade_report(json.loads(line))) for line in lines]
        return earlier + self.state().reports

    def earlier_reports(self) -> bytes:
        """Those that are not in the state, as they are stored."""
        return self.content(REPORTS).tobytes() if REPORTS in self.version.files else b""

    def history(self) -> StoredHistory:
        """As it was saved, without the version's changes."""
        files = self.table(FILES)
        version = self.version
        with self._reading(FILES):
            if COUNTED not in version.files:
                spans = self.table("spans.parquet")
                return migrations.upgrade_history(files, spans, version.amended, self.reports, version.folder)
            counted = self.table(COUNTED)
            ranges = np.column_stack([column.to_numpy() for column in counted.columns])
            return StoredHistory(files.to_pylist(), ranges, **json.loads(counted.schema.metadata[b"history"]))

    def phrases(self) -> pa.Table | None:
        return self.table(PHRASES) if PHRASES in self.version.files else None

    def table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        with self._reading(name):
            content = pa.BufferReader(pa.py_buffer(self.content(name)))
            # An Arrow thread that lets go of Python's memory while Python exits aborts the process.
            parquet = pq.ParquetFile(content, pre_buffer=False, page_checksum_verification=True)
            if migrations.is_old_table(name, parquet.schema_arrow.names):
                table = migrations.upgrade_table(name, parquet.read(use_threads=False))
                return table.select(columns or table.column_names)
            return parquet.read(columns, use_threads=False)

    def listing(self, name: str, columns: list[str]) -> pa.Table:
        """A file of every part of the catalogue, one after another."""
        parts = len(self.version.catalogue)
        return pa.concat_tables(self.table(catalogue_name(name, part, parts), columns) for part in range(parts))

    def array(self, name: str) -> Array:
        """A read-only array: mapped if the model is local, and downloaded if not."""
        with self._reading(name):
            content = self.content(name)
            header = io.BytesIO(content[:4096].tobytes())
            shape, dtype = _read_header(header)
            return content[header.tell() :].view(dtype).reshape(shape)

    def pieces(self, name: str, rows: int) -> Iterator[Array]:
        """An array, `rows` rows at a time."""
        with self._reading(name), self.folder.fs.open((self.folder / name).path, "rb") as file:
            shape, dtype = _read_header(file)
            row_bytes = dtype.itemsize * int(np.prod(shape[1:]))
            for start in range(0, shape[0], rows):
                yield np.frombuffer(file.read(min(rows, shape[0] - start) * row_bytes), dtype).reshape(-1, *shape[1:])

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        location = self.folder / name
        with explaining(ModelError, f"read {location}"):
            try:
                yield
            except FileNotFoundError:
                raise MissingFileError(f"The model is damaged: {location} is missing.") from None
            except (*migrations.MALFORMED, EOFError, zlib.error) as error:
                raise ModelError(f"The model is damaged: {location} cannot be read: {str(error)[:200]}") from None


def newest(manifest: Manifest, checkpoint: bool = False) -> Version | None:
    """The finished model; or the checkpoint, if it is asked for or there is nothing else."""
    saved = manifest.checkpoint.latest() if manifest.checkpoint else None
    return (saved or manifest.model) if checkpoint else (manifest.model or saved)


def open_snapshot(folder: Location, checkpoint: bool = False, number: int | None = None) -> tuple[Manifest, Snapshot]:
    """The version with that number, or else the `newest`."""
    while True:
        manifest = read_manifest(folder)
        version = newest(manifest, checkpoint) if number is None else version_numbered(folder, manifest, number)
        if version is None:
            advice = f" If it has stopped: {manifest.checkpoint.way_on()}" if manifest.checkpoint else ""
            raise ModelError(f"The run at {folder} has written no checkpoint yet.{advice}")
        try:
            return manifest, Snapshot(folder, version)
        except MissingFileError:
            if read_manifest(folder).generation == manifest.generation:  # or else a writer has just replaced it
                raise
