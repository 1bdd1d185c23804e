"""A shard: rows as int32 tokens in scratch files."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, empty, grown
from raysgns.data.source import Span
from raysgns.data.text.subwords import Bags
from raysgns.files.scratch import ScratchArray, ScratchList, scratch_zeros
from raysgns.kernels.bags import Pieces
from raysgns.kernels.windows import Epoch, count_known, shuffle
from raysgns.vocab.counter import KeyCounter, Tally
from raysgns.vocab.index import KeyIndex
from raysgns.worker.negatives import OwnNegatives

_TOKENS_A_PASS = 1 << 20

# By (source, range_start): the position, among all the rows that a model has read, of row 0 there.
Origins = Mapping[tuple[int, int], int]


class Shard:
    """A token is 1 + its key's place in the lexicon, or 0 if the key has no row."""

    def __init__(self, tokens: Array, offsets: Array, rows: Array, keep: Array, chances: Array) -> None:
        """The last three are by key: see keep_thresholds for `keep`. `chances` are of being drawn as a negative."""
        self.tokens, self.offsets = tokens, offsets
        self.rows = np.concatenate([np.zeros(1, np.int32), rows])
        self.keep = np.concatenate([np.zeros(1, np.uint32), keep])
        self.chances = np.concatenate([[0], chances], dtype=np.float32)
        self._order, self._ends = scratch_zeros(2 * (len(offsets) - 1), np.int64).reshape(2, -1)
        self._seed: int | None = None
        self.recency = empty(np.float32)  # by token, where events count less as they age
        self.bags: Bags | None = None  # by key
        self._pieces: Pieces | None = None

    def epoch(self, seed: int, window: int) -> Epoch:
        if seed != self._seed:
            shuffle(self.offsets, self._order, self._ends, seed)
            self._seed = seed
        return Epoch(self.tokens, self.offsets, self._order, self._ends, self.keep, window, seed)

    @cached_property
    def own_negatives(self) -> OwnNegatives:
        counts = np.zeros(len(self.rows), np.int64)
        for at in range(0, len(self.tokens), _TOKENS_A_PASS):
            np.add.at(counts, self.tokens[at : at + _TOKENS_A_PASS], 1)
        return OwnNegatives(counts, self.chances)

    def ids_of(self, rows: Array) -> Array:
        """0 where the lexicon has no such row."""
        return self._id_by_row.take(rows, mode="clip")

    @cached_property
    def _id_by_row(self) -> Array:
        ids = np.zeros(self.rows.max() + 2, np.int32)
        ids[self.rows[1:]] = np.arange(1, len(self.rows))
        return ids

    def find_pieces(self, rows_of: Callable[[pa.Array], Array]) -> Pieces | None:
        """For once the catalogue has given the pieces their rows."""
        if self.bags and not self._pieces:
            offsets, coded = self.bags.offsets, pa.array(self.bags.ids).dictionary_encode()
            rows = rows_of(coded.dictionary)[coded.indices.to_numpy()]
            kept = np.concatenate([[0], np.cumsum(rows >= 0)])[offsets]
            self._pieces = Pieces(
                np.append(0, kept), rows[rows >= 0], np.append(1, 1 / (np.diff(offsets) + 1)).astype(np.float32)
            )
        return self._pieces

    def known_tokens(self) -> Array:
        """For each row, its tokens whose keys have rows."""
        counts = scratch_zeros(len(self.offsets) - 1, np.int64)
        count_known(self.tokens, self.offsets, counts)
        return counts


@dataclass(frozen=True)
class _Segment:
    """Tokens up to `stop` that are numbered by these keys."""

    stop: int
    keys: pa.Array
    counts: Array


