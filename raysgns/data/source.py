"""What every kind of input has in common: it is cut into splits, and read as chunks."""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.options.reading import ColumnChoice
from raysgns.options.settled_columns import SettledColumns

# A chunk is about this large: small enough for flat memory, large enough to hide Python's overhead.
CHUNK_BYTES = 1 << 20
TO_THE_END = 2**62


class Span(NamedTuple):
    """Rows start_row:stop_row of the range range_start:range_stop of a source. Spans sort in reading order.

    A range is a part that can be found without counting the rows before it, so rows are counted from its start. In a
    plain file with a row a line, it is a range of bytes, and in a log of events a range of the groups' hashes. Any
    other source is one range.
    """

    source: int
    range_start: int = 0
    start_row: int = 0
    stop_row: int = TO_THE_END
    range_stop: int = TO_THE_END

    @property
    def rows(self) -> int:
        return self.stop_row - self.start_row


@dataclass(frozen=True)
class Mark:
    """Where a batch starts, so that reading can go on there without what came before."""

    batch: int = 0
    source: int = 0  # those before it are read to their ends
    unread: Span | None = None  # None at the source's start
    rows: int = 0  # before the mark
    total_rows: int | None = None


@dataclass(frozen=True)
class Chunk:
    span: Span
    texts: pa.Array  # text or token lists, in any of the types that columns.py accepts; or events
    ids: pa.Array | None
    tallies: Counter[str] | None = None  # of what was left out before it, by the name of a field of Report
    times: pa.Array | None = None  # in seconds, in lists as long as the texts', where a run on events needs them

    def __len__(self) -> int:
        return len(self.texts)

    def slice(self, start: int, stop: int) -> "Chunk":
        span = self.span._replace(start_row=self.span.start_row + start, stop_row=self.span.start_row + stop)
        ids, times = (None if values is None else values[start:stop] for values in (self.ids, self.times))
        return Chunk(span, self.texts[start:stop], ids, times=times)

    def table(self) -> pa.Table:
        columns = {"texts": self.texts, "ids": self.ids, "times": self.times}
        return pa.table({name: values for name, values in columns.items() if values is not None})

    @classmethod
    def from_stream(cls, span: Span, stream: pa.Buffer) -> "Chunk":
        batch = pa.ipc.open_stream(stream).read_next_batch()
        columns = dict(zip(batch.column_names, batch.columns, strict=True))
        return cls(span, columns["texts"], columns.get("ids"), times=columns.get("times"))

    def to_stream(self) -> pa.Buffer:
        sink = pa.BufferOutputStream()
        table = self.table()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return sink.getvalue()

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickling a slice of an Arrow array would copy the whole array.
        return Chunk.from_stream, (self.span, self.to_stream())


@dataclass(frozen=True)
class Split:
    """The unit that is dealt to shards."""

    source: "Source"
    span: Span
    weight: float = 0  # its size, in the units of `Source.weight`
    # A file that can only be read from its start is shared out like this: of each chunk, this
    # split takes part number `stripe` of `stripes`.
    stripe: int = 0
    stripes: int = 1


