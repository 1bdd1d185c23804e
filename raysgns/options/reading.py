"""The options that say how input is read."""

import codecs
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, Literal, Self

from pydantic import field_validator

from raysgns.options.declaration import Need, Options, option

# Each is the name of a module in data/tables/.
Format = Literal["parquet", "text", "jsonl", "csv", "tsv", "document"]

_UNIT_SECONDS = {
    "ms millisecond": 0.001,
    "s sec second": 1,
    "m min minute": 60,
    "h hour": 3_600,
    "d day": 86_400,
    "w week": 604_800,
}
# What time_format may say of numbers, with the seconds of each. Spreadsheets count days from the end of 1899.
TIME_UNITS = {
    "seconds": 1,
    "milliseconds": 1e-3,
    "microseconds": 1e-6,
    "nanoseconds": 1e-9,
    "days": 86_400,
    "spreadsheet": 86_400,
}
_ESCAPED = re.compile(r"\\(t|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[0-3][0-7]{2})")
_EVENTS = Need("a run with group_by", lambda config: config.group_by)


def read_gap(text: str) -> tuple[float, bool]:
    """The length of a session_gap, and whether it has a unit. If so, the length is in seconds."""
    if parts := re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([a-z]*)", text):
        if not parts[2]:
            return float(parts[1]), False
        for names, seconds in _UNIT_SECONDS.items():
            if parts[2] in names.split() or parts[2].removesuffix("s") in names.split()[1:]:
                return float(parts[1]) * seconds, True
    raise ValueError("a number with one of the units ms, s, m, h, d and w, such as 30m, or with none")


def _unescaped(separator: str | None) -> str | None:
    """A tab or a control character is hard to type. An empty separator turns the option off."""
    if separator == "tab":
        return "\t"
    return _ESCAPED.sub(lambda escape: escape[0].encode().decode("unicode_escape"), separator or "") or None


class ColumnChoice(Options):
    """Which columns of a table are used, whatever its format."""

    column: str | None = option(
        None, "The column of text, token lists or items.", shown_default="text, or the only one that would do"
    )
    id_column: str | None = option(None, "The column of document ids.", shown_default="a row's position")
    group_by: tuple[str, ...] | None = option(
        None, "For one event a row: the column, or columns, whose events make one sequence."
    )
    order_by: tuple[str, ...] | None = option(
        None,
        "The column, or columns, of times or numbers that order events.",
        shown_default="the order of the rows",
        needs=_EVENTS,
    )
    session_gap: str | None = option(
        None, "A longer pause ends a sequence: 30m, 12h, or a plain number in the units of order_by.", needs=_EVENTS
    )

    time_format: str | None = option(
        None,
        f"How the first column of order_by is written: a strptime pattern, or one of {', '.join(TIME_UNITS)}.",
        shown_default="ISO 8601, or by the numbers' size",
        needs=Need("a run with group_by and order_by", lambda config: config.group_by and config.order_by),
    )
    list_separator: str | None = option(
        None, "What stands between the keys of a line or field, or between the values in a cell of features."
    )

    @field_validator("time_format")
    @classmethod
    def _is_a_time_format(cls, text: str | None) -> str | None:
        if text and "%" not in text and text not in TIME_UNITS:
            raise ValueError(f"a strptime pattern such as '%d/%m/%Y %H:%M', or one of {', '.join(TIME_UNITS)}")
        return "seconds" if text == "%s" else text or None

    @field_validator("list_separator")
    @classmethod
    def _is_a_list_separator(cls, separator: str | None) -> str | None:
        return _unescaped(separator)

    @field_validator("group_by", "order_by", mode="before")
    @classmethod
    def _as_names(cls, names: Any) -> Any:
        """An empty name turns the option off, which a flag could not say otherwise."""
        names = [names] if isinstance(names, str | int) else names
        if not isinstance(names, list | tuple | None):
            raise ValueError("a column's name, or a list of those")
        return tuple(name for name in names or () if name != "") or None

    @field_validator("session_gap", mode="before")
    @classmethod
    def _is_a_gap(cls, gap: Any) -> str | None:
        if gap is None or gap == "":
            return None
        text = f"{gap.total_seconds():f}s" if isinstance(gap, timedelta) else str(gap)
        read_gap(text)
        return text

    @property
    def named_columns(self) -> tuple[str, ...]:
        """Those that the options name, besides `column`."""
        of_events = (*self.group_by, *(self.order_by or ())) if self.group_by else ()
        return of_events if self.id_column is None else (self.id_column, *of_events)

    @property
    def id_columns(self) -> tuple[str, ...]:
        """The columns whose values make a document's id. With none, its position does."""
        return (self.group_by or ()) if self.id_column is None else (self.id_column,)


class Reading(ColumnChoice):
    """How a file is read. A model keeps these for each file, to replay it by."""

    input_format: Format | None = option(
        None, "The format of the input files. With document, each file is one row.", shown_default="by file name"
    )
    encoding: str = option("utf-8", "Encoding of text, JSON Lines, CSV and TSV files.")
    delimiter: str | None = option(
        None, "What stands between the fields of CSV and TSV files.", shown_default="comma; tab for TSV"
    )
    columns: tuple[str, ...] | None = option(
        None, "The names of the columns of a file with no header, such as user,item,rating,time."
    )
    escape_character: str | None = option(
        None,
        "What stands before a quote inside a quoted CSV field. Spark writes a backslash.",
        shown_default="none: quotes are doubled",
    )

    @field_validator("encoding")
    @classmethod
    def _is_known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)  # refuses codecs that are not for text, such as hex
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError("an encoding that Python knows, such as utf-8, cp1252 or utf-16") from None

    @field_validator("delimiter")
    @classmethod
    def _is_a_delimiter(cls, text: str | None) -> str | None:
        delimiter = _unescaped(text)
        if set(delimiter or "") & set('\r\n"'):
            raise ValueError("characters other than a quote or a line break, or 'tab'")
        return delimiter

    @field_validator("escape_character")
    @classmethod
    def _is_one_character(cls, text: str | None) -> str | None:
        character = _unescaped(text)
        if character is not None and (len(character.encode()) != 1 or character in '\r\n"'):
            raise ValueError("one ASCII character other than a quote or a line break")
        return character

    @field_validator("columns", mode="before")
    @classmethod
    def _as_header(cls, given: Any) -> tuple[str, ...] | None:
        """A column that is not used needs no name."""
        parts = [given] if isinstance(given, str) else given or ()
        if not isinstance(parts, list | tuple):
            raise ValueError("names with commas between them, or a list of names")
        names = tuple(name.strip() for part in parts for name in str(part).split(","))
        named = [name.casefold() for name in names if name]
        if len(set(named)) < len(named):
            raise ValueError("names that all differ")
        return names if named else None


class FeatureReading(Options):
    """What `features_options` may hold."""

    id_column: str | None = option(None, "The column of keys.")
    column: tuple[str, ...] | None = option(None, "The columns of features.")
    reading: Reading = option(Reading(), "How the file is read.")

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        allowed = (Reading.names() - ColumnChoice.names()) | {"list_separator", "id_column", "column"}
        if not options.keys() <= allowed:
            raise ValueError(f"a mapping with some of the keys {', '.join(sorted(allowed))}")
        column = options.get("column")
        return cls(
            id_column=options.get("id_column"),
            column=(column,) if isinstance(column, str) else column,
            reading=Reading(**{name: value for name, value in options.items() if name not in ("id_column", "column")}),
        )
