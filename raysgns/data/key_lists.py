"""A file that lists keys: one a line, or the first named column of a table."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.columns import INTEGER, STRING, id_key_type, scalar_key_type
from raysgns.data.fields.keys import as_text_keys, spelling_of, typed_keys
from raysgns.data.tables.formats import open_table
from raysgns.data.tables.table import Projection, Table, placing_errors
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.listing import list_files
from raysgns.options.config import Config

_WHOLE_NUMBER = r"^-?\d+$"
_ROW_NUMBER = r"^\d+(\.\d+)?$"  # R adds a fraction to a row that was drawn twice
# No name, or the one that pandas, Polars, Spark or R gives to a column with none when it reads a file.
_UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__|_duplicated_\d+")


def is_unnamed(column: str) -> bool:
    return bool(_UNNAMED.fullmatch(column.strip()))


def key_place(table: pa.Table, needs_values: bool = False) -> int:
    """pandas and R write the numbers of the rows first, under no name. Such a column holds the keys only if it must."""
    named = [place for place, column in enumerate(table.column_names) if not is_unnamed(column)]
    if len(named) <= needs_values or not named[0]:
        return 0
    are_names = (
        scalar_key_type(table[0].type) == STRING
        and pc.match_substring_regex(table[0].combine_chunks().cast(STRING), _ROW_NUMBER).false_count
    )
    return 0 if are_names else named[0]


def read_keys(path: str, key_type: pa.DataType, config: Config) -> pa.Array:
    """A first line may be a title or a key. It is given as a key, since a title is one that no model knows."""
    (files,) = list_files([path], config.storage_options, None).groups
    parts = [pa.array([], key_type)]
    for file in files:
        written, texts = _texts(file, config)
        if key_type == STRING:  # the model may have "1.0" or "NA" as a name
            parts.append(written.filter(pc.invert(pc.is_in(written, texts))))
        if pa.types.is_integer(key_type) and pc.match_substring_regex(texts[:1], _WHOLE_NUMBER).false_count:
            texts = texts[1:]
        try:
            parts.append(texts.cast(key_type))
        except pa.ArrowException as error:
            kind = "integer keys" if key_type == INTEGER else "keys"
            raise InputError(f"Cannot read {file.location} as a list of {kind}: {error!s:.200}") from None
    return pa.concat_arrays(parts)


def _up_to_the_first_name(table: Table) -> Projection:
    count = next((place + 1 for place, name in enumerate(table.schema.names) if not is_unnamed(name)), 1)
    names = table.schema.names[:count]
    return Projection.of(names if table.has_header else names[-1:], are_keys=True)


def _texts(file: File, config: Config) -> tuple[pa.Array, pa.Array]:
    """The keys as they are written, and as training would read them."""
    table = open_table(file, config, _up_to_the_first_name)
    rows = table.read()
    place = key_place(rows) if len(rows) else 0
    first_line = [name.strip() for name in table.schema.names[:1] if table.has_header and not is_unnamed(name)]
    texts = pa.array([], STRING)
    name = f"The column of keys of {table.name}"
    with placing_errors([table]):
        if len(rows):
            values = rows[place].combine_chunks()
            if id_key_type(values.type) is None:
                raise InputError(f"The first column of {table.name} holds {values.type!s:.80}. Put the keys first.")
            texts = typed_keys(values if table.has_columns else pc.ascii_trim_whitespace(values), name).cast(STRING)
        # A title is no sign of what the keys below it are.
        spelling = spelling_of([texts if first_line else texts[1:]])
        written = pa.concat_arrays([pa.array(first_line, STRING), texts]).drop_null()
        return written, as_text_keys(written, name, spelling).drop_null()
