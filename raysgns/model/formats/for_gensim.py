"""A table as one of gensim's objects."""

from typing import Any

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.data.text.subwords import bags_of
from raysgns.model.composed import Pieces
from raysgns.model.formats.fasttext import own_rows


def gensim_copy(keys: pa.Array, counts: Array, vectors: Array, subwords: Pieces | None) -> Any:
    """Its KeyedVectors, or with subwords its FastTextKeyedVectors."""
    from gensim.models import KeyedVectors

    words = keys.cast(pa.large_string())  # gensim would take an integer for a row's number
    copy = _with_ngrams(words, vectors, subwords) if subwords else KeyedVectors(vectors.shape[1])
    copy.index_to_key = words.to_pylist()
    copy.key_to_index = {key: index for index, key in enumerate(copy.index_to_key)}
    copy.vectors = vectors
    copy.next_index = len(words)
    copy.expandos["count"] = np.array(counts)
    return copy


def _with_ngrams(words: pa.Array, vectors: Array, subwords: Pieces) -> Any:
    from gensim.models.fasttext import FastTextKeyedVectors

    config = subwords.config
    copy = FastTextKeyedVectors(vectors.shape[1], config.min_n, config.max_n, config.bucket)
    ngrams = slice(subwords.ids.searchsorted(0), None)  # the ids of features are negative
    copy.vectors_ngrams = np.zeros((config.bucket, vectors.shape[1]), np.float32)
    copy.vectors_ngrams[subwords.ids[ngrams]] = subwords.rows.take(ngrams)
    # gensim's save drops `vectors`, and its load makes them again from these.
    copy.vectors_vocab = own_rows(words, vectors, subwords)
    bags = bags_of(words, config, None)
    copy.buckets_word = np.split(bags.ids.astype(np.uint32), bags.offsets[1:-1])
    return copy
