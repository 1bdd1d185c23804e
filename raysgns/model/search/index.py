"""The index: the one way to find the best few rows of a table.

A few questions may each take their `scores`, and then `best_places`. `search` takes the table a tile at a time: a tile
stays in the cache, and memory does not grow with the table. Everywhere, of equal scores the earlier row comes first.
`among` are the places of the only rows to search, ascending. The time follows their number.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np

from raysgns.arrays import Array, empty

# Queries share a pass over the whole table until their scores fill this many floats.
SCORES_AT_ONCE = 1 << 25

_TILE_KEYS = 1 << 9
# Fewer queries than this get wider tiles, or Python's work for each tile would show.
_FEW_QUERIES = 32
# For few queries, copying a row out of the table costs as much as reading this many where they are.
_MOST_SPREAD = 3
_COMBINED_TILE_KEYS = 1 << 11
_BLOCK_QUERIES = 1 << 10
_BLOCK_RESULTS = 1 << 18
_PAIRS_AT_ONCE = 1 << 10
# Scoring a pair by itself costs about as much as partitioning this many products.
_PRODUCTS_A_PAIR = 64

# From the rows of a tile and some terms' scores for them: runs of questions, each with its scores for those rows.
Combiner = Callable[[slice, Array], Iterable[tuple[slice, Array]]]


class Ranked(NamedTuple):
    """Of one query, best first."""

    places: Array
    scores: Array


class Best(NamedTuple):
    """A row for each query, best first."""

    places: Array
    scores: Array

    def without(self, own: Array) -> "Best":
        """One column fewer: each row loses its `own` place, or else its last."""
        kept = self.places != own[:, None]
        kept[kept.all(axis=1), -1] = False
        return Best(*(column[kept].reshape(len(own), -1) for column in self))


def block_size(count: int) -> int:
    """As many queries as suit a search for `count` candidates each."""
    return min(_BLOCK_QUERIES, _BLOCK_RESULTS // max(count, 1) + 1)


def blocks(places: Array, count: int) -> Iterator[Array]:
    """The places of queries, a `block_size` at a time."""
    step = block_size(count)
    return (places[start : start + step] for start in range(0, len(places), step))


def as_pairs(places: Sequence[Array]) -> tuple[Array, Array]:
    """From some places for each query: the number of each place's query, and all the places."""
    return np.arange(len(places)).repeat(list(map(len, places))), np.concatenate([empty(np.int64), *places])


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


def inverse_norms(vectors: Array) -> Array:
    """One over each row's length; 0 for a zero row, so that its cosine with anything is 0."""
    norms = _lengths(vectors)
    return np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)


def _lengths(vectors: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.result_type(vectors, np.float32))))


def best_places(scores: Array, count: int, among: Array | None = None, left_out: Iterable[int] = ()) -> Ranked:
    """The `count` highest scores. There is one for each of `among`, or else for each row."""
    barred = set(left_out.tolist() if isinstance(left_out, np.ndarray) else left_out)
    best = _highest(scores, count + len(barred)) if count > 0 else empty(np.int64)
    places = best if among is None else among[best]
    kept = np.array([at for at, place in enumerate(places.tolist()) if place not in barred][:count], np.int64)
    return Ranked(places[kept], scores[best[kept]])


