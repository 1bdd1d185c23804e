"""Reading input as workers do, without training on it."""

from raysgns.data.opening import open_paths
from raysgns.data.source import read_splits
from raysgns.data.splits import cut, deal, number_rows
from raysgns.options.config import Config


def sources_of(path, **options):
    return open_paths([path], Config(**options))


def shards_of(path, workers=1, **options):
    """Each worker's chunks."""
    shards = deal(cut(sources_of(path, **options), workers), workers, seed=1)
    return [[chunk for _, chunk in read_splits(splits)] for splits in shards]


def rows_of(path, workers=1, **options):
    """(id, text) in the order of the rows' positions. With no id_column, the id is the position."""
    chunks = [chunk for shard in shards_of(path, workers, **options) for chunk in shard]
    origins, rows = number_rows([chunk.span for chunk in chunks], 0), []
    for chunk in sorted(chunks, key=lambda chunk: chunk.span):
        first = origins[chunk.span.source, chunk.span.range_start] + chunk.span.start_row
        ids = range(first, first + len(chunk)) if chunk.ids is None else chunk.ids.to_pylist()
        rows += zip(ids, chunk.texts.to_pylist(), strict=True)
    return rows


def texts_of(path, workers=1, **options):
    return [text for _, text in rows_of(path, workers, **options)]
