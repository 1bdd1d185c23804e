"""Some of the rows of a file, as a source of their own."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.data.source import Chunk, PartOfSource, Source, Span, Split, even_ranges


class Pick(NamedTuple):
    """Rows of one block of a file."""

    span: Span  # from the first of them to the last
    bits: Array  # packed, one for each row of the span
    rows: int
    ids: Array | None  # for documents that are named by their position

    @classmethod
    def of(cls, block: Span, rows: Array, ids: Array | None = None) -> Self:
        """`rows` ascend, and count from the block's start. There is at least one."""
        span = block._replace(start_row=block.start_row + int(rows[0]), stop_row=block.start_row + int(rows[-1]) + 1)
        is_picked = np.zeros(span.rows, bool)
        is_picked[rows - rows[0]] = True
        return cls(span, np.packbits(is_picked), len(rows), ids)


def picks_of(blocks: Sequence[Span], is_wanted: Array) -> list[Pick]:
    """`is_wanted` has an item for each row of the blocks."""
    ends = np.cumsum([block.rows for block in blocks])
    rows = (np.flatnonzero(part) for part in np.split(is_wanted, ends[:-1]))
    return [Pick.of(block, wanted) for block, wanted in zip(blocks, rows, strict=False) if len(wanted)]


class Selection(PartOfSource):
    """Its rows are numbered from 0, as if the others were not there. The picks are in reading order."""

    def __init__(self, whole: Source, picks: Sequence[Pick], weight: float, read_letters: int = 0) -> None:
        """The words within the first `read_letters` of the first row are left out."""
        super().__init__(whole)
        self._read_letters = read_letters
        self._picks = picks
        self._starts = [0, *accumulate(pick.rows for pick in picks)]
        self.weight = weight
        self.row_count = self._starts[-1]

    def cut(self, number: int, target: float, workers: int) -> list[Split]:
        rows = self._starts[-1]
        return [
            Split(self, Span(number, 0, start, stop), self.weight * (stop - start) / rows)
            for start, stop in even_ranges(rows, self.weight / target)
        ]

    def seek_point(self, span: Span) -> int:
        return self.whole.seek_point(self._picks[self._places_within(span).start].span)

    def scan(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        places = sorted({place for span in spans for place in self._places_within(span)})
        chunks = self.whole.read(Split(self.whole, self._picks[place].span) for place in places)
        for place in places:
            pick = self._picks[place]
            is_picked = np.unpackbits(pick.bits, count=pick.span.rows).view(bool)
            read = given = 0
            while read < pick.span.rows and (chunk := next(chunks, None)) is not None:
                texts, ids = _filtered(chunk, is_picked[read : read + len(chunk)])
                if pick.ids is not None:
                    ids = pa.array(pick.ids[given : given + len(texts)])
                start = self._starts[place] + given
                if self._read_letters and not start and len(texts):
                    texts = _without_first_words(texts, self._read_letters)
                read += len(chunk)
                given += len(texts)
                if len(texts):
                    yield Chunk(Span(spans[0].source, 0, start, start + len(texts)), texts, ids)

    def _places_within(self, span: Span) -> range:
        stop = min(bisect_left(self._starts, span.stop_row), len(self._picks))
        return range(bisect_right(self._starts, span.start_row) - 1, stop)


def _filtered(chunk: Chunk, is_kept: Array) -> tuple[pa.Array, pa.Array | None]:
    if is_kept.all():
        return chunk.texts, chunk.ids
    return _kept(chunk.texts, is_kept), None if chunk.ids is None else _kept(chunk.ids, is_kept)


def _kept(values: pa.Array, is_kept: Array) -> pa.Array:
    """Arrow cannot filter views of strings."""
    is_view = values.type in (pa.string_view(), pa.binary_view())
    return (values.cast(pa.large_binary()) if is_view else values).filter(is_kept)


def _without_first_words(texts: pa.Array, letters: int) -> pa.Array:
    """A word that goes on after those letters is kept whole."""
    text = texts[0].as_py()
    words = re.match(r"(?s).*\s", text[: letters + 1])
    return pa.concat_arrays([pa.array([text[words.end() if words else 0 :]], texts.type), texts[1:]])
