"""The options that say how input is read."""

import codecs
import re
from datetime import timedelta
from typing import Any, Literal

from pydantic import field_validator

from raysgns.options.declaration import Need, Options, option

# Each is the name of a module in data/tables/.
Format = Literal["parquet", "text", "jsonl", "csv", "tsv"]

_UNIT_SECONDS = {
    "ms millisecond": 0.001,
    "s sec second": 1,
    "m min minute": 60,
    "h hour": 3_600,
    "d day": 86_400,
    "w week": 604_800,
}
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


class ColumnChoice(Options):
    """Which columns of a table are used, whatever its format."""

    column: str | None = option(
        None, "The column of text, token lists or items.", shown_default="text, or the only one that would do"
    )
    id_column: str | None = option(None, "The column of document ids.", shown_default="a row's position")
    group_by: tuple[str, ...] | None = option(
        None, "For one event a row: the column, or columns, whose events make one sequence."
    )
    order_by: str | None = option(
        None, "The column of times or numbers that orders events.", shown_default="the order of the rows", needs=_EVENTS
    )
    session_gap: str | None = option(
        None, "A longer pause ends a sequence: 30m, 12h, or a plain number in the units of order_by.", needs=_EVENTS
    )

    @field_validator("group_by", mode="before")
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
    def id_columns(self) -> tuple[str, ...]:
        """The columns whose values make a document's id. With none, its position does."""
        return (self.group_by or ()) if self.id_column is None else (self.id_column,)


class Reading(ColumnChoice):
    """How a file is read. A model keeps these for each file, to replay it by."""

    input_format: Format | None = option(None, "The format of the input files.", shown_default="by file name")
    encoding: str = option("utf-8", "Encoding of text, JSON Lines, CSV and TSV files.")
    delimiter: str | None = option(
        None, "The character between the fields of CSV and TSV files.", shown_default="comma; tab for TSV"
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

    @field_validator("delimiter", "escape_character")
    @classmethod
    def _is_one_character(cls, delimiter: str | None) -> str | None:
        delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
        if delimiter is not None and (len(delimiter.encode()) != 1 or delimiter in '\r\n"'):
            raise ValueError("one ASCII character other than a quote or a line break, or 'tab'")
        return delimiter
