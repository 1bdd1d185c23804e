"""Which reader a file gets."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import get_args

from raysgns.data.tables.table import Projection, Table
from raysgns.errors import InputError
from raysgns.files.compression import extensions_of
from raysgns.files.file import File
from raysgns.files.text_file import HEAD_BYTES, TextFile
from raysgns.options.reading import Format, Reading


@cache
def readers() -> dict[str, type[Table]]:
    """By format. The options, which lie below this package, list the formats' names."""
    return {name: import_module(f"{__package__}.{name}").Reader for name in get_args(Format)}


def open_table(file: File, reading: Reading, choose: Callable[[Table], Projection] | None = None) -> Table:
    """For a table beside the input, such as one of features or labels. With no `choose`, every column is read."""
    table = readers()[format_of(file, reading, wants_columns=True)](file, reading)
    try:
        projection = choose(table) if choose and table.schema.names else None
    except InputError as error:
        raise table.explained(error) from None
    table.select(projection)
    return table


def format_by_name(name: str) -> str | None:
    extension, _ = extensions_of(name)
    return next((format for format, reader in readers().items() if extension in reader.extensions), None)


def format_of(file: File, reading: Reading, wants_columns: bool = False) -> str:
    """By the options, by its name, or by its first bytes. Anything else is plain text, unless it is given fields."""
    named = reading.input_format or format_by_name(file.location.name)
    if reading.input_format or (named and readers()[named].has_columns):
        return str(named)
    if named is None:
        marks = {format: reader.magic for format, reader in readers().items() if reader.magic}
        with file.open() as stream:
            start = stream.read(max(map(len, marks.values())))
        if marked := next((format for format, mark in marks.items() if start.startswith(mark)), None):
            return marked
    # A delimiter may be meant for another file of the run, or for an earlier run.
    may_be_delimited = reading.delimiter and (named is None or wants_columns or reading.group_by)
    if reading.columns or may_be_delimited:
        line = first_line(file, reading)
        delimiter = reading.delimiter or ("\t" if "\t" in line else ",")
        if reading.columns or delimiter in line:  # those who write a long delimiter do it to need no quotes
            return "tsv" if delimiter == "\t" or len(delimiter) > 1 else "csv"
    return "text"


def first_line(file: File, reading: Reading) -> str:
    return next(TextFile(file, reading.encoding).blocks(HEAD_BYTES), "").lstrip("\n").partition("\n")[0]
