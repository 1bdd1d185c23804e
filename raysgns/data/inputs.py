"""A run's input as batches: one for batch training, many for incremental training."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from raysgns.data.events.grouping import Sequences
from raysgns.data.events.log import as_pieces
from raysgns.data.feed import Feed, is_stream
from raysgns.data.memory import NAME, read_memory
from raysgns.data.source import Chunk, Mark, MemorySource, Source, Span, common_type
from raysgns.data.splits import mini_batches, read_whole
from raysgns.data.subsets.unread import UnreadRows, following
from raysgns.errors import ConfigError, TrainingError
from raysgns.files.location import PathLike, explaining
from raysgns.files.scratch import ScratchArray, ScratchList
from raysgns.options.config import Config
from raysgns.options.settled_columns import SettledColumns


def as_paths(data: Any) -> Sequence[PathLike] | None:
    """A path, or a list or tuple of them. Any other input is data in itself."""
    if isinstance(data, str | os.PathLike):
        return [data]
    if isinstance(data, list | tuple) and data and all(isinstance(item, str | os.PathLike) for item in data):
        return data
    return None


@dataclass(frozen=True)
class Batch:
    sources: Sequence[Source] | None  # None if the reader holds it
    progress: tuple[float, float] | None  # the shares of the run at its start and its end, if they are known
    end: Mark = field(default_factory=Mark)  # which stays at the start for input that can be read only once


class SourceInput:
    """Input that any process can read, and read again."""

    feed = None

    def __init__(self, sources: Sequence[Source], config: Config) -> None:
        self._config = config
        self.sources = sources
        self.settled = next((source.settled for source in reversed(sources) if source.settled), None)
        is_measured = all(source.row_count is not None for source in sources)
        if config.incremental and config.schedule == "linear" and not is_measured:
            raise _unknown_length()

    def batches(self, start: int, mark: Mark) -> Iterator[Batch]:
        if self._config.incremental:
            return stream_batches(self.sources, self._config.batch_tokens, start, mark)
        return _one_batch(self.sources, start)

    def release(self, start: int) -> None:
        """Nothing is kept of input that can be read again."""


def stream_batches(sources: Sequence[Source], batch_tokens: int, start: int, mark: Mark) -> Iterator[Batch]:
    """From number `start` on. Any batches between the mark's and that one are read and passed over."""
    if not mark.batch and all(source.row_count is not None for source in sources):
        mark = Mark(total_rows=sum(source.row_count or 0 for source in sources))
    return itertools.islice(_batches_from(mark, sources, batch_tokens), start - mark.batch, None)


def _batches_from(mark: Mark, sources: Sequence[Source], batch_tokens: int) -> Iterator[Batch]:
    reading = mark.source
    last_span = None

    def pieces(unread: Span | None) -> Iterator[MemorySource]:
        nonlocal reading, last_span
        while reading < len(sources):
            source = UnreadRows(sources[reading], unread) if unread else sources[reading]
            # One piece ahead, to know a file as finished when a batch ends with its last row.
            for piece, after in itertools.pairwise(itertools.chain(read_whole(source, reading), [None])):
                assert piece
                last_span = None if after else piece.chunk.span
                yield piece
            reading += 1
            unread = None

    for taken in mini_batches(pieces(mark.unread), batch_tokens):
        span = taken[-1].chunk.span
        rows = mark.rows + sum(len(piece.chunk) for piece in taken)
        total = mark.total_rows
        progress = (mark.rows / total, rows / total) if total else None
        mark = Mark(mark.batch + 1, reading, following(span), rows, total)
        if reading == len(sources) or (last_span and following(last_span) == mark.unread):
            mark = replace(mark, source=min(reading + 1, len(sources)), unread=None)
        yield Batch(taken, progress, mark)


