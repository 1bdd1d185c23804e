"""Candidates' rows for keys that have features and were never trained. docs/recommendations.md has the trade-off."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.model.search import nearest
from raysgns.model.vectors import KeyedVectors

_FITTED_KEYS, _RIDGE = 50_000, 1.0
# In lists of this length, a new item is shown this many times as often as the average trained one,
# but all new items together fill no more than this share.
_LIST, _EXPOSURE, _MOST_SHARE = 10, 3, 1 / 3
_SAMPLED_QUERIES, _SAMPLED_ITEMS = 500, 2_000


class NewItems(NamedTuple):
    keys: pa.Array
    words: Array
    context: Array
    popularity: float  # what stands in for ns_exponent * ln(count)


def new_items(words: KeyedVectors, context: KeyedVectors, popularity: Array) -> NewItems:
    no_rows = np.zeros((0, words.vector_size), np.float32)
    none = NewItems(words._keys[:0], no_rows, no_rows, 0)
    if (pieces := words._pieces) is None or (described := pieces.described_keys) is None:
        return none
    keys = described.cast(words._keys.type)
    keys = keys.filter(pc.invert(pc.is_in(keys, words._keys)))
    vectors, has_vector = pieces.shares(keys, own_rows=0)
    if not has_vector.any():
        return none
    keys, vectors = keys.filter(has_vector), vectors[has_vector]
    guesses = vectors @ _map_to_context(pieces.shares(words._keys[:_FITTED_KEYS], 0)[0], context.vectors[:_FITTED_KEYS])
    return NewItems(keys, vectors, guesses, _stand_in(words, context, popularity, guesses))


def _map_to_context(shares: Array, rows: Array) -> Array:
    """Features train word rows only, so a regression over the trained keys gives the context rows that they imply.

    A regression shrinks its guesses, and short rows would score alike after every item. They get their length back.
    """
    mapping = np.linalg.solve(shares.T @ shares + _RIDGE * np.eye(shares.shape[1]), shares.T @ rows).astype(np.float32)
    described = shares.any(axis=1)
    return np.asarray(mapping * (np.linalg.norm(rows[described]) / (np.linalg.norm(shares @ mapping) + 1e-20)))


def _stand_in(words: KeyedVectors, context: KeyedVectors, popularity: Array, guesses: Array) -> float:
    """With a count of 0 no new item would ever be shown, and so none would ever get a count."""
    seen = np.cumsum(words.counts)
    queries = words._stored.take(seen.searchsorted(np.linspace(0, seen[-1], _SAMPLED_QUERIES)))
    scores = (row + popularity for row in nearest.products(queries, np.asarray(context.vectors)))
    bars = np.array([row[nearest.highest(row, _LIST)[-1]] for row in scores])
    shortfalls = bars[:, None] - queries @ guesses[:: len(guesses) // _SAMPLED_ITEMS + 1].T
    chance = _LIST * min(_EXPOSURE / len(words), _MOST_SHARE / len(guesses))
    return float(np.clip(np.quantile(shortfalls, min(chance, 1)), popularity.min(), popularity.max()))
