"""A file that is one document: a table of one row, with its path and its text."""

import io
from collections.abc import Iterator, Sequence

import pyarrow as pa

from raysgns.data.columns import DEFAULT_COLUMN, STRING
from raysgns.data.source import Span
from raysgns.data.tables.table import Part, Table
from raysgns.files.file import File
from raysgns.files.text_file import MOST_ROW_BYTES, TextFile, row_too_long
from raysgns.options.reading import Reading

PATH_COLUMN = "path"


class Reader(Table):
    extensions = ()  # only input_format says that a file is one
    options = frozenset({"encoding"})
    has_columns = False
    id_column = PATH_COLUMN

    def __init__(self, file: File, reading: Reading) -> None:
        super().__init__(file, reading)
        self._text = TextFile(file, reading.encoding)
        self.schema = pa.schema({DEFAULT_COLUMN: STRING, PATH_COLUMN: STRING})
        self.weight = self._text.weight
        self.row_count = 1

    def cut(self, number: int, target: float, workers: int) -> list[Part]:
        return [Part(Span(number), self.weight)]

    def scan(self, spans: Sequence[Span]) -> Iterator[tuple[Span, pa.RecordBatch]]:
        text = io.StringIO()
        for block in self._text.blocks():
            if text.tell() + len(block) > MOST_ROW_BYTES:
                raise row_too_long(self.name)
            text.write(block)
        row = [[text.getvalue()], [self.name]]
        yield Span(spans[0].source, stop_row=1), pa.record_batch(row, schema=self.schema)
