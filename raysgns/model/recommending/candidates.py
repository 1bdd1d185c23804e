"""The tables "queries" and "candidates", whose inner product is the model's score of one key after another.

Training learns a key's odds against the noise, which draws by count ** ns_exponent.
So a candidate has one number more than its context row, which puts the noise back, and a query has a 1 there.
Keys that have features and were never trained get rows too. docs/recommendations.md has the trade-off.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.model.recommending.queries import Queries, unit
from raysgns.model.search.index import ExactIndex, best_places
from raysgns.model.vectors import KeyedVectors
from raysgns.objectives import OBJECTIVES
from raysgns.objectives.next_item import history_weights, length_scores
from raysgns.options.config import Config

# On the sphere a product is a cosine and no log odds. Without a scale, popularity would outweigh it.
_SPHERE_SCALE = 20
_PAIRS_RECENCY = 0.5 ** np.arange(10)
_ROWS_AT_ONCE = 1 << 12
_FITTED_KEYS = 50_000
_RIDGE = 1.0
# In lists of this length, a new item is shown this many times as often as the average trained one,
# but all new items together fill no more than this share.
_LIST = 10
_EXPOSURE = 3
_MOST_SHARE = 1 / 3
_SAMPLED_QUERIES = 500
_SAMPLED_ITEMS = 2_000


Scaling = Callable[[Array], Array]


class _Rows:
    """The rows of the trained keys and then of the others, scaled, and each with one more number if there are any."""

    def __init__(self, trained: KeyedVectors, others: Array, scaled: Scaling, last_column: Array | None = None) -> None:
        self._trained = trained
        self._others = others
        self._scaled = scaled
        self._last_column = last_column
        self.vector_size = trained.vector_size + (last_column is not None)

    def take(self, places: Array | slice) -> Array:
        first_other = len(self._trained)
        wanted = np.arange(*places.indices(first_other + len(self._others))) if isinstance(places, slice) else places
        taken = np.empty((len(wanted), self.vector_size), np.float32)
        for start in range(0, len(wanted), _ROWS_AT_ONCE):
            some = wanted[start : start + _ROWS_AT_ONCE]
            rows = self._trained.stored.take(np.minimum(some, first_other - 1))
            if len(self._others):
                rows[some >= first_other] = self._others[some[some >= first_other] - first_other]
            taken[start : start + len(some), : rows.shape[1]] = self._scaled(rows)
        if self._last_column is not None:
            taken[:, -1] = self._last_column[wanted]
        return taken

    def whole(self) -> Array:
        return self.take(slice(None))


class Scoring(NamedTuple):
    """All have the trained keys, and then those that are known by their features alone."""

    tables: dict[str, KeyedVectors]  # "queries" and "candidates"
    queries: Queries
    popular: Array  # the scores after a history with no known key


class _Rule(NamedTuple):
    """How an objective's rows become queries and candidates."""

    query: Scaling
    candidate: Scaling
    sums_histories: bool = False


def _as_they_are(rows: Array) -> Array:
    return rows


def scoring_of(words: KeyedVectors, context: KeyedVectors, config: Config) -> Scoring:
    sums_histories = config.objective == "next-item"
    if sums_histories:
        # The concentration stands with the candidates, where it keeps popularity from ruling an index's clusters.
        rule = _Rule(unit, lambda rows: np.float32(config.concentration) * unit(rows), sums_histories=True)
    elif OBJECTIVES[config.objective].on_sphere:
        rule = _Rule(lambda rows: _SPHERE_SCALE * rows, _as_they_are)
    else:
        rule = _Rule(_as_they_are, _as_they_are)
    popularity = (config.ns_exponent * np.log(np.maximum(words.counts, 1))).astype(np.float32)
    if sums_histories:
        for start in range(0, len(context), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            popularity[some] += length_scores(context.stored.take(some))
    new = _new_items(words, context, popularity, rule if sums_histories else _Rule(_as_they_are, _as_they_are))
    keys = pa.concat_arrays([words.key_array, new.keys])
    counts = np.pad(words.counts, (0, len(new.keys)))
    popularity = np.pad(popularity, (0, len(new.keys)), constant_values=new.popularity)
    rows = {
        "queries": _Rows(words, new.words, rule.query, np.ones(len(keys), np.float32)),
        "candidates": _Rows(context, new.context, rule.candidate, popularity),
    }
    tables = {name: KeyedVectors(keys, counts, stored, speller=words.speller) for name, stored in rows.items()}
    if sums_histories:
        queries = Queries(_Rows(words, new.words, _as_they_are), history_weights(config.window), are_summed=True)
    else:
        queries = Queries(_Rows(words, new.words, rule.query), _PAIRS_RECENCY, are_summed=False)
    return Scoring(tables, queries, popularity if sums_histories else np.log1p(counts))


class _NewItems(NamedTuple):
    keys: pa.Array
    words: Array
    context: Array
    popularity: float  # what stands in for ns_exponent * ln(count)


def _new_items(words: KeyedVectors, context: KeyedVectors, popularity: Array, rule: _Rule) -> _NewItems:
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
    candidates = rule.candidate(context.vectors)
    guesses = vectors @ _map_to_context(trained_shares, candidates[:_FITTED_KEYS])
    return _NewItems(keys, vectors, guesses, _stand_in(words, candidates, popularity, rule.candidate(guesses), rule))


def _map_to_context(shares: Array, rows: Array) -> Array:
    """Features train word rows only, so a regression over the trained keys gives the context rows that they imply.

    A regression shrinks its guesses, and short rows would score alike after every item. They get their length back.
    """
    mapping = np.linalg.solve(shares.T @ shares + _RIDGE * np.eye(shares.shape[1]), shares.T @ rows).astype(np.float32)
    described = shares.any(axis=1)
    return np.asarray(mapping * (np.linalg.norm(rows[described]) / (np.linalg.norm(shares @ mapping) + 1e-20)))


def _stand_in(words: KeyedVectors, candidates: Array, popularity: Array, guesses: Array, rule: _Rule) -> float:
    """With a count of 0 no new item would ever be shown, and so none would ever get a count."""
    seen = np.cumsum(words.counts)
    queries = rule.query(words.stored.take(seen.searchsorted(np.linspace(0, seen[-1], _SAMPLED_QUERIES))))
    scores = (row + popularity for row in ExactIndex(candidates).scores(queries))
    bars = np.array([best_places(row, _LIST).scores for row in scores])
    chance = _LIST * min(_EXPOSURE / len(words), _MOST_SHARE / len(guesses))
    if rule.sums_histories:
        # Items with the same features tie, and only a list's worth can be shown: the k-th must pass its k-th last.
        best = np.array([best_places(row, bars.shape[1]).scores for row in ExactIndex(guesses).scores(queries)])
        shortfalls = bars[:, ::-1][:, : best.shape[1]] - best
        chance *= len(guesses) / best.shape[1]
    else:
        shortfalls = bars[:, -1:] - queries @ guesses[:: len(guesses) // _SAMPLED_ITEMS + 1].T
    return float(np.clip(np.quantile(shortfalls, min(chance, 1)), popularity.min(), popularity.max()))
