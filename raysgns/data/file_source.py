"""Training on some of the columns of a file, whatever its format."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.columns import STRING, is_list, scalar_key_type
from raysgns.data.fields.layout import Layout
from raysgns.data.printed_lists import check_lines_not_printed, check_not_printed
from raysgns.data.source import Chunk, Source, Span, Split
from raysgns.data.tables.table import Table, placing_errors
from raysgns.files.text_file import MOST_ROW_BYTES, row_too_long
from raysgns.options.config import Config
from raysgns.options.reading import ColumnChoice


class FileSource(Source):
    """The table gives the batches, and the layout makes chunks of texts or events of them."""

    def __init__(self, table: Table, layout: Layout | None, config: Config) -> None:
        """A file that is too empty to name its columns has no layout."""
        self._table = table
        self._layout = layout
        self._tokenizer = config.tokenizer
        self.file = table.file
        self.name = table.name
        self.options = (
            table.options | {"input_format"} | (ColumnChoice.names() if table.has_columns else {"list_separator"})
        )
        self.key_type = self.id_type = None
        if layout:
            self.key_type = layout.key_type
            self.id_type = layout.id_type
            self.settled = layout.rules.settled
            self.has_events = bool(layout.columns.groups)
            if table.has_columns:
                self.column = layout.columns.column
                self.id_column = layout.columns.id_column
            if not layout.has_cells_to_split:
                self.options -= {"list_separator"}
        first = table.peek()
        self._is_checked = first is not None
        if first is not None:
            self._check_first_rows(self._texts_and_ids(first)[0])
        self.weight = table.weight
        self.row_count = table.row_count

    def cut(self, number: int, target: float, workers: int) -> list[Split]:
        return [Split(self, *part) for part in self._table.cut(number, target, workers)]

    def seek_point(self, span: Span) -> int:
        return self._table.seek_point(span)

    def scan(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        for span, batch in self._table.scan(spans):
            texts, ids = self._texts_and_ids(batch)
            if not (self._is_checked or span.range_start or span.start_row):
                self._check_first_rows(texts)
            yield Chunk(span, texts, ids)

    def _texts_and_ids(self, batch: pa.RecordBatch) -> tuple[pa.Array, pa.Array | None]:
        assert self._layout
        if any(map(_has_too_long_a_row, batch.columns)):
            raise row_too_long(self.name)
        with placing_errors([self._table]):
            return self._layout.texts_and_ids(batch)

    def _check_first_rows(self, texts: pa.Array) -> None:
        if self._table.has_columns:
            check_not_printed(texts, self._tokenizer, f"Column {self.column!r} of {self.name}")
        elif not (is_list(texts.type) or self._table.id_column):
            check_lines_not_printed(texts.drop_null(), self._tokenizer, self.name)


def _has_too_long_a_row(values: pa.Array) -> bool:
    """A slice of a dictionary or of views has the size of all their strings, so those are measured as text."""
    if values.nbytes <= MOST_ROW_BYTES:
        return False
    plain = values.dictionary if pa.types.is_dictionary(values.type) else values
    if scalar_key_type(plain.type) == STRING:
        return bool((pc.max(pc.binary_length(plain.cast(pa.large_binary()))).as_py() or 0) > MOST_ROW_BYTES)
    return any(plain.slice(row, 1).nbytes > MOST_ROW_BYTES for row in range(len(plain)))
