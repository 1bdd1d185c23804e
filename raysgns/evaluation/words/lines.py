"""The lines of a small test file, cut into fields at whichever separator it uses."""

import csv
import logging
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from raysgns.errors import InputError
from raysgns.files.location import Location
from raysgns.files.text_file import decompressed

log = logging.getLogger("raysgns")

# None is any run of white space. It comes last, because it also cuts most lines that have another separator.
_SEPARATORS = ("\t", ";", ",", "|", None)
_LINE_BREAK = re.compile(r"\r\n?|\n")  # splitlines() would also cut at characters that a key may hold
_COMMENT = re.compile(r"#(\s|$)")  # "#tag" is a key


class Line(NamedTuple):
    number: int
    text: str
    fields: list[str]

    def error(self, file: Location, problem: str) -> InputError:
        return InputError(f"{file}, line {self.number} ({self.text[:80]!r}): {problem}")


def read_lines(file: Location, encoding: str, fits: Callable[[list[str]], bool]) -> list[Line]:
    """The lines that are neither blank nor comments, cut at the first separator with which most of them fit."""
    texts = [
        (number, text)
        for number, text in enumerate(_LINE_BREAK.split(_read_text(file, encoding)), 1)
        if not _COMMENT.match(text)
    ]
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


def _read_text(file: Location, encoding: str) -> str:
    with decompressed(file) as stream:
        content = stream.read()
    remedy = "Save it as UTF-8 text, or set the encoding option."
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}, line {line}: this is not {encoding} text. {remedy}") from None
    if "\0" in text:
        raise InputError(f"{file} holds null bytes, so it is not {encoding} text. {remedy}")
    return text.removeprefix("\ufeff")


def _split(text: str, separator: str | None) -> list[str]:
    if separator is None:
        return text.split()
    if text.count('"') % 2:  # a lone quotation mark is part of a key
        fields = text.split(separator)
    else:
        fields = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    return [field.strip() for field in fields]
