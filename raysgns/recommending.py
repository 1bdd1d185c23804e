"""From files of histories to a Parquet file of their recommendations or their vectors, in bounded memory."""

import itertools
import logging
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from raysgns.arrays import Array
from raysgns.inferring import Rows, keys_of
from raysgns.model.formats.export import write_parquet
from raysgns.model.formats.parquet import arrow_schema
from raysgns.model.keys import Filter
from raysgns.model.recommending.histories import PackedHistories, histories_of
from raysgns.model.recommending.recommender import Recommender, Wishes
from raysgns.model.search.index import block_size
from raysgns.model.vectors import KeyedVectors
from raysgns.model.version import ModelVersion
from raysgns.runtime import map_in_order

_HISTORIES_A_TASK = 512
_SECONDS_BETWEEN_LINES = 30

log = logging.getLogger("raysgns")


def write_recommendations(version: ModelVersion, rows: Rows, filter: Filter, wishes: Wishes) -> None:
    """Writes each history's key with its best items and their scores, in the order of the rows."""
    candidates = version.table("candidates")
    item_type = arrow_schema(version.key_type, 1).field("key").type
    key_type = arrow_schema(rows.id_type, 1).field("key").type
    schema = pa.schema({"key": key_type, "items": pa.list_(item_type), "scores": pa.list_(pa.float32())})

    def tables() -> Iterator[pa.Table]:
        if filter.among is None:
            version.recommender.index_for(wishes)  # here, or every node would build its own
        elif wishes.approximate:
            log.info("The search is exact, as only some items are allowed.")
        for_keys, for_tasks = itertools.tee(_blocks(rows, candidates, min(_HISTORIES_A_TASK, block_size(wishes.topn))))
        rank = partial(_ranked, version.recommender, filter, wishes)
        with threadpool_limits(1):  # each core has a block of its own
            results = map_in_order(rank, (histories for _, histories in for_tasks), rows.config)
            for (_, (offsets, places, scores)), (keys, _) in zip(results, for_keys, strict=True):
                lists = candidates.key_array.take(places).cast(item_type), scores
                yield pa.table([keys, *(pa.ListArray.from_arrays(offsets, values) for values in lists)], schema=schema)

    write_parquet(rows.target, schema, tables())


def _ranked(
    recommender: Recommender, filter: Filter, wishes: Wishes, histories: PackedHistories
) -> tuple[Array, Array, Array]:
    """Where each history's list starts, and all the lists' places and scores."""
    places, scores = zip(*recommender.best(histories.unpacked(), itertools.repeat(filter), wishes), strict=True)
    offsets = np.cumsum([0, *map(len, places)], dtype=np.int32)
    return offsets, np.concatenate(places), np.concatenate(scores, dtype=np.float32)


def _blocks(rows: Rows, candidates: KeyedVectors, size: int) -> Iterator[tuple[pa.Array, PackedHistories]]:
    """So many histories at a time, with their keys. At the end it logs what was amiss with them."""
    done = empty = null_ids = longest = 0
    has_ids = True
    told = time.monotonic()
    for piece in rows.pieces:
        keys = keys_of(piece, done, rows.id_type)
        histories = histories_of(piece, candidates)
        for start in range(0, len(keys), size):
            yield keys[start : start + size], histories.between(start, start + size)
            if time.monotonic() - told > _SECONDS_BETWEEN_LINES:
                told = time.monotonic()
                log.info("Read %s histories so far.", f"{done + start:,}")
        lengths = np.diff(histories.offsets)
        done += len(keys)
        empty += int(np.count_nonzero(lengths == 0))
        null_ids += keys.null_count
        longest = max(longest, lengths.max(initial=0))
        has_ids &= piece.chunk.ids is not None
    log.info(
        "Read %s histories.%s", f"{done:,}", "" if has_ids else " With no --id-column, a row's key is its position."
    )
    if empty:
        log.warning("%s of the histories had no known item, and so ask for the most popular.", f"{empty:,}")
    if null_ids:
        log.warning("%s of the rows had no id. Their keys are null.", f"{null_ids:,}")
    if longest == 1 and done > 1 and not rows.config.group_by:
        log.warning("No row had more than one known item. If each row is one event, set --group-by and --order-by.")
