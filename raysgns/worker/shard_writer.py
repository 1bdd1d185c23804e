"""Writing a shard: threads number the tokens of chunks in any order, and the chunks are put in order afterwards."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, empty
from raysgns.data.source import Span
from raysgns.files.scratch import ScratchArray, ScratchList
from raysgns.kernels.text.counting import renumber
from raysgns.threaded import Threads
from raysgns.vocab.counter import KeyCounter, Tally, count_tokens
from raysgns.vocab.index import KeyIndex

_TOKENS_A_PASS = 1 << 20

# By (source, range_start): the position, among all the rows that a model has read, of row 0 there.
Origins = Mapping[tuple[int, int], int]


class Staged(NamedTuple):
    """Where the tokens of some rows wait, and the rows' lengths."""

    tokens: list[slice]
    lengths: slice

    @property
    def token_count(self) -> int:
        return sum(place.stop - place.start for place in self.tokens)


@dataclass
class _Segment:
    """The staged tokens that one index has numbered."""

    index: KeyIndex
    tokens: list[slice] = field(default_factory=list)
    users: int = 0


class _ClosedSegment(NamedTuple):
    keys: pa.Array
    counts: Array
    tokens: list[slice]


class ShardWriter:
    """Numbers tokens as they are read, and counts them. Threads may call `stage` at once, but nothing else.

    With a `capacity`, memory is bounded: when that many keys have been seen, they go to disk, their
    counts go into a Misra-Gries summary, and numbering starts afresh.
    """

    def __init__(self, key_type: pa.DataType, capacity: int | None, threads: Threads) -> None:
        self._key_type = key_type
        self._capacity = capacity
        self._threads = threads
        self._lock = threading.Lock()
        self._open = _Segment(KeyIndex(key_type))
        self._closed: ScratchList[_ClosedSegment] = ScratchList()
        self._summary: KeyCounter | None = None
        self._ids: ScratchList[tuple[Span, pa.Array | None]] = ScratchList()
        self._tokens = ScratchArray(np.int32)
        self._lengths = ScratchArray(np.int64)
        self._starts: dict[int, int] = {}  # in the shard, by where the tokens start among the staged ones
        self._rows: list[tuple[slice, int, int]] = []  # staged lengths, with their first row and their first token
        self.row_count = 0
        self.token_count = 0

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def stage(self, tokens: pa.Array, lengths: Array) -> Staged:
        passes = (tokens[start : start + _TOKENS_A_PASS] for start in range(0, len(tokens), _TOKENS_A_PASS))
        return Staged(list(map(self._number, passes)), self._lengths.append(lengths))

    def append(self, staged: Staged) -> None:
        """Makes staged rows the next ones of the shard. Every one that is staged must be appended."""
        self._rows.append((staged.lengths, self.row_count, self.token_count))
        self.row_count += staged.lengths.stop - staged.lengths.start
        for place in staged.tokens:
            self._starts[place.start] = self.token_count
            self.token_count += place.stop - place.start

    def name_rows(self, span: Span, ids: pa.Array | None) -> None:
        """Notes where the rows just appended came from, and their ids if they have any."""
        self._ids.append((span, ids))

    def tally(self) -> Tally:
        """The counts of everything appended so far."""
        if self._summary is None:
            counts = self._counts(self._open)
            return Tally(self._open.index.keys, counts, counts)
        self._close(self._open)
        self._open = _Segment(KeyIndex(self._key_type))
        return self._summary.tally()

    def exact_counts(self) -> Iterator[tuple[pa.Array, Array]]:
        """Keys with their counts, in pieces that fit the capacity. A key may be in several."""
        yield from ((segment.keys, segment.counts) for segment in self._closed)
        yield self._open.index.keys, self._counts(self._open)

    def distinct_keys(self) -> pa.Array | None:
        """None if there were too many to keep in memory."""
        return self._open.index.keys if self._summary is None else None

    def identify(self, origins: Origins, id_type: pa.DataType) -> tuple[pa.Array, Array]:
        """Every row's id and position. Without a column of ids, they are the same."""
        ids = [pa.array([], id_type)]
        positions = [empty(np.int64)]
        for span, named in self._ids:
            positions.append(origins[span.source, span.range_start] + np.arange(span.start_row, span.stop_row))
            ids.append(pa.array(positions[-1]) if named is None else named)
        return pa.concat_arrays(ids), np.concatenate(positions)

    def finish(self, keys: pa.Array) -> tuple[Array, Array]:
        """Returns the tokens in order, renumbered by a lexicon's keys, and where each row starts."""
        threads = self._threads
        tokens = ScratchArray(np.int32)

        def copy(places: list[slice], renumbered: Array) -> None:
            def copy_one(place: slice) -> None:
                numbers = self._tokens.read(place)
                renumber(numbers, renumbered)
                tokens.write(self._starts[place.start], numbers)

            threads.each(copy_one, places)

        index = self._open.index
        renumbered = np.zeros(len(index) + 1, np.int32)  # the last place takes the keys that the index lacks
        threads.put(renumbered, index.find(keys, threads), np.arange(1, len(keys) + 1, dtype=np.int32))
        copy(self._open.tokens, renumbered)
        if self._summary:
            known = KeyIndex.of(keys, threads)
            for segment in self._closed:
                copy(segment.tokens, known.find(segment.keys, threads) + 1)
        offsets = self._offsets()
        self._open = _Segment(KeyIndex(self._key_type))
        self._closed = ScratchList()
        self._summary = None
        self._tokens = ScratchArray(np.int32)
        self._lengths = ScratchArray(np.int64)
        return tokens.mapped(), offsets

    def _offsets(self) -> Array:
        offsets = ScratchArray(np.int64)
        offsets.append(np.zeros(1))

        def add_up(rows: tuple[slice, int, int]) -> None:
            lengths, first_row, first_token = rows
            offsets.write(first_row + 1, first_token + np.cumsum(self._lengths.read(lengths)))

        self._threads.each(add_up, self._rows)
        return offsets.mapped()

    def _number(self, tokens: pa.Array) -> slice:
        with self._lock:
            segment = self._open
            segment.users += 1
        place = self._tokens.append(segment.index.add(tokens))
        with self._lock:
            segment.tokens.append(place)
            segment.users -= 1
            if segment is self._open and self._capacity and len(segment.index) > self._capacity:
                self._open = _Segment(KeyIndex(self._key_type))
            if segment is not self._open and not segment.users:
                self._close(segment)
        return place

    def _counts(self, segment: _Segment) -> Array:
        return count_tokens(self._tokens.read, segment.tokens, len(segment.index), self._threads)

    def _close(self, segment: _Segment) -> None:
        assert self._capacity
        counts = self._counts(segment)
        self._summary = self._summary or KeyCounter(self._key_type, self._threads)
        self._summary.add(Tally(segment.index.keys, counts, counts))
        self._summary.keep(self._summary.prune(self._capacity))
        self._closed.append(_ClosedSegment(segment.index.keys, counts, segment.tokens))
