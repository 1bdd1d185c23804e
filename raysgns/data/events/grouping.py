"""From events in any order to sequences."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.columns import INTEGER, STRING
from raysgns.data.events.columns import (
    BILLIONTHS,
    ITEM,
    WHOLE,
    clock_and_gap,
    events_of,
    group_field,
    group_fields,
    id_places,
)
from raysgns.data.events.robots import GroupSizes, opens_group, without_robots
from raysgns.data.fields.times import BILLION
from raysgns.data.source import MemorySource
from raysgns.errors import InputError
from raysgns.options.config import Config

# A group's hash is one of these. Whatever takes a range of them gets whole groups.
HASHES = range(2**32)
_EVENTS_A_STEP = 1 << 18
_PLACE = "place"
_BYTES_A_STEP = 1 << 24
_KINDS = {INTEGER: "numbers", STRING: "strings"}


class Sequences:
    """Batches of `id`, `items` and, if there is an `order_by`, `times`, sorted by group. It is iterated once."""

    def __init__(
        self, pieces: Iterable[MemorySource], config: Config, hashes: range = HASHES, with_times: bool = True
    ) -> None:
        """Only the groups of these `hashes` are kept."""
        self._pieces = pieces
        self._config = config
        self._hashes = hashes
        self._with_times = with_times
        self._groups = group_fields(config)
        self._first: tuple[str, pa.Schema] | None = None
        self.tallies: Counter[str] = Counter()  # by the name of a field of Report

    def moment(self, value: Any) -> float:
        """A user's time, on the scale of `times`. It can be asked once the first batch has come."""
        assert self._first
        return clock_and_gap(self._first[1])[0].moment(value)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        from raysgns.data.events.sorting import open_sorter  # only a run on events pays for importing DuckDB

        sizes = GroupSizes()
        first_place = 0
        with open_sorter(self._config.threads or pa.cpu_count()) as sorter:
            for events in self._steps():
                hashes = sorter.hashes(events, self._groups)
                sizes.count(hashes)
                places = np.arange(first_place, first_place + len(events))
                first_place += len(events)
                sorter.add(self._own(events.append_column(_PLACE, [places]), hashes >> np.uint64(32)))
            # The groups, the times and what breaks their ties, and last of all the order of the rows.
            order = [field for field in self._first[1].names if field != ITEM] if self._first else []
            batches = sorter.sorted_by([*order, _PLACE])
            yield from map(self._sequences, without_robots(batches, self._groups, sizes.limit(), self.tallies))

    def _own(self, events: pa.Table, hashes: Array) -> pa.Table:
        if self._hashes == HASHES:
            return events
        return events.filter((hashes >= self._hashes.start) & (hashes < self._hashes.stop))

    def _steps(self) -> Iterator[pa.Table]:
        """The events that lack nothing, in tables that are worth a query."""
        step = []
        rows = size = 0
        for piece in self._pieces:
            if len(events := self._complete(events_of(piece.chunk.texts))):
                self._check(events, piece.name)
                step.append(events)
                rows += len(events)
                size += events.nbytes
            if rows >= _EVENTS_A_STEP or size >= _BYTES_A_STEP:
                yield pa.concat_tables(step)
                step = []
                rows = size = 0
        if step:
            yield pa.concat_tables(step)

    def _complete(self, events: pa.Table) -> pa.Table:
        """Every range of hashes reads every event, so only the first one counts them."""
        tallies = Counter[str]() if self._hashes.start else self.tallies
        tallies["events_read"] += len(events)
        for field, lack in (dict.fromkeys(self._groups, "group") | {WHOLE: "time", ITEM: "item"}).items():
            if field in events.column_names and (missing := events[field].null_count):
                tallies[f"events_without_{lack}"] += missing
                events = events.filter(events[field].is_valid())
        return events

    def _check(self, events: pa.Table, name: str) -> None:
        config = self._config
        (witness, schema) = self._first or (name, events.schema)
        self._first = witness, schema
        columns = [config.column or "the items", *(config.group_by or ())]
        for column, kind, first_kind in zip(columns, events.schema.types, schema.types, strict=False):
            if kind != first_kind:
                raise InputError(
                    f"Column {column!r} has {_KINDS[kind]} in {name}, but {_KINDS[first_kind]} in {witness}. "
                    "Give it one type everywhere."
                )

    def _sequences(self, events: pa.Table) -> pa.RecordBatch:
        """Of whole groups."""
        opens = opens_group(events, self._groups)
        (batch,) = events.combine_chunks().to_batches()
        if self._config.order_by:
            whole = np.diff(batch[WHOLE].to_numpy())
            billionths = np.diff(batch[BILLIONTHS].to_numpy())
            pauses = whole * float(BILLION) + billionths
            is_tied = ~opens_group(events, [field for field in batch.schema.names if field not in (ITEM, _PLACE)])
            if tied := int(np.count_nonzero(is_tied)):
                self.tallies["events_tied"] += tied
            assert self._first
            if (gap := clock_and_gap(self._first[1])[1]) is not None:
                opens[1:] |= pauses > np.rint(gap * BILLION)
        starts = np.flatnonzero(opens)
        lists = {"items": batch[ITEM]}
        if self._with_times and self._config.order_by:
            lists["times"] = pa.array(batch[WHOLE].to_numpy() + batch[BILLIONTHS].to_numpy() / BILLION)
        offsets = np.append(starts, len(batch))
        return pa.record_batch(
            {"id": _ids([batch[group_field(place)].take(starts) for place in id_places(self._config)])}
            | {name: pa.LargeListArray.from_arrays(offsets, values) for name, values in lists.items()}
        )


def _ids(parts: list[pa.Array]) -> pa.Array:
    """Several are joined as in a URL, so that no two groups share an id."""
    if len(parts) == 1:
        return parts[0]
    escaped = (pc.replace_substring(pc.replace_substring(part.cast(STRING), "%", "%25"), "/", "%2F") for part in parts)
    return pc.binary_join_element_wise(*escaped, pa.scalar("/", STRING))
