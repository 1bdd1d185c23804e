"""The .bin file of fastText, version 12: options, a dictionary, the rows of words and buckets, and the output rows."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.text.subwords import bags_of
from raysgns.model.composed import Pieces
from raysgns.model.stored import VectorSource
from raysgns.options.config import Config

_MAGIC, _VERSION = 793_712_314, 12
_NEGATIVE_SAMPLING, _CBOW, _SKIP_GRAM = 2, 1, 2
_WORD_NGRAMS, _RATE_UPDATES, _NOT_PRUNED = 1, 100, -1
_END_OF_LINE = "</s>"  # fastText gives this word no n-grams
_FLOATS_A_PIECE = 1 << 20


class Surroundings(NamedTuple):
    """What the file holds of a model beside one table."""

    config: Config
    pieces: Pieces | None
    context: VectorSource | None


def contents(keys: pa.Array, counts: Array, vectors: VectorSource, model: Surroundings) -> Iterator[bytes]:
    """The file, a few megabytes at a time. `keys` are strings."""
    config, size, subwords = model.config, vectors.vector_size, model.pieces if model.config.max_n else None
    bucket, min_n, max_n = (config.bucket, config.min_n, config.max_n) if subwords else (0, 0, 0)
    step = max(1, _FLOATS_A_PIECE // size)
    runs = [slice(start, start + step) for start in range(0, len(keys), step)]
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
        yield _floats(_own_rows(keys[run], rows, subwords, config) if subwords else rows)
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


def _own_rows(words: pa.Array, vectors: Array, pieces: Pieces, config: Config) -> Array:
    """fastText takes the mean of a word's row and its n-grams' rows. These rows make that mean come to `vectors`."""
    bags = bags_of(words, config, None)
    rows = vectors * (bags.lengths + 1)[:, None] - pieces.sums(bags)[0]
    return np.where(pc.equal(words, _END_OF_LINE).to_numpy(zero_copy_only=False)[:, None], vectors, rows)


def _matrix_header(rows: int, size: int) -> bytes:
    return struct.pack("<?2q", False, rows, size)  # it is not quantised


def _floats(rows: Array) -> bytes:
    return rows.astype("<f4", copy=False).tobytes()
