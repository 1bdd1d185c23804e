"""What counting alone would recommend. A model that does not beat these has learnt nothing of use."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from raysgns.arrays import Array
from raysgns.evaluation.sequences.reading import ItemLists
from raysgns.vocab.index import KeyIndex

_RECENT_ROWS = 5_000
LAST_ITEMS = 10
_WINDOW, _FADING = 10, 0.7


class Counts:
    """Earlier sequences. The model's keys keep their places, and the keys that it lacks follow them."""

    def __init__(self, keys: pa.Array, counts: Array) -> None:
        self.index, self._model_counts, self.rows = KeyIndex.of(keys), counts, 0
        self._parts: list[tuple[Array, Array, Array]] = []  # places, lengths, and each row's time or number

    def add(self, rows: ItemLists) -> None:
        rows = rows.chosen(~rows.is_held_out & (rows.lengths > 0))
        ends = self.rows + np.arange(len(rows.lengths)) if rows.ends is None else rows.ends
        self._parts.append((self.index.add(rows.items), rows.lengths, ends))
        self.rows += len(rows.lengths)

    @property
    def events(self) -> int:
        return sum(len(places) for places, _, _ in self._parts)

    def popularity(self) -> Array:
        """By the model's own counts, scaled to at most 1. Equal ones differ by a trifle, in the order of the keys."""
        counts = np.zeros(len(self.index))
        counts[: len(self._model_counts)] = self._model_counts
        return np.asarray((counts + np.linspace(0.5, 0, len(counts))) / (counts.max(initial=0) + 1))

    def recent_popularity(self) -> Array:
        scores, first = self.popularity(), 0
        is_recent = np.zeros(self.rows, bool)
        is_recent[
            np.concatenate([[], *(ends for _, _, ends in self._parts)]).argsort(kind="stable")[-_RECENT_ROWS:]
        ] = 1
        for places, lengths, _ in self._parts:
            np.add.at(scores, places[np.repeat(is_recent[first : (first := first + len(lengths))], lengths)], 1)
        return scores

    def co_occurrence(self, histories: Sequence[Sequence[int]]) -> Iterator[Array]:
        """For each history, a mixture of how often each key stood near its last items. Popularity breaks ties."""
        is_asked, floor = np.zeros(len(self.index), bool), 1e-12 * self.popularity()
        is_asked[[place for history in histories for place in history[-LAST_ITEMS:]]] = True
        pairs = self._pairs(is_asked)
        totals = pairs.sum(axis=1)
        for history in histories:
            scores = floor.copy()
            for age, place in enumerate(history[: -LAST_ITEMS - 1 : -1]):
                row = slice(pairs.indptr[place], pairs.indptr[place + 1])
                scores[pairs.indices[row]] += _FADING**age * pairs.data[row] / totals[place]
            yield scores

    def _pairs(self, is_asked: Array) -> csr_array:
        """Each pair within the window counts one over its distance. Only the rows that are asked for are filled."""
        shape = len(is_asked), len(is_asked)
        pairs = csr_array(shape)
        for places, lengths, _ in self._parts:
            owners, part = np.repeat(np.arange(len(lengths)), lengths), csr_array(shape)
            for distance in range(1, _WINDOW + 1):
                earlier, later = places[:-distance], places[distance:]
                is_pair = (owners[:-distance] == owners[distance:]) & (earlier != later)
                for first, second in ((earlier, later), (later, earlier)):
                    wanted = is_pair & is_asked[first]
                    part += csr_array((np.full(wanted.sum(), 1 / distance), (first[wanted], second[wanted])), shape)
            pairs += part
        return pairs
