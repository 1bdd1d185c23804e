"""Other recommenders, for hits.py: EASE, and implicit's ALS and BPR. Each gives a list of ten for every test row."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy.linalg import lapack
from scipy.sparse import csr_matrix, diags
from threadpoolctl import threadpool_limits

from benchmarks.harness import Scores
from benchmarks.items.splits import Sequences, Split

TOPN = 10
FADINGS = (1, 0.5, 0.3)  # each item of a history counts this many times as much as the next
# EASE inverts a matrix of all pairs of items, so it leaves out those whose faded count is less than this.
LEAST_WEIGHT = 0.01


class Scorer(NamedTuple):
    score: Callable[[csr_matrix], np.ndarray]  # from a row of the kept items' weights for each history, to their scores
    kept: np.ndarray | slice = slice(None)  # the items that it ranks


def figures(lists: Sequences, split: Split) -> Scores:
    """As `evaluate` defines them."""
    ranks = [
        best.index(row[-1]) + 1 if row[-1] in best else math.inf for best, row in zip(lists, split.test, strict=True)
    ]
    return {
        "hit_rate": statistics.fmean(map(math.isfinite, ranks)),
        "ndcg": statistics.fmean(1 / math.log2(rank + 1) for rank in ranks),
        "catalogue_coverage": len(set(itertools.chain(*lists))) / len(set(itertools.chain(*split.train))),
    }


def ease(users: csr_matrix, regularization: float, half_life: float = math.inf) -> Scorer:
    """Steck's linear model. Like co-occurrence, it may let a row count half after `half_life` later ones."""
    weights = (0.5 ** (np.arange(users.shape[0])[::-1] / half_life)).astype(np.float32)
    counts = weights @ users
    kept = np.flatnonzero(counts >= LEAST_WEIGHT)
    gram = (users[:, kept].T @ diags(weights) @ users[:, kept]).toarray("F")
    gram[np.abs(gram) < 1e-9] = 0  # subnormal numbers would slow the inversion
    gram[np.diag_indices_from(gram)] += regularization
    inverse, _ = lapack.spotri(lapack.spotrf(gram, overwrite_a=True)[0], overwrite_c=True)
    inverse += np.triu(inverse, 1).T
    effects = np.divide(inverse, -inverse.diagonal(), order="C")
    popularity = 1e-9 * counts[kept]  # it ranks after an unknown history
    return Scorer(lambda histories: histories @ effects + popularity, kept)


def als(users: csr_matrix, **settings: Any) -> Scorer:
    with threadpool_limits(1, "blas"):  # as implicit asks
        model = AlternatingLeastSquares(random_state=1, factors=100, regularization=10, **settings)
        model.fit(users, show_progress=False)
    return Scorer(lambda known: model.recalculate_user(np.arange(known.shape[0]), known) @ model.item_factors.T)


def bpr(users: csr_matrix, **settings: Any) -> Scorer:
    """BPR cannot fit a new user, so a history gets the sum of its items' factors."""
    model = BayesianPersonalizedRanking(random_state=1, factors=100, **settings)
    model.fit(users, show_progress=False)

    def score(histories: csr_matrix) -> np.ndarray:
        vectors = histories @ model.item_factors
        vectors[:, -1] = histories.sum(axis=1).A1  # what the items' biases are multiplied by
        return vectors @ model.item_factors.T

    return Scorer(score)


class Peer(NamedTuple):
    fit: Callable[..., Scorer]
    grid: Callable[[str], list[dict[str, Any]]]  # the settings to try on a log


def _ease_grid(log: str) -> list[dict[str, Any]]:
    if log == "beauty":  # its rows are in no order
        return [{"regularization": value} for value in (100, 300)]
    half_lives = (10_000, math.inf) if log == "retail" else (1_000, 3_000, 10_000)
    return [{"regularization": value, "half_life": age} for value in (30, 100, 300) for age in half_lives]


PEERS = {
    "EASE": Peer(ease, _ease_grid),
    "ALS": Peer(als, lambda log: [{"alpha": alpha} for alpha in (1, 10, 40)]),
    "BPR": Peer(bpr, lambda log: [{"learning_rate": rate} for rate in (0.01, 0.05)]),
}


def as_matrix(rows: Sequences, places: dict[Any, int], fading: float = 1) -> csr_matrix:
    known = [list(dict.fromkeys(places[item] for item in reversed(row) if item in places)) for row in rows]
    weights = np.concatenate([np.maximum(fading ** np.arange(len(row)), 1e-9) for row in known], dtype=np.float32)
    offsets = np.cumsum([0, *map(len, known)])
    return csr_matrix((weights, list(itertools.chain(*known)), offsets), (len(rows), len(places)))


def _lists(scorer: Scorer, histories: csr_matrix, items: list[Any]) -> Iterator[list[Any]]:
    kept = np.array(items, object)[scorer.kept]
    for start in range(0, histories.shape[0], 1_000):
        some = histories[start : start + 1_000, scorer.kept]
        scores = scorer.score(some)
        scores[some.nonzero()] = -np.inf
        for row, best in zip(scores, np.argpartition(scores, -TOPN)[:, -TOPN:], strict=True):
            yield kept[best[np.argsort(-row[best])]].tolist()


def trial(name: str, split: Split, settings: dict[str, Any], fadings: tuple[float, ...] = FADINGS) -> list[Scores]:
    """The figures for each of the `fadings`."""
    items = list(dict.fromkeys(itertools.chain(*split.train)))
    places = {item: place for place, item in enumerate(items)}
    users = as_matrix(split.train, places)
    started = time.perf_counter()
    scorer = PEERS[name].fit(users, **settings)
    seconds = time.perf_counter() - started
    faded = partial(as_matrix, [row[:-1] for row in split.test], places)
    return [figures(list(_lists(scorer, faded(fading), items)), split) | {"seconds": seconds} for fading in fadings]
