"""A text's vector as a weighted mean of its words' vectors, for the objectives that train no documents.

Frequent words count less, and the direction that all texts share is taken out, as in the smooth inverse frequency of
Arora, Liang and Ma (2017). The next strongest directions are damped. Every step before the last scaling to length 1 is
linear, so the steps fold into a table whose plain mean gives the same vector.
"""

import numpy as np

from raysgns.arrays import Array, sums_between
from raysgns.data.source import MemorySource
from raysgns.model.search.index import inverse_norms
from raysgns.model.vectors import KeyedVectors
from raysgns.options.config import Config

# A word with this share of the tokens counts half.
_HALVING_FREQUENCY = 3e-4
# A direction is scaled by its variance to this power. Whitening, at -1/2, suits long texts but harms short queries.
_DAMPING_POWER = -1 / 4
# The directions are those of the most frequent keys, so that a huge table costs no more than a small one.
_KEYS_FOR_DIRECTIONS = 50_000


class MeanInferrer:
    """It needs no Numba."""

    def __init__(self, words: KeyedVectors) -> None:
        assert words.speller
        self._words = words
        self._speller = words.speller
        frequencies = words.counts / max(words.counts.sum(), 1)
        self._weights = (_HALVING_FREQUENCY / (_HALVING_FREQUENCY + frequencies)).astype(np.float32)
        unknown_token = self._speller.analyzer.tokenizer.unknown_token
        if (place := words.lookup.find(unknown_token)) is not None:
            self._weights[place] = 0
        frequent = slice(_KEYS_FOR_DIRECTIONS)
        self._transform = _transform(self._weighted(frequent), frequencies[frequent])

    def infer(self, piece: MemorySource, config: Config) -> tuple[Array, Array]:
        from scipy.sparse import csr_array  # slow to import

        tokens = self._speller.encoded_tokens_of(piece)
        distinct = tokens.values.dictionary
        places = self._speller.keys.find_all(distinct)
        are_known = places >= 0
        rows = np.zeros((len(distinct), self._words.vector_size), np.float32)
        rows[are_known] = self._weighted(places[are_known])
        are_known[are_known] = self._weights[places[are_known]] > 0
        if self._words.pieces and len(others := np.flatnonzero(places < 0)):  # as rare as can be, so their weight is 1
            rows[others], are_known[others] = self._words.pieces.shares(distinct.take(others), own_rows=0)

        columns = tokens.values.indices.to_numpy()
        offsets = np.append(0, np.cumsum(tokens.lengths))
        members = csr_array((np.ones(len(columns), np.float32), columns, offsets), (len(tokens.lengths), len(rows)))
        vectors = self._transformed(members @ rows)
        vectors *= inverse_norms(vectors)[:, None]
        return vectors, sums_between(are_known[columns].astype(np.int64), offsets)

    def folded(self, places: Array | slice) -> Array:
        """Rows for some of the keys. The plain mean of a text's rows, at length 1, is its vector."""
        return self._transformed(self._weighted(places))

    def _weighted(self, places: Array | slice) -> Array:
        rows = self._words.stored.take(places)
        rows *= self._weights[places, None]
        return rows

    def _transformed(self, rows: Array) -> Array:
        """In float64, because BLAS rounds by the matrix's shape, and a text's vector must not depend on its batch."""
        return (rows.astype(np.float64) @ self._transform).astype(np.float32)


def _transform(rows: Array, frequencies: Array) -> Array:
    """The matrix that takes the tokens' mean direction out, and damps each direction that varies more than average."""
    size = rows.shape[1]
    mean = frequencies @ rows
    projection = np.eye(size)
    # With one dimension or one word, nothing would be left.
    if size > 1 and np.count_nonzero(frequencies) > 1 and mean.any():
        projection -= np.outer(mean, mean) / (mean @ mean)
    scaled = rows * np.sqrt(frequencies)[:, None]
    variances, directions = np.linalg.eigh(projection @ (scaled.T @ scaled) @ projection)
    if variances.mean() <= 0:
        return projection
    scales = np.maximum(variances / variances.mean(), 1) ** _DAMPING_POWER
    return np.asarray(projection @ (directions * scales) @ directions.T)
