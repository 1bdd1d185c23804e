"""Reading a table of side information as *facts*: rows of key, column and value, all as text.

So 17 in Parquet and "17" in CSV are the same. Each key also has a row of nulls, which shows one that has no feature.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.columns import DEFAULT_COLUMN, STRING, as_keys, empty_as_null, is_list, scalar_key_type
from raysgns.data.tables.formats import format_of, open_table, readers
from raysgns.data.tables.frames import frame_as_tables
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.options.reading import Reading

_FACTS = pa.schema(dict.fromkeys(("key", "column", "value"), STRING))
_PRINTED_LIST = r"^\[(\]|['\"\d-].*\])$"


def facts_of_files(files: Sequence[File], reading: Reading, name: str) -> pa.Table:
    folders = [set(file.location.path.split("/")[:-1]) for file in files]
    if partitions := sorted(folder for some in folders for folder in some ^ folders[0] if "=" in folder):
        raise InputError(
            f"{name} has a column in the names of its folders, such as {partitions[0]}, and not in its files. "
            "Write the features without partitions, or in Python give a table in place of the path."
        )
    facts: list[pa.Table] = []
    for file in files:
        table = open_table(file, reading)
        try:
            rows = table.read()
            facts += _facts(rows if table.has_columns else _keys_and_words(rows), table.name)
        except pa.ArrowException as error:
            raise InputError(f"Cannot read the features in {file.location}: {error}") from None
    return _whole(facts, name)


def facts_of_frame(frame: Any) -> pa.Table:
    name = "the table of features"
    if any(getattr(getattr(frame, "index", None), "names", ())):  # pandas, after set_index
        frame = frame.reset_index()
    if (tables := frame_as_tables(frame, None)) is None:
        raise InputError(f"features must be a path, an Arrow table or a data frame, not a {type(frame).__name__}.")
    return _whole([facts for table in tables for facts in _facts(pa.table(table), name)], name)


def with_key_type(facts: pa.Table, key_type: pa.DataType) -> pa.Table:
    try:
        return facts.set_column(0, "key", facts["key"].cast(key_type))
    except pa.ArrowInvalid as error:
        raise InputError(
            f"The input's keys are integers, but the first column of the features holds something else: {error}. "
            "Put the keys first."
        ) from None


def reading_options(files: Sequence[File]) -> set[str]:
    """The options that have a say in how these files are read."""
    return {option for file in files for option in readers()[format_of(file)].options}


def _whole(facts: list[pa.Table], name: str) -> pa.Table:
    whole = pa.concat_tables([_FACTS.empty_table(), *facts]).combine_chunks()
    if len(whole) and whole["value"].null_count == len(whole):
        raise InputError(
            f"There is no feature in {name}. It needs the keys first, and then their values. "
            "A file's name must tell its format, as in items.csv, and delimiter its separator."
        )
    return whole


def _facts(table: pa.Table, name: str) -> Iterator[pa.Table]:
    if not len(table):
        return
    keys = table[0].combine_chunks()
    first = f"The first column of {name}, {table.column_names[0]!r},"
    if keys.null_count:
        raise InputError(f"{first} holds the keys, and {keys.null_count:,} are missing. Take those rows out.")
    if (key_type := scalar_key_type(keys.type)) is None:
        raise InputError(f"{first} holds {keys.type}. It must hold the keys, which are strings or integers.")
    keys = as_keys(keys, key_type, name).cast(STRING)
    yield pa.table([keys, *[pa.nulls(len(keys), STRING)] * 2], schema=_FACTS)
    for column, cells in zip(table.column_names[1:], table.columns[1:], strict=True):
        values = cells.combine_chunks()
        owners = keys
        if is_list(values.type):
            values = values.cast(pa.large_list(values.type.value_type))
            owners = keys.take(pc.list_parent_indices(values))
            values = values.flatten()
        if values.null_count < len(values):
            values = _as_text(values, f"Column {column!r} of {name}")
            yield pa.table([owners, pa.repeat(pa.scalar(column, STRING), len(values)), values], schema=_FACTS)


def _as_text(values: pa.Array, name: str) -> pa.Array:
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if not (scalar_key_type(kind) or pa.types.is_boolean(kind) or pa.types.is_date(kind)):
        raise InputError(
            f"{name} holds {kind}, but a feature is a value that keys share. Bin measures and times into a few "
            "classes, and store those as strings or integers. pandas needs the type Int64 for integers with gaps."
        )
    texts = as_keys(values, STRING, name)
    if not pc.match_substring_regex(texts, _PRINTED_LIST).false_count:
        raise InputError(f"{name} holds lists that were printed as text. Use Parquet, or write a row for each value.")
    return empty_as_null(texts)


def _keys_and_words(lines: pa.Table) -> pa.Table:
    """A line of plain text is a key, and then the words that are its features."""
    if not len(lines):
        return lines
    words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines[0]))
    return pa.table({"key": pc.list_element(words, 0), DEFAULT_COLUMN: pc.list_slice(words, 1)})
