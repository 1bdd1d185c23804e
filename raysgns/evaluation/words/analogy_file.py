"""Reading analogies: four words a line, under optional lines of the form ": section"."""

import re
from typing import NamedTuple

from raysgns.errors import InputError
from raysgns.evaluation.words.lines import Line, read_lines, skip_titles
from raysgns.files.location import Location

_HEADER = re.compile(r"a b c (d|expected|answer)|(\w+)[ _]?1 \2[ _]?2 \2[ _]?3 (\2[ _]?4|target)", re.IGNORECASE)


class Analogy(NamedTuple):
    section: str
    words: list[str]  # a is to b as c is to d


def read_analogies(file: Location, encoding: str) -> list[Analogy]:
    lines = read_lines(file, encoding, lambda fields: len(_words(fields)) >= 4)
    lines = [line for line in lines if not line.is_header]
    has_sections = any(map(_is_section, lines))
    analogies: list[Analogy] = []
    titles: list[Line] = []
    section: str | None = None
    for line in lines:
        words = _words(line.fields)
        is_above_data = section is None and not analogies
        if _is_section(line):
            section = " ".join(words).lstrip(": ")
        elif is_above_data and (len(words) != 4 or _HEADER.fullmatch(" ".join(words))):
            titles.append(line)
        elif is_above_data and has_sections:
            raise line.error(
                file,
                "these four words are above the first section. Put ': name' above a question, or '# ' before a title.",
            )
        elif len(words) != 4:
            raise _wrong_length(file, line)
        else:
            analogies.append(Analogy(section or "", words))
    too_long = [line for line in titles if len(_words(line.fields)) > 4]
    if len(too_long) > 2 * len(analogies):  # too many to be titles
        raise _wrong_length(file, too_long[-1])
    if not analogies:
        raise InputError(f"{file} has no analogy. A line needs four words, such as 'athens greece oslo norway'.")
    skip_titles(file, titles)
    return analogies


def _wrong_length(file: Location, line: Line) -> InputError:
    count = len(_words(line.fields))
    others = " Remove any other column, such as an index or a category." if count > 4 else ""
    return line.error(file, f"an analogy has 4 words, and this line has {count}. Mend it or take it out.{others}")


def _words(fields: list[str]) -> list[str]:
    return [field for field in fields if field]


def _is_section(line: Line) -> bool:
    first = _words(line.fields)[0]
    return first == ":" or (first.startswith(":") and (first[1] == " " or len(_words(line.fields)) == 1))
