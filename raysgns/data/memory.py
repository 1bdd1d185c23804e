"""Input that is already in the Python process."""

import bisect
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.columns import DEFAULT_COLUMN, STRING, as_keys, is_list, leaves_of, plain_name, relisted
from raysgns.data.fields.choosing import candidates, choose_columns
from raysgns.data.fields.keys import typed_keys
from raysgns.data.fields.layout import Layout
from raysgns.data.fields.paths import Fields
from raysgns.data.fields.settling import Witness, needs_sample, settle
from raysgns.data.printed_lists import check_not_printed
from raysgns.data.source import CHUNK_BYTES, Chunk, MemorySource, Span, even_ranges
from raysgns.data.splits import estimate_tokens_of
from raysgns.data.tables.frames import Tables, column_as_table, frame_as_tables, records_as_tables
from raysgns.data.tables.values import CONVERSION_ERRORS, as_array
from raysgns.errors import InputError
from raysgns.options.config import Config

NAME = "the input"
_TOKENS_A_BATCH = 100_000
_MOST_ROWS_A_BATCH = 16_384
_SAMPLE_ROWS = 65_536
_TAGS = "tags"
_NO_IDS = "Plain rows have no id_column. Pass a table, or leave id_column out to key rows by position."
_ROW_RULE = "Every row must be a text, or a list of strings or of 64-bit integers, and all alike"


def read_memory(data: Any, config: Config, pull: Callable[[Any], Iterator[Any]] = iter) -> Iterator[MemorySource]:
    """Reads `data` once, a chunk at a time. It may never end. Its rows or tables are taken through `pull`."""
    column = column_as_table(data)
    if column is None and (tables := frame_as_tables(data, config)) is not None:
        return table_pieces(pull(tables), config)
    if isinstance(data, Mapping | Set | bytes) or not isinstance(data, Iterable):
        raise InputError(
            f"Cannot read a {type(data).__name__}. Give a list of paths, a table or an iterable of token lists. "
            "pyarrow.table makes a table of a dict of columns."
        )
    if config.group_by:
        return table_pieces(records_as_tables(iter(data), config), config)
    if column is not None and config.id_column is not None:
        raise InputError(_NO_IDS)
    return _unnamed(
        _row_pieces(pull(data), config) if column is None else table_pieces([column], config.replacing(column=None))
    )


def _unnamed(pieces: Iterator[MemorySource]) -> Iterator[MemorySource]:
    for piece in pieces:
        piece.options -= {"column"}
        yield piece


def _row_pieces(rows: Iterator[Any], config: Config) -> Iterator[MemorySource]:
    first = list(itertools.islice(rows, 1))
    has_ids = bool(first) and _is_tagged(first[0]) and config.has_documents
    if config.id_column is not None and not has_ids:
        raise InputError(_NO_IDS)
    tables = _batches_of_rows(itertools.chain(first, rows), config.batch_tokens, has_ids)
    yield from table_pieces(tables, config.replacing(column=None, id_column=_TAGS if has_ids else None))


def table_pieces(tables: Tables, config: Config, row: int = 0) -> Iterator[MemorySource]:
    """Their rows are numbered from `row`. The first table settles the columns, and the others agree with it."""
    layout = None
    for given in tables:
        if not len(given):
            continue
        table = _without_extensions(pa.table(given))
        layout = _layout(table, layout, config)
        for batch in table.to_batches(_MOST_ROWS_A_BATCH):
            texts, ids = layout.texts_and_ids(batch)
            if not row and len(batch) > 1:  # one text, as given to infer, shows too little
                check_not_printed(texts, config.tokenizer, NAME.capitalize())
            texts = texts if layout.columns.groups else _plain(texts, layout.key_type)
            chunk = Chunk(Span(0, 0, row, row + len(batch)), texts, ids)
            for start, stop in even_ranges(len(chunk), chunk.texts.nbytes / CHUNK_BYTES):
                piece = MemorySource(chunk.slice(start, stop), NAME, layout.key_type, layout.id_type)
                piece.settled = layout.rules.settled
                if not layout.has_cells_to_split:
                    piece.options -= {"list_separator"}
                yield piece
            row += len(batch)


def _layout(table: pa.Table, before: Layout | None, config: Config) -> Layout:
    wanted = [name for name in (before.columns.column if before else config.column, *config.named_columns) if name]
    fields = Fields(table.schema, NAME, wanted)
    if before:
        if before.fields.schema == fields.schema and before.key_type:
            return before
        lacking = {name: pa.scalar(None) for name in wanted if not fields.has(name)}
        fields = Fields(table.schema, NAME, wanted, lacking)
        config = config.replacing(settled_columns=before.rules.settled, column=before.columns.column)
    settled = config.settled_columns
    trained = settled.column if settled.column in set(map(plain_name, candidates(fields, config))) else None
    columns = choose_columns(fields, config.replacing(column=config.column or trained))
    (sample,) = (
        table.slice(0, _SAMPLE_ROWS).combine_chunks().to_batches() if needs_sample(fields, columns, config) else [None]
    )
    oversized = {
        name
        for name in columns.names
        if _may_be_oversized(fields.type_of(name))
        for batch in table.to_batches()
        if typed_keys(leaves_of(fields.values(batch, name))[0], NAME).type == STRING
    }
    return Layout(fields, columns, settle([Witness(fields, columns, sample, frozenset(oversized))], config))


