"""Reading a table of side information as *facts*: rows of key, column and value, all as text.

So 17 in Parquet and "17" in CSV are the same. Each key also has a row of nulls, which shows one that has no feature.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

from raysgns.data.columns import DEFAULT_COLUMN, STRING, Columns, as_keys, empty_as_null, is_list, scalar_key_type
from raysgns.data.tables.delimited import CsvSource, TsvSource, without_padding
from raysgns.data.tables.frames import Tables, frame_as_tables
from raysgns.data.tables.opening import format_of
from raysgns.data.tables.text import lines_of
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.text_file import TextFile
from raysgns.options.config import Config

_FACTS = pa.schema(dict.fromkeys(("key", "column", "value"), STRING))
_PRINTED_LIST = r"^\[(\]|['\"\d-].*\])$"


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
            for table in TABLE_READERS[format_of(file)](file, config):
                facts += _facts(table, str(file.location))
        except pa.ArrowException as error:
            raise InputError(f"Cannot read the features in {file.location}: {error}") from None
    return _whole(facts, name)


def facts_of_frame(frame: Any) -> pa.Table:
    name = "the table of features"
    if any(getattr(getattr(frame, "index", None), "names", ())):  # pandas, after set_index
        frame = frame.reset_index()
    if (tables := frame_as_tables(frame, Config(column="\0"))) is None:  # for want of that column, it gives them all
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
    formats = set(map(format_of, files))
    delimited = {"delimiter", "escape_character"} if formats & {"csv", "tsv"} else set()
    return delimited | ({"encoding"} if formats - {"parquet"} else set())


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
    keys, first = table[0].combine_chunks(), f"The first column of {name}, {table.column_names[0]!r},"
    if keys.null_count:
        raise InputError(f"{first} holds the keys, and {keys.null_count:,} are missing. Take those rows out.")
    if (key_type := scalar_key_type(keys.type)) is None:
        raise InputError(f"{first} holds {keys.type}. It must hold the keys, which are strings or integers.")
    keys = as_keys(keys, key_type, name).cast(STRING)
    yield pa.table([keys, *[pa.nulls(len(keys), STRING)] * 2], schema=_FACTS)
    for column, cells in zip(table.column_names[1:], table.columns[1:], strict=True):
        values, owners = cells.combine_chunks(), keys
        if is_list(values.type):
            values = values.cast(pa.large_list(values.type.value_type))
            values, owners = values.flatten(), keys.take(pc.list_parent_indices(values))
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


class _Csv(CsvSource):
    """All of a file's columns, where training wants one."""

    def _choose(self, config: Config) -> Columns:
        return Columns(self._names[0], None, STRING, None)

    def check_first_rows(self, config: Config) -> None:
        """No column is text to train on."""

    def tables(self) -> Tables:
        names = [name.strip() for name in self._names]
        return (pa.table(without_padding(fields), names) for fields in self.fields(self.text.blocks()))


class _Tsv(_Csv, TsvSource):
    pass


def _parquet(file: File, config: Config) -> Tables:
    with file.open() as stream:
        table = pq.ParquetFile(stream, pre_buffer=False, page_checksum_verification=True).read(use_threads=False)
    # pandas writes its index last. One that has a name is the key, as in a data frame.
    index = [name for name in (table.schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)]
    named = [name for name in index if not name.startswith("__index_level_")]
    return [table.select(named + [name for name in table.column_names if name not in index])]


def _json_lines(file: File, config: Config) -> Tables:
    content = pa.scalar("".join(TextFile(file, config.encoding).blocks()).strip(), STRING).as_buffer()
    if not content:
        return []

    def read(schema: pa.Schema | None) -> pa.Table:
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=min(len(content) + 1, 1 << 30))
        return pyarrow.json.read_json(pa.BufferReader(content), reading, pyarrow.json.ParseOptions(schema))

    # Arrow takes "2024-01-01" for a time.
    table, texts = read(None), {pa.timestamp("s"): STRING, pa.list_(pa.timestamp("s")): pa.list_(STRING)}
    schema = pa.schema((field.name, texts.get(field.type, field.type)) for field in table.schema)
    return [table if schema == table.schema else read(schema)]


def _text(file: File, config: Config) -> Tables:
    for block in TextFile(file, config.encoding).blocks():
        words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines_of(block)))
        if len(words):
            yield pa.table({"key": pc.list_element(words, 0), DEFAULT_COLUMN: pc.list_slice(words, 1)})


TABLE_READERS: dict[str, Callable[[File, Config], Tables]] = {
    "parquet": _parquet,
    "text": _text,
    "jsonl": _json_lines,
    "csv": lambda file, config: _Csv(file, config).tables(),
    "tsv": lambda file, config: _Tsv(file, config).tables(),
}