def _highest(scores: Array, count: int) -> Array:
    # The count-th highest of a sample is a floor that rules out most scores, far faster than a partition of all.
    # This stride makes the sample about as large as what is left to sort.
    sample = scores[:: math.isqrt(len(scores) // count) or 1].copy()
    if count <= len(sample):
        sample.partition(-count)
        places = (scores >= sample[-count]).nonzero()[0]
    else:
        places = np.arange(len(scores))
    return places[(-scores[places]).argsort(kind="stable")[:count]]  # type: ignore[no-any-return]


class Index(Protocol):
    def search(self, queries: Array, count: int, left_out: Sequence[Array] = ()) -> Best:
        """The `count` rows with the highest scores for each query, other than the places that it has in `left_out`.

        Where there are too few, the rest have a score of minus infinity.
        """


class ExactIndex:
    """A row's score is its inner product with the query, times the row's scale if there are `scales`."""

    def __init__(self, vectors: Array, scales: Array | None = None) -> None:
        self.vectors = np.asarray(vectors)  # a memmap's own methods are slow
        self.scales = scales

    @classmethod
    def of_cosines(cls, vectors: Array) -> Self:
        """For unit queries. The table is not copied, and may be of float16 or int8."""
        return cls(vectors, inverse_norms(np.asarray(vectors)))

    def __len__(self) -> int:
        return len(self.vectors)

    def first(self, count: int) -> "ExactIndex":
        """An index of that many of the first rows."""
        return ExactIndex(self.vectors[:count], None if self.scales is None else self.scales[:count])

    def rows(self, places: int | slice | Array) -> Array:
        """Some rows, as they are scored."""
        rows: Array = self.vectors[places]
        return rows if self.scales is None else rows * self.scales[places, None]

    def scores(self, queries: Array, among: Array | None = None) -> Iterator[Array]:
        """For each query, the score of every row that is searched."""
        searched = len(self.vectors if among is None else among)
        step = max(1, SCORES_AT_ONCE // max(searched, 1))
        for start in range(0, len(queries), step):
            some = queries[start : start + step]
            if among is None and self.vectors.itemsize >= 4:  # NumPy would widen a narrower table whole
                scores = some @ self.vectors.T
                if self.scales is not None:
                    scores *= self.scales
            else:
                scores = np.empty((len(some), searched), np.float32)
                for tile, products in self.tiles(some, among):
                    scores[:, tile] = products
            yield from scores

    def neighbours(self, places: Array, count: int) -> Array:
        """For each of some rows, the places of the `count` best other rows."""
        found = [self.search(self.rows(own), count + 1).without(own).places for own in blocks(places, count + 1)]
        return np.concatenate(found)

    def best_combined(self, terms: Array, questions: int, combine: Combiner) -> Array:
        """The best row for each of some questions whose score is a function of several terms' scores.

        A score of NaN rules a row out, and a question that has no row left gets -1.
        """
        best = np.full(questions, -np.inf, np.float32)
        places = np.full(questions, -1)
        for tile, products in self.tiles(terms, least_width=_COMBINED_TILE_KEYS):
            for run, scores in combine(tile, products):
                np.putmask(scores, np.isnan(scores), -np.inf)
                winners = scores.argmax(axis=1)
                highest = scores[np.arange(len(scores)), winners]
                better = highest > best[run]
                best[run][better] = highest[better]
                places[run][better] = tile.start + winners[better]
        return places

    def search(self, queries: Array, count: int, left_out: Sequence[Array] = (), among: Array | None = None) -> Best:
        """The matrix product only rules rows out. The few that are left get `inner_products`."""
        shape = (len(queries), count)
        best = Best(np.zeros(shape, np.int64), np.full(shape, -np.inf, np.float32))
        errors = self._error * np.linalg.norm(queries, axis=1)
        floors = best.scores[:, -1] - errors
        barred_rows, barred_columns = _barred(left_out, among)
        searched = len(self.vectors if among is None else among)
        waiting: list[tuple[Array, Array]] = []
        pairs = 0
        for tile, products in self.tiles(queries, among, least_width=count):
            barred = slice(*barred_columns.searchsorted((tile.start, tile.stop)))
            if barred.start < barred.stop:
                products[barred_rows[barred], barred_columns[barred] - tile.start] = -np.inf
            if len(hopeful := (products.max(axis=1) > floors).nonzero()[0]):
                rows, columns = _passing(products[hopeful], floors[hopeful, None], errors[hopeful, None], count)
                waiting.append((hopeful[rows], tile.start + columns))
                pairs += len(rows)
            if 2 * pairs > best.scores.size or (waiting and tile.stop == searched):
                rows, columns = map(np.concatenate, zip(*waiting, strict=True))
                places = columns if among is None else among[columns]
                scores = inner_products(queries, rows, self.vectors, places)
                best = _merged(best, rows, places, scores if self.scales is None else scores * self.scales[places])
                floors = best.scores[:, -1] - errors
                waiting = []
                pairs = 0
        return best

    @cached_property
    def _error(self) -> float:
        """No float32 product with a unit query is further than this from the truth."""
        lengths = _lengths(self.vectors)
        longest = (lengths if self.scales is None else lengths * self.scales).max(initial=0)
        return float((self.vectors.shape[1] + 2) * np.finfo(np.float32).eps * longest)

    def tiles(self, queries: Array, among: Array | None = None, least_width: int = 0) -> Iterator[tuple[slice, Array]]:
        """Each run of the rows that are searched, with the queries' scores for them. The next one's overwrite those."""
        searched = len(self.vectors if among is None else among)
        are_few = len(queries) < _FEW_QUERIES
        # A tile that is copied has to stay in the cache.
        is_copied = self.scales is not None or _MOST_SPREAD * searched < len(self)
        width = max(_TILE_KEYS * (_FEW_QUERIES // len(queries) if are_few and not is_copied else 1), least_width)
        memory = np.empty(len(queries) * width, np.float32)
        for start in range(0, searched, width):
            tile = slice(start, min(start + width, searched))
            products = memory[: len(queries) * (tile.stop - start)].reshape(len(queries), -1)
            if among is None:
                np.matmul(queries, self.rows(tile).T, out=products)
            elif are_few and (places := among[tile])[-1] - places[0] < _MOST_SPREAD * len(places):
                products[:] = (queries @ self.vectors[places[0] : places[-1] + 1].T)[:, places - places[0]]
                products *= 1 if self.scales is None else self.scales[places]
            else:
                np.matmul(queries, self.rows(among[tile]).T, out=products)
            yield tile, products


def _barred(left_out: Sequence[Array], among: Array | None) -> tuple[Array, Array]:
    """The pairs of a query and a searched row that are left out, in the order of those rows."""
    rows, columns = as_pairs(left_out)
    if among is not None:
        is_searched = among.searchsorted(columns, "right") > among.searchsorted(columns)
        rows = rows[is_searched]
        columns = among.searchsorted(columns[is_searched])
    order = columns.argsort()
    return rows[order], columns[order]


def _passing(products: Array, floors: Array, errors: Array, count: int) -> tuple[Array, Array]:
    """The rows and columns of the products that may be among the best."""
    passed = np.flatnonzero(products > floors)
    if len(passed) > len(products) * count + products.size // _PRODUCTS_A_PAIR:
        least = np.partition(products, -count)[:, -count, None] - 2 * errors
        passed = np.flatnonzero((products > floors) & (products >= least))
    return np.divmod(passed, products.shape[1])


def _merged(best: Best, rows: Array, places: Array, scores: Array) -> Best:
    """Within a row, the new places must be in order, and after all earlier ones."""
    every_row = np.arange(len(best.places))
    count = best.places.shape[1]
    rows = np.append(every_row.repeat(count), rows)
    places = np.append(best.places, places)
    scores = np.append(best.scores, scores)
    order = np.lexsort((-scores, rows))
    kept = order[rows[order].searchsorted(every_row)[:, None] + np.arange(count)]
    return Best(places[kept], scores[kept])
