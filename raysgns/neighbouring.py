"""Every key's best neighbours to a Parquet file, in parallel and in bounded memory."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from raysgns.arrays import Array
from raysgns.errors import ConfigError
from raysgns.files.location import Location, PathLike
from raysgns.model.formats.export import arrow_schema, write_parquet
from raysgns.model.model import Model
from raysgns.model.search import nearest
from raysgns.model.search.approximate import tuned_search
from raysgns.model.search.exhaustive import Best, Exhaustive, blocks
from raysgns.options.config import Config
from raysgns.runtime import map_in_order
from raysgns.runtime.allowance import usable_cpus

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
        units = table._stored.take(slice(None))
        units *= nearest.inverse_norms(units)[:, None]
        return table._keys, units.__getitem__, units
    if question.table != "words":
        raise ConfigError(f"The model's score is between words or items. For {question.table}, use --score cosine.")
    queries, candidates = model.table("queries"), model.table("candidates")
    if queries is not model.table("queries"):  # a remote model has been updated between the two
        return operands(model, question)
    return queries._keys, queries._stored.take, np.asarray(candidates.vectors)


def _search(queries: Callable[[Array], Array], candidates: Array, question: Question, config: Config) -> Iterator[Best]:
    total = len(candidates)
    exact = Exhaustive(candidates, min(question.topn + 1, total))  # one more, as a key may find itself
    with threadpool_limits(1):  # each core has a block of its own
        search = tuned_search(exact, queries, config.threads or usable_cpus()) if question.approximate else exact
        started = told = time.monotonic()
        done = 0
        for block, best in map_in_order(search, map(queries, blocks(np.arange(total), exact.count)), config):
            yield best.without(np.arange(done, done + len(block)))
            done += len(block)
            if (now := time.monotonic()) - told > _SECONDS_BETWEEN_LINES:
                told, minutes = now, (now - started) * (total - done) / done / 60
                log.info("Searched for %s of %s keys, %.1f minutes left.", f"{done:,}", f"{total:,}", minutes)
