"""Input that is already in the Python process."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from raysgns.config import Config
from raysgns.corpus.columns import choose_columns
from raysgns.corpus.source import CHUNK_BYTES, Chunk, MemorySource, Span, even_ranges
from raysgns.errors import InputError

NAME = "the input"
_TOKENS_A_BATCH = 100_000


def _rows_as_table(rows: list[Any]) -> pa.Table:
    try:
        return pa.table({"text": pa.array(rows)})
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise InputError(
            f"Every row must be a text, or a list of strings or of 64-bit integers, and all alike: {error}"
        ) from None


def _batches_of_rows(rows: Iterable[Any], tokens_a_batch: int) -> Iterator[pa.Table]:
    batch, tokens = [], 0
    for row in rows:
        batch.append(row)
        tokens += 1 + (len(row) // 6 if isinstance(row, str) else len(row) if hasattr(row, "__len__") else 0)
        if tokens >= tokens_a_batch:
            yield _rows_as_table(batch)
            batch, tokens = [], 0
    if batch:
        yield _rows_as_table(batch)


def read_memory(data: Any, config: Config) -> Iterator[MemorySource]:
    """Reads `data` once, a chunk at a time. It may never end."""
    if isinstance(data, pa.Table):
        tables: Iterable[pa.Table] = [data]
    elif isinstance(data, Iterable):
        if config.id_column is not None:
            raise InputError(
                "Plain rows have no id_column. Pass a table, or leave id_column out to key rows by position."
            )
        tables = _batches_of_rows(data, min(_TOKENS_A_BATCH, config.batch_tokens))
        config = config.replacing(column=None)
    else:
        raise InputError(f"Cannot train on a {type(data).__name__}. Give paths, a table or an iterable of token lists.")
    row = 0
    for batch in itertools.chain.from_iterable(table.to_batches() for table in tables):
        columns = choose_columns(batch.schema, config, NAME)
        ids = None if columns.id_column is None else batch[columns.id_column]
        chunk = Chunk(Span(0, 0, row, row + len(batch)), batch[columns.column], ids)
        for start, stop in even_ranges(len(chunk), chunk.texts.nbytes / CHUNK_BYTES):
            yield MemorySource(chunk.slice(start, stop), NAME, columns.key_type, columns.id_type)
        row += len(batch)
