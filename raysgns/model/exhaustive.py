"""Exact search for a block of queries, a tile of the table at a time.

nearest.py holds each query's scores for the whole table, which suits a few questions. For a question from every key,
a tile stays in the cache, and memory does not grow with the table.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from raysgns.arrays import Array

_TILE_KEYS, _BLOCK_QUERIES = 1 << 13, 1 << 9
_BLOCK_RESULTS = 1 << 18
_PAIRS_AT_ONCE = 1 << 10
# Scoring a pair by itself costs about as much as partitioning this many products.
_PRODUCTS_A_PAIR = 64


class Best(NamedTuple):
    """A row for each query, best first. Of equal scores, the earlier place comes first."""

    places: Array
    scores: Array

    def without(self, own: Array) -> "Best":
        """One column fewer: each row loses its `own` place, or else its last."""
        kept = self.places != own[:, None]
        kept[kept.all(axis=1), -1] = False
        return Best(*(column[kept].reshape(len(own), -1) for column in self))


def blocks(places: Array, count: int) -> Iterator[Array]:
    """The places of queries, as many at a time as suit a search for `count` candidates each."""
    step = min(_BLOCK_QUERIES, _BLOCK_RESULTS // max(count, 1) + 1)
    return (places[start : start + step] for start in range(0, len(places), step))


def inner_products(queries: Array, rows: Array, candidates: Array, places: Array) -> Array:
    """Of queries[rows] with candidates[places], pair by pair.

    How BLAS rounds depends on the processor and on a row's place in the matrix. These are summed in float64 and
    rounded once, so that equal vectors tie, on every machine.
    """
    scores = np.empty(len(rows), np.float32)
    for start in range(0, len(rows), _PAIRS_AT_ONCE):
        some = slice(start, start + _PAIRS_AT_ONCE)
        scores[some] = np.einsum("ij,ij->i", queries[rows[some]], candidates[places[some]], dtype=np.float64)
    return scores


class Exhaustive:
    """Finds the `count` candidates that have the highest inner products. There must be that many."""

    def __init__(self, candidates: Array, count: int) -> None:
        self.candidates, self.count = candidates, count
        longest = np.sqrt(np.einsum("ij,ij->i", candidates, candidates).max(initial=0))
        # No float32 product with a unit query is further than this from the truth.
        self._error = (candidates.shape[1] + 2) * np.finfo(np.float32).eps * longest

    def __call__(self, queries: Array) -> Best:
        """The matrix product only rules candidates out. The few that are left get `inner_products`."""
        shape, width = (len(queries), self.count), max(_TILE_KEYS, self.count)
        best = Best(np.zeros(shape, np.int64), np.full(shape, -np.inf, np.float32))
        errors = self._error * np.linalg.norm(queries, axis=1, keepdims=True)
        memory = np.empty(len(queries) * width, np.float32)
        for start in range(0, len(self.candidates), width):
            tile = self.candidates[start : start + width]
            products = np.matmul(queries, tile.T, out=memory[: len(queries) * len(tile)].reshape(-1, len(tile)))
            passed = products > best.scores[:, -1:] - errors
            if np.count_nonzero(passed) > best.scores.size + products.size // _PRODUCTS_A_PAIR:
                passed &= products >= np.partition(products, -self.count)[:, -self.count, None] - 2 * errors
            rows, places = np.divmod(np.flatnonzero(passed), len(tile))
            _admit(best, rows, start + places, inner_products(queries, rows, tile, places))
        return best


def _admit(best: Best, rows: Array, places: Array, scores: Array) -> None:
    """Merges pairs, which are in order and come after all earlier ones, into their rows."""
    changed, count = np.unique(rows), best.places.shape[1]
    rows = np.concatenate([changed.repeat(count), rows])
    places, scores = np.append(best.places[changed], places), np.append(best.scores[changed], scores)
    order = np.lexsort((-scores, rows))
    kept = order[rows[order].searchsorted(changed)[:, None] + np.arange(count)]
    best.places[changed], best.scores[changed] = places[kept], scores[kept]
