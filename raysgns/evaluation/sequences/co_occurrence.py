"""Recommending what stood near a history's last items, with the constants that serve that best.

They are chosen on the very rows that are scored. So if anything this baseline is flattered, and never the model.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from raysgns.arrays import Array
from raysgns.evaluation.figures import batches
from raysgns.evaluation.sequences.baselines import Counts

_WINDOW = 10
_LAST_ITEMS = 10
_TUNING_ROWS = 5_000
_ROWS_A_BATCH = 256
# Rows older than so many half-lives all weigh the same trifle, which ranks the items that only they have.
_OLDEST = 20


class Constants(NamedTuple):
    half_life: int | None = None  # a row counts half when so many later ones have ended
    backward_weight: float = 0.5  # of an item that came before, beside one that came after
    fading: float = 0.5  # each item of a history counts this many times as much as the next


_CHOICES: dict[str, tuple[Any, ...]] = {
    "half_life": (30_000, 10_000, 3_000, 1_000, 300),
    "backward_weight": (0.0, 0.25, 1.0),
    "fading": (0.3, 0.7, 0.9),
}


class _Pairs(NamedTuple):
    """How often each item stood after, and before, the item of a row."""

    after: csr_array
    before: csr_array


class CoOccurrence:
    def __init__(self, counts: Counts, histories: Sequence[Sequence[int]]) -> None:
        self._counts = counts
        self._histories = histories
        self._is_asked = np.zeros(len(counts.index), bool)
        self._is_asked[[place for history in histories for place in history[-_LAST_ITEMS:]]] = True
        self._pairs: dict[int | None, _Pairs] = {None: self._counted(np.ones(counts.rows))}

    def best_constants(self, targets: Sequence[int], topn: int) -> Constants:
        """Tries one constant at a time. A change must raise the NDCG of a sample by more than its standard error."""
        sample = range(0, len(targets), math.ceil(len(targets) / _TUNING_ROWS) or 1)
        best = Constants()
        if len(sample) < 2:
            return best
        histories = [self._histories[row] for row in sample]
        wanted = np.array(targets)[sample]
        gains = self._gains(best, histories, wanted, topn)
        for name, values in _CHOICES.items():
            for value in values:
                if name == "half_life" and value >= self._counts.rows:
                    continue
                tried = best._replace(**{name: value})
                tried_gains = self._gains(tried, histories, wanted, topn)
                change = tried_gains - gains
                if change.mean() > change.std() / math.sqrt(len(change)):
                    best = tried
                    gains = tried_gains
                self._pairs = {age: pairs for age, pairs in self._pairs.items() if age in (None, best.half_life)}
        return best

    def scores(self, constants: Constants) -> Iterator[Array]:
        """Every item's score, for each history. Popularity breaks ties, and where rows fade it is the recent one."""
        popularity = self._counts.recent_popularity() if constants.half_life else self._counts.popularity()
        floor = 1e-12 * popularity / popularity.max()
        for _, mixtures in self._mixtures(constants, self._histories):
            for start, stop in itertools.pairwise(mixtures.indptr):
                scores = floor.copy()
                scores[mixtures.indices[start:stop]] += mixtures.data[start:stop]
                yield scores

    def _gains(self, constants: Constants, histories: Sequence[Sequence[int]], targets: Array, topn: int) -> Array:
        """What each history adds to the NDCG, if only the items that stood near it are ranked."""
        gains = np.zeros(len(targets))
        for batch, mixtures in self._mixtures(constants, histories):
            for row, (start, stop) in enumerate(itertools.pairwise(mixtures.indptr), batch.start):
                places = mixtures.indices[start:stop]
                scores = mixtures.data[start:stop]
                if len(own := scores[places == targets[row]]) and targets[row] not in histories[row]:
                    ahead = places[scores >= own[0]][: topn + len(histories[row]) + 1]  # more would change nothing
                    rank = len(set(ahead.tolist()).difference(histories[row]))
                    gains[row] = (rank <= topn) / math.log2(rank + 1)
        return gains

    def _mixtures(self, constants: Constants, histories: Sequence[Sequence[int]]) -> Iterator[tuple[slice, csr_array]]:
        """For each history, the sum of its last items' shares of pairs."""
        after, before = self._faded(constants.half_life)
        pairs = after + constants.backward_weight * before
        totals = pairs.sum(axis=1)
        totals[totals == 0] = 1
        for batch in batches(len(histories), _ROWS_A_BATCH):
            lasts = [history[: -_LAST_ITEMS - 1 : -1] for history in histories[batch]]
            places = np.fromiter(itertools.chain(*lasts), np.int64)
            ages = np.array([age for last in lasts for age in range(len(last))])
            offsets = np.cumsum([0, *map(len, lasts)])
            weights = csr_array((constants.fading**ages / totals[places], places, offsets), (len(lasts), len(totals)))
            yield batch, weights @ pairs

    def _faded(self, half_life: int | None) -> _Pairs:
        if half_life and half_life not in self._pairs:
            ages = self._counts.ages() / half_life
            recent = self._counted(np.where(ages < _OLDEST, 0.5**ages - 0.5**_OLDEST, 0))
            both = zip(recent, self._pairs[None], strict=True)
            self._pairs[half_life] = _Pairs(*(pairs + 0.5**_OLDEST * every for pairs, every in both))
        return self._pairs[half_life]

    def _counted(self, weights: Array) -> _Pairs:
        """A pair within the window counts its row's weight over its distance. Only items that are asked get a row."""
        shape = (len(self._is_asked),) * 2
        sums = [csr_array(shape), csr_array(shape)]
        for places, rows in self._counts.of_rows(weights > 0):
            parts = [csr_array(shape), csr_array(shape)]
            for distance in range(1, _WINDOW + 1):
                earlier = places[:-distance]
                later = places[distance:]
                is_pair = (rows[:-distance] == rows[distance:]) & (earlier != later)
                for side, (first, second) in enumerate([(earlier, later), (later, earlier)]):
                    wanted = np.flatnonzero(is_pair & self._is_asked[first])
                    parts[side] += csr_array((weights[rows[wanted]] / distance, (first[wanted], second[wanted])), shape)
            sums = [total + part for total, part in zip(sums, parts, strict=True)]
        return _Pairs(*sums)
