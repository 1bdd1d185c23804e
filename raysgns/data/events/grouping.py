"""From events in any order to sequences."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.columns import STRING
from raysgns.data.events.columns import (
    BILLIONTHS,
    ITEM,
    WHOLE,
    clock_and_gap,
    group_field,
    group_fields,
    id_places,
)
from raysgns.data.events.reading import HASHES, WholeEvents
from raysgns.data.events.robots import GroupSizes, opens_group, without_robots
from raysgns.data.fields.times import BILLION
from raysgns.data.source import MemorySource
from raysgns.options.config import Config

_PLACE = "place"


class Sequences:
    """Batches of `id`, `items` and, if there is an `order_by`, `times`, sorted by group. It is iterated once."""

    def __init__(
        self, pieces: Iterable[MemorySource], config: Config, hashes: range = HASHES, with_times: bool = True
    ) -> None:
        """Only the groups of these `hashes` are kept."""
        self._events = WholeEvents(pieces, config)
        self._config = config
        self._hashes = hashes
        self._with_times = with_times
        self.tallies = self._events.tallies  # by the name of a field of Report

    def moment(self, value: Any) -> float:
        """A user's time, on the scale of `times`. It can be asked once the first batch has come."""
        assert self._events.first
        return clock_and_gap(self._events.first.schema)[0].moment(value)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        steps = (own for (own,) in self._events.dealt([self._hashes]))
        return sequences_of(steps, self._events.sizes, self._config, self._with_times, self.tallies)


def sequences_of(
    steps: Iterable[pa.Table], sizes: GroupSizes, config: Config, with_times: bool, tallies: Counter[str]
) -> Iterator[pa.RecordBatch]:
    """Of events in the order of the input. `sizes` must cover the whole log by the time the last step has come."""
    from raysgns.data.events.sorting import open_sorter  # only a run on events pays for importing DuckDB

    first_place = 0
    order = []
    with open_sorter(config.threads or pa.cpu_count()) as sorter:
        for events in steps:
            sorter.add(events.append_column(_PLACE, [np.arange(first_place, first_place + len(events))]))
            first_place += len(events)
            # The groups, the times and what breaks their ties, and last of all the order of the rows.
            order = [field for field in events.column_names if field != ITEM]
        for events in without_robots(sorter.sorted_by([*order, _PLACE]), group_fields(config), sizes.limit(), tallies):
            yield _sequences(events, config, with_times, tallies)


def _sequences(events: pa.Table, config: Config, with_times: bool, tallies: Counter[str]) -> pa.RecordBatch:
    """Of whole groups."""
    opens = opens_group(events, group_fields(config))
    (batch,) = events.combine_chunks().to_batches()
    if config.order_by:
        whole = np.diff(batch[WHOLE].to_numpy())
        billionths = np.diff(batch[BILLIONTHS].to_numpy())
        pauses = whole * float(BILLION) + billionths
        is_tied = ~opens_group(events, [field for field in batch.schema.names if field not in (ITEM, _PLACE)])
        if tied := int(np.count_nonzero(is_tied)):
            tallies["events_tied"] += tied
        clock, gap = clock_and_gap(events.schema)
        if config.half_life:
            clock.check_is_certain()
        if gap is not None:
            opens[1:] |= pauses > np.rint(gap * BILLION)
    starts = np.flatnonzero(opens)
    lists = {"items": batch[ITEM]}
    if with_times and config.order_by:
        lists["times"] = pa.array(batch[WHOLE].to_numpy() + batch[BILLIONTHS].to_numpy() / BILLION)
    offsets = np.append(starts, len(batch))
    return pa.record_batch(
        {"id": _ids([batch[group_field(place)].take(starts) for place in id_places(config)])}
        | {name: pa.LargeListArray.from_arrays(offsets, values) for name, values in lists.items()}
    )


def _ids(parts: list[pa.Array]) -> pa.Array:
    """Several are joined as in a URL, so that no two groups share an id."""
    if len(parts) == 1:
        return parts[0]
    escaped = (pc.replace_substring(pc.replace_substring(part.cast(STRING), "%", "%25"), "/", "%2F") for part in parts)
    return pc.binary_join_element_wise(*escaped, pa.scalar("/", STRING))
