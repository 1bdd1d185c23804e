"""Histories as users give them, and the rule that tells them from texts."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.data.documents import read_documents
from raysgns.data.source import MemorySource
from raysgns.errors import InputError
from raysgns.model.keys import Keys, is_many
from raysgns.model.vectors import KeyedVectors
from raysgns.options.config import Config


class History(NamedTuple):
    places: Array  # of its known keys among the candidates, oldest first
    weights: Array | None = None  # if it has any, they take the place of its order


class PackedHistories(NamedTuple):
    """History h is places[offsets[h]:offsets[h + 1]]. These travel faster than a list."""

    places: Array
    offsets: Array

    @classmethod
    def of(cls, places: Array, lengths: Array) -> "PackedHistories":
        """Those of rows of some lengths, less the places that are -1."""
        known = np.flatnonzero(places >= 0)
        return cls(places[known], known.searchsorted(np.append(0, np.cumsum(lengths))))

    def between(self, start: int, stop: int) -> "PackedHistories":
        offsets = self.offsets[start : stop + 1]
        return PackedHistories(self.places[offsets[0] : offsets[-1]], offsets - offsets[0])

    def unpacked(self) -> list[History]:
        return [History(self.places[start:stop]) for start, stop in itertools.pairwise(self.offsets.tolist())]


def takes_histories(config: Config, key_type: pa.DataType, rows: Any = None) -> bool:
    """Whether `infer` takes rows for histories, and not for texts, when it is not told which they are."""
    if config.has_documents:
        return False
    have_weights = isinstance(rows, list | tuple) and any(isinstance(row, Mapping) for row in rows)
    return have_weights or config.objective == "next-item" or bool(config.group_by) or pa.types.is_integer(key_type)


def could_be_either(config: Config, rows: Any) -> bool:
    """Whether neither the model's training nor the rows themselves tell texts from histories."""
    if config.has_documents or config.objective == "next-item" or config.group_by or config.tokenizer:
        return False
    return not (isinstance(rows, list | tuple) and any(isinstance(row, Mapping | str) for row in rows))


def read_history(history: Any, keys: Keys) -> History:
    if not isinstance(history, Mapping):
        if isinstance(history, Sequence | np.ndarray) and len(history) and is_many(history[0]):
            raise InputError("A history is a list of keys. To ask for several at once, give them as histories.")
        return History(keys.known_places(history))
    for key, weight in history.items():
        if not isinstance(weight, Real | Decimal) or not 0 <= float(weight) < math.inf:
            raise InputError(f"The weight of {key!r} must be a number of at least 0, not {weight!r}.")
    places = keys.places_of(list(history))
    weights = np.array(list(history.values()), float)
    return History(places[places >= 0], weights[places >= 0])


def read_histories(histories: Any, candidates: KeyedVectors, config: Config) -> Iterator[History]:
    """Lists or dictionaries, or a table of lists or of events. Events give a history for each id, in the ids' order."""
    if hasattr(histories, "columns"):
        for piece in read_documents(histories, config):
            yield from histories_of(piece, candidates).unpacked()
        return
    if isinstance(histories, Mapping):
        raise InputError("histories is a list. Of a dictionary of users' histories, give its values().")
    if hasattr(histories, "to_pylist"):
        histories = histories.to_pylist()
    for history in histories if is_many(histories) else [histories]:
        if history is not None and not is_many(history):
            raise InputError(f"Each of histories is a list of keys, and {history!r:.60} is not.")
        yield read_history(history, candidates.lookup)


def histories_of(piece: MemorySource, candidates: KeyedVectors) -> PackedHistories:
    """Its rows, read as training would read them."""
    assert candidates.speller
    tokens = candidates.speller.tokens_of(piece)
    return PackedHistories.of(candidates.lookup.find_all(tokens.values), tokens.lengths)
