"""Parquet files."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raysgns.arrays import Array, empty
from raysgns.data.columns import leaves_of
from raysgns.data.source import CHUNK_BYTES, Span, even_ranges
from raysgns.data.tables.table import Part, Projection, Table
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.options.reading import Reading

# A column of repeated values is far larger decoded than its metadata says.
_MOST_ROWS_A_CHUNK = 16_384
_READ_BYTES = 4 << 20
_UNNAMED_INDEX = "__index_level_"  # pandas' name for its own numbering of the rows


class RowGroup(NamedTuple):
    start: int  # as spans count rows, without those that a table has deleted
    rows: int
    weight: int
    stored_start: int  # among all the rows of the file


class Reader(Table):
    extensions = (".parquet", ".parq", ".pq")
    magic = b"PAR1"

    def __init__(self, file: File, reading: Reading) -> None:
        super().__init__(file, reading)
        with self._open() as parquet:
            self._metadata = parquet.metadata
            self._ranges = _range_indexes(parquet.schema_arrow, parquet.metadata.num_rows)
            self.schema = _with_index_first(parquet.schema_arrow, self._ranges)
            self._leaves: list[list[str]] = parquet.reader.column_paths

    def select(self, projection: Projection | None) -> None:
        named = [name for name in self.schema.names if not name.startswith(_UNNAMED_INDEX)]
        projection = projection or Projection.of(named)
        metadata = self._metadata
        wanted = {path: _leaves_at(path, self._leaves) for path in projection.paths}
        self._names = projection.names
        self._stored = sorted({leaf for leaves in wanted.values() for leaf in leaves})
        self._has_int96 = any(metadata.schema.column(leaf).physical_type == "INT96" for leaf in self._stored)
        self.oversized = frozenset(
            ".".join(path) for path, leaves in wanted.items() if _are_oversized(metadata, leaves)
        )
        leaves = next(iter(wanted.values()), [])
        self._groups: list[RowGroup] = []
        self.row_count = stored_start = 0
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            chunks = [group.column(leaf) for leaf in leaves]
            weight = sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)
            rows = group.num_rows - len(self._deleted_among(stored_start, group.num_rows))
            self._groups.append(RowGroup(self.row_count, rows, weight, stored_start))
            self.row_count += rows
            stored_start += group.num_rows
        self.weight = sum(group.weight for group in self._groups)

    def __getstate__(self) -> dict[str, Any]:
        """A worker has no use for the footer, which may be large."""
        return {name: value for name, value in vars(self).items() if name not in ("_metadata", "_leaves")}

    def cut(self, number: int, target: float, workers: int) -> list[Part]:
        return [
            Part(Span(number, 0, group.start + start, group.start + stop), group.weight * (stop - start) / group.rows)
            for group in self._groups
            for start, stop in even_ranges(group.rows, group.weight / target)
        ]

    def seek_point(self, span: Span) -> int:
        return bisect_right(self._groups, span.start_row, key=lambda group: group.start)

    def scan(self, spans: Sequence[Span]) -> Iterator[tuple[Span, pa.RecordBatch]]:
        """Decodes only the row groups that the spans touch, and each only as far as they reach."""
        last_row = max(span.stop_row for span in spans)
        with self._open() as parquet, self._open("us") if self._has_int96 else nullcontext() as coarse:
            for index, group in enumerate(self._groups):
                row = group.start
                stops = [span.stop_row for span in spans if span.start_row < row + group.rows and span.stop_row > row]
                if not stops or not group.rows:
                    continue
                size = max(1, min(_MOST_ROWS_A_CHUNK, CHUNK_BYTES * group.rows // max(group.weight, 1)))
                batches = parquet.reader.iter_batches(size, [index], self._stored, use_threads=False)
                if coarse:
                    batches = map(_unwrapped, batches, coarse.reader.iter_batches(size, [index], self._stored, False))
                for batch in self._live_rows(batches, group.stored_start):
                    if row + len(batch) >= last_row:  # nobody asks for more, so the file's own last check is not met
                        self.file.check()
                    yield Span(spans[0].source, 0, row, row + len(batch)), batch
                    row += len(batch)
                    if row >= max(stops):
                        break

    def _live_rows(self, batches: Iterable[pa.RecordBatch], row: int) -> Iterator[pa.RecordBatch]:
        """`row` is the number in the file of the first."""
        for stored in batches:
            batch = self._with_ranges(stored, row)
            if len(gone := self._deleted_among(row, len(stored))):
                batch = batch.take(np.delete(np.arange(len(stored)), gone - row))
            if len(batch):
                yield batch
            row += len(stored)

    def _deleted_among(self, start: int, rows: int) -> Array:
        deleted = empty(np.int64) if self.file.deleted is None else self.file.deleted
        return deleted[deleted.searchsorted(start) : deleted.searchsorted(start + rows)]

    def _with_ranges(self, batch: pa.RecordBatch, row: int) -> pa.RecordBatch:
        """The selected columns, in their order."""
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name, whole in self._ranges.items():
            values = whole[row : row + len(batch)]
            columns[name] = pa.array(np.arange(values.start, values.stop, values.step))
        return pa.record_batch([columns[name] for name in self._names], self._names)

    @contextmanager
    def _open(self, int96_unit: str = "ns") -> Iterator[pq.ParquetFile]:
        with self.file.open() as stream:
            try:
                # Buffered, a row group is streamed. Otherwise its whole column is read at once.
                yield pq.ParquetFile(
                    stream,
                    buffer_size=_READ_BYTES,
                    pre_buffer=False,
                    page_checksum_verification=True,
                    coerce_int96_timestamp_unit=int96_unit,
                )
            except pa.ArrowException as error:
                reason = str(error).rstrip(". ")
                raise InputError(
                    f"{self.name} is not a complete Parquet file: {reason}. Write it again, or move it away."
                ) from None


def _leaves_at(path: Sequence[str], leaves: Sequence[Sequence[str]]) -> list[int]:
    """A leaf's own path also has the parts of lists and maps. The key of a map is no part of it."""
    below = [number for number, leaf in enumerate(leaves) if leaf[0] == path[0]]
    return [number for number in below if set(path[1:]) <= set(leaves[number][1:])] or below


