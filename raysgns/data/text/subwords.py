"""A key's *bag*: the pieces that it shares with other keys, which are character n-grams and features.

A key's vector is its own row plus the sum of its pieces' rows over one more than their number.
A piece that has no row counts as zeros. An n-gram's id is its bucket, and a feature's id is negative.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.options.config import Config

_FNV_START, _FNV_PRIME = 2166136261, np.uint32(16777619)
_KEYS_A_PASS = 1 << 16


class Bags(NamedTuple):
    """Key k has the pieces ids[offsets[k]:offsets[k + 1]]."""

    offsets: Array  # int64
    ids: Array

    @classmethod
    def of(cls, owners: Array, ids: Array, keys: int) -> "Bags":
        """From each piece's key, in any order."""
        lengths = np.bincount(owners, minlength=keys)
        return cls(np.concatenate([[0], np.cumsum(lengths)]), ids[np.argsort(owners, kind="stable")])

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def take(self, keys: Array) -> "Bags":
        lengths = self.offsets[keys + 1] - self.offsets[keys]
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        return Bags(offsets, self.ids[np.repeat(self.offsets[keys] - offsets[:-1], lengths) + np.arange(offsets[-1])])


def bags_of(keys: pa.Array, config: Config, features: pa.Table | None) -> Bags:
    """`features` has the columns key, with no key twice, and pieces, a list of int64."""
    found = [(np.zeros(0, np.int64), np.zeros(0, np.int64))]
    for start in range(0, len(keys), _KEYS_A_PASS) if config.max_n else ():
        owners, ids = _ngrams(keys[start : start + _KEYS_A_PASS], config.min_n, config.max_n, config.bucket)
        found.append((owners + start, ids))
    if features is not None:
        lines = pc.index_in(keys, features["key"].cast(keys.type).combine_chunks())
        pieces = features["pieces"].combine_chunks().take(lines)
        found.append((pc.list_parent_indices(pieces).to_numpy(), pieces.flatten().to_numpy()))
    owners, ids = map(np.concatenate, zip(*found, strict=True))
    return Bags.of(owners, ids, len(keys))


def _ngrams(words: pa.Array, min_n: int, max_n: int, bucket: int) -> tuple[Array, Array]:
    """fastText's: of characters, in the word between < and >, hashed by FNV-1a over signed bytes."""
    left, right, nothing = (pa.scalar(mark, pa.large_string()) for mark in ("<", ">", ""))
    marked = pc.binary_join_element_wise(left, words.cast(pa.large_string()), right, nothing)
    ends = np.frombuffer(marked.buffers()[1], np.int64, len(words) + 1)[1:]
    text = np.frombuffer(marked.buffers()[2], np.int8, ends[-1])
    starts = np.append(np.flatnonzero(text >= -64), len(text))  # of characters: other bytes continue one
    owners, signed = ends.searchsorted(starts[:-1], "right"), text.astype(np.uint32)
    characters, hashes = np.arange(len(owners)), np.full(len(owners), _FNV_START, np.uint32)
    found = []
    for length in range(1, max_n + 1):
        fits = starts[characters] < ends[owners]
        characters, owners, hashes = characters[fits], owners[fits], hashes[fits]
        at, stops = starts[characters], starts[characters + 1]
        hashes = (hashes ^ signed[at]) * _FNV_PRIME
        for byte in (1, 2, 3):
            longer = np.flatnonzero(at + byte < stops)
            hashes[longer] = (hashes[longer] ^ signed[at[longer] + byte]) * _FNV_PRIME
        if length >= min_n:
            wanted: Array | slice = slice(None)
            if length == 1:  # < and > alone are no n-grams
                wanted = (stops != ends[owners]) & (at != np.append(0, ends)[owners])
            found.append((owners[wanted], hashes[wanted].astype(np.int64) % bucket))
        characters = characters + 1
    owners, ids = map(np.concatenate, zip(*found, strict=True))
    return owners, ids
