"""Plain text: a row a line."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.columns import DEFAULT_COLUMN, STRING
from raysgns.data.tables.lines import LineTable, lines_of
from raysgns.data.tables.table import Choose
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.text_file import HEAD_BYTES
from raysgns.options.reading import Reading

_JSON_OBJECT = r'^\s*\[?\{\s*"[^"]*"\s*:.*\}[,\]]?\s*$'


class Reader(LineTable):
    extensions = (".txt", ".text")
    has_columns = False

    def __init__(self, file: File, reading: Reading, choose: Choose | None = None) -> None:
        super().__init__(file, reading, choose)
        self.schema = pa.schema({DEFAULT_COLUMN: STRING})
        if reading.input_format is None:
            self._check_not_json()

    def parse(self, blocks: Iterable[str]) -> Iterator[pa.RecordBatch]:
        return (pa.record_batch([lines_of(block)], schema=self.schema) for block in blocks)

    def _check_not_json(self) -> None:
        lines = lines_of(next(self.text.blocks(HEAD_BYTES), ""))
        if pc.match_substring_regex(lines, _JSON_OBJECT).true_count > len(lines) / 2:
            raise InputError(
                f"{self.name} holds JSON objects, but its name makes it plain text. Set input_format to jsonl, or "
                "give it the extension .jsonl. To train on the lines as they are, set input_format to text."
            )
