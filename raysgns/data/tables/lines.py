"""What the formats that are made of lines share."""

import math
import re
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.columns import STRING
from raysgns.data.source import CHUNK_BYTES, TO_THE_END, Span, even_ranges
from raysgns.data.tables.table import Part, Table
from raysgns.files.file import File
from raysgns.files.text_file import HEAD_BYTES, TextFile
from raysgns.options.reading import Reading

_RANGE_BYTES = 2 * CHUNK_BYTES
# Every stripe decodes the whole file, so a stripe is as heavy as this many ordinary splits.
_SPLITS_A_STRIPE = 16


def is_blank(texts: pa.Array) -> pa.Array:
    return pc.or_(pc.equal(texts, ""), pc.utf8_is_space(texts)).fill_null(True)


def lines_of(block: str) -> pa.Array:
    """The lines that are not blank."""
    lines = pc.split_pattern(pa.array([block], STRING), "\n").flatten()[:-1]
    blank = is_blank(lines)
    return lines.filter(pc.invert(blank)) if blank.true_count else lines


class LineTable(Table):
    """A file of lines is cut into ranges of bytes where it can be, and otherwise into stripes."""

    options = frozenset({"encoding"})
    has_a_row_a_line = True

    def __init__(self, file: File, reading: Reading) -> None:
        super().__init__(file, reading)
        self.text = TextFile(file, reading.encoding)
        self.weight = self.text.weight

    @abstractmethod
    def parse(self, blocks: Iterable[str]) -> Iterator[pa.RecordBatch]:
        """The rows in consecutive blocks of lines."""

    def place_of(self, text: str) -> str:
        # The text may be the start of a long field, so only a short one must end where its field does.
        end = r"(?!\w)" if len(text) < 40 else ""
        return self.text.place_of(re.compile(rf"(?<![\w.]){re.escape(text)}{end}").search)

    def peek(self) -> pa.RecordBatch | None:
        first = next(filter(len, self.parse(self.text.blocks(HEAD_BYTES))), None)
        if first is None:
            self.row_count = 0
        return first

    def cut(self, number: int, target: float, workers: int) -> list[Part]:
        if self.has_a_row_a_line and self.text.is_seekable:
            size = self.file.size
            ranges = even_ranges(size, size / min(target, _RANGE_BYTES))
            return [Part(Span(number, start, range_stop=stop), stop - start) for start, stop in ranges]
        stripes = min(workers, math.ceil(self.weight / (target * _SPLITS_A_STRIPE)))
        return [Part(Span(number), self.weight / stripes, stripe, stripes) for stripe in range(stripes)]

    def scan(self, spans: Sequence[Span]) -> Iterator[tuple[Span, pa.RecordBatch]]:
        for start, stop in dict.fromkeys((span.range_start, span.range_stop) for span in spans):
            is_whole_file = stop == TO_THE_END
            row = 0
            for batch in self.parse(self.text.blocks() if is_whole_file else self.text.blocks_in(start, stop)):
                if is_whole_file and row + len(batch) >= spans[-1].stop_row:  # the rest will not be asked for
                    self.file.check()
                if len(batch):
                    yield Span(spans[0].source, start, row, row + len(batch), stop), batch
                    row += len(batch)
