"""An iterable of events, as tables."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from raysgns.data.columns import needed_columns
from raysgns.data.tables.frames import CONVERSION_ERRORS
from raysgns.errors import InputError
from raysgns.options.config import Config

_ROWS_A_TABLE = 16_384


def records_as_tables(records: Iterator[Any], config: Config) -> Iterator[pa.Table]:
    """A record that lacks a field has a null there."""
    names: dict[Any, None] = {}
    while batch := [_fields(record) for record in itertools.islice(records, _ROWS_A_TABLE)]:
        names |= dict.fromkeys(itertools.chain.from_iterable(batch))
        needed = needed_columns([name for name in names if isinstance(name, str)], config)
        yield pa.table({name: _column([record.get(name) for record in batch], name) for name in needed})


def _fields(record: Any) -> dict[Any, Any]:
    """A copy, since a generator may fill the same record again."""
    if isinstance(record, Mapping):
        return dict(record)
    if hasattr(record, "_asdict"):
        return dict(record._asdict())
    if dataclasses.is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    raise InputError(
        f"group_by needs rows with named fields, and one is a {type(record).__name__}. Give a table, or dicts, "
        "named tuples or dataclasses. For rows that are sequences already, set group_by to None."
    )


def _column(values: list[Any], name: str) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except CONVERSION_ERRORS as error:
        raise InputError(f"Cannot read the field {name!r}: {error}. Give its values one type.") from None
