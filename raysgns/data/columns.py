"""Which columns can be trained on, and which of a table's to use."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.errors import InputError, did_you_mean
from raysgns.options.reading import ColumnChoice

STRING = pa.large_string()
INTEGER = pa.int64()
DEFAULT_COLUMN = "text"
_IF_EVENTS = "If each row is one event, set group_by to the column of its session or user."

TextsAndIds = tuple[pa.Array, pa.Array | None]


@dataclass(frozen=True)
class Columns:
    column: str
    id_column: str | None
    key_type: pa.DataType | None  # None for a column of nothing but nulls
    id_type: pa.DataType | None
    are_events = False

    @property
    def names(self) -> list[str]:
        """Those that have to be read."""
        return list(dict.fromkeys(name for name in (self.column, self.id_column) if name is not None))

    def texts_and_ids(self, batch: pa.RecordBatch, name: str) -> TextsAndIds:
        """From a part of the table called `name`."""
        return batch[self.column], None if self.id_column is None else batch[self.id_column]


def is_list(kind: pa.DataType) -> bool:
    return isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def scalar_key_type(kind: pa.DataType) -> pa.DataType | None:
    """The type that values of this kind have as keys; the null type for nulls; None if they cannot be keys."""
    if pa.types.is_dictionary(kind):
        return scalar_key_type(kind.value_type)
    if pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0):  # as warehouses write integers
        return INTEGER
    if kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view()):
        return STRING
    return kind if pa.types.is_null(kind) else None


def known_type(kind: pa.DataType | None) -> pa.DataType | None:
    """None for a column of nothing but nulls, which shows no type."""
    return None if kind == pa.null() else kind


def as_keys(values: pa.Array, key_type: pa.DataType, name: str) -> pa.Array:
    try:
        is_dictionary = pa.types.is_dictionary(values.type)
        keys = values.dictionary.cast(key_type).take(values.indices) if is_dictionary else values.cast(key_type)
        keys.validate(full=True)  # a Parquet file can call any bytes a string
        return keys
    except pa.ArrowInvalid as error:
        advice = ". Store larger integers as strings." if key_type == INTEGER else ""
        raise InputError(
            f"{name} holds a value that is neither UTF-8 text nor a signed 64-bit integer: {error}{advice}"
        ) from None


def empty_as_null(texts: pa.Array) -> pa.Array:
    """Not by `if_else`, which Arrow 18 gets wrong for a slice of strings."""
    is_empty = pc.equal(texts, "")
    if not is_empty.true_count:
        return texts
    return texts.take(pa.array(np.arange(len(texts)), mask=is_empty.fill_null(True).to_numpy(zero_copy_only=False)))


def _token_type(kind: pa.DataType) -> pa.DataType | None:
    if is_list(kind):
        return scalar_key_type(kind.value_type)
    found = scalar_key_type(kind)
    return None if found == INTEGER else found  # one integer a row has no context


def _spellings(names: Sequence[str], wanted: str) -> list[str]:
    """Letter case and surrounding spaces count only to break a tie."""
    return [name for name in names if name == wanted] or [
        name for name in names if name.strip().casefold() == wanted.strip().casefold()
    ]


def needed_columns(names: Sequence[str], config: ColumnChoice | None) -> list[str]:
    """The columns that `choose_columns` has to see: those that the options name, or all if one is missing."""
    if config is None:
        return list(names)
    wanted = [DEFAULT_COLUMN if config.column is None else config.column, config.id_column]
    wanted += [*config.group_by, config.order_by] if config.group_by else []
    found = [_spellings(names, name) for name in wanted if name is not None]
    return [name for name in names if not all(found) or any(name in spellings for spellings in found)]


def find_column(schema: pa.Schema, wanted: str, name: str) -> str | None:
    """A column's name as the table spells it."""
    found = _spellings(schema.names, wanted)
    if len(found) > 1:
        raise InputError(f"{name} has {len(found)} columns named {wanted!r}. Rename all but one.")
    return found[0] if found else None


def offer(usable: list[str], option: str) -> str:
    if not usable:
        return "No other column would do."
    return f"Set {option} to one that would do: {', '.join(map(repr, usable))}."


def choose_columns(schema: pa.Schema, config: ColumnChoice, name: str) -> Columns:
    """Finds and checks the columns that the options ask for, in the table called `name`."""
    id_column = id_type = None
    wanted = DEFAULT_COLUMN if config.column is None else config.column
    if config.id_column is not None:
        usable = [field.name for field in schema if scalar_key_type(field.type) is not None]
        usable = [column for column in usable if not _spellings([column], wanted)]
        id_column = find_column(schema, config.id_column, name)
        if id_column is None:
            hint = did_you_mean(config.id_column, usable)
            raise InputError(f"{name} has no column {config.id_column!r}.{hint} {offer(usable, 'id_column')}")
        if (id_type := scalar_key_type(schema.field(id_column).type)) is None:
            kind = schema.field(id_column).type
            raise InputError(
                f"Column {id_column!r} of {name} holds {kind}. Ids must be strings or integers, so cast it to one of "
                f"those. {offer(usable, 'id_column')}"
            )

    usable = [field.name for field in schema if _token_type(field.type) is not None and field.name != id_column]
    usable = [column for column in usable if schema.types[schema.names.index(column)] != pa.null()] or usable
    column = find_column(schema, wanted, name)
    if column is None and config.column is None and len(usable) == 1:
        column = usable[0]
    if column is None:
        hint = "" if usable else f" {_IF_EVENTS}"
        raise InputError(
            f"{name} has no column {wanted!r}.{did_you_mean(wanted, usable)} {offer(usable, 'column')}{hint}"
        )
    if (key_type := _token_type(schema.field(column).type)) is None:
        kind = schema.field(column).type
        raise InputError(
            f"Column {column!r} of {name} holds {kind}, not text or lists of tokens. {offer(usable, 'column')} "
            + _IF_EVENTS
        )
    return Columns(column, id_column, known_type(key_type), known_type(id_type))
