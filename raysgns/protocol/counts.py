"""Exact counts of words and of pairs, as they pass from the workers to the driver while phrases are found."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array

# Multiplying by an odd number is one to one, and spreads pairs evenly over the 64-bit numbers.
_SPREAD = 0x9E3779B97F4A7C15


def pack_pairs(firsts: Array, seconds: Array) -> Array:
    """One uint64 for each pair of token numbers."""
    return np.asarray((firsts.astype(np.int64) << 32 | seconds).view(np.uint64) * np.uint64(_SPREAD))


def unpack_pairs(pairs: Array) -> tuple[Array, Array]:
    plain = (pairs * np.uint64(pow(_SPREAD, -1, 2**64))).view(np.int64)
    return plain >> 32, plain & 0xFFFFFFFF


class Counts(NamedTuple):
    keys: pa.Array  # distinct words, or packed pairs in ascending order
    counts: Array

    @classmethod
    def joined(cls, parts: Sequence["Counts"]) -> "Counts":
        return cls(pa.concat_arrays([part.keys for part in parts]), np.concatenate([part.counts for part in parts]))

    @classmethod
    def summed(cls, parts: Sequence["Counts"]) -> "Counts":
        keys, counts = cls.joined(parts)
        if len(parts) == 1:
            return cls(keys, counts)
        if pa.types.is_integer(keys.type):  # each part is sorted, and merging is four times as fast as hashing
            order = np.argsort(keys.to_numpy(), kind="stable")
            pairs = keys.to_numpy().take(order)
            ends = np.flatnonzero(np.append(pairs[:-1] != pairs[1:], len(pairs) > 0))
            return cls(pa.array(pairs.take(ends)), np.diff(np.cumsum(counts.take(order)).take(ends), prepend=0))
        encoded = keys.dictionary_encode()
        sums = np.zeros(len(encoded.dictionary), np.int64)
        np.add.at(sums, encoded.indices.to_numpy(), counts)
        return cls(encoded.dictionary, sums)

    def take(self, places: Array) -> "Counts":
        return Counts(self.keys.take(places), self.counts[places])


class Census(NamedTuple):
    """What a shard has counted."""

    tokens: int
    entries: int  # no fewer than the distinct keys


class Words(NamedTuple):
    """Those that can be part of a phrase, most frequent first. A token number is 1 + a place here."""

    keys: pa.Array
    counts: Array
    tokens: int  # of the batch, with those of rarer words
