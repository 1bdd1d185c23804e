"""A run's input as batches: one for batch training, many for incremental training."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raysgns.config import Config
from raysgns.corpus.files import File
from raysgns.corpus.formats import open_sources
from raysgns.corpus.memory import read_memory
from raysgns.corpus.plan import mini_batches, stream
from raysgns.corpus.scratch import ScratchArray, ScratchList
from raysgns.corpus.source import Chunk, MemorySource, Source
from raysgns.errors import ConfigError
from raysgns.locations import PathLike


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


class SourceInput:
    """Input that any process can read, and read again."""

    files: Sequence[File] = ()

    def __init__(self, sources: Sequence[Source], config: Config) -> None:
        self._config, self.sources = config, sources
        is_measured = all(source.row_count is not None for source in sources)
        if config.incremental and config.schedule == "linear" and not is_measured:
            raise _unknown_length()

    def batches(self, start: int) -> Iterator[Batch]:
        if self._config.incremental:
            return stream_batches(self.sources, self._config.batch_tokens, start)
        return iter([Batch(self.sources, (0, 1))][start:])

    def release(self, start: int) -> None:
        """It keeps nothing."""


class FileInput(SourceInput):
    """Files, checked and ready to read. A span's `source` is its file's place in `files`."""

    def __init__(self, groups: Iterable[list[File]], config: Config) -> None:
        self.groups = [group for group in groups if group]
        self.files = [file for group in self.groups for file in group]
        super().__init__([source for group in self.groups for source in open_sources(group, config)], config)
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda file: file.digest, self.files))  # taken now, to know later if a file has changed


def stream_batches(sources: Sequence[Source], batch_tokens: int, start: int) -> Iterator[Batch]:
    counts = [source.row_count for source in sources]
    total = None if None in counts else sum(count or 0 for count in counts)
    return itertools.islice(_measured(mini_batches(stream(sources), batch_tokens), total), start, None)


class MemoryInput:
    """Input that can be read only once. It is kept on disk for as long as it might be needed again."""

    files: Sequence[File] = ()
    sources: Sequence[Source] = ()

    def __init__(self, data: Any, config: Config) -> None:
        pieces = read_memory(data, config)
        self._kept: ScratchList[tuple[int, Batch]] = ScratchList()
        self._whole: list[Batch] | None = None
        self._can_lose_servers = config.use_ray
        if config.incremental:
            if config.schedule == "linear":
                raise _unknown_length()
            self._batches = enumerate(_measured(map(_repacked, mini_batches(pieces, config.batch_tokens)), None))
        else:
            self.sources = _spooled(pieces)
            self._whole = [Batch(self.sources, (0, 1))]

    def batches(self, start: int) -> Iterator[Batch]:
        if self._whole is not None:
            yield from self._whole[start:]
            return
        yield from (batch for number, batch in self._kept if number >= start)
        for number, batch in self._batches:
            if self._can_lose_servers:
                self._kept.append((number, batch))
            yield batch

    def release(self, start: int) -> None:
        """Forgets the batches before `start`, which a new checkpoint has made safe."""
        earlier, self._kept = self._kept, ScratchList()
        for number, batch in earlier:
            if number >= start:  # after a lost server, many may still be waiting for their second turn
                self._kept.append((number, batch))


Input = SourceInput | MemoryInput


def _unknown_length() -> ConfigError:
    return ConfigError(
        "The linear schedule needs the length of the run, which incremental training knows only of Parquet files. "
        "Choose constant or inverse-time."
    )


def _measured(batches: Iterable[list[MemorySource]], total_rows: int | None) -> Iterator[Batch]:
    rows = 0
    for pieces in batches:
        start, rows = rows, rows + sum(len(piece.chunk) for piece in pieces)
        yield Batch(pieces, (start / total_rows, rows / total_rows) if total_rows else None)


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
    spool, entries = ScratchArray(np.uint8), []
    for piece in pieces:
        start = len(spool)
        spool.append(np.frombuffer(piece.chunk.to_stream(), np.uint8))
        entries.append((piece.chunk.span, slice(start, len(spool)), (piece.name, piece.key_type, piece.id_type)))
    mapped = spool.mapped()
    return [MemorySource(Chunk.from_stream(span, pa.py_buffer(mapped[place])), *rest) for span, place, rest in entries]
