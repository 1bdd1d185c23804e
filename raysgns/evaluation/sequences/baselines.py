"""What counting alone would recommend. A model that does not beat these has learnt nothing of use."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.evaluation.sequences.reading import ItemLists
from raysgns.vocab.index import KeyIndex

_RECENT_ROWS = 5_000


class Counts:
    """Earlier sequences. The model's keys keep their places, and the keys that it lacks follow them."""

    def __init__(self, keys: pa.Array, counts: Array) -> None:
        self.index = KeyIndex.of(keys)
        self._model_counts = counts
        self.rows = 0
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
        scores = self.popularity()
        for places, _ in self.of_rows(self.ages() < _RECENT_ROWS):
            np.add.at(scores, places, 1)
        return scores

    def ages(self) -> Array:
        """For each row, how many end after it."""
        order = np.concatenate([[], *(ends for _, _, ends in self._parts)]).argsort(kind="stable")
        ages = np.empty(self.rows, np.int64)
        ages[order[::-1]] = np.arange(self.rows)
        return ages

    def of_rows(self, is_chosen: Array) -> Iterator[tuple[Array, Array]]:
        """The events of the chosen rows, a part at a time: the place of each one's item, and the number of its row."""
        first = 0
        for places, lengths, _ in self._parts:
            rows = np.repeat(first + np.arange(len(lengths)), lengths)
            first += len(lengths)
            if (is_kept := is_chosen[rows]).any():
                yield places[is_kept], rows[is_kept]
