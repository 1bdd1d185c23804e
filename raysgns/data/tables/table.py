"""What the reader of every format offers: a file with a schema, which can be cut and scanned."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar, NamedTuple

import pyarrow as pa

from raysgns.data.columns import FieldError
from raysgns.data.source import Span
from raysgns.data.tables.values import as_array
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.options.reading import Reading


class Projection(NamedTuple):
    """What a caller wants. The size of the first stands for the table's, in a format that records it."""

    paths: Sequence[tuple[str, ...]]  # each a column, and then any fields within its records
    are_keys: bool = False  # each field is one key or time, so spaces around it and the type of its value may vary
    ids: Sequence[str] = ()  # columns whose type may vary although the others are no keys

    @classmethod
    def of(cls, names: Iterable[str], are_keys: bool = False) -> "Projection":
        return cls([(name,) for name in names], are_keys)

    @property
    def names(self) -> list[str]:
        """The columns of the batches. A record has at least the fields that are wanted."""
        return list(dict.fromkeys(path[0] for path in self.paths))


class Part(NamedTuple):
    """A share of a table for one worker. See `Split`."""

    span: Span
    weight: float
    stripe: int = 0
    stripes: int = 1


class Table(ABC):
    """One file. It holds no rows, so it is small enough to send to a worker. `select` comes before any reading."""

    extensions: ClassVar[tuple[str, ...]]
    magic: ClassVar[bytes | None] = None  # how a file of this format starts, whatever its name
    options: ClassVar[frozenset[str]] = frozenset()  # those of Reading that the format uses
    has_columns: ClassVar[bool] = True  # if not, its rows are in a column `text`
    id_column: ClassVar[str | None] = None  # in a format with no columns to choose: the one of its rows' ids
    has_header = False  # if so, the columns' names are a line that only its place tells from a row

    weight: float  # roughly the bytes of its content, unpacked

    def __init__(self, file: File, reading: Reading) -> None:
        self.file = file
        self.name = str(file.location)
        self.schema = pa.schema([])  # of all its columns
        self.row_count: int | None = None  # where it is known without reading
        self.oversized: frozenset[str] = frozenset()  # the selected paths that are known to go beyond int64

    def select(self, projection: Projection | None) -> None:  # noqa: B027
        """With None, every column is read, as keys. A format that learns its schema from the rows may add to it."""

    def look_for(self, names: Sequence[str], most_bytes: float) -> None:  # noqa: B027
        """Adds these columns or dotted paths to the schema, in a format whose first rows need not show them all."""

    def explained(self, error: InputError) -> InputError:
        """An error about its schema, with what may be the cause in this format."""
        return error

    def place_of(self, text: str) -> str:
        """Where a field with this text stands, for a message."""
        return self.name

    @abstractmethod
    def cut(self, number: int, target: float, workers: int) -> list[Part]:
        """Parts of about `target` weight that cover the table, whose spans carry `number`."""

    @abstractmethod
    def scan(self, spans: Sequence[Span]) -> Iterator[tuple[Span, pa.RecordBatch]]:
        """Batches in reading order that cover the sorted `spans`. They may cover more, and none is empty."""

    def seek_point(self, span: Span) -> int:
        """See `Source.seek_point`."""
        return span.range_start

    def peek(self) -> pa.RecordBatch | None:
        """The first rows, in a format that must fetch them to be opened. A table that has none sets `row_count`."""
        return None

    def batches(self) -> Iterator[pa.RecordBatch]:
        return (batch for _, batch in self.scan([Span(0)]))

    def read(self) -> pa.Table:
        """All the rows at once."""
        batches = list(self.batches())
        if len({batch.schema for batch in batches}) <= 1:
            return pa.Table.from_batches(batches) if batches else pa.table({})
        parts = zip(*(batch.columns for batch in batches), strict=True)
        values = [as_array([value for part in column for value in part.to_pylist()]) for column in parts]
        return pa.table(values, batches[0].schema.names)


@contextmanager
def placing_errors(tables: Iterable[Table]) -> Iterator[None]:
    """Adds its line to an error about a value of one of the tables."""
    try:
        yield
    except FieldError as error:
        for table in tables:
            if error.column.endswith(f" {table.name}") and (place := table.place_of(error.text)) != table.name:
                raise InputError(str(error).replace(table.name, f"{place},", 1)) from None
        raise
