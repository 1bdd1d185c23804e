"""Reading documents in this process, for inference: texts as they are, and events grouped by their ids."""

import itertools
import logging
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from raysgns.data.columns import STRING, find_column, is_list
from raysgns.data.events.grouping import Sequences
from raysgns.data.events.log import as_pieces
from raysgns.data.memory import NAME, read_memory, table_pieces
from raysgns.data.printed_lists import check_not_printed
from raysgns.data.source import CHUNK_BYTES, Chunk, MemorySource, Span, even_ranges
from raysgns.data.tables.frames import column_as_table, frame_as_tables
from raysgns.errors import InputError
from raysgns.options.config import Config

log = logging.getLogger("raysgns")


def as_documents(events: Iterable[MemorySource], config: Config) -> Iterator[MemorySource]:
    """One row for each id, in the order of the ids. The events were read with `by_document(config)`."""
    sequences = Sequences(events, config, with_times=False)
    yield from as_pieces(sequences, NAME, with_ids=True)
    reasons = {"without_group": "with no group", "without_time": "with no time", "without_item": "with no item"}
    for field, reason in (reasons | {"of_robots": "of groups so large as to be taken for robots"}).items():
        if count := sequences.tallies[f"events_{field}"]:
            log.warning("Skipped %s events %s.", f"{count:,}", reason)


def by_document(config: Config) -> Config:
    return config.replacing(group_by=config.id_columns, id_column=None, session_gap=None)


def read_documents(data: Any, config: Config) -> Iterator[MemorySource]:
    """Texts or token lists as they are. With `group_by`, a table that holds no lists is one of events."""
    if isinstance(data, list) and set(map(type, data)) == {str}:
        return _strings_as_pieces(data, config)
    plain = config.replacing(group_by=None, id_column=None)
    if not config.group_by or column_as_table(data) is not None or (tables := frame_as_tables(data, config)) is None:
        return read_memory(data, plain)
    rest = iter(tables)
    first = list(itertools.islice(rest, 1))
    for schema in (table.schema for table in first):
        named = config.column and find_column(schema, config.column, NAME)
        kinds = [schema.field(named).type] if named else [] if "." in (config.column or "") else schema.types
        if any(map(is_list, kinds)):
            return table_pieces(itertools.chain(first, rest), plain.replacing(column=named))
    config = by_document(config)
    return as_documents(table_pieces(itertools.chain(first, rest), config), config)


def _strings_as_pieces(texts: list[str], config: Config) -> Iterator[MemorySource]:
    """A service's usual call. It has no columns to settle, which would take longer than a short text's vector."""
    for start, stop in even_ranges(len(texts), sum(map(len, texts)) / CHUNK_BYTES):
        try:
            column = pa.array(texts[start:stop], STRING)
        except UnicodeError as error:
            raise InputError(f"A text is not valid Unicode: {error}") from None
        if not start and len(column) > 1:
            check_not_printed(column, config.tokenizer, NAME.capitalize())
        yield MemorySource(Chunk(Span(0, 0, start, stop), column, None), NAME, STRING, None)