class ShardWriter:
    """Numbers and counts tokens as they are read.

    With a `capacity`, memory is bounded: when that many keys have been seen, they go to disk, their
    counts go into a Misra-Gries summary, and numbering starts afresh.
    """

    def __init__(self, key_type: pa.DataType, capacity: int | None) -> None:
        self._capacity = capacity
        self._index, self._counts = KeyIndex(key_type), empty(np.int64)
        self._summary: KeyCounter | None = None
        self._segments: ScratchList[_Segment] = ScratchList()
        self._ids: ScratchList[tuple[Span, pa.Array | None]] = ScratchList()
        self._tokens, self._offsets = ScratchArray(np.int32), ScratchArray(np.int64)
        self._offsets.append(np.zeros(1))

    @property
    def row_count(self) -> int:
        return len(self._offsets) - 1

    @property
    def token_count(self) -> int:
        return len(self._tokens)

    def append(self, tokens: pa.Array, lengths: Array) -> None:
        self._offsets.append(len(self._tokens) + np.cumsum(lengths))
        for start in range(0, len(tokens), _TOKENS_A_PASS):
            numbers = self._index.add(tokens[start : start + _TOKENS_A_PASS])
            self._counts = grown(self._counts, len(self._index))
            np.add.at(self._counts, numbers, 1)
            self._tokens.append(numbers)
            if self._capacity and len(self._index) > self._capacity:
                self._end_segment(self._capacity)

    def name_rows(self, span: Span, ids: pa.Array | None) -> None:
        """Notes where the rows just appended came from, and their ids if they have any."""
        self._ids.append((span, None if ids is None else pa.concat_arrays([ids])))  # a copy, so that no more is pickled

    def tally(self) -> Tally:
        """The counts of everything appended so far."""
        if self._summary is None or self._capacity is None:
            return self._segment_tally()
        self._end_segment(self._capacity)
        return self._summary.tally()

    def exact_counts(self) -> Iterator[tuple[pa.Array, Array]]:
        """Keys with their counts, in pieces that fit the capacity. A key may be in several."""
        for segment in itertools.chain(self._segments, [self._open_segment()]):
            yield segment.keys, segment.counts

    def distinct_keys(self) -> pa.Array | None:
        """None if there were too many to keep in memory."""
        return self._index.keys if self._summary is None else None

    def identify(self, origins: Origins, id_type: pa.DataType) -> tuple[pa.Array, Array]:
        """Every row's id and position. Without a column of ids, they are the same."""
        ids, positions = [pa.array([], id_type)], [empty(np.int64)]
        for span, named in self._ids:
            positions.append(origins[span.source, span.range_start] + np.arange(span.start_row, span.stop_row))
            ids.append(pa.array(positions[-1]) if named is None else named)
        return pa.concat_arrays(ids), np.concatenate(positions)

    def finish(self, keys: pa.Array) -> tuple[Array, Array]:
        """Renumbers the tokens in place, by a lexicon's keys. Returns them, and where each row starts."""
        tokens, known, start = self._tokens.mapped(), KeyIndex.of(keys), 0
        self._segments.append(self._open_segment())
        for segment in self._segments:
            renumbered = known.find(segment.keys) + 1
            for at in range(start, segment.stop, _TOKENS_A_PASS):
                piece = tokens[at : min(at + _TOKENS_A_PASS, segment.stop)]
                piece[:] = renumbered.take(piece)
            start = segment.stop
        self._index, self._counts, self._summary = KeyIndex(known.key_type), empty(np.int64), None
        return tokens, self._offsets.mapped()

    def _open_segment(self) -> _Segment:
        return _Segment(len(self._tokens), self._index.keys, self._counts[: len(self._index)])

    def _segment_tally(self) -> Tally:
        counts = self._counts[: len(self._index)].copy()
        return Tally(self._index.keys, counts, counts)

    def _end_segment(self, capacity: int) -> None:
        self._summary = self._summary or KeyCounter(self._index.key_type)
        self._summary.add(self._segment_tally())
        self._summary.keep(self._summary.prune(capacity))
        self._segments.append(self._open_segment())
        self._index, self._counts = KeyIndex(self._index.key_type), empty(np.int64)
