"""Which reader a file gets."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from raysgns.config import Config
from raysgns.corpus.files import File
from raysgns.corpus.parquet import ParquetSource
from raysgns.corpus.source import Source

# The options that say how a file is read. A model keeps them for each file, to replay it by.
READING_OPTIONS = ("column", "id_column", "input_format", "encoding", "delimiter")


def open_sources(files: Sequence[File], config: Config) -> list[Source]:
    """Checks the files of one input, before any training, and returns a source for each."""
    with ThreadPoolExecutor(16) as pool:  # an object store's latency would add up
        return list(pool.map(lambda file: ParquetSource(file, config), files))
