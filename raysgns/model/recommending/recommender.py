"""The best candidates for histories, exactly or from an approximate index."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from raysgns.arrays import Array
from raysgns.errors import ConfigError
from raysgns.model.keys import Filter, searched_together
from raysgns.model.recommending.histories import History
from raysgns.model.recommending.queries import SHARPNESS, Queries, Query
from raysgns.model.search.approximate import ApproximateIndexes
from raysgns.model.search.index import (
    SCORES_AT_ONCE,
    ExactIndex,
    Index,
    Ranked,
    best_places,
    block_size,
    inner_products,
)

# With `repeats`, a history's own key gains _REPEAT_GAIN * ln(1 + _REPEAT_ODDS * its weight / the mean weight).
_REPEAT_GAIN = 6.0
_REPEAT_ODDS = 8.0
_REPEAT_FADING = 0.5  # a history's oldest event weighs exp(-this) times as much as its newest
_REPEAT_POPULARITY = 2.0  # among its own keys, popularity counts so many times more
_MIXTURES_AT_ONCE = 32
_TUNING_HISTORIES = 500
_TUNING_RECALL = 0.975  # a log's own histories have had about 0.02 less than the made-up ones
_LONGEST_TUNING_HISTORY = 10
_SHORTEST_TUNED_LIST = 10


@dataclass(frozen=True)
class Wishes:
    """The keywords of `Model.recommend` that hold for all its histories."""

    topn: int = 10
    repeats: bool = False
    popularity: float = 1
    approximate: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.topn, int | np.integer) or self.topn < 0:
            raise ConfigError(f"topn must be a whole number of at least 0, not {self.topn!r}.")
        if not isinstance(self.popularity, Real) or not math.fabs(self.popularity) <= 100:
            raise ConfigError(f"popularity must be a number from -100 to 100, not {self.popularity!r}.")
        for name in ("repeats", "approximate"):
            if getattr(self, name) not in (True, False):  # the text "false" would count as true
                raise ConfigError(f"{name} must be True or False, not {getattr(self, name)!r}.")


class _Search(NamedTuple):
    query: Query
    left_out: Array


class Recommender:
    """Threads may share it. It pickles with its arrays, and with the approximate indexes that it has tuned."""

    def __init__(self, queries: Queries, candidates: ExactIndex, popular: Array) -> None:
        """`popular` are the candidates' scores after a history with no known key."""
        self._queries = queries
        self._exact = candidates
        self._popular = popular
        self._approximate = ApproximateIndexes(self._exact)
        self._tuned: dict[tuple[int, float], Index] = {}
        self._tuning = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Recommender, (self._queries, self._exact, self._popular), {"_tuned": self._tuned}

    def best(self, histories: Iterable[History], filters: Iterable[Filter], wishes: Wishes) -> Iterator[Ranked]:
        """Consecutive histories that have the same `among` share their passes over the candidates."""
        count = min(wishes.topn, len(self._exact))
        for block in searched_together(histories, filters, block_size(count)):
            among = block[0][1].among
            searches = [
                _Search(self._queries.of(history, wishes.popularity), np.append(history.places, filter.left_out))
                for history, filter in block
            ]
            # A filter may allow only what an index would never look at, so the rows that it allows are all scored.
            index = self.index_for(wishes) if among is None else self._exact
            found = self._searched(searches, count, among, index)
            for (history, filter), ranked in zip(block, found, strict=True):
                yield self._with_repeats(ranked, history, filter, wishes) if wishes.repeats else ranked

    def index_for(self, wishes: Wishes) -> Index:
        """An approximate one is built on first use, and tuned for a few kinds of wishes that cover the others.

        Longer lists are harder for it, and so is less `popularity`, as the most popular keys are always searched.
        """
        if not wishes.approximate or wishes.popularity < 0:
            return self._exact
        doublings = math.ceil(math.log2(max(wishes.topn / _SHORTEST_TUNED_LIST, 1)))
        kind = _SHORTEST_TUNED_LIST << doublings, min(math.floor(2 * wishes.popularity) / 2, 1)
        if kind not in self._tuned:
            with self._tuning:
                if kind not in self._tuned:
                    seeds = np.arange(2 * _TUNING_HISTORIES)
                    trial = partial(self._trial, *kind)
                    self._tuned[kind] = self._approximate.tuned(kind[0], trial, seeds, _TUNING_RECALL)
        return self._tuned[kind]

    def _trial(self, count: int, popularity: float, index: Index, seeds: Array) -> Array:
        """The best scores for made-up histories."""
        searches = []
        for random in map(np.random.default_rng, seeds):
            places = random.integers(len(self._exact), size=random.integers(_LONGEST_TUNING_HISTORY) + 1)
            searches.append(_Search(self._queries.of(History(places), popularity), places))
        return np.array([ranked.scores for ranked in self._searched(searches, count, None, index)])

    def _searched(self, searches: Sequence[_Search], count: int, among: Array | None, index: Index) -> list[Ranked]:
        count = min(count, len(self._exact if among is None else among))
        if not count:
            return [Ranked(np.zeros(0, np.int64), np.zeros(0, np.float32))] * len(searches)
        single = [search for search in searches if len(search.query.terms) == 1]
        mixed = [search for search in searches if len(search.query.terms) > 1]
        # None of these starts before it is asked for a result.
        by_terms = [
            (self._most_popular(search, count, among) for search in searches if not len(search.query.terms)),
            self._by_products(single, count, among, index),
            self._by_mixtures(mixed, count, among) if index is self._exact else self._by_terms(mixed, count, index),
        ]
        return [next(by_terms[min(len(search.query.terms), 2)]) for search in searches]

    def _most_popular(self, search: _Search, count: int, among: Array | None) -> Ranked:
        scores = self._popular if among is None else self._popular[among]
        return best_places(scores, count, among, search.left_out)

    def _by_products(
        self, searches: Sequence[_Search], count: int, among: Array | None, index: Index
    ) -> Iterator[Ranked]:
        vectors = np.concatenate([search.query.terms for search in searches])
        left_out = [search.left_out for search in searches]
        if among is None:
            best = index.search(vectors, count, left_out)
        else:
            best = self._exact.search(vectors, count, left_out, among)
        for search, places, scores, found in zip(searches, *best, np.isfinite(best.scores).sum(axis=1), strict=True):
            if found < count and index is not self._exact:
                yield from self._by_products([search], count, among, self._exact)
            else:
                yield Ranked(places[:found], scores[:found])

    def _by_mixtures(self, searches: Sequence[_Search], count: int, among: Array | None) -> Iterator[Ranked]:
        step = max(1, min(_MIXTURES_AT_ONCE, SCORES_AT_ONCE // len(self._exact if among is None else among)))
        for start in range(0, len(searches), step):
            some = searches[start : start + step]
            for search, odds in zip(some, self._odds([search.query for search in some], among), strict=True):
                places, best_odds = best_places(odds, count, among, search.left_out)
                yield Ranked(places, np.log(best_odds) / SHARPNESS)

    def _by_terms(self, searches: Sequence[_Search], count: int, index: Index) -> Iterator[Ranked]:
        """A mixture's best candidates are nearly always among the best of one of its terms, or of their mean."""
        for search in searches:
            vectors = np.vstack([search.query.terms, search.query.vector()])
            best = index.search(vectors, count, [search.left_out] * len(vectors))
            shortlist = np.unique(best.places[np.isfinite(best.scores)])
            yield from self._by_mixtures([search], count, shortlist if len(shortlist) >= count else None)

    def _odds(self, queries: Sequence[Query], among: Array | None) -> Array:
        """For each query, exp(SHARPNESS * score) of every candidate that is searched."""
        terms = SHARPNESS * np.concatenate([query.terms for query in queries])
        owners = np.arange(len(queries)).repeat([len(query.terms) for query in queries])
        shares = np.zeros((len(queries), len(terms)), np.float32)
        shares[owners, np.arange(len(terms))] = np.concatenate([query.shares for query in queries])
        odds = np.empty((len(queries), len(self._exact if among is None else among)), np.float32)
        for tile, products in self._exact.tiles(terms, among):
            odds[:, tile] = shares @ np.exp(products.clip(-80, 80, out=products), out=products)
        return odds

    def _with_repeats(self, others: Ranked, history: History, filter: Filter, wishes: Wishes) -> Ranked:
        """The model has learnt what else follows a key. That a key comes again, only the history itself can tell."""
        own, which = np.unique(history.places, return_inverse=True)
        if not len(own):
            return others
        faded = np.exp(-_REPEAT_FADING * np.arange(len(which))[::-1] / len(which))
        weights = np.bincount(which, faded if history.weights is None else history.weights)
        popularity = wishes.popularity * self._exact.vectors[own, -1]
        scores = self._scores_of(self._queries.of(History(own, weights), wishes.popularity), own)
        scores += _REPEAT_GAIN * np.log1p(_REPEAT_ODDS * weights / (weights.mean() or 1))
        scores += _REPEAT_POPULARITY * (popularity - popularity.mean())
        passes = filter.passes(own)
        places = np.append(others.places, own[passes])
        scores = np.append(others.scores, scores[passes])
        order = np.lexsort((places, -scores))[: wishes.topn]
        return Ranked(places[order], scores[order])

    def _scores_of(self, query: Query, places: Array) -> Array:
        if len(query.terms) > 1:
            return np.asarray(np.log(self._odds([query], places)[0]) / SHARPNESS)
        if len(query.terms):
            return inner_products(query.terms, np.zeros_like(places), self._exact.vectors, places)
        return np.asarray(self._popular[places])
