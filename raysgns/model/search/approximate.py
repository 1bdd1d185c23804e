"""Approximate search with Faiss, tuned against exact search on a sample of queries.

The index groups the candidates into lists by k-means, and keeps two bits of each number. A query scans the most
promising lists for a shortlist, which is then scored exactly. A table's first keys stay out of the index and are always
searched: they are the most frequent, so they score well with queries from far outside their list.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from raysgns.arrays import Array
from raysgns.errors import ConfigError
from raysgns.model.search.index import Best, ExactIndex, Index, as_pairs, blocks, inner_products
from raysgns.parallel import map_on_threads

RECALL = 0.95

_SAMPLE_KEYS = 2_000
_STANDARD_ERRORS = 3  # above RECALL on the sample, so that all the keys reach it too
_TRAINING_KEYS_A_LIST = 40  # Faiss warns of fewer
_KEYS_A_PASS = 1 << 15
_HEAD = 1 / 64
# Scoring more than this share of the table pair by pair is slower than the whole matrix product.
_LONGEST_SHORTLIST = 1 / 16

log = logging.getLogger("raysgns")


def _faiss() -> Any:
    try:
        import faiss
    except ImportError:
        raise ConfigError(
            "Approximate search needs Faiss, on every node that it runs on: pip install 'raysgns[approximate]'."
        ) from None
    faiss.omp_set_num_threads(1)  # for this thread. How Faiss rounds may depend on the number.
    return faiss


@dataclass(frozen=True)
class _FaissIndex:
    candidates: Array
    head: ExactIndex
    rotation: Array
    serialized: Array
    probes: int

    @cached_property
    def _index(self) -> Any:
        index = _faiss().deserialize_index(self.serialized)
        index.nprobe = self.probes
        return index

    def search(self, queries: Array, count: int, left_out: Sequence[Array] = ()) -> Best:
        _faiss()
        head = self.head.search(queries, count, left_out)
        length = _shortlist(count, self.probes) + max(map(len, left_out), default=0)
        found = np.sort(self._index.search(queries @ self.rotation, length)[1])
        rows = np.arange(len(queries)).repeat(length)
        places = found + len(self.head)
        scores = inner_products(queries, rows, self.candidates, places.ravel()).reshape(found.shape)
        scores[found < 0] = -np.inf  # the lists held too few
        barred_rows, barred_places = as_pairs(left_out)
        total = len(self.candidates)
        scores.ravel()[np.isin(rows * total + places.ravel(), barred_rows * total + barred_places)] = -np.inf
        places = np.hstack([head.places, places])
        scores = np.hstack([head.scores, scores])
        order = np.argsort(-scores, kind="stable")[:, :count]
        return Best(np.take_along_axis(places, order, 1), np.take_along_axis(scores, order, 1))


def _shortlist(count: int, probes: int) -> int:
    """For ten neighbours, scoring this many takes about as long as the scan. So one number tunes both."""
    return count * (5 + probes // 4)


def _build(candidates: Array, lists: int, random: np.random.Generator) -> tuple[Array, Array]:
    """A rotation, and the index of the candidates after it."""
    faiss = _faiss()
    size = candidates.shape[1]
    even = size + size % 2
    # It spreads a column that outweighs the others, such as popularity, over all the codes.
    rotation = np.linalg.qr(random.normal(size=(even, even)))[0][:size].astype(np.float32)
    # Candidates join their nearest centre. By inner product, Faiss's default, long centres would draw strangers.
    centres = faiss.IndexFlatL2(even)
    index = faiss.IndexIVFPQFastScan(centres, even, lists, even // 2, 4, faiss.METRIC_INNER_PRODUCT)
    index.by_residual = True
    index.cp.spherical = False
    index.train(candidates[random.choice(len(candidates), lists * _TRAINING_KEYS_A_LIST, replace=False)] @ rotation)
    for start in range(0, len(candidates), _KEYS_A_PASS):
        index.add(candidates[start : start + _KEYS_A_PASS] @ rotation)
    centres.metric_type = faiss.METRIC_INNER_PRODUCT  # queries choose lists by their score
    return rotation, faiss.serialize_index(index)


class ApproximateIndexes:
    """A table's index, which is built on first use, and is tuned for each kind of search."""

    def __init__(self, exact: ExactIndex) -> None:
        self._exact = exact
        self._head = int(_HEAD * len(exact))
        rest = len(exact) - self._head
        self._lists = min(math.isqrt(rest), rest // _TRAINING_KEYS_A_LIST)

    @cached_property
    def _untuned(self) -> _FaissIndex:
        log.info("Building an index of %s keys.", f"{len(self._exact):,}")
        candidates = self._exact.vectors
        built = _build(candidates[self._head :], self._lists, np.random.default_rng(0))
        return _FaissIndex(candidates, self._exact.first(self._head), *built, probes=0)

    def tuned(self, count: int, trial: Callable[[Index, Array], Array], sample: Array, recall: float = RECALL) -> Index:
        """The quickest index that reaches `recall` for `count` rows.

        `trial` searches an index for each of some of the `sample`, and gives the best scores, in order.
        """
        _faiss()
        exact = self._exact
        steps = sorted({min(round(4 * 2 ** (step / 2)), self._lists) for step in range(2 * self._lists.bit_length())})
        steps = [probes for probes in steps if _shortlist(count, probes) <= _LONGEST_SHORTLIST * len(exact)]
        if not steps:
            log.info("There are too few keys for an index, so the search is exact and its recall is 1.")
            return exact
        tuning, checking = np.array_split(sample, 2)
        floors = trial(exact, tuning)[:, -1:]  # a key that ties with the last true one is as good
        for probes in steps:
            tuned = replace(self._untuned, probes=probes)
            recalls = (trial(tuned, tuning) >= floors).mean(axis=1)
            if recalls.mean() - _STANDARD_ERRORS * recalls.std() / math.sqrt(len(tuning)) >= recall:
                hits = trial(tuned, checking) >= trial(exact, checking)[:, -1:]
                log.info(
                    f"Searching {probes:,} of {self._lists:,} lists. The recall at {hits.shape[1]:,} is "
                    f"{hits.mean():.3f}, on {len(checking):,} queries that the tuning did not see."
                )
                return replace(tuned)  # without the opened index, which need not travel
        log.warning("The index cannot be sure of a recall of %s, so the search is exact and its recall is 1.", recall)
        return exact


def tuned_index(candidates: Array, count: int, queries: Callable[[Array], Array], threads: int) -> Index:
    """For the neighbours of a table's own keys. `queries` gives those of the keys at some places."""

    def trial(index: Index, sample: Array) -> Array:
        results = map_on_threads(
            lambda own: index.search(queries(own), count).without(own), blocks(sample, count), threads
        )
        return np.concatenate([best.scores for _, best in results])

    total = len(candidates)
    sample = np.random.default_rng(0).choice(total, min(total, 2 * _SAMPLE_KEYS), replace=False)
    return ApproximateIndexes(ExactIndex(candidates)).tuned(count, trial, sample)
