"""Joining a model's phrases in rows of tokens."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.columns import STRING
from raysgns.data.text.tokenize import Tokens
from raysgns.kernels.text.hash_table import ABSENT
from raysgns.vocab.index import KeyIndex


class _Pass(NamedTuple):
    pairs: KeyIndex
    joined: Array  # for each pair, the number of its key


def _pair_keys(firsts: Array, seconds: Array) -> pa.Array:
    """A pair with an ABSENT word is negative, and so equal to no phrase."""
    return pa.array(firsts.astype(np.int64) << 32 | seconds)


def _without_overlaps(places: Array) -> Array:
    """Of pairs at consecutive places, the first wins, then the third, and so on."""
    run_starts = np.where(np.diff(places, prepend=-2) > 1, places, 0)
    return np.asarray((places - np.maximum.accumulate(run_starts)) % 2 == 0)


class Joiner:
    """Made from phrases.parquet, as docs/format.md describes it. Threads may share it."""

    def __init__(self, phrases: pa.Table | None) -> None:
        self._passes: list[_Pass] = []
        if not phrases:
            return
        self._words = KeyIndex(STRING)
        parts = [phrases[name].cast(STRING).combine_chunks() for name in ("first", "second")]
        keys = pc.binary_join_element_wise(*parts, pa.scalar("_", STRING))
        firsts, seconds, joined = map(self._words.add, (*parts, keys))
        passes = phrases["pass"].to_numpy()
        for here in (passes == number for number in np.unique(passes)):
            self._passes.append(_Pass(KeyIndex.of(_pair_keys(firsts[here], seconds[here])), joined[here]))

    def join(self, tokens: Tokens) -> Tokens:
        """Each pass goes through each row from left to right."""
        if not self._passes:
            return tokens
        values, ends = tokens.values, np.cumsum(tokens.lengths)
        numbers, origins = self._words.find(values), np.arange(len(values))  # a phrase's origin is ABSENT
        for pairs, joined in self._passes:
            found = pairs.find(_pair_keys(numbers[:-1], numbers[1:]))
            found[ends[(ends > 0) & (ends < len(numbers))] - 1] = ABSENT
            places = np.flatnonzero(found != ABSENT)
            places = places[_without_overlaps(places)]
            numbers[places], origins[places] = joined[found[places]], ABSENT
            numbers, origins = np.delete(numbers, places + 1), np.delete(origins, places + 1)
            ends -= np.searchsorted(places, ends)
        places = np.flatnonzero(origins == ABSENT)
        origins[places] = len(values) + np.arange(len(places))
        values = pa.concat_arrays([values, self._words.keys.take(numbers[places])]).take(origins)
        return replace(tokens, values=values, lengths=np.diff(ends, prepend=0), unjoined=tokens)
