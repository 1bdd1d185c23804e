"""From paths or data to sources."""

from collections.abc import Iterator, Sequence
from typing import Any

from raysgns.data.inputs import as_paths
from raysgns.data.memory import read_memory
from raysgns.data.source import MemorySource, Source
from raysgns.data.splits import stream
from raysgns.data.tables.opening import as_it_was_read as as_it_was_read
from raysgns.data.tables.opening import open_sources as open_sources
from raysgns.files.listing import list_files
from raysgns.files.location import PathLike
from raysgns.options.config import Config


def open_paths(paths: Sequence[PathLike], config: Config) -> list[Source]:
    """A source for each file of these files, folders and globs."""
    groups = list_files(paths, config.storage_options, None).groups
    return [source for files in groups for source in open_sources(files, config)]


def read_pieces(data: Any, config: Config) -> Iterator[MemorySource]:
    """Reads paths, or data in memory, once and in this process."""
    paths = as_paths(data)
    return read_memory(data, config) if paths is None else stream(open_paths(paths, config))
