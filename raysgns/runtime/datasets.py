"""A Ray Dataset as sources. Its blocks stay in the object store, and the workers fetch them from there."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import ray

from raysgns.data.memory import NAME, table_pieces
from raysgns.data.source import Chunk, Source, Span, Split, even_ranges
from raysgns.data.tables.frames import Tables, frame_as_tables, with_needed_columns
from raysgns.errors import InputError, RaysgnsError
from raysgns.options.config import Config
from raysgns.options.reading import ColumnChoice
from raysgns.parallel import map_on_threads
from raysgns.runtime.capacity import has_free_cpu_soon
from raysgns.runtime.resources import holding
from raysgns.startup import show_pandas_to_arrow


class _Summary(NamedTuple):
    rows: int = 0
    weight: float = 0
    key_type: pa.DataType | None = None
    id_type: pa.DataType | None = None
    checksum: int = 0


def _tables(block: Any, config: Config) -> Tables:
    """A block is an Arrow table or a pandas frame. Ray would need a task, and so a free CPU, to convert one."""
    if not isinstance(block, pa.Table):
        show_pandas_to_arrow()
    return (frame_as_tables(block, config) or ()) if len(block) else ()


def _summarise(block: Any, config: Config) -> _Summary:
    summary = _Summary()
    for piece in table_pieces(_tables(block, config), config):
        checksum = zlib.crc32(piece.chunk.to_stream(), summary.checksum)
        summary = _Summary(len(block), summary.weight + piece.weight, piece.key_type, piece.id_type, checksum)
    return summary


class BlockSource(Source):
    """Its rows are numbered on from the blocks before it, as those of any input in memory are."""

    def __init__(self, block: Any, first_row: int, summary: _Summary, config: Config) -> None:
        self.block = block
        self._first_row = first_row
        self._summary = summary
        self._config = config
        self.name = NAME
        self.row_count = summary.rows
        self.weight = summary.weight
        self.key_type = summary.key_type
        self.id_type = summary.id_type
        self.settled = config.settled_columns
        self.has_events = bool(config.group_by)

    def cut(self, number: int, target: float, workers: int) -> list[Split]:
        first = self._first_row
        rows = self._summary.rows
        return [
            Split(self, Span(0, 0, first + start, first + stop), self.weight * (stop - start) / rows)
            for start, stop in even_ranges(rows, self.weight / target)
        ]

    def scan(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        try:
            table = ray.get(self.block)
        except ray.exceptions.ObjectLostError:
            table = None
        # Ray computes a lost block again. After a shuffle with no seed, that gives other rows.
        if table is None or _summarise(table, self._config) != self._summary:
            raise InputError(
                "A block of the Ray Dataset was lost with its node, and Ray could not make the same rows again. "
                "Write the dataset to Parquet, and train on that."
            )
        return (piece.chunk for piece in table_pieces(_tables(table, self._config), self._config, self._first_row))


def _computed(dataset: Any, config: Config) -> Any:
    """For a caller that holds CPUs. An actor keeps them while it waits, so Ray Data needs others."""
    if isinstance(dataset, ray.data.dataset.MaterializedDataset):
        return dataset
    if ray.get_runtime_context().get_actor_id() and not has_free_cpu_soon():
        raise InputError(
            "Ray needs a free CPU to compute the Dataset, and the caller and others hold them all. "
            "Call its materialize() before this actor or trial starts, or train on files."
        )
    return with_needed_columns(dataset, config).materialize()


def block_sources(dataset: Any, config: Config) -> list[Source]:
    """The dataset is computed now: once the workers hold every CPU, its tasks would wait for ever."""
    config = Config(**{name: getattr(config, name) for name in (*ColumnChoice.names(), "objective", "settled_columns")})
    held = holding()
    computed = _computed(dataset, config) if held else with_needed_columns(dataset, config).materialize()
    blocks = [block for bundle in computed.iter_internal_ref_bundles() for block in bundle.block_refs]
    # The first rows settle the columns for all the blocks.
    firsts = (piece for block in blocks for piece in table_pieces(_tables(ray.get(block), config), config))
    if first := next(firsts, None):
        config = config.replacing(settled_columns=first.settled)
    if held:  # the caller's CPUs may be the only ones, and Ray cannot run a task on those
        summarised = map_on_threads(lambda block: _summarise(ray.get(block), config), blocks, max(held.cpus, 1))
        summaries = [summary for _, summary in summarised]
    else:
        summarise = ray.remote(_summarise)
        try:
            summaries = ray.get([summarise.remote(block, config) for block in blocks])
        except ray.exceptions.RayTaskError as error:
            raise error.cause if isinstance(error.cause, RaysgnsError) else error from None
    sources = list[Source]()
    row = 0
    for block, summary in zip(blocks, summaries, strict=True):
        if summary.rows:
            sources.append(BlockSource(block, row, summary, config))
        row += summary.rows
    return sources


def are_whole(sources: Sequence[Source]) -> bool:
    """False while Ray is computing a lost block again."""
    blocks = list({source.block for source in sources if isinstance(source, BlockSource)})
    return not blocks or not ray.wait(blocks, num_returns=len(blocks), timeout=0, fetch_local=False)[1]