class Source(ABC):
    """A file, or rows in memory. It is small enough to send to a worker."""

    name: str  # for messages
    weight: float  # roughly the bytes of its text
    key_type: pa.DataType | None  # large_string or int64; None if it has no values to tell by
    id_type: pa.DataType | None
    column: str | None = None  # as the input spells it, where it has columns
    id_column: str | None = None
    row_count: int | None = None  # where it is known without reading
    file: File | None = None
    options: frozenset[str] = ColumnChoice.names()  # the reading options that it uses
    settled: SettledColumns | None = None  # for its whole input
    has_events: bool = False  # if so, it is trained on only as a part of a Log

    def is_visible(self) -> bool:
        """Whether this process sees what the run was planned on. A local file may be on one machine alone."""
        try:
            with self.file.open() if self.file and not self.file.location.is_shared else nullcontext():
                return True
        except InputError:
            return False

    @abstractmethod
    def cut(self, number: int, target: float, workers: int) -> list[Split]:
        """Splits of about `target` weight that cover the source, whose spans carry `number`."""

    @abstractmethod
    def scan(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        """Chunks in reading order that cover the sorted `spans`. They may cover more."""

    def seek_point(self, span: Span) -> int:
        """Spans with the same one are reached by decoding from the same place, so one pass should read them all."""
        return span.range_start

    def read(self, splits: Iterable[Split]) -> Iterator[Chunk]:
        """Exactly the rows of some of this source's splits, in one pass."""
        wanted = deque(sorted(splits, key=lambda split: (split.span, split.stripe)))
        for chunk in self.scan([split.span for split in wanted]) if wanted else ():
            here = chunk.span
            for split in wanted:
                span = split.span
                if (span.range_start, span.start_row) >= (here.range_start, here.stop_row):
                    break
                start = max(span.start_row - here.start_row, len(chunk) * split.stripe // split.stripes)
                stop = min(span.stop_row - here.start_row, len(chunk) * (split.stripe + 1) // split.stripes)
                if span.range_start == here.range_start and start < stop:
                    yield chunk.slice(start, stop)
            while wanted and (wanted[0].span.range_start, wanted[0].span.stop_row) <= (here.range_start, here.stop_row):
                wanted.popleft()
            if not wanted:
                return


class PartOfSource(Source):
    """Some of another source's rows. All that describes those describes these."""

    def __init__(self, whole: Source) -> None:
        self.whole = whole
        for name in Source.__annotations__:
            setattr(self, name, getattr(whole, name))


class MemorySource(Source):
    """One chunk that the driver holds, and sends to the worker that needs it."""

    def __init__(self, chunk: Chunk, name: str, key_type: pa.DataType | None, id_type: pa.DataType | None) -> None:
        self.chunk = chunk
        self.name = name
        self.key_type = key_type
        self.id_type = id_type
        self.weight = chunk.texts.nbytes
        self.row_count = len(chunk)

    def cut(self, number: int, target: float, workers: int) -> list[Split]:
        parts = [self.slice(start, stop) for start, stop in even_ranges(len(self.chunk), self.weight / target)]
        return [Split(part, part.chunk.span, part.weight) for part in parts]

    def scan(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        yield self.chunk

    def slice(self, start: int, stop: int) -> "MemorySource":
        return MemorySource(self.chunk.slice(start, stop), self.name, self.key_type, self.id_type)


def even_ranges(length: int, parts: float) -> list[tuple[int, int]]:
    """About `parts` ranges that cover 0:length, none of them empty."""
    count = min(length, max(1, round(parts)))
    return [(length * i // count, length * (i + 1) // count) for i in range(count)]


def by_source(splits: Iterable[Split]) -> list[list[Split]]:
    """In reading order."""
    groups: dict[int, list[Split]] = {}
    for split in sorted(splits, key=lambda split: (split.span, split.stripe)):
        groups.setdefault(id(split.source), []).append(split)
    return list(groups.values())


def read_splits(splits: Iterable[Split]) -> Iterator[tuple[Source, Chunk]]:
    """Reads any splits, with one pass over each source."""
    for group in by_source(splits):
        source = group[0].source
        yield from ((source, chunk) for chunk in source.read(group))


def common_type(sources: Iterable[Source], attribute: str, known: pa.DataType | None, what: str) -> pa.DataType | None:
    """The `key_type` or `id_type` that the sources share with each other, and with a model's if it is `known`."""
    witness = "the model"
    for source in sources:
        found = getattr(source, attribute)
        if known is None:
            known = found
            witness = source.name
        elif found is not None and found != known:
            kinds = ["integers" if pa.types.is_integer(kind) else "strings" for kind in (found, known)]
            column = source.column if attribute == "key_type" else source.id_column
            where = f"column {column!r} of {source.name}" if column else source.name
            raise InputError(f"The {what} type differs: {where} has {kinds[0]}, but {witness} has {kinds[1]}.")
    return known
