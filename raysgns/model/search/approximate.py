"""Approximate search with Faiss, tuned against exact search on a sample of the keys.

The index groups the candidates into lists by k-means, and keeps two bits of each number. A query scans the most
promising lists for a shortlist, which is then scored exactly. A table's first keys stay out of the index and are always
searched: they are the most frequent, so they score well with queries from far outside their list.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from raysgns.arrays import Array
from raysgns.errors import ConfigError
from raysgns.model.search.index import Best, ExactIndex, Index, blocks, inner_products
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

    def search(self, queries: Array, count: int) -> Best:
        _faiss()
        head = self.head.search(queries, count)
        found = np.sort(self._index.search(queries @ self.rotation, _shortlist(count, self.probes))[1])
        rows = np.arange(len(queries)).repeat(found.shape[1])
        places = found + len(self.head)
        scores = inner_products(queries, rows, self.candidates, places.ravel()).reshape(found.shape)
        scores[found < 0] = -np.inf  # the lists held too few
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


def tuned_index(candidates: Array, count: int, queries: Callable[[Array], Array], threads: int) -> Index:
    """The quickest index that reaches RECALL for `count` rows. `queries` gives those of the keys at some places."""
    _faiss()
    exact = ExactIndex(candidates)
    total = len(candidates)
    random = np.random.default_rng(0)
    head, rest = np.split(candidates, [max(int(_HEAD * total), count)])
    lists = min(math.isqrt(len(rest)), len(rest) // _TRAINING_KEYS_A_LIST)
    steps = sorted({min(round(4 * 2 ** (step / 2)), lists) for step in range(2 * lists.bit_length())})
    steps = [probes for probes in steps if _shortlist(count, probes) <= _LONGEST_SHORTLIST * total]
    if not steps:
        log.info("There are too few keys for an index, so the search is exact and its recall is 1.")
        return exact

    def scores(index: Index, sample: Array) -> Array:
        results = map_on_threads(
            lambda own: index.search(queries(own), count).without(own), blocks(sample, count), threads
        )
        return np.concatenate([best.scores for _, best in results])

    log.info("Building an index of %s keys.", f"{total:,}")
    untuned = _FaissIndex(candidates, ExactIndex(head), *_build(rest, lists, random), probes=0)
    tuning, checking = np.array_split(random.choice(total, min(total, 2 * _SAMPLE_KEYS), replace=False), 2)
    floors = scores(exact, tuning)[:, -1:]  # a key that ties with the last true neighbour is as good
    for probes in steps:
        tuned = replace(untuned, probes=probes)
        recalls = (scores(tuned, tuning) >= floors).mean(axis=1)
        if recalls.mean() - _STANDARD_ERRORS * recalls.std() / math.sqrt(len(tuning)) >= RECALL:
            recall = (scores(tuned, checking) >= scores(exact, checking)[:, -1:]).mean()
            log.info(
                f"Searching {probes:,} of {lists:,} lists. The recall at {count - 1:,} is {recall:.3f}, "
                f"on {len(checking):,} keys that the tuning did not see."
            )
            return replace(tuned)  # without the opened index, which need not travel
    log.warning("The index cannot be sure of a recall of %s, so the search is exact and its recall is 1.", RECALL)
    return exact
