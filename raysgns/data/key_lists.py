"""A file that lists keys: one a line, or the first column of a table."""

import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.columns import INTEGER, STRING, as_keys, scalar_key_type
from raysgns.data.features import TABLE_READERS
from raysgns.data.tables.opening import format_of
from raysgns.data.tables.text import lines_of
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.listing import list_files
from raysgns.files.text_file import TextFile
from raysgns.options.config import Config

_WHOLE_NUMBER = r"^-?\d+$"


def read_keys(path: str, key_type: pa.DataType, config: Config) -> pa.Array:
    """A first line may be a title or a key. It is given as a key, since a title is one that no model knows."""
    (files,) = list_files([path], config.storage_options, None).groups
    parts = [pa.array([], key_type)]
    for file in files:
        try:
            texts = pa.concat_arrays([pa.array([], STRING), *_texts(file, config)]).drop_null()
            if pa.types.is_integer(key_type) and pc.match_substring_regex(texts[:1], _WHOLE_NUMBER).false_count:
                texts = texts[1:]
            parts.append(texts.cast(key_type))
        except pa.ArrowException as error:
            kind = "integer keys" if key_type == INTEGER else "keys"
            raise InputError(f"Cannot read {file.location} as a list of {kind}: {error}") from None
    return pa.concat_arrays(parts)


def _texts(file: File, config: Config) -> list[pa.Array]:
    if (format := format_of(file)) == "text":
        lines = (pc.ascii_trim_whitespace(lines_of(block)) for block in TextFile(file, config.encoding).blocks())
        return [some.filter(pc.not_equal(some, "")).cast(STRING) for some in lines]
    texts: list[pa.Array] = []
    for table in TABLE_READERS[format](file, config):
        if not texts and format in ("csv", "tsv"):
            texts.append(pa.array(table.column_names[:1], STRING))
        if len(table):
            if (key_type := scalar_key_type(table[0].type)) is None:
                raise InputError(f"The first column of {file.location} holds {table[0].type}. Put the keys first.")
            texts.append(as_keys(table[0].combine_chunks(), key_type, str(file.location)).cast(STRING))
    return texts
