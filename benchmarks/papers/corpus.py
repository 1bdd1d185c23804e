"""A Parquet corpus as an array of word numbers, and training on such an array."""

import argparse
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import raysgns
from benchmarks.harness import REPEATABLE
from raysgns.arrays import Array
from raysgns.data.columns import STRING
from raysgns.data.text.tokenize import Tokenizer, tokenize


def corpus_argument(description: str | None) -> str:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("corpus", help="a Parquet file or folder with a column named text")
    return str(parser.parse_args().corpus)


def read_tokens(path: str) -> Array:
    """Every token in order. Words are numbered as they first occur."""
    chunks = pq.read_table(path, columns=["text"])["text"].chunks
    tokens = pa.chunked_array([tokenize(chunk, Tokenizer("whitespace"), STRING, path).values for chunk in chunks])
    return np.concatenate([chunk.indices.to_numpy() for chunk in pc.dictionary_encode(tokens).chunks])


def by_rank(tokens: Array) -> Array:
    """The same tokens, with the most frequent word numbered 0."""
    ranks = np.argsort(np.argsort(-np.bincount(tokens), kind="stable"))
    return np.asarray(ranks.astype(np.int32)[tokens])


def shuffled_rows(path: str, words: int, row_tokens: int) -> Array:
    """The tokens of the most frequent words alone, in equal rows. They are shuffled so that the text does not drift."""
    tokens = by_rank(read_tokens(path))
    tokens = tokens[tokens < words]
    return np.random.default_rng(0).permutation(
        tokens[: len(tokens) // row_tokens * row_tokens].reshape(-1, row_tokens)
    )


def train_on_every_token(rows: Array, **options: Any) -> raysgns.Model:
    """No word is dropped, so that the pairs are those that `pair_weights` counts."""
    return raysgns.train(rows.tolist(), min_count=1, sample=0, **REPEATABLE, **options)


def pair_weights(rows: Array, words: int, window: int) -> Array:
    """How often each pair is expected in a window whose width is uniform in 1..window."""
    pairs = np.zeros(words * words)
    for distance in range(1, window + 1):
        codes = rows[:, :-distance].astype(np.int64) * words + rows[:, distance:]
        pairs += np.bincount(codes.ravel(), minlength=len(pairs)) * (window + 1 - distance) / window
    return np.asarray(pairs.reshape(words, words) + pairs.reshape(words, words).T)
