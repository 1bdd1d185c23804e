"""From a score for every key to the best of those that may be given. Every query ends here."""

import logging
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.model.keys import Key, Keys
from raysgns.model.search import nearest

Neighbours = list[tuple[Key, float]]

log = logging.getLogger("raysgns")


def known_places(keys: Keys, given: Any) -> list[int]:
    """Of one key or many, in their order. Those that the table lacks are skipped."""
    if isinstance(given, pa.Array | pa.ChunkedArray):
        given = given.to_pylist()
    listed = [given] if isinstance(given, str | bytes) or not isinstance(given, Iterable) else list(given)
    places = [place for place in map(keys.find, listed) if place is not None]
    # No such key can ever be known, so this is a mistake and not a new item.
    if not places and listed and listed[0] is not None and keys.as_array(listed[0]) is None:
        log.warning("Skipped keys of the wrong type: %s", keys.unknown(listed[0]))
    return places


class Choice:
    """The keys that `allow` and `exclude` leave."""

    def __init__(self, keys: Keys, allow: Any = None, exclude: Any = ()) -> None:
        self._keys, excluded = keys, known_places(keys, exclude)
        self._places: Array | None = None  # ascending. None is all of them
        if allow is not None or excluded:
            is_allowed = np.full(len(keys.array), allow is None)
            is_allowed[known_places(keys, allow)] = True
            is_allowed[excluded] = False
            self._places = np.flatnonzero(is_allowed)

    def places(self, scores: Array, topn: int, left_out: Collection[int]) -> list[int]:
        """The best first. `scores` may stop short of the table's end."""
        if topn < 1:
            return []
        if self._places is None:
            best = nearest.highest(scores, topn + len(left_out))
        else:
            among = self._places[: self._places.searchsorted(len(scores))]
            best = among[nearest.highest(scores[among], topn + len(left_out))]
        return [place for place in best.tolist() if place not in left_out][:topn]

    def best(self, scores: Array, topn: int, left_out: Collection[int]) -> Neighbours:
        return [(self._keys.at(place), scores.item(place)) for place in self.places(scores, topn, left_out)]
