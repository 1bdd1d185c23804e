"""A text's vector under the spherical objective, which trains a row for it alone."""

import threading
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, aligned_rows, sums_between
from raysgns.data.source import MemorySource
from raysgns.kernels import spherical
from raysgns.kernels.rows import Rows, randomise
from raysgns.model.spelling import Speller
from raysgns.options.config import Config
from raysgns.vocab.index import KeyIndex
from raysgns.vocab.unigram import UnigramTable, keep_thresholds

# Not the model's own, which may be one incremental pass: a new row has no other chance to settle.
INFERENCE_EPOCHS = 20


class Texts(NamedTuple):
    """Text t is the words' rows tokens[offsets[t]:offsets[t + 1]]."""

    tokens: Array
    offsets: Array
    seeds: Array


def infer_rows(words: Rows, keep: Array, negatives: Array, texts: Texts, rate: float, config: Config) -> Array:
    """A vector for each text, or zeros for one with no token. `keep` is by row, and `negatives` are rows."""
    size = config.vector_size
    documents = Rows.allocate(len(texts.seeds), size)
    known = np.flatnonzero(np.diff(texts.offsets))
    randomise(documents.vectors, known, texts.seeds[known], config.seed, size, 1.0, True)
    shape = spherical.Shape.of(config)
    epochs = config.epochs or INFERENCE_EPOCHS
    scratch = aligned_rows(1, size)
    spherical.infer_documents(words.vectors, documents.vectors, *texts, keep, negatives, epochs, rate, shape, scratch)
    return np.ascontiguousarray(documents.vectors[:, :size])


class _Tables(NamedTuple):
    keys: KeyIndex
    words: Rows
    keep: Array
    negatives: Array


class SphericalInferrer:
    """It pickles as its arguments, and builds the rest where it is used."""

    def __init__(self, speller: Speller, keys: pa.Array, counts: Array, vectors: Array, rate: float) -> None:
        self._speller = speller
        self._keys = keys
        self._counts = counts
        self._vectors = vectors
        self._rate = rate
        self._tables: _Tables | None = None
        self._building = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return SphericalInferrer, (self._speller, self._keys, self._counts, np.asarray(self._vectors), self._rate)

    def _tables_for(self, config: Config) -> _Tables:
        """Built once, by the first thread that asks. They follow only options that are the model's own."""
        with self._building:
            if self._tables is None:
                words = Rows.allocate(*self._vectors.shape)
                words.vectors[:, : self._vectors.shape[1]] = self._vectors
                unigrams = UnigramTable(config.unigram_table_size, config.ns_exponent)
                unigrams.rebuild(self._counts)
                keep = keep_thresholds(self._counts, int(self._counts.sum()), config.sample)
                self._tables = _Tables(KeyIndex.of(self._keys), words, keep, unigrams.slots)
            return self._tables

    def infer(self, piece: MemorySource, config: Config) -> tuple[Array, Array]:
        tables = self._tables_for(config)
        tokens = self._speller.tokens_of(piece)
        rows = tables.keys.find(tokens.values)
        offsets = np.searchsorted(np.flatnonzero(rows >= 0), np.concatenate([[0], np.cumsum(tokens.lengths)]))
        rows = rows[rows >= 0]
        counts = np.diff(offsets)
        # A text's seed is the sum of its keys' hashes, so nothing else in the batch has a say in it.
        seeds = sums_between(tables.keys.hashes[rows], offsets) + np.uint64(config.seed)
        texts = Texts(rows, offsets, seeds)
        return infer_rows(tables.words, tables.keep, tables.negatives, texts, self._rate, config), counts
