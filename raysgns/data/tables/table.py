"""What the reader of every format offers: a file with a schema, which can be cut and scanned."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar, NamedTuple

import pyarrow as pa

from raysgns.data.source import Span
from raysgns.files.file import File
from raysgns.options.reading import Reading


class Selection(NamedTuple):
    """The columns that a caller wants. The size of the first stands for the table's, in a format that records it."""

    names: Sequence[str]
    are_keys: bool = False  # each field is one key, so the space after a comma is no part of it
    measure: str | None = None  # a column whose numbers may have fractions, even if the first ones have none


# It raises an InputError for a schema that will not do. A format that learns its schema from the rows may ask again.
Choose = Callable[[pa.Schema], Selection]


class Part(NamedTuple):
    """A share of a table for one worker. See `Split`."""

    span: Span
    weight: float
    stripe: int = 0
    stripes: int = 1


class Table(ABC):
    """One file, opened for some of its columns. It holds no rows, so it is small enough to send to a worker."""

    extensions: ClassVar[tuple[str, ...]]
    magic: ClassVar[bytes | None] = None  # how a file of this format starts, whatever its name
    options: ClassVar[frozenset[str]] = frozenset()  # those of Reading that the format uses
    has_columns: ClassVar[bool] = True  # if not, each line is a row of the one column `text`
    has_header: ClassVar[bool] = False  # if so, the columns' names are a line that only its place tells from a row

    weight: float  # roughly the bytes of its content, unpacked

    def __init__(self, file: File, reading: Reading, choose: Choose | None = None) -> None:
        """With no `choose`, every column is read, as keys. It is not called for a file that names no columns."""
        self.file = file
        self.name = str(file.location)
        self.schema = pa.schema([])  # of all its columns
        self.row_count: int | None = None  # where it is known without reading

    @abstractmethod
    def cut(self, number: int, target: float, workers: int) -> list[Part]:
        """Parts of about `target` weight that cover the table, whose spans carry `number`."""

    @abstractmethod
    def scan(self, spans: Sequence[Span]) -> Iterator[tuple[Span, pa.RecordBatch]]:
        """Batches in reading order that cover the sorted `spans`. They may cover more, and none is empty."""

    def peek(self) -> pa.RecordBatch | None:
        """The first rows, in a format that must fetch them to be opened. A table that has none sets `row_count`."""
        return None

    def batches(self) -> Iterator[pa.RecordBatch]:
        return (batch for _, batch in self.scan([Span(0)]))

    def read(self) -> pa.Table:
        """All the rows at once."""
        batches = list(self.batches())
        return pa.Table.from_batches(batches) if batches else pa.table({})
