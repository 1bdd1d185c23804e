"""Dealing a corpus out to shards, and cutting a stream into mini-batches."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.columns import STRING, as_keys, is_list
from raysgns.data.source import Chunk, MemorySource, Source, Span, Split, by_source, read_splits

# Enough for every shard to get a fair sample of a corpus that is sorted.
_SPLITS_A_SHARD = 32
# Each run opens its files again, and reads their footers.
LEAST_WEIGHT_A_RUN = 1 << 20
_RUNS_A_THREAD = 4
# With more bytes than this between its spaces, a text is in a script such as Chinese, and is measured by its size.
_LONGEST_PIECE = 48
_BYTES_A_WORD = 6


def cut(sources: Sequence[Source], workers: int) -> list[Split]:
    """Splits in reading order. A source's number is its place in `sources`."""
    total = max(sum(source.weight for source in sources), 1)
    target = total if workers == 1 else total / (workers * _SPLITS_A_SHARD)
    return [split for number, source in enumerate(sources) for split in source.cut(number, target, workers)]


def deal(splits: Sequence[Split], workers: int, seed: int) -> list[list[Split]]:
    """Gives each shard one of every `workers` consecutive splits: the heavier ones to the shards that have least."""
    random = np.random.default_rng(seed)
    shards: list[list[Split]] = [[] for _ in range(workers)]
    loads = np.zeros(workers)
    for start in range(0, len(splits), workers):
        hand = sorted(splits[start : start + workers], key=lambda split: -split.weight)
        for shard, split in zip(np.lexsort((random.random(workers), loads)), hand, strict=False):
            shards[shard].append(split)
            loads[shard] += split.weight
    return shards


def runs_of(splits: Sequence[Split], count: int) -> list[list[Split]]:
    """At most `count` runs of splits, in reading order. Read apart, they decode next to nothing twice."""
    ordered = [split for group in by_source(splits) for split in group]
    share = max(sum(split.weight for split in splits) / count, LEAST_WEIGHT_A_RUN)
    runs: list[list[Split]] = []
    room = 0.0
    for _, group in itertools.groupby(ordered, lambda split: (id(split.source), split.source.seek_point(split.span))):
        together = list(group)
        weight = sum(split.weight for split in together)
        if not runs or (room < weight / 2 and len(runs) < count):
            runs.append([])
            room = share + max(room, 0)
        runs[-1] += together
        room -= weight
    return runs


def chunk_streams(splits: Sequence[Split], threads: int) -> list[Iterator[tuple[Source, Chunk]]]:
    """What `read_splits` gives, cut into streams for so many threads to read side by side."""
    return [read_splits(run) for run in runs_of(splits, _RUNS_A_THREAD * threads if threads > 1 else 1)]


def stream(sources: Sequence[Source]) -> Iterator[MemorySource]:
    """Reads sources in order, in this process."""
    for number, source in enumerate(sources):
        yield from read_whole(source, number)


def read_whole(source: Source, number: int) -> Iterator[MemorySource]:
    for chunk in source.read(source.cut(number, max(source.weight, 1), 1)):
        yield MemorySource(chunk, source.name, source.key_type, source.id_type)


def _estimate_tokens(column: pa.Array, name: str) -> Array:
    """Each row's tokens, roughly and cheaply. At least 1, so that empty rows fill a mini-batch too."""
    if is_list(column.type):
        return np.asarray(pc.list_value_length(column).fill_null(0), np.int64).clip(1)
    texts = as_keys(column, STRING, name).fill_null("")
    pieces = np.asarray(pc.count_substring(texts, " "), np.int64) + 1
    sizes = np.asarray(pc.binary_length(texts), np.int64)
    is_unspaced = (sizes > _LONGEST_PIECE * pieces) & ~np.asarray(pc.string_is_ascii(texts))
    return np.where(is_unspaced, sizes // _BYTES_A_WORD, pieces)


def estimate_tokens_of(text: str | bytes) -> int:
    """The same for one text."""
    encoded = text.encode(errors="replace") if isinstance(text, str) else text
    pieces = encoded.count(b" ") + 1
    is_unspaced = len(encoded) > _LONGEST_PIECE * pieces and not encoded.isascii()
    return len(encoded) // _BYTES_A_WORD if is_unspaced else pieces


def mini_batches(pieces: Iterable[MemorySource], tokens: int) -> Iterator[list[MemorySource]]:
    """Regroups pieces into batches of whole rows, each ending with the row that brings it to `tokens`."""
    batch: list[MemorySource] = []
    room = tokens
    for piece in pieces:
        ends = np.cumsum(_estimate_tokens(piece.chunk.texts, piece.name))
        start = used = 0
        while start < len(ends):
            stop = min(int(np.searchsorted(ends, used + room)) + 1, len(ends))
            batch.append(piece.slice(start, stop))
            room -= int(ends[stop - 1]) - used
            start = stop
            used = int(ends[stop - 1])
            # A batch of nothing but empty rows has no key type, so it waits for one that has.
            if room <= 0 and any(part.key_type for part in batch):
                yield batch
                batch = []
                room = tokens
            room = max(room, 1)
    if batch:
        yield batch


def number_rows(spans: Iterable[Span], first_position: int) -> dict[tuple[int, int], int]:
    """The origins (see worker/shard.py) that give a batch's rows consecutive positions, in reading order."""
    origins = {}
    for anchor, group in itertools.groupby(sorted(spans), key=lambda span: (span.source, span.range_start)):
        together = list(group)
        origins[anchor] = first_position - together[0].start_row
        first_position += sum(span.rows for span in together)
    return origins
