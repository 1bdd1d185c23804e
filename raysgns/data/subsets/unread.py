"""What is left of a source that has been read up to some row."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from raysgns.data.source import TO_THE_END, Chunk, PartOfSource, Source, Span, Split


def following(read: Span) -> Span:
    """The rows after a span, in its range."""
    return read._replace(start_row=read.stop_row, stop_row=TO_THE_END)


class UnreadRows(PartOfSource):
    """The rows of `whole` from the start of `unread` on."""

    def __init__(self, whole: Source, unread: Span) -> None:
        super().__init__(whole)
        self._unread = unread
        self.row_count = whole.row_count and whole.row_count - unread.start_row

    def cut(self, number: int, target: float, workers: int) -> list[Split]:
        splits = self.whole.cut(number, target, workers)
        unread = self._unread
        if unread.range_stop == TO_THE_END:
            return [
                replace(split, span=split.span._replace(start_row=max(split.span.start_row, unread.start_row)))
                for split in splits
                if split.span.stop_row > unread.start_row
            ]
        # Rows are counted from the start of a range, so the range that was begun keeps its bounds.
        begun = replace(splits[0], span=unread._replace(source=number), weight=unread.range_stop - unread.range_start)
        return [begun] + [
            replace(split, span=split.span._replace(range_start=max(split.span.range_start, unread.range_stop)))
            for split in splits
            if split.span.range_stop > unread.range_stop
        ]

    def scan(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        return self.whole.scan(spans)


class FinishedFile(Source):
    """Keeps the place of a file that a resumed run has finished with, and that may be gone."""

    name = "a finished file"
    weight = row_count = 0
    key_type = id_type = None

    def cut(self, number: int, target: float, workers: int) -> list[Split]:
        return []

    def scan(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        return iter(())
