"""Vectors that are in memory: a model or a table of gensim's, or one of our own."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.errors import ConfigError, InputError
from raysgns.model.composed import Pieces
from raysgns.model.formats.published import usable_keys
from raysgns.model.moving_in.source import Outline, Published, Source, runs_of
from raysgns.model.removed import RemovedKeys
from raysgns.model.stored import StoredRows, VectorSource
from raysgns.model.vectors import KeyedVectors
from raysgns.options.config import Config

NAME = "initial_vectors"
_NGRAM_OPTIONS = ("min_n", "max_n", "bucket")


class InMemory(NamedTuple):
    """It refers to the caller's arrays, and copies none of them."""

    outline: Outline
    keys: list[Any]
    counts: Array
    vectors: VectorSource  # with their pieces' shares in them
    pieces: Pieces | None
    context: Array | None = None

    @classmethod
    def of(cls, given: Any) -> "InMemory":
        table = getattr(given, "wv", given)
        if isinstance(table, KeyedVectors):
            return cls._of_ours(table)
        if not (hasattr(table, "index_to_key") and isinstance(getattr(table, "vectors", None), np.ndarray)):
            raise ConfigError(
                f"{NAME} must be the path of a file, or a model or KeyedVectors of gensim's or of raysgns, "
                f"not a {type(given).__name__}."
            )
        return cls._of_gensim(given, table)

    @classmethod
    def _of_ours(cls, table: KeyedVectors) -> "InMemory":
        pieces = table.pieces if table.pieces and table.pieces.described_keys is None else None
        ngrams = {name: getattr(pieces.config, name) for name in _NGRAM_OPTIONS} if pieces else {}
        return cls(Outline(table.vector_size, ngrams), table.key_array.to_pylist(), table.counts, table.stored, pieces)

    @classmethod
    def _of_gensim(cls, model: Any, table: Any) -> "InMemory":
        keys = table.index_to_key
        counts = table.expandos.get("count")
        if counts is None or np.array_equal(counts, np.arange(len(keys), 0, -1)):  # which gensim makes up for a file
            counts = np.zeros(len(keys))
        outline = Outline(table.vectors.shape[1], {})
        pieces = None
        if getattr(table, "bucket", 0) and max(table.min_n, 1) <= table.max_n and table.vectors_ngrams is not None:
            outline = outline._replace(
                ngrams={"min_n": max(table.min_n, 1), "max_n": table.max_n, "bucket": table.bucket}
            )
            ids = np.arange(table.bucket)
            nothing_removed = RemovedKeys(pa.array([], pa.large_string()), has_phrases=False)
            pieces = Pieces(
                ids, StoredRows([table.vectors_ngrams], ids), Config(**outline.ngrams), None, nothing_removed
            )
        context = getattr(model, "syn1neg", None)
        # The context rows of Doc2Vec, and of CBOW with sums, were trained against inputs that ours will not have.
        if context is not None and model.negative > 0 and not hasattr(model, "dv") and (model.sg or model.cbow_mean):
            outline = outline._replace(objective="sgns" if model.sg else "cbow", negative=model.negative)
        vectors = StoredRows([table.vectors], np.arange(len(keys)))
        return cls(outline, keys, counts.astype(np.int64), vectors, pieces, context if outline.objective else None)

    def open(self, key_type: pa.DataType, warn: Callable[[str], None]) -> Source:
        if not self.keys:
            raise InputError(f"{NAME} holds no vectors.")
        return Source(self.outline, map(_checked, self._parts(key_type, warn)))

    def _parts(self, key_type: pa.DataType, warn: Callable[[str], None]) -> Iterator[Published]:
        spellings = ("" if key is None else str(key) for key in self.keys)  # None is a place that gensim has kept free
        records = ((f"row {row}", key.encode(errors="surrogatepass"), row) for row, key in enumerate(spellings))
        usable = [(key, row) for _, key, row in usable_keys(records, key_type, NAME, warn)]
        keys = pa.array([key for key, _ in usable], key_type)
        rows = np.array([row for _, row in usable], np.int64)
        size = self.outline.vector_size
        for run in runs_of(len(keys), size):
            some = rows[run]
            vectors = self.vectors.take(slice(some[0], some[-1] + 1))[some - some[0]]  # a run is composed by itself
            shares = self.pieces.shares(keys[run], own_rows=1)[0] if self.pieces else 0
            yield Published("keys", keys[run], vectors - shares, self.counts[some])
        if self.pieces:
            for run in runs_of(len(self.pieces.ids), size):
                yield Published("pieces", pa.array(self.pieces.ids[run]), self.pieces.rows.take(run))
        if self.context is not None:
            for run in runs_of(len(keys), size):
                yield Published("context", keys[run], self.context[rows[run]])


def _checked(part: Published) -> Published:
    if not np.isfinite(part.vectors).all():
        raise InputError(f"{NAME} holds NaN or infinity. Take those vectors out.")
    return part._replace(vectors=part.vectors.astype(np.float32, copy=False))
