"""What is left of a source that has been read up to some row."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from raysgns.data.source import TO_THE_END, Chunk, Source, Span, Split


def following(read: Span) -> Span:
    """The rows after a span, in its range of bytes."""
    return read._replace(start_row=read.stop_row, stop_row=TO_THE_END)


class UnreadRows(Source):
    """The rows of `whole` from the start of `unread` on."""

    def __init__(self, whole: Source, unread: Span) -> None:
        self._whole, self._unread = whole, unread
        self.name, self.weight, self.file = whole.name, whole.weight, whole.file
        self.key_type, self.id_type = whole.key_type, whole.id_type
        self.column, self.id_column, self.options = whole.column, whole.id_column, whole.options
        self.row_count = whole.row_count and whole.row_count - unread.start_row

    def cut(self, number: int, target: float, workers: int) -> list[Split]:
        splits, (_, first_byte, row, _, last_byte) = self._whole.cut(number, target, workers), self._unread
        if last_byte == TO_THE_END:
            return [
                replace(split, span=split.span._replace(start_row=max(split.span.start_row, row)))
                for split in splits
                if split.span.stop_row > row
            ]
        # Rows are counted from a range's first byte, so the range that was begun keeps its bounds.
        return [replace(splits[0], span=self._unread._replace(source=number), weight=last_byte - first_byte)] + [
            replace(split, span=split.span._replace(first_byte=max(split.span.first_byte, last_byte)))
            for split in splits
            if split.span.last_byte > last_byte
        ]

    def scan(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        return self._whole.scan(spans)


class FinishedFile(Source):
    """Keeps the place of a file that a resumed run has finished with, and that may be gone."""

    name, weight, key_type, id_type, row_count = "a finished file", 0, None, None, 0

    def cut(self, number: int, target: float, workers: int) -> list[Split]:
        return []

    def scan(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        return iter(())


Rest = UnreadRows
Spent = FinishedFile
