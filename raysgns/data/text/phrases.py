"""Joining a model's phrases in rows of tokens."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.columns import STRING
from raysgns.data.text.tokenize import Tokens

_ABSENT = -1

# From keys to a new array of their places among some others, or _ABSENT.
Find = Callable[[pa.Array], Array]


class _Pass(NamedTuple):
    find_pairs: Find
    joined: Array  # for each pair, the number of its key


def _pair_keys(firsts: Array, seconds: Array) -> pa.Array:
    """A pair with an absent word is negative, and so equal to no phrase."""
    return pa.array(firsts.astype(np.int64) << 32 | seconds)


def _without_overlaps(places: Array) -> Array:
    """Of pairs at consecutive places, the first wins, then the third, and so on."""
    run_starts = np.where(np.diff(places, prepend=-2) > 1, places, 0)
    return np.asarray((places - np.maximum.accumulate(run_starts)) % 2 == 0)


class Joiner:
    """Made from phrases.parquet, as docs/format.md describes it. Threads may share it.

    `finder` makes the lookups, because training wants the fastest, and queries one that needs no Numba.
    """

    def __init__(self, phrases: pa.Table | None, finder: Callable[[pa.Array], Find]) -> None:
        self._passes: list[_Pass] = []
        if not phrases:
            return
        parts = [phrases[name].cast(STRING).combine_chunks() for name in ("first", "second")]
        keys = pc.binary_join_element_wise(*parts, pa.scalar("_", STRING))
        encoded = pa.concat_arrays([*parts, keys]).dictionary_encode()
        self.words = encoded.dictionary  # the phrases and their parts
        self._find_words = finder(self.words)
        firsts, seconds, joined = encoded.indices.to_numpy().reshape(3, -1)
        passes = phrases["pass"].to_numpy()
        for here in (passes == number for number in np.unique(passes)):
            self._passes.append(_Pass(finder(_pair_keys(firsts[here], seconds[here])), joined[here]))

    def join(self, tokens: Tokens) -> Tokens:
        """Each pass goes through each row from left to right."""
        if not self._passes:
            return tokens
        values = tokens.values
        ends = np.cumsum(tokens.lengths)
        numbers = self._find_words(values)
        origins = np.arange(len(values))  # a phrase's origin is _ABSENT
        for find_pairs, joined in self._passes:
            found = find_pairs(_pair_keys(numbers[:-1], numbers[1:]))
            found[ends[(ends > 0) & (ends < len(numbers))] - 1] = _ABSENT
            places = np.flatnonzero(found != _ABSENT)
            places = places[_without_overlaps(places)]
            numbers[places] = joined[found[places]]
            origins[places] = _ABSENT
            numbers = np.delete(numbers, places + 1)
            origins = np.delete(origins, places + 1)
            ends -= np.searchsorted(places, ends)
        places = np.flatnonzero(origins == _ABSENT)
        origins[places] = len(values) + np.arange(len(places))
        values = pa.concat_arrays([values, self.words.take(numbers[places])]).take(origins)
        return replace(tokens, values=values, lengths=np.diff(ends, prepend=0), unjoined=tokens)
