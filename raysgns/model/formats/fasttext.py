"""The .bin file of fastText, version 12: options, a dictionary, the rows of words and buckets, and the output rows."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.text.subwords import Bags, bags_of
from raysgns.model.composed import Pieces
from raysgns.model.stored import NarrowRows, VectorSource
from raysgns.options.config import Config

_MAGIC, _VERSION = 793_712_314, 12
_NEGATIVE_SAMPLING, _CBOW, _SKIP_GRAM = 2, 1, 2
_WORD_NGRAMS, _RATE_UPDATES, _NOT_PRUNED = 1, 100, -1
_END_OF_LINE = "</s>"  # fastText gives this word no n-grams
_FLOATS_A_PIECE = 1 << 20
# So many cost little, and the few n-grams of a tiny model seldom meet in them.
_FEWEST_BUCKETS = 50_000


class Surroundings(NamedTuple):
    """What the file holds of a model beside one table."""

    config: Config
    subwords: Pieces | None
    context: VectorSource | None


def contents(keys: pa.Array, counts: Array, vectors: VectorSource, model: Surroundings) -> Iterator[bytes]:
    """The file, a few megabytes at a time. `keys` are strings."""
    config = model.config
    size = vectors.vector_size
    subwords = model.subwords and _in_fewer_buckets(keys, model.subwords)
    bucket, min_n, max_n = (subwords.config.bucket, config.min_n, config.max_n) if subwords else (0, 0, 0)
    step = max(1, _FLOATS_A_PIECE // size)
    runs = [slice(start, min(start + step, len(keys))) for start in range(0, len(keys), step)]
    counts = np.maximum(counts, 1)  # gensim would drop a word that was never seen, and then refuse the file

    yield struct.pack("<2i", _MAGIC, _VERSION)
    min_count, kind = min(config.min_count, 2**31 - 1), _CBOW if config.objective == "cbow" else _SKIP_GRAM
    yield struct.pack("<6i", size, config.window, config.epochs, min_count, config.negative, _WORD_NGRAMS)
    yield struct.pack("<6id", _NEGATIVE_SAMPLING, kind, bucket, min_n, max_n, _RATE_UPDATES, config.sample)
    yield struct.pack("<3i2q", len(keys), len(keys), 0, counts.sum(), _NOT_PRUNED)
    for run in runs:
        entries = zip(keys[run].cast(pa.large_binary()).to_pylist(), counts[run].tolist(), strict=True)
        yield b"".join(word + struct.pack("<xqx", count) for word, count in entries)

    yield _matrix_header(len(keys) + bucket, size)
    for run in runs:
        rows = vectors.take(run)
        if subwords:
            have_ngrams = np.asarray(pc.not_equal(keys[run], _END_OF_LINE))
            rows[have_ngrams] = own_rows(keys[run], rows, subwords)[have_ngrams]
        yield _floats(rows)
    for start in range(0, bucket, step) if subwords else ():
        assert subwords
        rows = np.zeros((min(step, bucket - start), size), np.float32)
        used = slice(*subwords.ids.searchsorted([start, start + len(rows)]))
        rows[subwords.ids[used] - start] = subwords.rows.take(used)
        yield _floats(rows)

    yield _matrix_header(len(keys), size)
    context = model.context if model.context and model.context.vector_size == size else None  # queries are longer
    for run in runs:
        yield _floats(context.take(run) if context else np.zeros((len(keys[run]), size)))


def own_rows(words: pa.Array, vectors: Array, subwords: Pieces) -> Array:
    """fastText takes the mean of a word's row and its n-grams' rows. These rows make that mean come to `vectors`."""
    bags = bags_of(words, subwords.config, None)
    return np.asarray(vectors * (bags.lengths + 1).astype(np.float32)[:, None] - subwords.sums(bags)[0])


def _in_fewer_buckets(words: pa.Array, subwords: Pieces) -> Pieces:
    """The file has a row for every bucket, used or not. So it gets only as many as the words' n-grams now fill.

    N-grams that meet in a bucket share their mean, in which each counts once for every word that has it. The words'
    own rows make up for that, so only unknown words change.
    """
    old_ids = bags_of(words, subwords.config, None).ids
    bucket = max(pc.count_distinct(old_ids).as_py(), _FEWEST_BUCKETS)
    if 2 * bucket > subwords.config.bucket:  # too little would be saved
        return subwords
    config = subwords.config.replacing(bucket=bucket)
    members = Bags.of(bags_of(words, config, None).ids, old_ids, bucket)
    means = subwords.sums(members)[0]
    means /= np.maximum(members.lengths, 1)[:, None]
    return Pieces(np.arange(bucket), NarrowRows(means, None), config, None, subwords.removed)


def _matrix_header(rows: int, size: int) -> bytes:
    return struct.pack("<?2q", False, rows, size)  # it is not quantised


def _floats(rows: Array) -> bytes:
    return rows.astype("<f4", copy=False).tobytes()
