"""The types and names of columns."""

import uuid
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.errors import InputError
from raysgns.options.config import Config

STRING = pa.large_string()
INTEGER = pa.int64()
DEFAULT_COLUMN = "text"
_MOST_SHOWN = 60  # characters of a value
_MOST_OFFERED = 30  # columns


class FieldError(InputError):
    """One value is at fault. Whoever has its file can say on which line it stands."""

    def __init__(self, column: str, value: object, problem: str) -> None:
        super().__init__(f"{column} holds {shown(value)}, {problem}")
        self.column = column
        self.text = str(value)[:_MOST_SHOWN]

    def __reduce__(self) -> tuple[type[InputError], tuple[str]]:
        return InputError, (str(self),)


def shown(value: object) -> str:
    """A value of any length, for a message."""
    text = repr(value[: _MOST_SHOWN + 1] if isinstance(value, str | bytes) else value)
    return text if len(text) <= _MOST_SHOWN + 2 else f"{text[:_MOST_SHOWN]}..."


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
    if _is_uuid(kind):
        return STRING
    return kind if pa.types.is_null(kind) else None


def id_key_type(kind: pa.DataType) -> pa.DataType | None:
    """Likewise for a column that is known to hold ids, items or groups, which may be of more types."""
    if pa.types.is_dictionary(kind):
        return id_key_type(kind.value_type)
    if pa.types.is_floating(kind):  # as pandas keeps integers of which some are missing
        return INTEGER
    is_printed = pa.types.is_date(kind) or pa.types.is_timestamp(kind) or pa.types.is_boolean(kind)
    return STRING if is_printed else scalar_key_type(kind)


def known_type(kind: pa.DataType | None) -> pa.DataType | None:
    """None for a column of nothing but nulls, which shows no type."""
    return None if kind == pa.null() else kind


def as_keys(values: pa.Array, key_type: pa.DataType, name: str) -> pa.Array:
    if _is_uuid(values.type):
        encoded = without_extension(values).dictionary_encode()
        printed = [str(uuid.UUID(bytes=value)) for value in encoded.dictionary.to_pylist()]
        return pa.array(printed, STRING).take(encoded.indices)
    try:
        is_dictionary = pa.types.is_dictionary(values.type)
        keys = values.dictionary.cast(key_type).take(values.indices) if is_dictionary else values.cast(key_type)
        keys.validate(full=True)  # a Parquet file can call any bytes a string
        return keys
    except pa.ArrowInvalid as error:
        advice = ". Store larger integers as strings." if key_type == INTEGER else ""
        raise InputError(
            f"{name} holds a value that is neither UTF-8 text nor a signed 64-bit integer: {error!s:.200}{advice}"
        ) from None


def without_extension(values: pa.Array) -> pa.Array:
    return values.storage if isinstance(values, pa.ExtensionArray) else values


def relisted(lists: pa.Array, values: pa.Array) -> pa.Array:
    """The same lists, with other values in place of those of `lists.flatten()`."""
    ends = np.cumsum(pc.list_value_length(lists).fill_null(0).to_numpy(), dtype=np.int64)
    return pa.LargeListArray.from_arrays(np.append(0, ends), values, mask=lists.is_null())


def leaves_of(values: pa.Array) -> list[pa.Array]:
    """The single values within lists and records, field by field."""
    if is_list(values.type):
        return leaves_of(values.flatten())
    if pa.types.is_struct(values.type):
        return [leaf for field in values.flatten() for leaf in leaves_of(field)]
    return [values]


def is_among(texts: pa.Array, words: Iterable[str]) -> pa.Array:
    return pc.is_in(texts, pa.array(words, texts.type))


def nulled(values: pa.Array, is_missing: pa.Array) -> pa.Array:
    """Not by `if_else`, which Arrow 18 gets wrong for a slice of strings."""
    if not is_missing.true_count:
        return values
    mask = is_missing.fill_null(True).to_numpy(zero_copy_only=False)
    return values.take(pa.array(np.arange(len(values)), mask=mask))


def plain_name(name: str) -> str:
    return name.strip().casefold()


def needed_columns(names: Sequence[str], config: Config | None) -> list[str]:
    """The columns that the options name or lead into, or all if one is missing."""
    if config is None:
        return list(names)
    column = config.column or config.settled_columns.column or DEFAULT_COLUMN
    found = [
        _spellings(names, wanted) or [name for name in names if plain_name(wanted).startswith(f"{plain_name(name)}.")]
        for wanted in (column, *config.named_columns)
    ]
    return [name for name in names if not all(found) or any(name in spellings for spellings in found)]


def find_column(schema: pa.Schema, wanted: str, name: str) -> str | None:
    """A column's name as the table spells it."""
    found = _spellings(schema.names, wanted)
    if len(found) > 1:
        raise InputError(f"{name} has {len(found)} columns named {wanted!r}. Rename all but one.")
    return found[0] if found else None


def offer(usable: Sequence[str], option: str) -> str:
    if not usable:
        return "No other column would do."
    more = " and others" if len(usable) > _MOST_OFFERED else ""
    return f"Set {option} to one that would do: {', '.join(map(shown, usable[:_MOST_OFFERED]))}{more}."


def _spellings(names: Sequence[str], wanted: str) -> list[str]:
    """Letter case and surrounding spaces count only to break a tie."""
    exact = [name for name in names if name == wanted]
    return exact or [name for name in names if plain_name(name) == plain_name(wanted)]


def _is_uuid(kind: pa.DataType) -> bool:
    """Some writers of Parquet mark the 16 bytes as a UUID, and others do not."""
    return bool(getattr(kind, "storage_type", kind) == pa.binary(16))
