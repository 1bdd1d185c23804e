"""From a log's rows to whole events, by the hashes of their groups."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raysgns.arrays import grouped
from raysgns.data.columns import INTEGER, STRING
from raysgns.data.events.columns import ITEM, WHOLE, events_of, group_fields
from raysgns.data.events.robots import GroupSizes
from raysgns.data.source import MemorySource
from raysgns.errors import InputError
from raysgns.options.config import Config

# A group's hash is one of these. Whatever takes a range of them gets whole groups.
HASHES = range(2**32)
_EVENTS_A_STEP = 1 << 18
_BYTES_A_STEP = 1 << 24
_KINDS = {INTEGER: "numbers", STRING: "strings"}


class Witness(NamedTuple):
    """The types of the events in a named place."""

    name: str
    schema: pa.Schema


class WholeEvents:
    """The events that lack nothing. They are read once."""

    def __init__(self, pieces: Iterable[MemorySource], config: Config) -> None:
        self._pieces = pieces
        self._config = config
        self._groups = group_fields(config)
        self.first: Witness | None = None
        self.sizes = GroupSizes()
        self.tallies: Counter[str] = Counter()  # by the name of a field of Report

    def dealt(self, ranges: Sequence[range]) -> Iterator[list[pa.Table]]:
        """Step by step, the events in each of some adjoining ranges of hashes, in the order of the input."""
        from raysgns.data.events.sorting import hashes_of_groups  # only a run on events pays for importing DuckDB

        bounds = np.array([hashes.start for hashes in ranges] + [ranges[-1].stop], np.uint64)
        for events in in_steps(self._tables()):
            hashes = hashes_of_groups(events, self._groups)
            self.sizes.count(hashes)
            if ranges[0] == HASHES:
                yield [events]
            else:
                joined = events.combine_chunks()
                by_range = grouped(bounds.searchsorted(hashes >> np.uint64(32), "right"), len(bounds) + 1)
                yield [joined.take(places) for places in by_range[1:-1]]

    def _tables(self) -> Iterator[pa.Table]:
        for piece in self._pieces:
            if len(events := self._complete(events_of(piece.chunk.texts))):
                witness = Witness(piece.name, events.schema)
                self.first = self.first or witness
                check_alike([self.first, witness], self._config)
                yield events

    def _complete(self, events: pa.Table) -> pa.Table:
        self.tallies["events_read"] += len(events)
        for field, lack in (dict.fromkeys(self._groups, "group") | {WHOLE: "time", ITEM: "item"}).items():
            if field in events.column_names and (missing := events[field].null_count):
                self.tallies[f"events_without_{lack}"] += missing
                events = events.filter(events[field].is_valid())
        return events


def check_alike(witnesses: Sequence[Witness], config: Config) -> None:
    columns = [config.column or "the items", *(config.group_by or ())]
    for name, schema in witnesses[1:]:
        for column, kind, first_kind in zip(columns, schema.types, witnesses[0].schema.types, strict=False):
            if kind != first_kind:
                raise InputError(
                    f"Column {column!r} has {_KINDS[kind]} in {name}, but {_KINDS[first_kind]} in "
                    f"{witnesses[0].name}. Give it one type everywhere."
                )


def in_steps(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The same events, in tables that are worth a query."""
    step = []
    rows = size = 0
    for events in filter(len, tables):
        step.append(events)
        rows += len(events)
        size += events.nbytes
        if rows >= _EVENTS_A_STEP or size >= _BYTES_A_STEP:
            yield pa.concat_tables(step)
            step = []
            rows = size = 0
    if step:
        yield pa.concat_tables(step)
