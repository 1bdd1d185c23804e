"""Reading a table of side information as *facts*: rows of key, column and value, all as text.

So 17 in Parquet and "17" in CSV are the same. Each key also has a row of nulls, which shows one that has no feature.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.columns import (
    DEFAULT_COLUMN,
    STRING,
    find_column,
    is_list,
    offer,
    plain_name,
    scalar_key_type,
    shown,
)
from raysgns.data.fields.keys import as_text_keys, spelling_of, typed_keys
from raysgns.data.fields.lists import split_cells
from raysgns.data.key_lists import is_unnamed, key_place
from raysgns.data.tables.formats import first_line, format_of, open_table, readers
from raysgns.data.tables.frames import frame_as_tables
from raysgns.data.tables.table import Table, placing_errors
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.options.config import Config
from raysgns.options.reading import FeatureReading, Reading

log = logging.getLogger("raysgns")

_FACTS = pa.schema(dict.fromkeys(("key", "column", "value"), STRING))
_PRINTED_LIST = r"^\[(\]|['\"\d-].*\])$"
_SHARED_OPTIONS = ("encoding", "delimiter", "escape_character", "columns", "list_separator")
# A column is of no use if this share of its values have one key each. Fewer keys than this show nothing.
_NEARLY_ALL = 0.9
_FEWEST_KEYS = 20
_ROW_NUMBERS = ("index", "level_0", "rownames", "row.names", "x")  # as pandas and R name them when they must
_IN_OPTIONS = "Options for the features alone go into features_options"


def facts_of_files(files: Sequence[File], config: Config, name: str) -> pa.Table:
    folders = [set(file.location.path.split("/")[:-1]) for file in files]
    if partitions := sorted(folder for some in folders for folder in some ^ folders[0] if "=" in folder):
        raise InputError(
            f"{name} has a column in the names of its folders, such as {partitions[0]}, and not in its files. "
            "Write the features without partitions, or in Python give a table in place of the path."
        )
    facts: list[pa.Table] = []
    for file in files:
        try:
            table = open_table(file, _reading(config, file))
            _check_header(table)
            rows = table.read()
        except pa.ArrowException as error:
            raise InputError(f"Cannot read the features in {file.location}: {error!s:.200}") from None
        except InputError as error:
            raise InputError(f"{error} {_IN_OPTIONS}.") from None
        with placing_errors([table]):
            facts += _facts(rows if table.has_columns else _keys_and_words(rows, config), table.name, config)
    return _whole(facts, name)


def facts_of_frame(frame: Any, config: Config) -> pa.Table:
    name = "the table of features"
    if any(getattr(getattr(frame, "index", None), "names", ())):  # pandas, after set_index
        frame = frame.reset_index()
    if (tables := frame_as_tables(frame, None)) is None:
        raise InputError(f"features must be a path, an Arrow table or a data frame, not a {type(frame).__name__}.")
    return _whole([facts for table in tables for facts in _facts(pa.table(table), name, config)], name)


def with_key_type(facts: pa.Table, key_type: pa.DataType) -> pa.Table:
    try:
        return facts.set_column(0, "key", facts["key"].cast(key_type))
    except pa.ArrowInvalid as error:
        raise InputError(
            "The input's keys are integers, but the first column of the features holds something else: "
            f"{error!s:.200}. Put the keys first, or name their column as id_column in features_options."
        ) from None


def reading_options(files: Sequence[File], config: Config) -> set[str]:
    """The options that have a say in how these files are read."""
    formats = {format_of(file, _reading(config, file), wants_columns=True) for file in files}
    return {"list_separator", *(option for kind in formats for option in readers()[kind].options)}


def check_values_repeat(facts: pa.Table, config: Config) -> None:
    """A value that only one key has can teach nothing about another."""
    present = facts.drop_null()
    for column in present["column"].unique().to_pylist():
        own = present.filter(pc.equal(present["column"], column))
        values = own.group_by("value", use_threads=False).aggregate([("key", "count_distinct")])
        lone = values["value"].filter(pc.equal(values["key_count_distinct"], 1))
        uses = pc.sum(values["key_count_distinct"]).as_py()
        is_split = bool(_separator(config)) or uses > len(own["key"].unique())
        described = f"column {shown(column)} of the features"
        if uses >= _FEWEST_KEYS and len(lone) > _NEARLY_ALL * uses:
            problem = f"The values of {described}, such as {shown(lone[0].as_py())}, almost never repeat."
            if not is_split:
                raise InputError(
                    f"{problem} To split its cells, set features_options to "
                    """'{"list_separator": "|"}', or with a space for the words of a title. To leave the column out, """
                    """name the others there, as in '{"column": ["brand"]}'."""
                )
            log.warning("%s They tell nothing about new keys.", problem)
        elif not is_split and pc.match_substring(values["value"], "|").combine_chunks().true_count:
            log.warning("A cell of %s is one value. To split it at '|', set list_separator.", described)


def _own(config: Config) -> FeatureReading:
    return FeatureReading.of(config.features_options or {})


def _separator(config: Config) -> str | None:
    own = _own(config).reading.given()
    separator: str | None = own.get("list_separator", config.list_separator)
    return separator


def _reading(config: Config, file: File) -> Reading:
    """The input's options hold for the features too, except those that plainly describe the input alone."""
    shared = {name: getattr(config, name) for name in _SHARED_OPTIONS}
    used = {plain_name(name) for name in config.group_by or [config.column or DEFAULT_COLUMN]}
    if used <= set(map(plain_name, config.columns or ())):
        shared["columns"] = None
    own = _own(config).reading.given()
    reading = Reading(**shared | own)
    if reading.delimiter and "delimiter" not in own:
        is_delimited = "delimiter" in readers()[format_of(file, reading, wants_columns=True)].options
        if is_delimited and reading.delimiter not in first_line(file, reading):
            return reading.replacing(delimiter=None)
    return reading


