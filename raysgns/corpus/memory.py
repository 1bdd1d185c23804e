"""Input that is already in the Python process."""

import os
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.config import Config
from raysgns.corpus.columns import DEFAULT_COLUMN, as_keys, choose_columns, is_list
from raysgns.corpus.frames import CONVERSION_ERRORS, Tables, column_as_table, frame_as_tables
from raysgns.corpus.source import CHUNK_BYTES, Chunk, MemorySource, Span, even_ranges
from raysgns.errors import InputError

NAME = "the input"
_TOKENS_A_BATCH = 100_000
_CHARACTERS_A_TOKEN = 6
_MOST_ROWS_A_BATCH = 16_384
_ROW_RULE = "Every row must be a text, or a list of strings or of 64-bit integers, and all alike"


def read_memory(data: Any, config: Config) -> Iterator[MemorySource]:
    """Reads `data` once, a chunk at a time. It may never end."""
    column = column_as_table(data)
    if column is None and (tables := frame_as_tables(data, config)) is not None:
        return table_pieces(tables, config)
    if isinstance(data, Mapping | Set | bytes) or not isinstance(data, Iterable):
        raise InputError(
            f"Cannot read a {type(data).__name__}. Give a list of paths, a table or an iterable of token lists. "
            "pyarrow.table makes a table of a dict of columns."
        )
    if config.id_column is not None:
        raise InputError("Plain rows have no id_column. Pass a table, or leave id_column out to key rows by position.")
    tables = _batches_of_rows(data, min(_TOKENS_A_BATCH, config.batch_tokens)) if column is None else [column]
    return table_pieces(tables, config.replacing(column=None))


def table_pieces(tables: Tables, config: Config, row: int = 0) -> Iterator[MemorySource]:
    """Their rows are numbered from `row`."""
    for table in tables:
        if not len(table):
            continue
        table = _without_extensions(pa.table(table))  # noqa: PLW2901
        columns = choose_columns(table.schema, config, NAME)
        for batch in table.to_batches(_MOST_ROWS_A_BATCH):
            ids = None if columns.id_column is None else _plain(batch[columns.id_column], columns.id_type)
            chunk = Chunk(Span(0, 0, row, row + len(batch)), _plain(batch[columns.column], columns.key_type), ids)
            for start, stop in even_ranges(len(chunk), chunk.texts.nbytes / CHUNK_BYTES):
                yield MemorySource(chunk.slice(start, stop), NAME, columns.key_type, columns.id_type)
            row += len(batch)


def _without_extensions(table: pa.Table) -> pa.Table:
    """Ray keeps NumPy rows of one length as tensors, which are lists underneath."""
    for place, field in enumerate(table.schema):
        if isinstance(field.type, pa.BaseExtensionType) and is_list(field.type.storage_type):
            lists = pa.chunked_array([chunk.storage for chunk in table[place].chunks], field.type.storage_type)
            table = table.set_column(place, field.name, lists)
    return table


def _plain(values: pa.Array, key_type: pa.DataType | None) -> pa.Array:
    """A slice of a dictionary or of views holds on to all of the column's strings, and would be sent with them."""
    if key_type is None:
        return values
    if not is_list(values.type):
        return as_keys(values, key_type, NAME)
    ends = np.cumsum(pc.list_value_length(values).fill_null(0).to_numpy(), dtype=np.int64)
    tokens = as_keys(values.flatten(), key_type, NAME)
    return pa.LargeListArray.from_arrays(np.concatenate([[0], ends]), tokens, mask=values.is_null())


def _batches_of_rows(rows: Iterable[Any], tokens_a_batch: int) -> Iterator[pa.Table]:
    batch: list[Any] = []
    tokens, are_texts = 0, None
    for number, row in enumerate(rows):
        if row is None:
            batch.append(None)
        else:
            is_text = isinstance(row, str | bytes)
            batch.append(row if is_text else _token_list(row, number))
            tokens += len(batch[-1]) // (_CHARACTERS_A_TOKEN if is_text else 1)
            if are_texts not in (None, is_text):  # Arrow would take a text among lists for a list of letters
                raise InputError(f"{_ROW_RULE}: row {number} mixes texts with lists.")
            are_texts = is_text
        tokens += 1
        if tokens >= tokens_a_batch:
            yield _rows_as_table(batch)
            batch, tokens = [], 0
    if batch:
        yield _rows_as_table(batch)


def _token_list(row: Any, number: int) -> list[Any]:
    """A copy, since a generator may fill the same list again for its next row."""
    if isinstance(row, list | tuple):
        return list(row)
    if isinstance(row, np.ndarray) and row.ndim:
        return list(row.tolist())
    if isinstance(row, Iterable) and not isinstance(row, Mapping | Set | np.ndarray) and not hasattr(row, "columns"):
        return list(row)
    advice = "Put paths in a list." if isinstance(row, os.PathLike) else "For records with fields, pass a table."
    raise InputError(f"{_ROW_RULE}: row {number} is a {type(row).__name__}. {advice}")


def _rows_as_table(rows: list[Any]) -> pa.Table:
    try:
        return pa.table({DEFAULT_COLUMN: pa.array(rows)})
    except CONVERSION_ERRORS as error:
        raise InputError(f"{_ROW_RULE}: {error}") from None
