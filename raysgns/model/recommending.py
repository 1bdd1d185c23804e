"""The model's score of every key after a history. docs/recommendations.md gives the formula and its reasons."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from raysgns.arrays import Array
from raysgns.errors import ConfigError, InputError
from raysgns.model.keys import Keys, Neighbours, is_many
from raysgns.model.search.index import SCORES_AT_ONCE, ExactIndex, best_places
from raysgns.model.vectors import KeyedVectors

LAST_ITEMS = 10
_FADING = 0.5  # each item counts this many times as much as the next
# Scores are log odds. At 1 they mix as probabilities, and one sure item drowns the rest. Near 0 they are averaged,
# and a candidate has to suit every item at once.
_SHARPNESS = np.float32(0.6)


def recommend(
    queries: KeyedVectors, candidates: KeyedVectors, history: Any, histories: Any, topn: int, allow: Any, exclude: Any
) -> Any:
    """As `Model.recommend`, from the tables of queries and of candidates."""
    if (history is None) == (histories is None):
        raise ConfigError("Give one history, or a list of them as histories. An empty one is [].")
    if not isinstance(topn, int | np.integer) or topn < 0:
        raise ConfigError(f"topn must be a whole number of at least 0, not {topn!r}.")
    keys = candidates.lookup
    if hasattr(histories, "to_pylist"):
        histories = histories.to_pylist()
    asked = [_read_history(one, keys) for one in ([history] if histories is None else _nested(histories))]
    of_lists = scores_after(queries, candidates, (places for places, weights in asked if weights is None))
    results: list[Neighbours] = []
    for (places, weights), among in zip(asked, keys.allowed_places(allow, exclude, len(asked)), strict=True):
        scores = next(of_lists) if weights is None else _weighted_scores(queries, candidates, places, weights)
        results.append(keys.with_scores(best_places(scores, topn, among, set(places)), scores))
    return results[0] if histories is None else results


def scores_after(
    queries: KeyedVectors, candidates: KeyedVectors, histories: Iterable[Sequence[int]]
) -> Iterator[Array]:
    """Of every candidate, for each history of places. After an empty one, a score is ln(1 + count)."""
    index = ExactIndex(candidates.vectors)
    lasts = (history[: -LAST_ITEMS - 1 : -1] for history in histories)
    popularity = None
    # A batch shares one pass over the candidates, and the scores of the items that its histories have in common.
    while batch := list(itertools.islice(lasts, max(1, SCORES_AT_ONCE // LAST_ITEMS // max(len(candidates), 1)))):
        rows = {place: row for row, place in enumerate(dict.fromkeys(itertools.chain(*batch)))}
        scores = index.score_matrix(queries.stored.take(np.array(list(rows), np.int64)))
        odds = _odds(scores) if max(map(len, batch)) > 1 else scores
        for last in batch:
            if len(last) > 1:
                weights = np.float32(_FADING) ** np.arange(len(last), dtype=np.float32)
                yield np.log((weights / weights.sum()) @ odds[[rows[place] for place in last]]) / _SHARPNESS
            elif len(last):
                yield scores[rows[last[0]]]
            else:
                popularity = np.log1p(candidates.counts) if popularity is None else popularity
                yield popularity


def _odds(scores: Array) -> Array:
    return np.asarray(np.exp(np.clip(_SHARPNESS * scores, -80, 80)))


def _weighted_scores(queries: KeyedVectors, candidates: KeyedVectors, places: list[int], weights: Array) -> Array:
    """The weights take the place of the fading, so every item counts, and their order does not."""
    if not weights.any():
        return np.asarray(np.log1p(candidates.counts))
    shares = (weights / weights.sum()).astype(np.float32)
    index = ExactIndex(candidates.vectors)
    mixture = np.zeros(len(candidates), np.float32)
    step = max(1, SCORES_AT_ONCE // len(candidates))
    for start in range(0, len(places), step):
        rows = queries.stored.take(np.array(places[start : start + step]))
        mixture += shares[start : start + step] @ _odds(index.score_matrix(rows))
    return np.asarray(np.log(mixture) / _SHARPNESS)


def _read_history(history: Any, keys: Keys) -> tuple[list[int], Array | None]:
    """The places of its known keys, and their weights if it has any."""
    if not isinstance(history, Mapping):
        if isinstance(history, Sequence | np.ndarray) and len(history) and is_many(history[0]):
            raise InputError("A history is a list of keys. To ask for several at once, give them as histories.")
        return keys.known_places(history), None
    places = []
    weights = []
    for key, weight in history.items():
        if not isinstance(weight, Real | Decimal) or not 0 <= float(weight) < math.inf:
            raise InputError(f"The weight of {key!r} must be a number of at least 0, not {weight!r}.")
        for place in keys.known_places([key]):
            places.append(place)
            weights.append(float(weight))
    return places, np.array(weights)


def _nested(histories: Any) -> Iterator[Any]:
    for history in histories if is_many(histories) else [histories]:
        if history is not None and not is_many(history):
            raise InputError(f"Each of histories is a list of keys, and {history!r} is not.")
        yield history
