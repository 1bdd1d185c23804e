"""Sequences to score, and earlier ones for the baselines to count, from lists or from events."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.columns import is_list
from raysgns.data.events.grouping import Sequences
from raysgns.data.holdout import held_out_rows
from raysgns.data.inputs import as_paths
from raysgns.data.memory import read_memory
from raysgns.data.opening import as_it_was_read, open_paths
from raysgns.data.source import Chunk, MemorySource, Span
from raysgns.data.splits import stream
from raysgns.errors import InputError
from raysgns.model.version import ModelVersion
from raysgns.options.config import Config
from raysgns.storage.history.history import History
from raysgns.storage.history.ids import Claims
from raysgns.storage.history.rereading import Rereader

# Of a model's own files, the baselines count only the newest that fit in this. They are read in one process.
_MOST_TRAINED_BYTES = 1 << 28


class ItemLists(NamedTuple):
    items: pa.Array  # every row's, end to end
    lengths: Array
    is_held_out: Array
    ends: Array | None  # of events: the time of each row's last

    def chosen(self, is_chosen: Array) -> "ItemLists":
        items = self.items.filter(np.repeat(is_chosen, self.lengths))
        ends = None if self.ends is None else self.ends[is_chosen]
        return ItemLists(items, self.lengths[is_chosen], self.is_held_out[is_chosen], ends)

    def without_last(self) -> "ItemLists":
        is_kept = np.ones(len(self.items), bool)
        is_kept[np.cumsum(self.lengths)[self.lengths > 0] - 1] = False
        return self._replace(items=self.items.filter(is_kept), lengths=np.maximum(self.lengths - 1, 0))


class Reader:
    """Reads rows as the model's training would. `tallies` counts the events that grouping left out."""

    def __init__(self, model: ModelVersion) -> None:
        self._model = model
        self.tallies: Counter[str] = Counter()

    def rows(self, data: Any, config: Config) -> Iterator[ItemLists]:
        return self._rows(_pieces(data, config), config)

    def around(self, data: Any, config: Config, split_time: Any) -> Iterator[tuple[ItemLists, ItemLists]]:
        """The events before `split_time`, and the whole sequences that end at it or later."""
        sequences = Sequences(_pieces(data, config), config)
        for batch in self._counted(sequences):
            time = sequences.moment(split_time)
            items = batch["items"]
            times = batch["times"]
            is_before = times.flatten().to_numpy() < time
            lengths = np.bincount(pc.list_parent_indices(items).to_numpy()[is_before], minlength=len(items))
            offsets = np.append(0, np.cumsum(lengths[lengths > 0]))
            earlier_items, earlier_times = (
                pa.LargeListArray.from_arrays(offsets, lists.flatten().filter(is_before)) for lists in (items, times)
            )
            later = self._of_events(items, times, config).chosen(_last_of_each(times) >= time)
            yield self._of_events(earlier_items, earlier_times, config), later

    def trained(self, config: Config) -> Iterator[ItemLists]:
        """The model's own files, or nothing if one of those that it needs is gone."""
        rereader = Rereader(History(self._model.snapshot), config)
        records = [record for record in rereader.records() if not record.has_left]
        sizes = np.cumsum([record.size for record in reversed(records)])
        records = records[len(records) - sizes.searchsorted(_MOST_TRAINED_BYTES, "right") :]
        claims = Claims()
        inputs = [
            (as_it_was_read(config, options), [rows.source for rows in rereader.counted_rows(list(alike), claims)])
            for options, alike in itertools.groupby(records, lambda record: record.options)
        ]
        for reading, sources in inputs if not rereader.missing else ():
            yield from self._rows(stream(sources), reading)

    def _rows(self, pieces: Iterable[MemorySource], config: Config) -> Iterator[ItemLists]:
        if not config.group_by:
            yield from (self._of_piece(piece, config) for piece in pieces)
            return
        for batch in self._counted(Sequences(pieces, config)):
            yield self._of_events(batch["items"], batch["times"] if config.order_by else None, config)

    def _counted(self, sequences: Sequences) -> Iterator[pa.RecordBatch]:
        yield from sequences
        self.tallies += sequences.tallies

    def _of_events(self, items: pa.Array, times: pa.Array | None, config: Config) -> ItemLists:
        piece = MemorySource(Chunk(Span(0), items, None), "the log of events", items.type.value_type, None)
        return self._of_piece(piece, config)._replace(ends=None if times is None else _last_of_each(times))

    def _of_piece(self, piece: MemorySource, config: Config) -> ItemLists:
        tokens = self._model.speller.tokens_of(piece)
        return ItemLists(tokens.values, tokens.lengths, held_out_rows(tokens, config.holdout), None)


def as_it_comes(data: Any, config: Config, column: str | None) -> Config:
    """A model that was trained on events may be given lists all the same. An iterator is not looked into."""
    if config.group_by and not isinstance(data, Iterator):
        plain = config.replacing(group_by=None, column=column, list_separator=None)
        with suppress(InputError):
            if (first := next(_pieces(data, plain), None)) and is_list(first.chunk.texts.type):
                return plain
    return config


def _last_of_each(lists: pa.Array) -> Array:
    return np.asarray(lists.values.to_numpy()[lists.offsets.to_numpy()[1:] - 1])


def _pieces(data: Any, config: Config) -> Iterator[MemorySource]:
    if (paths := as_paths(data)) is None:
        return read_memory(data, config)
    return stream(open_paths(paths, config))
