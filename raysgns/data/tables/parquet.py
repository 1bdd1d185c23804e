"""Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from raysgns.data.events.columns import columns_for
from raysgns.data.printed_lists import check_not_printed
from raysgns.data.source import CHUNK_BYTES, Chunk, Source, Span, Split, even_ranges
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.options.config import Config
from raysgns.options.reading import ColumnChoice

# A column of repeated values is far larger decoded than its metadata says.
_MOST_ROWS_A_CHUNK = 16_384
_READ_BYTES = 4 << 20


class RowGroup(NamedTuple):
    start: int
    rows: int
    weight: int


class ParquetSource(Source):
    options = ColumnChoice.names() | {"input_format"}
    file: File

    def __init__(self, file: File, config: Config) -> None:
        self.file, self.name = file, str(file.location)
        with self._open() as parquet:
            self._check_not_in_path(parquet.schema_arrow.names, config)
            columns, metadata = columns_for(parquet.schema_arrow, config, self.name), parquet.metadata
            leaves = [i for i, path in enumerate(parquet.reader.column_paths) if path[0] == columns.column]
        self.use(columns)
        self._tokenizer = config.tokenizer
        self._groups: list[RowGroup] = []
        self.row_count = 0
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            chunks = [group.column(leaf) for leaf in leaves]
            weight = sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)
            self._groups.append(RowGroup(self.row_count, group.num_rows, weight))
            self.row_count += group.num_rows
        self.weight = sum(group.weight for group in self._groups)

    def cut(self, number: int, target: float, workers: int) -> list[Split]:
        return [
            Split(
                self,
                Span(number, 0, group.start + start, group.start + stop),
                group.weight * (stop - start) / group.rows,
            )
            for group in self._groups
            for start, stop in even_ranges(group.rows, group.weight / target)
        ]

    def scan(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        """Decodes only the row groups that the spans touch, and each only as far as they reach."""
        number, last_row = spans[0].source, max(span.stop_row for span in spans)
        with self._open() as parquet:
            for index, (row, rows, weight) in enumerate(self._groups):
                stops = [span.stop_row for span in spans if span.start_row < row + rows and span.stop_row > row]
                if not stops or not rows:
                    continue
                size = max(1, min(_MOST_ROWS_A_CHUNK, CHUNK_BYTES * rows // max(weight, 1)))
                for batch in parquet.iter_batches(size, [index], self.columns.names, use_threads=False):
                    texts, ids = self.columns.rows(batch.column, self.name)
                    if not row:  # here, since opening a file fetches none of its rows
                        check_not_printed(texts, self._tokenizer, f"Column {self.column!r} of {self.name}")
                    if row + len(batch) >= last_row:  # nobody asks for more, so the file's own last check is not met
                        self.file.check()
                    yield Chunk(Span(number, 0, row, row + len(batch)), texts, ids)
                    row += len(batch)  # noqa: PLW2901
                    if row >= max(stops):
                        break

    def _check_not_in_path(self, names: list[str], config: Config) -> None:
        for wanted in filter(None, (config.column, config.id_column, *(config.group_by or ()), config.order_by)):
            if f"/{wanted.casefold()}=" in self.name.casefold() and wanted.casefold() not in map(str.casefold, names):
                raise InputError(
                    f"{wanted!r} is a partition column, which is in the path of {self.name} and not in the file. In "
                    "Python, give raysgns pyarrow.dataset.dataset(path, partitioning='hive') in place of the path, or "
                    "for a Delta table deltalake.DeltaTable(path).scan()."
                )

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with self.file.open() as stream:
            try:
                # Buffered, a row group is streamed. Otherwise its whole column is read at once.
                yield pq.ParquetFile(stream, buffer_size=_READ_BYTES, pre_buffer=False, page_checksum_verification=True)
            except pa.ArrowException as error:
                reason = str(error).rstrip(". ")
                raise InputError(
                    f"{self.name} is not a complete Parquet file: {reason}. Write it again, or move it away."
                ) from None
