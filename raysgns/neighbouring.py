"""Every key's best neighbours to a Parquet file, in parallel and in bounded memory."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from raysgns.arrays import Array
from raysgns.errors import ConfigError
from raysgns.files.location import Location, PathLike
from raysgns.model.formats.export import write_parquet
from raysgns.model.formats.parquet import arrow_schema
from raysgns.model.model import Model
from raysgns.model.search.approximate import tuned_index
from raysgns.model.search.index import Best, ExactIndex, Index, blocks, inverse_norms
from raysgns.options.config import Config
from raysgns.runtime import map_in_order
from raysgns.runtime.resources import usable_cpus

_SECONDS_BETWEEN_LINES = 30

log = logging.getLogger("raysgns")


@dataclass(frozen=True)
class Question:
    topn: int = 10
    score: str = "cosine"
    table: str = "words"
    approximate: bool = False


def write_neighbours(model: Model, output: PathLike, question: Question, config: Config) -> None:
    """Writes each key with its best other keys and their scores, in the table's order."""
    keys, queries, candidates = operands(model, question)
    key_type = arrow_schema(keys.type, 1).field("key").type
    schema = pa.schema({"key": key_type, "neighbours": pa.list_(key_type), "scores": pa.list_(pa.float32())})

    def tables() -> Iterator[pa.Table]:
        done = 0
        for best in _search(queries, candidates, question, config):
            rows, count = best.places.shape
            offsets = np.arange(rows + 1, dtype=np.int32) * count
            lists = keys.take(best.places.ravel()).cast(key_type), best.scores.ravel()
            columns = [keys[done : done + rows], *(pa.ListArray.from_arrays(offsets, values) for values in lists)]
            yield pa.table(columns, schema=schema)
            done += rows

    write_parquet(Location.of(output, config.storage_options), schema, tables())
    log.info("Wrote the neighbours of %s keys.", f"{len(keys):,}")


def operands(model: Model, question: Question) -> tuple[pa.Array, Callable[[Array], Array], Array]:
    """The keys, what gives the queries at some places, and the candidates. A score is an inner product of those two."""
    if question.score == "cosine":
        table = model.table(question.table)
        units = table.stored.take(slice(None))
        units *= inverse_norms(units)[:, None]
        return table.key_array, units.__getitem__, units
    if question.table != "words":
        raise ConfigError(f"The model's score is between words or items. For {question.table}, use --score cosine.")
    version = model.pinned("queries", "candidates")
    queries = version.table("queries")
    return queries.key_array, queries.stored.take, np.asarray(version.table("candidates").vectors)


def _search(queries: Callable[[Array], Array], candidates: Array, question: Question, config: Config) -> Iterator[Best]:
    total = len(candidates)
    count = min(question.topn + 1, total)  # one more, as a key may find itself
    with threadpool_limits(1):  # each core has a block of its own
        index: Index = ExactIndex(candidates)
        if question.approximate:
            index = tuned_index(candidates, count, queries, config.threads or usable_cpus())
        search = partial(index.search, count=count)
        started = told = time.monotonic()
        done = 0
        for block, best in map_in_order(search, map(queries, blocks(np.arange(total), count)), config):
            yield best.without(np.arange(done, done + len(block)))
            done += len(block)
            if (now := time.monotonic()) - told > _SECONDS_BETWEEN_LINES:
                told = now
                minutes = (now - started) * (total - done) / done / 60
                log.info("Searched for %s of %s keys, %.1f minutes left.", f"{done:,}", f"{total:,}", minutes)
