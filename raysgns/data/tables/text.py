"""Plain text: a row a line."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.columns import DEFAULT_COLUMN, STRING
from raysgns.data.tables.lines import LineTable, is_blank, lines_of
from raysgns.errors import InputError
from raysgns.files.compression import extensions_of
from raysgns.files.file import File
from raysgns.files.text_file import HEAD_BYTES
from raysgns.options.reading import Reading

_JSON_OBJECT = r'^\s*\[?\{\s*"[^"]*"\s*:.*\}[,\]]?\s*$'
_PROSE_EXTENSION = re.compile(r"|\.(txt|text|log|[\d-]+)")


class Reader(LineTable):
    extensions = (".txt", ".text")
    has_columns = False

    def __init__(self, file: File, reading: Reading) -> None:
        super().__init__(file, reading)
        self.schema = pa.schema({DEFAULT_COLUMN: STRING})
        if reading.input_format is None:
            lines = lines_of(next(self.text.blocks(HEAD_BYTES), ""))
            self._check_not_json(lines)
            if not reading.list_separator:
                self._check_not_delimited(lines)

    def parse(self, blocks: Iterable[str]) -> Iterator[pa.RecordBatch]:
        return (pa.record_batch([lines_of(block)], schema=self.schema) for block in blocks)

    def _check_not_json(self, lines: pa.Array) -> None:
        if pc.match_substring_regex(lines, _JSON_OBJECT).true_count > len(lines) / 2:
            raise InputError(
                f"{self.name} holds JSON objects, but its name makes it plain text. Set input_format to jsonl, or "
                "give it the extension .jsonl. To train on the lines as they are, set input_format to text."
            )

    def _check_not_delimited(self, lines: pa.Array) -> None:
        """Tables are published as .dat, .data, .item and much else."""
        extension, _ = extensions_of(self.file.location.name)
        if len(lines) < 3 or _PROSE_EXTENSION.fullmatch(extension):
            return
        for delimiter, name in (("::", "'::'"), ("\t", "tab"), ("|", "'|'"), (";", "';'")):
            counts = pc.min_max(pc.count_substring(lines, delimiter)).as_py()
            if counts["min"] == counts["max"] > 0:
                raise InputError(
                    f"{self.name} seems to be a table, since each line has {counts['max'] + 1} fields. Set delimiter "
                    f"to {name}, and if it has no header, set columns to their names. To take the lines as they "
                    "are, set input_format to text."
                )


class NumberedLines(Reader):
    """A blank line is a null row, so that each row's position is its line's number."""

    def parse(self, blocks: Iterable[str]) -> Iterator[pa.RecordBatch]:
        for block in blocks:
            lines = pc.split_pattern(pa.array([block], STRING), "\n").flatten()[:-1]
            places = pa.array(np.arange(len(lines)), mask=np.asarray(is_blank(lines)))
            yield pa.record_batch([lines.take(places)], schema=self.schema)
