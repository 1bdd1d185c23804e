"""Text with a document a line, and what every format made of lines shares with it."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.columns import STRING, Rows
from raysgns.data.printed_lists import check_not_printed
from raysgns.data.source import CHUNK_BYTES, TO_THE_END, Chunk, Source, Span, Split, even_ranges
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.text_file import HEAD_BYTES, TextFile
from raysgns.options.config import Config

_RANGE_BYTES = 2 * CHUNK_BYTES
# Every stripe decodes the whole file, so a stripe is as heavy as this many ordinary splits.
_SPLITS_A_STRIPE = 16
_JSON_OBJECT = r'^\s*\[?\{\s*"[^"]*"\s*:.*\}[,\]]?\s*$'


def is_blank(texts: pa.Array) -> pa.Array:
    return pc.or_(pc.equal(texts, ""), pc.utf8_is_space(texts)).fill_null(True)


def lines_of(block: str) -> pa.Array:
    """The lines that are not blank."""
    lines = pc.split_pattern(pa.array([block], STRING), "\n").flatten()[:-1]
    blank = is_blank(lines)
    return lines.filter(pc.invert(blank)) if blank.true_count else lines


class LineSource(Source):
    """It is cut into ranges of bytes where it can be, and otherwise into stripes."""

    options = frozenset({"input_format", "encoding"})
    has_a_row_a_line = True

    def __init__(self, file: File, config: Config) -> None:
        self.file, self.text = file, TextFile(file, config.encoding)
        self.name, self.weight = self.text.name, self.text.weight
        self.key_type = self.id_type = None
        self.text.check()

    @abstractmethod
    def parse(self, blocks: Iterable[str]) -> Iterator[Rows]:
        """The rows in consecutive blocks of lines."""

    def check_first_rows(self, config: Config) -> None:
        for texts, _ in self.parse(self.text.blocks(HEAD_BYTES)):
            if len(texts):
                return check_not_printed(texts, config.tokenizer, f"Column {self.column!r} of {self.name}")
        self.row_count = 0

    def cut(self, number: int, target: float, workers: int) -> list[Split]:
        if self.has_a_row_a_line and self.text.is_seekable:
            size = self.text.file.size
            return [
                Split(self, Span(number, first, last_byte=last), last - first)
                for first, last in even_ranges(size, size / min(target, _RANGE_BYTES))
            ]
        stripes = min(workers, math.ceil(self.weight / (target * _SPLITS_A_STRIPE)))
        return [Split(self, Span(number), self.weight / stripes, stripe, stripes) for stripe in range(stripes)]

    def scan(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        for first, last in dict.fromkeys((span.first_byte, span.last_byte) for span in spans):
            row = 0
            for texts, ids in self.parse(
                self.text.blocks() if last == TO_THE_END else self.text.blocks_in(first, last)
            ):
                if last == TO_THE_END and row + len(texts) >= spans[-1].stop_row:  # the rest will not be asked for
                    self.text.file.check()
                if len(texts):
                    yield Chunk(Span(spans[0].source, first, row, row + len(texts), last), texts, ids)
                    row += len(texts)


class TextSource(LineSource):
    def __init__(self, file: File, config: Config) -> None:
        super().__init__(file, config)
        if config.group_by:
            raise InputError(
                f"{self.name} is read as plain text, which has no columns for group_by. Set input_format to jsonl, "
                "csv or tsv, or if each line is a sequence already, set group_by to ''."
            )
        if config.id_column is not None:
            raise InputError(
                f"{self.name} is read as plain text, which has no id_column. Leave that out to key rows by "
                "position, or set input_format to jsonl, csv or tsv."
            )
        self.key_type = STRING
        head = next(self.text.blocks(HEAD_BYTES), "")
        lines = lines_of(head)
        if config.input_format is None and pc.match_substring_regex(lines, _JSON_OBJECT).true_count > len(lines) / 2:
            raise InputError(
                f"{self.name} holds JSON objects, but its name makes it plain text. Set input_format to jsonl, or "
                "give it the extension .jsonl. To train on the lines as they are, set input_format to text."
            )
        # NumPy wraps a long list, and indents the rest of it.
        check_not_printed(lines_of(head.replace("\n ", " ") + "\n"), config.tokenizer, self.name)

    def parse(self, blocks: Iterable[str]) -> Iterator[Rows]:
        return ((lines_of(block), None) for block in blocks)
