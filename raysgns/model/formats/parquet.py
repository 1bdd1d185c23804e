"""The columns of a Parquet export, which docs/using.md describes."""

import json
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.data.text.subwords import bags_of
from raysgns.model.composed import Pieces
from raysgns.model.stored import narrowed
from raysgns.options.config import Config

METADATA = b"raysgns"
SUBWORDS = "subwords"


def arrow_schema(key_type: pa.DataType, vector_size: int, dtype: str = "float32") -> pa.Schema:
    return arrow_table(pa.array([], key_type), np.zeros(0, np.int64), np.zeros((0, vector_size)), dtype).schema


def arrow_table(keys: pa.Array, counts: Array, vectors: Array, dtype: str = "float32") -> pa.Table:
    keys = keys.cast(pa.int64() if pa.types.is_integer(keys.type) else pa.string())
    return pa.table({"key": keys, "count": pa.array(counts, pa.int64())} | _vector_columns(vectors, dtype))


def as_lists(vectors: Array) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(np.asarray(vectors).reshape(-1)), vectors.shape[1])


def metadata(config: Config, has_subwords: bool) -> dict[bytes, str]:
    """The options by which a reader spells a query, and cuts it into n-grams. A tokenizer.json is left out."""
    names = ["min_n", "max_n", "bucket"] if has_subwords else []
    if config.tokenizer in (None, "whitespace", "words"):
        names += ["tokenizer", "word_boundaries"]
    return {METADATA: json.dumps({name: getattr(config, name) for name in names})}


def subwords_field(vector_size: int, dtype: str) -> pa.Field:
    _, _, *vector_fields = arrow_schema(pa.string(), vector_size, dtype)
    return pa.field(SUBWORDS, pa.list_(pa.struct([pa.field("bucket", pa.int32()), *vector_fields])))


def with_subwords(tables: Iterable[pa.Table], pieces: Pieces, dtype: str) -> Iterator[pa.Table]:
    """Each row gains those of its key's n-grams that no earlier row has.

    So the file still has one row for each key, and any number of its first rows hold all their own n-grams.
    """
    is_waiting = np.ones(len(pieces.ids), bool)
    for table in tables:
        bags = bags_of(table["key"].combine_chunks(), pieces.config, None)
        ids, firsts = np.unique(bags.ids, return_index=True)
        places = pieces.ids.searchsorted(ids)
        new = np.flatnonzero(pieces.ids.searchsorted(ids, "right") > places)
        new = new[is_waiting[places[new]]]
        new = new[np.argsort(firsts[new])]
        is_waiting[places[new]] = False
        columns = {"bucket": pa.array(ids[new], pa.int32())} | _vector_columns(pieces.rows.take(places[new]), dtype)
        ngrams = pa.StructArray.from_arrays(list(columns.values()), list(columns))
        offsets = pa.array(firsts[new].searchsorted(bags.offsets), pa.int32())
        yield table.append_column(SUBWORDS, pa.ListArray.from_arrays(offsets, ngrams))


def _vector_columns(vectors: Array, dtype: str) -> dict[str, pa.Array]:
    values, scales = narrowed(vectors, dtype)
    return {"vector": as_lists(values)} | ({} if scales is None else {"scale": pa.array(scales)})
