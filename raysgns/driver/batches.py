"""A run's input as batches: one for batch training, many for incremental training."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from raysgns.config import Config
from raysgns.corpus.files import File, list_files
from raysgns.corpus.formats import open_sources
from raysgns.corpus.memory import read_memory
from raysgns.corpus.plan import mini_batches, stream
from raysgns.corpus.scratch import ScratchArray, ScratchList
from raysgns.corpus.source import Chunk, MemorySource, Source
from raysgns.errors import ConfigError, InputError
from raysgns.locations import Location, PathLike, explaining
from raysgns.storage.history import History, TrainedFile
from raysgns.storage.manifest import InputFile
from raysgns.storage.report import Report

log = logging.getLogger("raysgns")


@dataclass(frozen=True)
class Batch:
    sources: Sequence[Source]
    progress: tuple[float, float] | None  # the shares of the run at its start and its end, if they are known


@dataclass
class FileFeed:
    """Files, checked and ready to read. A span's `source` is its file's place in `files`."""

    config: Config
    sources: list[Source] = field(default_factory=list)
    files: list[TrainedFile] = field(default_factory=list)
    inputs: list[InputFile] = field(default_factory=list)

    @classmethod
    def of_new_files(
        cls, paths: Sequence[PathLike], config: Config, output: Location, history: History, report: Report
    ) -> "FileFeed":
        listing = list_files(paths, config.storage_options, output)
        report.files_ignored = listing.ignored
        for file in itertools.chain.from_iterable(listing.groups):
            if (trained := history.find(file)) is None:
                continue
            if trained.matches(file):
                report.files_already_trained += 1
            else:
                report.files_changed.append(trained.url)
                log.warning(
                    "%s has changed since it was trained, and is skipped. Put new rows in a new file.", trained.url
                )
        return cls._open([[file for file in group if history.find(file) is None] for group in listing.groups], config)

    @classmethod
    def of_interrupted_run(cls, inputs: Sequence[InputFile], config: Config) -> "FileFeed":
        def find(url: str) -> File:
            with explaining(InputError, f"resume, because the run needs {url}"):
                return File.at(Location.of(url, config.storage_options))

        feed = cls._open(
            [[find(file.url) for file in group] for _, group in itertools.groupby(inputs, lambda file: file.group)],
            config,
        )
        for before, now in zip(inputs, feed.inputs, strict=True):
            if before.digest != now.digest:
                raise InputError(f"Cannot resume: {before.url} has changed since the run began. Start the run again.")
        return feed

    @classmethod
    def _open(cls, groups: list[list[File]], config: Config) -> "FileFeed":
        feed = cls(config)
        with ThreadPoolExecutor(16) as pool:
            for number, group in enumerate(filter(None, groups)):
                feed.sources += open_sources(group, config)
                files = list(pool.map(TrainedFile.of, group, itertools.repeat(config)))
                feed.files += files
                feed.inputs += [InputFile(url=file.url, digest=file.digest, group=number) for file in files]
        if (
            config.incremental
            and config.schedule == "linear"
            and any(source.row_count is None for source in feed.sources)
        ):
            raise _unknown_length()
        return feed

    def batches(self, start: int) -> Iterator[Batch]:
        if not self.config.incremental:
            return iter([Batch(self.sources, (0, 1))][start:])
        counts = [source.row_count for source in self.sources]
        total = None if None in counts else sum(count or 0 for count in counts)
        return itertools.islice(
            _measured(mini_batches(stream(self.sources), self.config.batch_tokens), total), start, None
        )

    def release(self, start: int) -> None:
        """Files can always be read again."""


class MemoryFeed:
    """Input that can be read only once. It is kept on disk for as long as it might be needed again."""

    inputs = None
    files: Sequence[TrainedFile] = ()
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


Feed = FileFeed | MemoryFeed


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