class MemoryInput:
    """Input that can be read only once. It is kept on disk for as long as it might be needed again."""

    sources: Sequence[Source] = ()

    def __init__(self, data: Any, config: Config, check: Callable[[Source], None]) -> None:
        """`check` sees the first rows, and may refuse them."""
        self.feed = Feed() if config.incremental and is_stream(data) else None
        self.settled: SettledColumns | None = None  # by the rows that have been read
        pieces = self._noted(_checked(read_memory(data, config, self.feed.pull if self.feed else iter), check))
        self._kept: ScratchList[tuple[int, Batch]] = ScratchList()
        self._config = config
        self._unkept: TrainingError | None = None  # why some batches cannot be given again
        self.tallies: Counter[str] = Counter()  # by the name of a field of Report
        if config.group_by:  # here, or every worker would be sent every event
            sequences = Sequences(pieces, config, with_times=bool(config.half_life))
            self.sources = _spooled(as_pieces(sequences, NAME, config.has_documents))
            self.tallies = sequences.tallies
        elif not config.incremental:
            self.sources = _spooled(pieces)
        elif config.schedule == "linear":
            raise _unknown_length()
        else:
            batches = mini_batches(self.feed.until_refused(pieces) if self.feed else pieces, config.batch_tokens)
            self._batches = enumerate(Batch(_repacked(batch), None) for batch in batches)

    def batches(self, start: int, mark: Mark) -> Iterator[Batch]:
        if not self._config.incremental:
            yield from _one_batch(self.sources, start)
            return
        if self._unkept:
            raise self._unkept
        yield from (batch for number, batch in self._kept if number >= start)
        for number, batch in self._batches:
            if self._config.use_ray:  # where a server can be lost
                self._keep(number, batch)
            yield batch

    def release(self, start: int) -> None:
        """Forgets the batches before `start`, which a new checkpoint has made safe."""
        earlier = self._kept
        self._kept = ScratchList()
        for number, batch in earlier:
            if number >= start:  # after a lost server, many may still be waiting for their second turn
                self._keep(number, batch)

    def _noted(self, pieces: Iterator[MemorySource]) -> Iterator[MemorySource]:
        for piece in pieces:
            self.settled = piece.settled
            yield piece

    def _keep(self, number: int, batch: Batch) -> None:
        try:
            with writing_scratch():
                self._kept.append((number, batch))
        except TrainingError as error:
            if not self.feed:
                raise
            self._kept = ScratchList()  # a failed write may have spoilt the whole file
            self._unkept = error
            self.feed.close(error)


Input = SourceInput | MemoryInput


def _unknown_length() -> ConfigError:
    return ConfigError(
        "The linear schedule needs the length of the run, which incremental training knows only of Parquet files. "
        "Choose constant or inverse-time."
    )


def _one_batch(sources: Sequence[Source], start: int) -> Iterator[Batch]:
    if sources and not start:
        yield Batch(sources, (0, 1), Mark(1, len(sources)))


def _checked(pieces: Iterator[MemorySource], check: Callable[[Source], None]) -> Iterator[MemorySource]:
    key_type = None
    for number, piece in enumerate(pieces):
        if not number:
            check(piece)
        key_type = common_type([piece], "key_type", key_type, "key")  # now, so that the rows before it are trained
        yield piece


def writing_scratch() -> AbstractContextManager[None]:
    return explaining(TrainingError, "keep the input in a scratch file (TMPDIR says where it goes)")


def _repacked(pieces: list[MemorySource]) -> list[MemorySource]:
    """The pieces as they will be when read back from disk. Their sizes in bytes decide which shard gets which row."""
    return [
        MemorySource(
            Chunk.from_stream(piece.chunk.span, piece.chunk.to_stream()), piece.name, piece.key_type, piece.id_type
        )
        for piece in pieces
    ]


def _spooled(pieces: Iterable[MemorySource]) -> list[MemorySource]:
    """The same pieces, mapped from a scratch file."""
    spool = ScratchArray(np.uint8)
    entries = []
    for piece in pieces:
        start = len(spool)
        with writing_scratch():
            spool.append(np.frombuffer(piece.chunk.to_stream(), np.uint8))
        entries.append((piece.chunk.span, slice(start, len(spool)), (piece.name, piece.key_type, piece.id_type)))
    with writing_scratch():
        mapped = spool.mapped()
    return [MemorySource(Chunk.from_stream(span, pa.py_buffer(mapped[place])), *rest) for span, place, rest in entries]