def _check_header(table: Table) -> None:
    first, *others = [name.strip() for name in table.schema.names] or [""]
    is_counted = [first, *others] == list(map(str, range(len(table.schema))))  # pandas' names for want of any
    if table.has_header and re.fullmatch(r"-?\d+(\.0)?", first) and not is_counted:
        raise InputError(
            f"{table.name} starts with the key {shown(first)}, and not with a header. Set columns to the names of "
            f"""its {len(table.schema)} columns, as in --features-options '{{"columns": "item,title,genres"}}'."""
        )


def _whole(facts: list[pa.Table], name: str) -> pa.Table:
    whole = pa.concat_tables([_FACTS.empty_table(), *facts]).combine_chunks()
    if len(whole) and whole["value"].null_count == len(whole):
        raise InputError(
            f"There is no feature in {name}. It needs the keys first, and then their values. A table can have no "
            f"title above its header. Set delimiter to its separator, and columns if it has no header. "
            f"{_IN_OPTIONS}."
        )
    return whole


def _key_place(table: pa.Table, config: Config) -> int:
    """A column that has the name of a log's items holds the keys, unless it may as well hold their titles."""
    first = key_place(table, needs_values=True)
    names = list(map(plain_name, table.column_names))
    items = plain_name(config.column or config.settled_columns.column or "")
    if not (config.group_by and items and items in names):
        return first
    named = table[names.index(items)].combine_chunks()
    are_numbers = scalar_key_type(named.type) and spelling_of([typed_keys(named, "the features")]) == "numbers"
    return names.index(items) if are_numbers or names[first] in _ROW_NUMBERS else first


def _places(table: pa.Table, name: str, config: Config) -> tuple[int, list[int]]:
    """Those of the keys' column and of the features'."""
    own = _own(config)

    def place_of(wanted: str, option: str) -> int:
        if (found := find_column(table.schema, wanted, name)) is None:
            usable = [column for column in table.column_names if column]
            raise InputError(f"{name} has no column {wanted!r}. {offer(usable, f'{option} in features_options')}")
        return int(table.column_names.index(found))

    key = place_of(own.id_column, "id_column") if own.id_column else _key_place(table, config)
    named = [
        place
        for place, column in enumerate(table.column_names)
        if place != key and not is_unnamed(column) and not (place < key and plain_name(column) in _ROW_NUMBERS)
    ]
    return key, [place_of(column, "column") for column in own.column] if own.column else named


def _facts(table: pa.Table, name: str, config: Config) -> Iterator[pa.Table]:
    if not len(table):
        return
    key, places = _places(table, name, config)
    keys = _keys(table[key].combine_chunks(), f"Column {shown(table.column_names[key])} of {name}", config)
    yield pa.table([keys, *[pa.nulls(len(keys), STRING)] * 2], schema=_FACTS)
    for place in places:
        column = table.column_names[place]
        described = f"Column {shown(column)} of {name}"
        values = table[place].combine_chunks()
        if values.null_count == len(values):
            continue
        if not is_list(values.type):
            values = split_cells(_as_text(values, described), _separator(config), described)
        owners = keys
        if is_list(values.type):
            values = values.cast(pa.large_list(values.type.value_type))
            owners = keys.take(pc.list_parent_indices(values))
            values = values.flatten()
            values = _as_text(values, described) if values.null_count < len(values) else values
        if values.null_count < len(values):
            yield pa.table([owners, pa.repeat(pa.scalar(column, STRING), len(values)), values], schema=_FACTS)


def _keys(values: pa.Array, name: str, config: Config) -> pa.Array:
    if not (scalar_key_type(values.type) or _are_whole(values)):
        raise InputError(f"{name} holds {values.type!s:.80}. It must hold the keys, which are strings or integers.")
    keys = as_text_keys(values, name, config.settled_columns.keys.spelling)
    if keys.null_count:
        raise InputError(f"{name} holds the keys, and {keys.null_count:,} are missing. Take those rows out.")
    return keys


def _are_whole(values: pa.Array) -> bool:
    """pandas makes floats of integers with gaps."""
    return pa.types.is_floating(values.type) and not pc.less(pc.floor(values), values).true_count


def _as_text(values: pa.Array, name: str) -> pa.Array:
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if not (scalar_key_type(kind) or pa.types.is_boolean(kind) or pa.types.is_date(kind) or _are_whole(values)):
        raise InputError(
            f"{name} holds {kind!s:.80}, but a feature is a value that keys share. Bin measures and times into a few "
            "classes, and store those as strings or integers, or name the other columns in features_options."
        )
    texts = as_text_keys(values, name)
    if texts.null_count < len(texts) and not pc.match_substring_regex(texts, _PRINTED_LIST).false_count:
        raise InputError(f"{name} holds lists that were printed as text. Use Parquet, or write a row for each value.")
    return texts


def _keys_and_words(lines: pa.Table, config: Config) -> pa.Table:
    """A line of plain text is a key, and then the words that are its features."""
    if not len(lines):
        return lines
    texts = lines[0].combine_chunks()
    words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(texts))
    separator = _separator(config)
    if separator and pc.match_substring(texts, separator).true_count > len(texts) / 2:
        words = split_cells(texts, separator, "the features")
        words = words.filter(pc.greater(pc.list_value_length(words), 0))
    return pa.table({"key": pc.list_element(words, 0), DEFAULT_COLUMN: pc.list_slice(words, 1)})
