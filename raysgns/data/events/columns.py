"""Which of a log's columns to use, and its events in the one form that every format is read to."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raysgns.data.columns import (
    INTEGER,
    STRING,
    Columns,
    TextsAndIds,
    as_keys,
    choose_columns,
    empty_as_null,
    find_column,
    known_type,
    offer,
    scalar_key_type,
)
from raysgns.data.events.times import can_be_times, split_times
from raysgns.errors import ConfigError, InputError, did_you_mean
from raysgns.options.reading import ColumnChoice

# An event's fields. The user's own names are left behind here, so none of them reaches SQL.
ITEM = "item"
WHOLE = "whole"
BILLIONTHS = "billionths"


def group_fields(config: ColumnChoice) -> list[str]:
    return [f"group{number}" for number in range(len(config.group_by or ()))]


def id_fields(config: ColumnChoice) -> list[str]:
    """Those that make a sequence's id."""
    named = zip(group_fields(config), config.group_by or (), strict=True)
    wanted = config.id_column and config.id_column.strip().casefold()
    fields = [field for field, name in named if wanted in (None, name.strip().casefold())]
    if not fields:
        raise ConfigError(
            f"id_column must be one of the columns of group_by. Add {config.id_column!r} to group_by, "
            "or leave id_column out."
        )
    return fields[:1] if wanted else fields


@dataclass(frozen=True)
class EventColumns(Columns):
    """`column` holds the items."""

    groups: tuple[str, ...]
    time: str | None
    are_events = True

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for name in (self.column, *self.groups, self.time) if name is not None))

    def texts_and_ids(self, batch: pa.RecordBatch, name: str) -> TextsAndIds:
        """A struct for each event, with a null for whatever it lacks."""
        keys = {ITEM: self.column} | {f"group{number}": column for number, column in enumerate(self.groups)}
        fields = {field: _keys(batch[column], f"Column {column!r} of {name}") for field, column in keys.items()}
        if self.time is not None:
            fields[WHOLE], fields[BILLIONTHS] = split_times(batch[self.time], f"Column {self.time!r} of {name}")
        return pa.StructArray.from_arrays(list(fields.values()), list(fields)), None


def columns_for(schema: pa.Schema, config: ColumnChoice, name: str) -> Columns:
    """Those of events if there is a `group_by`, and otherwise those of texts."""
    if not config.group_by:
        return choose_columns(schema, config, name)
    if config.session_gap and not config.order_by:
        raise ConfigError("session_gap needs the events' times. Set order_by to their column.")

    def find(option: str, wanted: str, can_hold: Callable[[pa.DataType], object], needs: str) -> str:
        usable = [field.name for field in schema if can_hold(field.type)]
        if (found := find_column(schema, wanted, name)) is None:
            hint = did_you_mean(wanted, usable)
            if option == "group_by" and "," in wanted:
                hint += " For several columns, repeat the flag or give a list."
            raise InputError(f"{name} has no column {wanted!r}.{hint} {offer(usable, option)}")
        if found not in usable:
            kind = schema.field(found).type
            raise InputError(f"Column {found!r} of {name} holds {kind}, not {needs}. {offer(usable, option)}")
        return found

    groups = tuple(find("group_by", wanted, _key_type, "strings, integers or dates") for wanted in config.group_by)
    time = find("order_by", config.order_by, can_be_times, "times or numbers") if config.order_by else None
    others = [field.name for field in schema if _key_type(field.type) and field.name not in (*groups, time)]
    if config.column is None and len(others) != 1:
        raise InputError(f"group_by needs to know which column of {name} holds the items. {offer(others, 'column')}")
    item = find("column", others[0] if config.column is None else config.column, _key_type, "one item a row")
    if item in groups:
        raise ConfigError(f"{item!r} cannot be both the items and in group_by, which names their session or user.")
    ids = [groups[group_fields(config).index(field)] for field in id_fields(config)]
    key_type = known_type(_key_type(schema.field(item).type))
    id_type = known_type(_key_type(schema.field(ids[0]).type)) if len(ids) == 1 else STRING
    return EventColumns(item, ids[0], key_type, id_type, groups, time)


def _key_type(kind: pa.DataType) -> pa.DataType | None:
    if pa.types.is_dictionary(kind):
        return _key_type(kind.value_type)
    if pa.types.is_floating(kind):  # as pandas keeps integers of which some are missing
        return INTEGER
    is_printed = pa.types.is_date(kind) or pa.types.is_timestamp(kind) or pa.types.is_boolean(kind)
    return STRING if is_printed else scalar_key_type(kind)


def _keys(values: pa.Array, name: str) -> pa.Array:
    """NaN and the empty string are missing too."""
    if pa.types.is_dictionary(values.type) and scalar_key_type(values.type) is None:
        values = values.dictionary_decode()
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        is_inexact = (np.abs(numbers) > 2.0 ** (np.finfo(numbers.dtype).nmant + 1)) | (np.floor(numbers) < numbers)
        if is_inexact.any():
            raise InputError(
                f"{name} holds {numbers[is_inexact][0]}, which is no exact integer. Store ids as integers or strings. "
                "pandas needs the type Int64 for integers with gaps."
            )
        values = pa.array(numbers, from_pandas=True)
    keys = as_keys(values, _key_type(values.type), name)
    return empty_as_null(keys) if keys.type == STRING else keys
