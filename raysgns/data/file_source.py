"""Training on some of the columns of a file, whatever its format."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa

from raysgns.data.columns import DEFAULT_COLUMN, STRING, Columns, find_column
from raysgns.data.events.columns import EventColumns, columns_for
from raysgns.data.printed_lists import check_lines_not_printed, check_not_printed
from raysgns.data.source import Chunk, Source, Span, Split
from raysgns.data.tables.table import Selection, Table
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.options.config import Config
from raysgns.options.reading import ColumnChoice

log = logging.getLogger("raysgns")


class FileSource(Source):
    """The table gives the batches. This class chooses their columns, and makes chunks of texts or events of them."""

    def __init__(self, file: File, reader: type[Table], config: Config) -> None:
        self.file = file
        self.name = str(file.location)
        self.key_type = self.id_type = None
        self.options = reader.options | {"input_format"}
        self._tokenizer = config.tokenizer
        if reader.has_columns:
            self.options |= ColumnChoice.names()
            self._table = reader(file, config, partial(self._choose, config, reader.has_header))
        else:
            _check_asks_for_no_column(config, self.name)
            self._columns = Columns(DEFAULT_COLUMN, None, STRING, None)
            self.key_type = STRING
            self._table = reader(file, config)
        first = self._table.peek()
        self._is_checked = first is not None
        if first is not None:
            self._check_first_rows(first)
        self.weight = self._table.weight
        self.row_count = self._table.row_count

    def cut(self, number: int, target: float, workers: int) -> list[Split]:
        return [Split(self, *part) for part in self._table.cut(number, target, workers)]

    def scan(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        for span, batch in self._table.scan(spans):
            if not (self._is_checked or span.range_start or span.start_row):
                self._check_first_rows(batch)
            yield Chunk(span, *self._columns.texts_and_ids(batch, self.name))

    def _choose(self, config: ColumnChoice, has_header: bool, schema: pa.Schema) -> Selection:
        _check_not_in_path(schema, config, self.name)
        columns = (_columns_under_header if has_header else columns_for)(schema, config, self.name)
        self._columns = columns
        self.column = columns.column
        self.id_column = columns.id_column
        self.key_type = columns.key_type
        self.id_type = columns.id_type
        self.has_events = columns.are_events
        if isinstance(columns, EventColumns):
            return Selection(columns.names, are_keys=True, measure=columns.time)
        return Selection(columns.names)

    def _check_first_rows(self, batch: pa.RecordBatch) -> None:
        texts, _ = self._columns.texts_and_ids(batch, self.name)
        if self._table.has_columns:
            check_not_printed(texts, self._tokenizer, f"Column {self.column!r} of {self.name}")
        else:
            check_lines_not_printed(texts, self._tokenizer, self.name)


def _columns_under_header(schema: pa.Schema, config: ColumnChoice, name: str) -> Columns:
    """A column must be asked for by name, unless something else shows that the first line is a header."""
    is_left_open = config.column is None and not config.group_by
    is_one_word = len(schema) == 1 and schema.names[0].isidentifier()
    if is_left_open and config.id_column is None and not is_one_word:
        config = config.replacing(column=DEFAULT_COLUMN)
    columns = columns_for(pa.schema(field for field in schema if field.name), config, name)
    if is_left_open and columns.column.strip().casefold() != DEFAULT_COLUMN:
        log.warning("Taking %r as the name of the text in %s. Set column to confirm it.", columns.column, name)
    return columns


def _check_asks_for_no_column(config: ColumnChoice, name: str) -> None:
    if config.group_by:
        raise InputError(
            f"{name} is read as plain text, which has no columns for group_by. Set input_format to jsonl, "
            "csv or tsv, or if each line is a sequence already, set group_by to ''."
        )
    if config.id_column is not None:
        raise InputError(
            f"{name} is read as plain text, which has no id_column. Leave that out to key rows by "
            "position, or set input_format to jsonl, csv or tsv."
        )


def _check_not_in_path(schema: pa.Schema, config: ColumnChoice, name: str) -> None:
    for wanted in filter(None, (config.column, config.id_column, *(config.group_by or ()), config.order_by)):
        if f"/{wanted.casefold()}=" in name.casefold() and find_column(schema, wanted, name) is None:
            raise InputError(
                f"{wanted!r} is a partition column, which is in the path of {name} and not in the file. In "
                "Python, give raysgns pyarrow.dataset.dataset(path, partitioning='hive') in place of the path, or "
                "for a Delta table deltalake.DeltaTable(path).scan()."
            )
