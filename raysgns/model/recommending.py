"""The model's score of every key after a history. docs/recommendations.md gives the formula and its reasons."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from raysgns.arrays import Array
from raysgns.errors import ConfigError, InputError
from raysgns.model.keys import Neighbours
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
    asked = [keys.known_places(_flat(one)) for one in ([history] if histories is None else _nested(histories))]
    allowed = keys.allowed_places(allow, exclude)
    results: list[Neighbours] = [
        keys.with_scores(best_places(scores, topn, allowed, set(places)), scores)
        for scores, places in zip(scores_after(queries, candidates, asked), asked, strict=True)
    ]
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
        odds = np.exp(np.clip(_SHARPNESS * scores, -80, 80)) if max(map(len, batch)) > 1 else scores
        for last in batch:
            if len(last) > 1:
                weights = np.float32(_FADING) ** np.arange(len(last), dtype=np.float32)
                yield np.log((weights / weights.sum()) @ odds[[rows[place] for place in last]]) / _SHARPNESS
            elif len(last):
                yield scores[rows[last[0]]]
            else:
                popularity = np.log1p(candidates.counts) if popularity is None else popularity
                yield popularity


def _is_many(items: Any) -> bool:
    return isinstance(items, Iterable) and not isinstance(items, str | bytes)


def _flat(history: Any) -> Any:
    if isinstance(history, Sequence | np.ndarray) and len(history) and _is_many(history[0]):
        raise InputError("A history is a list of keys. To ask for several at once, give them as histories.")
    return history


def _nested(histories: Any) -> Iterator[Any]:
    for history in histories if _is_many(histories) else [histories]:
        if history is not None and not _is_many(history):
            raise InputError(f"Each of histories is a list of keys, and {history!r} is not.")
        yield history
