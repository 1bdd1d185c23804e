"""A random sample of the rows that a model has counted, to train beside new ones."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raysgns.arrays import Array
from raysgns.data.events.log import Log
from raysgns.data.opening import as_it_was_read
from raysgns.data.source import Source, Span, Split
from raysgns.data.subsets.selection import Pick, Selection
from raysgns.options.config import Config
from raysgns.storage.history.history import History
from raysgns.storage.history.ids import Claims
from raysgns.storage.history.records import KnownFile
from raysgns.storage.history.rereading import Rereader

# A replay reads from this many places if it can, so that it is a sample of the past, not of one day.
_PLACES = 32
_FEWEST_TOKENS_A_PLACE = 2_000
# A run's events are read whole to sample their groups, so they count as this many places.
_PLACES_A_LOG = 8


class _Block(NamedTuple):
    """The counted rows of a block of a file."""

    span: Span
    rows: Array
    positions: Array | None  # if they are the rows' ids as documents
    tokens: float


def can_replay(history: History, config: Config) -> bool:
    """Whether any of a few earlier files, from the newest to the oldest, can still be read."""
    rereader = Rereader(history, config, is_optional=True)
    records = rereader.records()
    places = np.linspace(len(records) - 1, 0, min(len(records), _PLACES)).astype(int)
    return any(rereader.open(records[place]) for place in dict.fromkeys(places))


def draw_replay(rereader: Rereader, tokens: float, first_number: int, config: Config, seed: int) -> list[Split]:
    """About so many tokens, or all if there are fewer. Only the files that are drawn are opened.

    Their spans are numbered from `first_number`. The rows bring their ids along, so their origins are of no account.
    """
    return _Draw(rereader, config, np.random.default_rng(seed)).take(tokens, first_number)


class _Draw:
    def __init__(self, rereader: Rereader, config: Config, random: np.random.Generator) -> None:
        self._rereader = rereader
        self._config = config
        self._random = random
        self._claims = Claims()
        self._sources: dict[str, Source | None] = {}
        self._blocks: dict[Source, list[_Block]] = defaultdict(list)
        self._logs: list[Log] = []
        self._tokens = 0.0
        self._places = 0

    def take(self, tokens: float, first_number: int) -> list[Split]:
        records = self._rereader.records()
        logs = self._rereader.logs(records)
        starts = np.cumsum([0, *(0 if record.log else record.block_count for record in records)])
        block_count = int(starts[-1])
        enough_places = min(_PLACES, tokens / _FEWEST_TOKENS_A_PLACE)
        for place in self._random.permutation(block_count + len(logs)):
            if self._tokens >= tokens and self._places >= enough_places:
                break
            if place < block_count:
                number = int(starts.searchsorted(place, "right")) - 1
                self._add_block(records[number], int(place - starts[number]))
            else:
                self._add_log(logs[place - block_count])

        share = min(1.0, tokens / self._tokens) if self._tokens else 0
        splits = []
        for number, (source, blocks) in enumerate(self._blocks.items(), first_number):
            splits += self._splits_of(source, blocks, share, number)
        for number, log in enumerate(self._logs, first_number + len(self._blocks)):
            splits += log.sample(share, self._random.random()).cut(number, 0, self._config.num_workers or 1)
        return splits

    def _add_block(self, record: KnownFile, at: int) -> None:
        rereader = self._rereader
        if record.name not in self._sources:
            self._sources[record.name] = rereader.open(record)
        if (source := self._sources[record.name]) is None:
            return
        span, ids = rereader.block_of(record, at)
        positions, tokens = rereader.history.positions_and_tokens(ids)
        are_named_by_position = self._config.has_documents and source.id_column is None
        is_wanted = rereader.is_counted(ids) & ((positions >= 0) | (not are_named_by_position))
        rows = np.flatnonzero(self._claims.claim(ids, is_wanted))
        if total := float(tokens[rows].sum()):
            self._blocks[source].append(_Block(span, rows, positions[rows] if are_named_by_position else None, total))
            self._tokens += total
            self._places += 1

    def _add_log(self, records: Sequence[KnownFile]) -> None:
        reading = as_it_was_read(self._config, records[0].options)
        alike = [each for each in records if as_it_was_read(reading, each.options).group_by == reading.group_by]
        if parts := list(self._rereader.counted_rows(alike, self._claims)):
            self._logs.append(Log([part.source for part in parts], reading))
            self._tokens += sum(part.rows for part in parts)
            self._places += _PLACES_A_LOG

    def _splits_of(self, source: Source, blocks: list[_Block], share: float, number: int) -> list[Split]:
        """Neighbouring rows from each block, so that its rest need not be read."""
        picks = []
        weights = []
        for block in sorted(blocks, key=lambda block: block.span):
            count = min(len(block.rows), int(len(block.rows) * share + self._random.random()))
            start = int(self._random.integers(len(block.rows) - count + 1))
            taken = slice(start, start + count)
            if count:
                ids = None if block.positions is None else block.positions[taken]
                picks.append(Pick.of(block.span, block.rows[taken], ids))
                weights.append(block.tokens * share)
        selection = Selection(source, picks, sum(weights))
        stops = np.cumsum([pick.rows for pick in picks]).tolist()
        return [
            Split(selection, Span(number, 0, stop - pick.rows, stop), weight)
            for pick, stop, weight in zip(picks, stops, weights, strict=True)
        ]
