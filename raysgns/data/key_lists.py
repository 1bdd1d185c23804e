"""A file that lists keys: one a line, or the first column of a table."""

import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.columns import INTEGER, STRING, as_keys, scalar_key_type
from raysgns.data.tables.formats import open_table
from raysgns.data.tables.table import Selection
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.listing import list_files
from raysgns.options.config import Config
from raysgns.options.reading import Reading

_WHOLE_NUMBER = r"^-?\d+$"


def read_keys(path: str, key_type: pa.DataType, config: Config) -> pa.Array:
    """A first line may be a title or a key. It is given as a key, since a title is one that no model knows."""
    (files,) = list_files([path], config.storage_options, None).groups
    parts = [pa.array([], key_type)]
    for file in files:
        texts = _texts(file, config)
        if pa.types.is_integer(key_type) and pc.match_substring_regex(texts[:1], _WHOLE_NUMBER).false_count:
            texts = texts[1:]
        try:
            parts.append(texts.cast(key_type))
        except pa.ArrowException as error:
            kind = "integer keys" if key_type == INTEGER else "keys"
            raise InputError(f"Cannot read {file.location} as a list of {kind}: {error}") from None
    return pa.concat_arrays(parts)


def _texts(file: File, reading: Reading) -> pa.Array:
    table = open_table(file, reading, lambda schema: Selection(schema.names[:1], are_keys=True))
    first_line = [name.strip() for name in table.schema.names[:1]] if table.has_header else []
    texts = [pa.array(first_line, STRING)]
    for batch in table.batches():
        values = batch.column(0) if table.has_columns else pc.ascii_trim_whitespace(batch.column(0))
        if (key_type := scalar_key_type(values.type)) is None:
            raise InputError(f"The first column of {table.name} holds {values.type}. Put the keys first.")
        texts.append(as_keys(values, key_type, table.name).cast(STRING))
    return pa.concat_arrays(texts).drop_null()
