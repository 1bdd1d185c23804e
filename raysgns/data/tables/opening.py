"""Which reader a file gets."""

import json
import posixpath
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from raysgns.data.source import Source
from raysgns.data.tables.delimited import CsvSource, TsvSource
from raysgns.data.tables.jsonl import JsonLinesSource
from raysgns.data.tables.parquet import ParquetSource
from raysgns.data.tables.text import TextSource
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.text_file import COMPRESSIONS
from raysgns.options.config import Config

_READERS: dict[str, Callable[[File, Config], Source]] = {
    "parquet": ParquetSource,
    "text": TextSource,
    "jsonl": JsonLinesSource,
    "csv": CsvSource,
    "tsv": TsvSource,
}
_EXTENSIONS = {
    ".parquet": "parquet",
    ".parq": "parquet",
    ".pq": "parquet",
    ".txt": "text",
    ".text": "text",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
}
_PARQUET_MAGIC = b"PAR1"


def open_sources(files: Sequence[File], config: Config) -> list[Source]:
    """Checks the files of one input, before any training, and returns a source for each."""
    with ThreadPoolExecutor(16) as pool:  # an object store's latency would add up
        formats = list(pool.map(lambda file: config.input_format or format_of(file), files))
        _check_alike(files, formats)
        return list(pool.map(lambda file, kind: _READERS[kind](file, config), files, formats))


def as_it_was_read(config: Config, options: str) -> Config:
    """With a file's stored reading options. Format 1 has no `group_by` among them."""
    return config.replacing(**{"group_by": None} | json.loads(options))


def format_by_name(name: str) -> str | None:
    stem, extension = posixpath.splitext(name.lower())
    if extension in COMPRESSIONS:
        extension = posixpath.splitext(stem)[1]
    return _EXTENSIONS.get(extension)


def format_of(file: File) -> str:
    if named := format_by_name(file.location.name):
        return named
    with file.open() as stream:
        return "parquet" if stream.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC else "text"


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
