"""A hash for each row of a file. It depends on the values that are trained, not on how they are stored.

Models store these hashes, so they must never change.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.columns import INTEGER, STRING, is_list, scalar_key_type
from raysgns.data.events.columns import ITEM
from raysgns.data.source import CHUNK_BYTES, Chunk, Source, Span, Split
from raysgns.parallel import map_on_threads

SAMPLE_SIZE = 16
_BASE = np.uint64(0x9E3779B97F4A7C15)  # odd, so that none of its powers is 0
_BYTES_A_TASK = 16 << 20


class Summary(NamedTuple):
    """A few numbers that tell most of what can happen to a file, without its rows' hashes."""

    ordered: int  # the sum of hash[i] * base ** i
    total: int  # the plain sum, which no shuffle changes
    first: int
    last: int
    sample: tuple[int, ...]  # the smallest distinct hashes, filled up with the largest of them

    @classmethod
    def of(cls, hashes: Array) -> Self:
        if not len(hashes):
            return cls(0, 0, 0, 0, (0,) * SAMPLE_SIZE)
        few = np.partition(hashes, min(len(hashes) - 1, 8 * SAMPLE_SIZE))[: 8 * SAMPLE_SIZE + 1]
        smallest = np.unique(few)
        if len(smallest) < SAMPLE_SIZE and len(few) < len(hashes):  # a common row has crowded the others out
            smallest = np.unique(hashes)
        sample = smallest.take(np.arange(SAMPLE_SIZE), mode="clip")
        return cls(ordered_sum(hashes), int(hashes.sum()), int(hashes[0]), int(hashes[-1]), tuple(sample.tolist()))

    @classmethod
    def from_text(cls, text: str) -> Self:
        ordered, total, first, last, *sample = np.frombuffer(bytes.fromhex(text), ">u8").tolist()
        return cls(ordered, total, first, last, tuple(sample))

    @classmethod
    def joined(cls, parts: Sequence[tuple["Summary", int]]) -> Self:
        """Of consecutive parts of a file, each with its number of rows, which is not 0."""
        ordered = rows = 0
        for part, count in parts:
            ordered += part.ordered * pow(int(_BASE), rows, 2**64)
            rows += count
        sample = cls.of(np.array([part.sample for part, _ in parts], np.uint64).ravel()).sample
        total = sum(part.total for part, _ in parts)
        return cls(ordered % 2**64, total % 2**64, parts[0][0].first, parts[-1][0].last, sample)

    def text(self) -> str:
        return np.array([self.ordered, self.total, self.first, self.last, *self.sample], ">u8").tobytes().hex()

    def ordered_without_last(self, rows: int) -> int:
        return (self.ordered - self.last * pow(int(_BASE), rows - 1, 2**64)) % 2**64


def samples_of(summaries: Sequence[str]) -> Array:
    """Of summaries as text, a line for each."""
    numbers = np.frombuffer(bytes.fromhex("".join(summaries)), ">u8").astype(np.uint64)
    return numbers.reshape(-1, 4 + SAMPLE_SIZE)[:, 4:]


def ordered_sum(hashes: Array) -> int:
    return int(np.dot(hashes, _powers(len(hashes))))


def sums_at(hashes: Array, starts: Array, rows: int) -> Array:
    """The ordered sum of a few rows from each start."""
    sums = np.zeros(len(starts), np.uint64)
    for step, power in enumerate(_powers(rows)):
        sums += hashes[starts + step] * power
    return sums


def is_cyclic(hashes: Array) -> bool:
    """Whether a few rows come again and again in one order, or all rows are one."""
    periods = np.flatnonzero(hashes[1 : len(hashes) // 2 + 1] == hashes[0]) + 1
    return bool(len(periods)) and RunFinder(hashes).repeats_after(periods)


class RunFinder:
    """Finds the rows that a summary stands for where they follow each other, in one step for each place tried."""

    def __init__(self, hashes: Array) -> None:
        self._powers = _powers(len(hashes))
        self._sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(hashes * self._powers)])

    def find(self, ordered: int, rows: int, starts: Array) -> Array:
        """Those of the starts at which they stand."""
        starts = starts[starts + rows < len(self._sums)]
        fits = self._sums[starts + rows] - self._sums[starts] == self._powers[starts] * np.uint64(ordered)
        return np.asarray(starts[fits])

    def repeats_after(self, periods: Array) -> bool:
        rest = self._sums[-1] - self._sums[periods]
        return bool((rest == self._powers[periods] * self._sums[-1 - periods]).any())


class Task(NamedTuple):
    """Neighbouring splits of the source with this number."""

    number: int
    splits: list[Split]


class Piece(NamedTuple):
    """The fingerprints of a chunk."""

    span: Span
    size: int  # in bytes
    summary: Summary
    hashes: Array | None


