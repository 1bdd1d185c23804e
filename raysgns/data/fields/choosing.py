"""Which fields of a table the options ask for."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from raysgns.data.columns import (
    DEFAULT_COLUMN,
    INTEGER,
    find_column,
    id_key_type,
    is_list,
    offer,
    plain_name,
    scalar_key_type,
)
from raysgns.data.events.columns import id_places
from raysgns.data.fields.paths import Fields
from raysgns.data.fields.times import can_be_times
from raysgns.errors import ConfigError, InputError, did_you_mean
from raysgns.options.reading import ColumnChoice

_IF_EVENTS = "If each row is one event, set group_by to the column of its session or user."

CanHold = Callable[[pa.DataType], object]


@dataclass(frozen=True)
class Columns:
    """As one table spells them."""

    column: str  # of texts, token lists or items
    id_column: str | None
    groups: tuple[str, ...] = ()
    times: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        named = (self.column, self.id_column, *self.groups, *self.times)
        return list(dict.fromkeys(name for name in named if name is not None))


def choose_columns(fields: Fields, config: ColumnChoice) -> Columns:
    """Finds and checks them. With no `column`, it takes the one that `default_column` gives."""
    if config.session_gap and config.group_by and not config.order_by:
        raise ConfigError("session_gap needs the events' times. Set order_by to their column.")
    return _of_events(fields, config) if config.group_by else _of_texts(fields, config)


def candidates(fields: Fields, config: ColumnChoice) -> list[str]:
    """The columns that could be trained on without being named. A path or a partition must be named."""
    taken = {plain_name(name) for name in config.named_columns}
    can_hold = id_key_type if config.group_by else _is_text
    usable = [field for field in fields.columns if can_hold(field.type) and plain_name(field.name) not in taken]
    return [field.name for field in usable if field.type != pa.null()] or [field.name for field in usable]


def default_column(fields: Fields, config: ColumnChoice) -> str | None:
    if not config.group_by and (named := find_column(fields.columns, DEFAULT_COLUMN, fields.name)):
        return named
    usable = candidates(fields, config)
    return usable[0] if len(usable) == 1 else None


def _is_text(kind: pa.DataType) -> bool:
    if is_list(kind):
        return scalar_key_type(kind.value_type) is not None
    return scalar_key_type(kind) not in (None, INTEGER)  # one integer a row has no context


def _of_texts(fields: Fields, config: ColumnChoice) -> Columns:
    wanted = config.column or default_column(fields, config) or DEFAULT_COLUMN
    id_column = None
    if config.id_column is not None:
        usable = [field.name for field in fields.schema if scalar_key_type(field.type) is not None]
        usable = [name for name in usable if plain_name(name) != plain_name(wanted)]
        id_column = _found(fields, config.id_column, usable, "id_column")
        if not id_key_type(kind := fields.type_of(id_column)):
            raise InputError(
                f"Column {id_column!r} of {fields.name} holds {kind!s:.80}. Ids must be strings or integers, so cast "
                f"it to one of those. {offer(usable, 'id_column')}"
            )
    usable = [field.name for field in fields.schema if _is_text(field.type) and field.name != id_column]
    usable = [name for name in usable if fields.schema.types[fields.schema.names.index(name)] != pa.null()] or usable
    column = _found(fields, wanted, usable, "column", "" if usable else f" {_IF_EVENTS}")
    kind = fields.type_of(column)
    # pandas makes floats of a list of ids with a gap. Unless the column is named, such a list is taken for a vector.
    if not (_is_text(kind) or (config.column and is_list(kind) and pa.types.is_floating(kind.value_type))):
        raise InputError(
            f"Column {column!r} of {fields.name} holds {kind!s:.80}, not text or lists of tokens. "
            f"{offer(usable, 'column')} {_IF_EVENTS}"
        )
    return Columns(column, id_column)


def _of_events(fields: Fields, config: ColumnChoice) -> Columns:
    def find(option: str, wanted: str, can_hold: CanHold, needs: str) -> str:
        usable = [field.name for field in fields.schema if can_hold(_type_of_one(fields, field))]
        advice = " For several columns, repeat the flag or give a list." if option != "column" and "," in wanted else ""
        if (found := _found(fields, wanted, usable, option, advice)) not in usable:
            kind = fields.type_of(found)
            raise InputError(
                f"Column {found!r} of {fields.name} holds {kind!s:.80}, not {needs}. {offer(usable, option)}"
            )
        return found

    groups = tuple(find("group_by", name, id_key_type, "strings, integers or dates") for name in config.group_by or ())
    times = tuple(find("order_by", name, can_be_times, "times or numbers") for name in config.order_by or ())
    if (wanted := config.column or default_column(fields, config)) is None:
        usable = [field.name for field in fields.schema if id_key_type(_type_of_one(fields, field))]
        usable = [name for name in usable if name not in (*groups, *times)]
        raise InputError(
            f"group_by needs to know which column of {fields.name} holds the items. {offer(usable, 'column')}"
        )
    item = find("column", wanted, id_key_type, "one item a row")
    if item in groups:
        raise ConfigError(f"{item!r} cannot be both the items and in group_by, which names their session or user.")
    return Columns(item, groups[id_places(config)[0]], groups, times)


def _type_of_one(fields: Fields, field: pa.Field) -> pa.DataType:
    """Each record of a list is an event of its own."""
    return field.type.value_type if fields.is_nested(field.name) and is_list(field.type) else field.type


def _found(fields: Fields, wanted: str, usable: list[str], option: str, advice: str = "") -> str:
    if (found := find_column(fields.schema, wanted, fields.name)) is None:
        hint = did_you_mean(wanted, usable)
        raise InputError(f"{fields.name} has no column {wanted!r}.{hint} {offer(usable, option)}{advice}")
    return found
