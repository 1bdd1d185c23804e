"""The tables "queries" and "candidates", whose inner product is the model's score of one key after another.

Negative sampling learns the odds of a pair against the noise, which draws by count ** ns_exponent.
So a candidate has one number more than its context row, which puts the noise back, and a query has a 1 there.
Keys that have features and were never trained get rows too. docs/recommendations.md has the trade-off.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.model.search.index import ExactIndex, best_places
from raysgns.model.stored import VectorSource
from raysgns.model.vectors import KeyedVectors
from raysgns.objectives import OBJECTIVES
from raysgns.options.config import Config

# On the sphere a product is a cosine and no log odds. Without a scale, popularity would outweigh it.
_SPHERE_SCALE = 20
_FITTED_KEYS = 50_000
_RIDGE = 1.0
# In lists of this length, a new item is shown this many times as often as the average trained one,
# but all new items together fill no more than this share.
_LIST = 10
_EXPOSURE = 3
_MOST_SHARE = 1 / 3
_SAMPLED_QUERIES = 500
_SAMPLED_ITEMS = 2_000


class _WidenedRows:
    """The rows of the trained keys and then of the others, each with one more number."""

    def __init__(self, trained: VectorSource, others: Array, last_column: Array, scale: float) -> None:
        self._trained = trained
        self._others = others
        self._last_column = last_column
        self._scale = scale
        self.vector_size = trained.vector_size + 1

    def take(self, places: Array | slice) -> Array:
        wanted = np.arange(*places.indices(len(self._last_column))) if isinstance(places, slice) else places
        first_other = len(self._last_column) - len(self._others)
        taken = np.empty((len(wanted), self.vector_size), np.float32)
        is_trained = wanted < first_other
        taken[is_trained, :-1] = self._trained.take(wanted[is_trained])
        taken[~is_trained, :-1] = self._others[wanted[~is_trained] - first_other]
        taken[:, -1] = self._last_column[wanted]
        taken[:, :-1] *= self._scale
        return taken

    def whole(self) -> Array:
        return self.take(slice(None))


def scoring_tables(words: KeyedVectors, context: KeyedVectors, config: Config) -> dict[str, KeyedVectors]:
    """Both have the trained keys, and then those that are known by their features alone."""
    popularity = (config.ns_exponent * np.log(np.maximum(words.counts, 1))).astype(np.float32)
    new = _new_items(words, context, popularity)
    keys = pa.concat_arrays([words.key_array, new.keys])
    counts = np.pad(words.counts, (0, len(new.keys)))
    scale = _SPHERE_SCALE if OBJECTIVES[config.objective].on_sphere else 1
    popularity = np.pad(popularity, (0, len(new.keys)), constant_values=new.popularity)
    rows = {
        "queries": _WidenedRows(words.stored, new.words, np.ones(len(keys), np.float32), scale),
        "candidates": _WidenedRows(context.stored, new.context, popularity, 1),
    }
    return {name: KeyedVectors(keys, counts, stored, speller=words.speller) for name, stored in rows.items()}


class _NewItems(NamedTuple):
    keys: pa.Array
    words: Array
    context: Array
    popularity: float  # what stands in for ns_exponent * ln(count)


def _new_items(words: KeyedVectors, context: KeyedVectors, popularity: Array) -> _NewItems:
    no_rows = np.zeros((0, words.vector_size), np.float32)
    none = _NewItems(words.key_array[:0], no_rows, no_rows, 0)
    if (pieces := words.pieces) is None or (described := pieces.described_keys) is None:
        return none
    keys = described.cast(words.key_array.type)
    keys = keys.filter(pc.invert(pc.is_in(keys, words.key_array)))
    vectors, has_vector = pieces.shares(keys, own_rows=0)
    if not has_vector.any():
        return none
    keys = keys.filter(has_vector)
    vectors = vectors[has_vector]
    trained_shares, _ = pieces.shares(words.key_array[:_FITTED_KEYS], own_rows=0)
    guesses = vectors @ _map_to_context(trained_shares, context.vectors[:_FITTED_KEYS])
    return _NewItems(keys, vectors, guesses, _stand_in(words, context, popularity, guesses))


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
    queries = words.stored.take(seen.searchsorted(np.linspace(0, seen[-1], _SAMPLED_QUERIES)))
    scores = (row + popularity for row in ExactIndex(context.vectors).scores(queries))
    bars = np.array([row[best_places(row, _LIST)[-1]] for row in scores])
    shortfalls = bars[:, None] - queries @ guesses[:: len(guesses) // _SAMPLED_ITEMS + 1].T
    chance = _LIST * min(_EXPOSURE / len(words), _MOST_SHARE / len(guesses))
    return float(np.clip(np.quantile(shortfalls, min(chance, 1)), popularity.min(), popularity.max()))
