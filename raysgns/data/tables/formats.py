"""Which reader a file gets."""

from functools import cache
from importlib import import_module
from typing import get_args

from raysgns.data.tables.table import Choose, Table
from raysgns.files.compression import extensions_of
from raysgns.files.file import File
from raysgns.options.reading import Format, Reading


@cache
def readers() -> dict[str, type[Table]]:
    """By format. The options, which lie below this package, list the formats' names."""
    return {name: import_module(f"{__package__}.{name}").Reader for name in get_args(Format)}


def open_table(file: File, reading: Reading, choose: Choose | None = None) -> Table:
    """For a table beside the input, such as one of features or labels, to which `input_format` does not apply."""
    return readers()[format_of(file)](file, reading.replacing(input_format=None), choose)


def format_by_name(name: str) -> str | None:
    extension, _ = extensions_of(name)
    return next((format for format, reader in readers().items() if extension in reader.extensions), None)


def format_of(file: File) -> str:
    """By its name, or else by its first bytes. Anything else is plain text."""
    if named := format_by_name(file.location.name):
        return named
    marks = {format: reader.magic for format, reader in readers().items() if reader.magic}
    with file.open() as stream:
        start = stream.read(max(map(len, marks.values())))
    return next((format for format, mark in marks.items() if start.startswith(mark)), "text")
