"""Exact search for a block of queries, a tile of the table at a time.

nearest.py holds each query's scores for the whole table, which suits a few questions. For a question from every key,
a tile stays in the cache, and memory does not grow with the table.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from raysgns.arrays import Array

_TILE_KEYS, _BLOCK_QUERIES = 1 << 9, 1 << 10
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
        errors = self._error * np.linalg.norm(queries, axis=1)
        memory, floors = np.empty(len(queries) * width, np.float32), best.scores[:, -1] - errors
        waiting: list[tuple[Array, Array]] = []
        pairs = 0
        for start in range(0, len(self.candidates), width):
            tile = self.candidates[start : start + width]
            products = np.matmul(queries, tile.T, out=memory[: len(queries) * len(tile)].reshape(-1, len(tile)))
            hopeful = np.flatnonzero(products.max(axis=1) > floors)
            rows, places = self._passing(products[hopeful], floors[hopeful, None], errors[hopeful, None])
            waiting.append((hopeful[rows], start + places))
            pairs += len(rows)
            if 2 * pairs > best.scores.size or start + width >= len(self.candidates):
                rows, places = map(np.concatenate, zip(*waiting, strict=True))
                best = _merged(best, rows, places, inner_products(queries, rows, self.candidates, places))
                waiting, pairs, floors = [], 0, best.scores[:, -1] - errors
        return best

    def _passing(self, products: Array, floors: Array, errors: Array) -> tuple[Array, Array]:
        """The rows and columns of the products that may be among the best."""
        passed = np.flatnonzero(products > floors)
        if len(passed) > len(products) * self.count + products.size // _PRODUCTS_A_PAIR:
            least = np.partition(products, -self.count)[:, -self.count, None] - 2 * errors
            passed = np.flatnonzero((products > floors) & (products >= least))
        return np.divmod(passed, products.shape[1])


def _merged(best: Best, rows: Array, places: Array, scores: Array) -> Best:
    """Within a row, the new places must be in order, and after all earlier ones."""
    every_row, count = np.arange(len(best.places)), best.places.shape[1]
    rows = np.append(every_row.repeat(count), rows)
    places, scores = np.append(best.places, places), np.append(best.scores, scores)
    order = np.lexsort((-scores, rows))
    kept = order[rows[order].searchsorted(every_row)[:, None] + np.arange(count)]
    return Best(places[kept], scores[kept])
