"""From paths or data to sources."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from raysgns.data.file_source import FileSource
from raysgns.data.inputs import as_paths
from raysgns.data.memory import read_memory
from raysgns.data.source import MemorySource, Source
from raysgns.data.splits import stream
from raysgns.data.tables.formats import format_of, readers
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.listing import list_files
from raysgns.files.location import PathLike
from raysgns.options.config import Config


def open_sources(files: Sequence[File], config: Config) -> list[Source]:
    """Checks the files of one input, before any training, and returns a source for each."""
    with ThreadPoolExecutor(16) as pool:  # an object store's latency would add up
        formats = list(pool.map(lambda file: config.input_format or format_of(file), files))
        _check_alike(files, formats)
        return list(pool.map(lambda file, kind: FileSource(file, readers()[kind], config), files, formats))


def as_it_was_read(config: Config, options: str) -> Config:
    """With a file's stored reading options."""
    return config.replacing(**json.loads(options))


def open_paths(paths: Sequence[PathLike], config: Config) -> list[Source]:
    """A source for each file of these files, folders and globs."""
    groups = list_files(paths, config.storage_options, None).groups
    return [source for files in groups for source in open_sources(files, config)]


def read_pieces(data: Any, config: Config) -> Iterator[MemorySource]:
    """Reads paths, or data in memory, once and in this process."""
    paths = as_paths(data)
    return read_memory(data, config) if paths is None else stream(open_paths(paths, config))


def _check_alike(files: Sequence[File], formats: Sequence[str]) -> None:
    """Anything can be read as text, so a README or a broken part would otherwise be trained on."""
    sizes: Counter[str] = Counter()
    for file, kind in zip(files, formats, strict=True):
        sizes[kind] += file.size
    if len(sizes) > 1:
        usual = max(sizes, key=lambda kind: (kind != "text", sizes[kind]))
        odd, kind = next((file, kind) for file, kind in zip(files, formats, strict=True) if kind != usual)
        raise InputError(
            f"{odd.location} {f'would be read as {kind}' if odd.size else 'is empty'}, but "
            f"{files[formats.index(usual)].location} is {usual}. Move it away, choose the files with a glob, "
            "or give each format as an input of its own."
        )