class Collector:
    """Fingerprints chunks as they are read. It keeps the hashes of only so many rows. Threads may share it."""

    def __init__(self, most_rows: int) -> None:
        self.pieces: list[Piece] = []
        self._room = most_rows
        self._lock = threading.Lock()

    def add(self, chunk: Chunk) -> None:
        if len(chunk):
            hashes = row_hashes(chunk)
            with self._lock:
                self._room -= len(hashes)
                kept = hashes if self._room >= 0 else None
            self.pieces.append(Piece(chunk.span, chunk.texts.nbytes, Summary.of(hashes), kept))


def blocks_of(pieces: Iterable[tuple[Span, int]]) -> list[int]:
    """Joins consecutive spans, given with their sizes, until each is worth a read. Returns them as records do."""
    blocks: list[Span] = []
    room = 0
    for span, size in pieces:
        if room > 0 and (blocks[-1].range_start, blocks[-1].stop_row) == (span.range_start, span.start_row):
            blocks[-1] = blocks[-1]._replace(stop_row=span.stop_row)
        else:
            blocks.append(span)
            room = CHUNK_BYTES // 2
        room -= size
    return [number for block in blocks for number in block[1:]]


def tasks_for(sources: Sequence[Source]) -> Iterator[Task]:
    for number, source in enumerate(sources):
        splits: list[Split] = []
        weight = 0.0
        for split in source.cut(number, max(source.weight, 1), 1):
            if weight >= _BYTES_A_TASK:
                yield Task(number, splits)
                splits = []
                weight = 0
            splits.append(split)
            weight += split.weight
        if splits:
            yield Task(number, splits)


def read_hashes(task: Task) -> list[tuple[Span, int, Array]]:
    """Each chunk's span, size and hashes."""
    return [(chunk.span, chunk.texts.nbytes, row_hashes(chunk)) for chunk in task.splits[0].source.read(task.splits)]


def pieces_of(sources: Sequence[Source], most_rows: int) -> list[Piece]:
    """Reads the sources for their fingerprints alone."""
    collector = Collector(most_rows)

    def collect(task: Task) -> None:
        for chunk in task.splits[0].source.read(task.splits):
            collector.add(chunk)

    list(map_on_threads(collect, tasks_for(sources), pa.cpu_count()))
    return collector.pieces


def row_hashes(chunk: Chunk) -> Array:
    hashes = hashes_of(chunk.texts)
    return hashes if chunk.ids is None else _mixed(hashes * _BASE + hashes_of(chunk.ids))


def hashes_of(values: pa.Array) -> Array:
    """A null's is 0."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if values.null_count:
        hashes = np.zeros(len(values), np.uint64)
        if values.null_count < len(values):
            hashes[values.is_valid().to_numpy(zero_copy_only=False)] = hashes_of(values.drop_null())
        return hashes
    if pa.types.is_struct(values.type):
        hashes = np.zeros(len(values), np.uint64)
        for field, column in zip(values.type, values.flatten(), strict=True):
            is_key = field.name.startswith((ITEM, "group"))
            hashes = hashes * _BASE + (_hashes_of_event_keys(column) if is_key else hashes_of(column))
        return _mixed(hashes)
    if is_list(values.type):
        return _hashes_of_lists(values)
    if scalar_key_type(values.type) == STRING or pa.types.is_decimal(values.type):
        return _hashes_of_keys(values)
    return _mixed(values.cast(INTEGER, safe=False).to_numpy().view(np.uint64))


def _hashes_of_lists(lists: pa.Array) -> Array:
    from raysgns.kernels.text.counting import sum_with_powers  # an idle run need not wait for Numba

    items = lists.flatten()
    are_numbers = pa.types.is_signed_integer(items.type) and not items.null_count
    values = items.to_numpy().astype(np.uint64) if are_numbers else hashes_of(items)
    sums = np.empty(len(lists), np.uint64)
    sum_with_powers(values, are_numbers, pc.list_value_length(lists).to_numpy().astype(np.int64), _BASE, sums)
    return _mixed(sums)


def _hashes_of_event_keys(keys: pa.Array) -> Array:
    """A key may be a number in one file, and its digits in another."""
    hashes = hashes_of(keys)
    if keys.type == STRING:
        is_number = pc.match_substring_regex(keys, r"^(0|-?[1-9][0-9]{0,17})$").fill_null(False)
        hashes[is_number.to_numpy(zero_copy_only=False)] = hashes_of(keys.filter(is_number).cast(INTEGER))
    return hashes


def _hashes_of_keys(values: pa.Array) -> Array:
    from raysgns.vocab.index import hash_keys  # an idle run need not wait for Numba

    if pa.types.is_decimal(values.type):
        return hashes_of(values.cast(INTEGER, safe=False))
    return hash_keys(values.cast(pa.large_binary()))


def _mixed(numbers: Array) -> Array:
    """SplitMix64's output function."""
    bits = numbers + _BASE
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


def _powers(count: int) -> Array:
    powers = np.full(count, _BASE)
    powers[:1] = 1
    return np.cumprod(powers, out=powers)
