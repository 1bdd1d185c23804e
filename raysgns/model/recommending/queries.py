"""What a history asks of the candidates."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from raysgns.arrays import Array
from raysgns.model.recommending.histories import History
from raysgns.model.search.index import inverse_norms
from raysgns.model.stored import StoredRows, VectorSource

# Scores are log odds. At 1 they mix as probabilities, and one sure item drowns the rest. Near 0 they are averaged,
# and a candidate has to suit every item at once.
SHARPNESS = np.float32(0.6)

ONLY_NEARLY = (
    "This model scores each key of a history by itself, so one vector ranks as recommend does only for a history of "
    "one key. For one that always does, train with the objective next-item."
)


class Query(NamedTuple):
    """A candidate's score is ln(shares · exp(SHARPNESS * terms · candidate)) / SHARPNESS.

    With one term, that is their inner product. A history with no known key has no term.
    """

    terms: Array
    shares: Array  # they sum to 1

    def vector(self) -> Array:
        """The one vector that ranks most nearly alike. With no term, it ranks by popularity."""
        if len(self.terms):
            return np.asarray(self.shares @ self.terms)
        return np.append(np.zeros(self.terms.shape[1] - 1, np.float32), np.float32(1))


class Queries:
    """Makes a history's query of its keys' rows."""

    def __init__(self, rows: VectorSource, recency: Array, are_summed: bool) -> None:
        """There is a row for each candidate. `recency` are the weights of a history's last keys, newest first.

        A model that has learnt from whole histories has its rows summed. For one that has learnt from pairs, each row
        is a term of its own.
        """
        self._rows = rows
        self._recency = recency
        self.are_summed = are_summed
        self.vector_size = rows.vector_size + 1

    def __reduce__(self) -> tuple[Any, ...]:
        """The rows may be made of files that another machine lacks."""
        whole = np.asarray(self._rows.whole())
        return Queries, (StoredRows([whole], np.arange(len(whole))), self._recency, self.are_summed)

    def vectors(self, histories: Iterable[History], popularity: float = 1) -> Array:
        rows = [self.of(history, popularity).vector() for history in histories]
        return np.array(rows, np.float32).reshape(-1, self.vector_size)

    def of(self, history: History, popularity: float = 1) -> Query:
        if history.weights is None:
            places = history.places[: -len(self._recency) - 1 : -1]
            weights = self._recency[: len(places)]
        else:
            places = history.places[history.weights > 0]
            weights = history.weights[history.weights > 0] / history.weights.max(initial=0)
        rows = self._rows.take(places)
        shares = (weights / weights.sum()).astype(np.float32)
        if self.are_summed and len(rows):
            rows = unit((shares @ rows)[None])
            shares = np.ones(1, np.float32)
        terms = np.full((len(rows), self.vector_size), popularity, np.float32)
        terms[:, :-1] = rows
        return Query(terms, shares)


def unit(rows: Array) -> Array:
    return np.asarray(rows * inverse_norms(rows)[:, None])
