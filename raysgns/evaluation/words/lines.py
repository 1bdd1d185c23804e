"""The lines of a small test file, as fields.

A format that names its columns apart from its rows is read as any table is. Published tests are text with titles,
comments and sections among the rows, under any name and with any separator, which the strict reader of CSV refuses.
"""

import csv
import logging
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from raysgns.data.tables.formats import format_by_name, open_table, readers
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.location import Location, explaining
from raysgns.files.text_file import TextStream
from raysgns.options.reading import Reading

log = logging.getLogger("raysgns")

# None is any run of white space. It comes last, because it also cuts most lines that have another separator.
_SEPARATORS = ("\t", ";", ",", "|", None)
_COMMENT = re.compile(r"#(\s|$)")  # "#tag" is a key


class Line(NamedTuple):
    number: int
    text: str
    fields: list[str]
    is_header: bool = False  # for certain, by the file's format

    def error(self, file: Location, problem: str) -> InputError:
        return InputError(f"{file}, line {self.number} ({self.text[:80]!r}): {problem}")


def read_lines(file: Location, encoding: str, fits: Callable[[list[str]], bool]) -> list[Line]:
    """The lines that are neither blank nor comments, cut at the first separator with which most of them fit."""
    if _has_a_schema(file):
        return _rows_of_table(file, encoding)
    # splitlines() would also cut at characters that a key may hold.
    numbered = enumerate("".join(TextStream(file, encoding).blocks()).split("\n"), 1)
    texts = [(number, text) for number, text in numbered if not _COMMENT.match(text)]
    try:
        readings = [[Line(number, text, _split(text, mark)) for number, text in texts] for mark in _SEPARATORS]
    except csv.Error as error:
        raise InputError(f"{file} is not a list of words: {error}.") from None
    fitting = [sum(fits(line.fields) for line in lines) for lines in readings]
    best = next(lines for lines, count in zip(readings, fitting, strict=True) if 2 * count >= max(fitting))
    # Some lines may end in a separator, and others not.
    width = max((n for line in best for n, field in enumerate(line.fields, 1) if field), default=1)
    return [
        line if any(line.fields[width:]) else line._replace(fields=line.fields[:width])
        for line in best
        if any(line.fields)
    ]


def skip_titles(file: Location, titles: Sequence[Line]) -> None:
    for line in titles:
        log.warning("%s, line %d (%r) is taken for a title, and skipped.", file, line.number, line.text[:80])


def _has_a_schema(file: Location) -> bool:
    reader = readers()[format_by_name(file.name) or "text"]
    return reader.has_columns and not reader.has_header


def _rows_of_table(file: Location, encoding: str) -> list[Line]:
    with explaining(InputError, f"read {file}"):
        table = open_table(File.at(file), Reading(encoding=encoding)).read()
    columns = [["" if value is None else str(value) for value in column.to_pylist()] for column in table.columns]
    rows = enumerate([table.column_names, *map(list, zip(*columns, strict=True))])
    return [Line(number, " ".join(fields), fields, is_header=not number) for number, fields in rows if any(fields)]


def _split(text: str, separator: str | None) -> list[str]:
    if separator is None:
        return text.split()
    if text.count('"') % 2:  # a lone quotation mark is part of a key
        fields = text.split(separator)
    else:
        fields = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    return [field.strip() for field in fields]