def _are_oversized(metadata: pq.FileMetaData, leaves: Sequence[int]) -> bool:
    """By the statistics of unsigned integers and decimals."""
    for leaf in leaves:
        kind = str(metadata.schema.column(leaf).logical_type)
        if kind == "Int(bitWidth=64, isSigned=false)" or kind.endswith("scale=0)"):
            for group in range(metadata.num_row_groups):
                known = metadata.row_group(group).column(leaf).statistics
                if known and known.has_min_max and not -(2**63) <= known.min <= known.max < 2**63:
                    return True
    return False


def _unwrapped(fine: pa.RecordBatch, coarse: pa.RecordBatch) -> pa.RecordBatch:
    """An INT96 time holds nanoseconds of any year. As 64 bits of those, a year such as 9999 wraps around."""
    leaves = leaves_of(coarse.to_struct_array())
    micros = [leaf.cast(pa.int64()) for leaf in leaves if pa.types.is_timestamp(leaf.type) and leaf.type.unit == "us"]
    is_distant = any((pc.max(pc.abs(values)).as_py() or 0) > 2**63 // 1_000 for values in micros)
    return coarse if is_distant else fine


def _range_indexes(schema: pa.Schema, rows: int) -> dict[str, range]:
    """pandas stores no column for a named index of evenly spaced integers, but only its bounds."""
    ranges = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index["name"] is not None
    }
    # A part of a table keeps the metadata of the whole.
    return {name: values for name, values in ranges.items() if len(values) == rows and name not in schema.names}


def _with_index_first(schema: pa.Schema, ranges: Iterable[str]) -> pa.Schema:
    """pandas writes its index last. One that has a name is the table's key, as in a data frame."""
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    stored = sorted(schema, key=lambda field: field.name not in index or field.name.startswith(_UNNAMED_INDEX))
    return pa.schema([*(pa.field(name, pa.int64()) for name in ranges), *stored])
