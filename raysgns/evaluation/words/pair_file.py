"""Reading rated pairs, in the layouts in which they are published and saved."""

import re
from collections import Counter
from dataclasses import dataclass

from raysgns.errors import InputError
from raysgns.evaluation.words.lines import Line, read_lines, skip_titles
from raysgns.files.location import Location

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_NO_VALUE = re.compile(r"\W*|#?n/?a|nan|null|none|[^a-z]*\d.*", re.IGNORECASE)  # no column has such a name
# Column names, in lower case and with nothing but their letters and digits.
_WORD_NAME = re.compile(r"(word|w|term|item|key)[12ab]")
_SCORE_NAME = re.compile(r"score|sim|similarity|relatedness|rating|gold|mean|human|humanmean|simlex999")


@dataclass(frozen=True)
class RatedPairs:
    words: list[tuple[str, str]]
    ratings: list[float]


def read_pairs(file: Location, encoding: str) -> RatedPairs:
    lines = read_lines(file, encoding, _may_be_pair)
    likely = [line.fields for line in lines if _may_be_pair(line.fields) and not line.is_header]
    if not likely:
        raise InputError(
            f"{file} has no rated pair. A line needs two words and a number, with tabs, commas, "
            "semicolons or spaces between them."
        )
    width = Counter(map(len, likely)).most_common(1)[0][0]
    likely = [fields for fields in likely if len(fields) == width]
    filled = [column for column in range(width) if any(fields[column] for fields in likely)]
    numeric = [c for c in filled if 2 * sum(_is_number(fields[c]) for fields in likely) > len(likely)]

    is_data = [len(line.fields) == width and all(_is_number(line.fields[c]) for c in numeric) for line in lines]
    start = is_data.index(True) if any(is_data) else 0
    header = next((line for line in lines[:start] if len(line.fields) == width and _is_header(line)), None)
    start = lines.index(header) + 1 if header else start
    names = _names(header) if header else [""] * width
    first, second = _word_columns(file, names, filled, numeric, likely)
    rating = _rating_column(file, names, [column for column in numeric if column not in (first, second)])

    def is_damaged_pair(line: Line) -> bool:
        fields = line.fields
        if len(fields) != width:
            return len(fields) > rating and _is_number(fields[rating])
        return bool(fields[first] and fields[second] and _NO_VALUE.fullmatch(fields[rating]))

    rows = [line for line in lines[:start] if is_damaged_pair(line)] + lines[start:]
    for line in rows:
        if len(line.fields) != width:
            raise line.error(
                file, f"it has {len(line.fields)} fields, and the others have {width}. Mend it or take it out."
            )
        if not (line.fields[first] and line.fields[second]):
            raise line.error(file, "a word is missing. Mend the line or take it out.")
        if not _is_number(line.fields[rating]):
            raise line.error(file, f"the rating {line.fields[rating]!r} is not a number. Mend the line or take it out.")
    skip_titles(file, [line for line in lines[:start] if line is not header and line not in rows])
    return RatedPairs([(line.fields[first], line.fields[second]) for line in rows], _ratings(file, rows, rating))


def _is_number(field: str) -> bool:
    return _NUMBER.fullmatch(field) is not None


def _may_be_pair(fields: list[str]) -> bool:
    return len(fields) >= 3 and any(map(_is_number, fields))


def _names(line: Line) -> list[str]:
    return [re.sub(r"[\W_]", "", field.lower()) for field in line.fields]


def _is_header(line: Line) -> bool:
    """One with no familiar name might be a damaged pair, so it is not skipped in silence."""
    return line.is_header or any(_WORD_NAME.fullmatch(name) or _SCORE_NAME.fullmatch(name) for name in _names(line))


def _word_columns(
    file: Location, names: list[str], filled: list[int], numeric: list[int], pairs: list[list[str]]
) -> list[int]:
    named = [column for column, name in enumerate(names) if _WORD_NAME.fullmatch(name)]
    textual = [column for column in filled if column not in numeric]
    if len(named) == 2:
        return named
    kinds = [len({fields[column] for fields in pairs}) for column in textual]
    # A column of "--", or of parts of speech, has far fewer values than a column of words.
    if not named and len(textual) >= 2 and not any(min(kinds[:2]) <= max(1, kind / 4) for kind in kinds[2:]):
        return textual[:2]
    unrated = [column for column in filled if not _SCORE_NAME.fullmatch(names[column])]
    if not named and len(filled) == 3 and len(unrated) >= 2:  # the keys are integers
        return unrated[:2]
    raise InputError(
        f"Cannot tell which columns of {file} hold the words, in a line such as {' '.join(pairs[0])[:80]!r}. "
        f"Name them word1 and word2 in a header that has a name for each of its {len(names)} columns."
    )


def _rating_column(file: Location, names: list[str], numeric: list[int]) -> int:
    candidates = [column for column in numeric if _SCORE_NAME.fullmatch(names[column])] or numeric
    if len(candidates) != 1:
        raise InputError(
            f"{file} has {len(candidates)} columns of numbers that could be the rating. "
            "Keep one, or name one alone 'score' in a header."
        )
    return candidates[0]


def _ratings(file: Location, rows: list[Line], column: int) -> list[float]:
    """A comma is a decimal mark, unless reading it as one could change the order of the ratings."""
    with_comma = [line for line in rows if "," in line.fields[column]]
    if 0 < len(with_comma) < len(rows) and all(_MAY_BE_THOUSANDS.fullmatch(line.fields[column]) for line in with_comma):
        raise with_comma[0].error(file, "the comma may mark decimals or thousands. Write ratings as 1234 or 1.234.")
    return [float(line.fields[column].replace(",", ".")) for line in rows]