def _may_be_oversized(kind: pa.DataType) -> bool:
    inner = kind.value_type if is_list(kind) else kind
    return bool(inner == pa.uint64() or (pa.types.is_decimal(inner) and not inner.scale))


def _without_extensions(table: pa.Table) -> pa.Table:
    """Ray keeps NumPy rows as tensors. Those are lists underneath, beside their shapes if those differ."""
    for place, field in enumerate(table.schema):
        if isinstance(field.type, pa.BaseExtensionType):
            stored = pa.chunked_array([chunk.storage for chunk in table[place].chunks], field.type.storage_type)
            if pa.types.is_struct(stored.type) and stored.type.names == ["data", "shape"]:
                stored = pc.struct_field(stored, "data")
            if is_list(stored.type):
                table = table.set_column(place, field.name, stored)
    return table


def _plain(values: pa.Array, key_type: pa.DataType | None) -> pa.Array:
    """A slice of a dictionary or of views holds on to all of the column's strings, and would be sent with them."""
    if key_type is None:
        return values
    if not is_list(values.type):
        return as_keys(values, key_type, NAME)
    return relisted(values, as_keys(values.flatten(), key_type, NAME))


def _batches_of_rows(rows: Iterable[Any], batch_tokens: int, has_ids: bool) -> Iterator[pa.Table]:
    """A table ends where a mini-batch does, so that no row is taken from a stream before it is needed."""
    batch: list[Any] = []
    ids: list[Any] = []
    tokens = 0
    room = batch_tokens
    are_texts = None
    for number, given in enumerate(rows):
        try:
            row = given.words if _is_tagged(given) else given
            is_text = isinstance(row, str | bytes)
            if row is not None:
                row = row if is_text else _token_list(row, number)
                if are_texts not in (None, is_text):  # Arrow would take a text among lists for a list of letters
                    raise InputError(f"{_ROW_RULE}: row {number} mixes texts with lists.")
                are_texts = is_text
            if has_ids:
                ids.append(_only_tag(given, number))
        except InputError:
            yield from _rows_as_tables(batch, ids)  # a stream cannot give them again
            raise
        batch.append(row)
        size = estimate_tokens_of(row) if is_text else len(row or ()) or 1
        tokens += size
        room -= size
        if tokens >= _TOKENS_A_BATCH or room <= 0:
            yield from _rows_as_tables(batch, ids)
            batch = []
            ids = []
            tokens = 0
            room = room if room > 0 else batch_tokens
    yield from _rows_as_tables(batch, ids)


def _is_tagged(row: Any) -> bool:
    """Whether it is like gensim's TaggedDocument."""
    return hasattr(row, "words") and hasattr(row, _TAGS)


def _only_tag(document: Any, number: int) -> Any:
    tags = document.tags if _is_tagged(document) else ()
    tags = [tags] if isinstance(tags, str | int) else list(tags)
    if len(tags) != 1:
        raise InputError(f"Row {number} has {len(tags)} tags. A document has one id, so give each exactly one tag.")
    return tags[0]


def _token_list(row: Any, number: int) -> list[Any]:
    """A copy, since a generator may fill the same list again for its next row."""
    if isinstance(row, list | tuple):
        return list(row)
    if isinstance(row, np.ndarray) and row.ndim:
        return list(row.tolist())
    if isinstance(row, Iterable) and not isinstance(row, Mapping | Set | np.ndarray) and not hasattr(row, "columns"):
        return list(row)
    advice = "Put paths in a list." if isinstance(row, os.PathLike) else "For records with fields, pass a table."
    if isinstance(row, Mapping):
        advice += " If each is one event, set group_by."
    raise InputError(f"{_ROW_RULE}: row {number} is a {type(row).__name__}. {advice}")


def _as_rows(rows: list[Any]) -> pa.Array:
    try:
        return pa.array(rows)
    except OverflowError:  # hashes, as ids
        return pa.array(rows, pa.list_(pa.uint64()))


def _rows_as_tables(rows: list[Any], ids: list[Any]) -> Iterator[pa.Table]:
    """One table, or none for no rows. The rows before one that cannot be converted come out before the error."""

    def first(count: int) -> Any:
        try:
            return pa.table({DEFAULT_COLUMN: _as_rows(rows[:count])} | ({_TAGS: as_array(ids[:count])} if ids else {}))
        except CONVERSION_ERRORS as error:
            return InputError(f"{_ROW_RULE}: {error}")

    if isinstance(whole := first(len(rows)), InputError):
        yield first(bisect.bisect(range(len(rows)), False, key=lambda count: isinstance(first(count), InputError)) - 1)
        raise whole
    if rows:
        yield whole
