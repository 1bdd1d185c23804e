"""Vectors for new texts, with the words frozen."""

import logging
import threading
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, sums_between
from raysgns.data.documents import read_documents
from raysgns.data.memory import read_memory
from raysgns.data.source import MemorySource, common_type
from raysgns.data.text.phrases import Joiner
from raysgns.data.text.tokenize import tokenize
from raysgns.errors import InputError
from raysgns.kernels import spherical
from raysgns.kernels.rows import Rows, randomise
from raysgns.options.config import Config
from raysgns.vocab.index import KeyIndex
from raysgns.vocab.unigram import UnigramTable, keep_thresholds

log = logging.getLogger("raysgns")

# Not the model's own, which may be one incremental pass: a new row has no other chance to settle.
_EPOCHS = 20


def warn_of_empty(count: int) -> None:
    if count:
        log.warning("%s of the texts had no known token. Their vectors are zero.", f"{count:,}")


def tokenize_row(row: Any, tokenizer: str, key_type: pa.DataType, joiner: Joiner) -> list[Any]:
    """One text or token list, as training takes it."""
    (piece,) = read_memory([row], Config())
    common_type([piece], "key_type", key_type, "key")
    return list(joiner.join(tokenize(piece.chunk.texts, tokenizer, key_type, piece.name)).values.to_pylist())


class _Tables(NamedTuple):
    keys: KeyIndex
    words: Rows
    keep: Array
    negatives: Array
    joiner: Joiner


class Inferrer:
    """It pickles as its arguments, and builds the rest where it is used."""

    def __init__(self, keys: pa.Array, counts: Array, vectors: Array, rate: float, phrases: pa.Table | None) -> None:
        self._keys, self._counts, self._vectors, self._rate = keys, counts, vectors, rate
        self.key_type, self._phrases = keys.type, phrases
        self._tables: _Tables | None = None
        self._building = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Inferrer, (self._keys, self._counts, np.asarray(self._vectors), self._rate, self._phrases)

    def _tables_for(self, config: Config) -> _Tables:
        """Built once, by the first thread that asks. They follow only options that are the model's own."""
        with self._building:
            if self._tables is None:
                words = Rows.allocate(*self._vectors.shape)
                words.vectors[:, : self._vectors.shape[1]] = self._vectors
                unigrams = UnigramTable(config.unigram_table_size, config.ns_exponent)
                unigrams.rebuild(self._counts)
                keep = keep_thresholds(self._counts, int(self._counts.sum()), config.sample)
                self._tables = _Tables(KeyIndex.of(self._keys), words, keep, unigrams.slots, Joiner(self._phrases))
            return self._tables

    def infer_all(self, texts: Any, config: Config) -> Array:
        if isinstance(texts, str):
            raise InputError("infer takes a list of texts or of token lists. Put a single text in a list.")
        results = [self.infer(piece, config) for piece in read_documents(texts, config)]
        warn_of_empty(sum(int((counts == 0).sum()) for _, counts in results))
        return np.concatenate([np.zeros((0, config.vector_size), np.float32), *(vectors for vectors, _ in results)])

    def infer(self, piece: MemorySource, config: Config) -> tuple[Array, Array]:
        """Each row's vector, and how many of its tokens are known."""
        common_type([piece], "key_type", self._keys.type, "key")
        tables = self._tables_for(config)
        tokens = tables.joiner.join(tokenize(piece.chunk.texts, config.tokenizer, self._keys.type, piece.name))
        rows = tables.keys.find(tokens.values)
        offsets = np.searchsorted(np.flatnonzero(rows >= 0), np.concatenate([[0], np.cumsum(tokens.lengths)]))
        rows, counts = rows[rows >= 0], np.diff(offsets)
        # A text's seed is the sum of its keys' hashes, so nothing else in the batch has a say in it.
        seeds = sums_between(tables.keys.hashes[rows], offsets) + np.uint64(config.seed)

        size, documents = config.vector_size, Rows.allocate(len(counts), config.vector_size)
        known = np.flatnonzero(counts)
        randomise(documents.vectors, known, seeds[known], config.seed, size, 1.0, True)
        spherical.infer_documents(
            tables.words,
            documents,
            rows,
            offsets,
            seeds,
            tables.keep,
            tables.negatives,
            config.epochs or _EPOCHS,
            self._rate,
            config.document_margin,
            size,
            config.negative,
            spherical.Scratch.allocate(1, config.negative, size),
        )
        return np.ascontiguousarray(documents.vectors[:, :size]), counts
