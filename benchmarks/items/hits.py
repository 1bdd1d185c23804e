"""The hit rate at 10 of `recommend` on three logs, beside counting and beside implicit's ALS and BPR."""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from implicit.cpu.als import AlternatingLeastSquares
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

import raysgns
from benchmarks.harness import Scores, make_parser, over_seeds, remembered, shown
from benchmarks.items.splits import SPLITS, Sequences, Split
from benchmarks.output import print_table

CONFIG = Path(__file__).resolve().parents[2] / "configs" / "items.yaml"
# The best of these on the validation split is tested. Each is also tried with both ways to make a user's vector.
PEERS = {
    "ALS": (
        AlternatingLeastSquares,
        [{"factors": 100, "alpha": alpha, "regularization": 10} for alpha in (1, 10, 40)],
    ),
    "BPR": (BayesianPersonalizedRanking, [{"factors": 100, "learning_rate": rate} for rate in (0.01, 0.05)]),
}


def train(rows: Sequences, **options: Any) -> tuple[raysgns.Model, float]:
    table, started = pa.table({"items": rows}), time.perf_counter()
    return raysgns.train(table, config=CONFIG, use_ray=False, **options), time.perf_counter() - started


def hit_rate(model: raysgns.Model, rows: Sequences, **keywords: Any) -> float:
    lists = model.recommend(histories=[row[:-1] for row in rows], **keywords)
    return statistics.fmean(row[-1] in dict(best) for row, best in zip(rows, lists, strict=True))


def ours(split: Split, seed: int) -> Scores:
    model, seconds = train(split.train, seed=seed)
    return {"hit_rate": hit_rate(model, split.test), "seconds": seconds}


def counting(split: Split) -> Scores:
    """As `evaluate` gives them."""
    scores = raysgns.evaluate(train(split.train)[0], sequences=split.test, trained_on=split.train)["sequences"]
    return {name: figures["hit_rate"] for name, figures in scores["rankings"].items() if name != "model"}


def as_matrix(rows: Sequences, places: dict[Any, int], fading: float = 1) -> csr_matrix:
    known = [list(dict.fromkeys(places[item] for item in reversed(row) if item in places)) for row in rows]
    weights = np.concatenate([fading ** np.arange(len(row), dtype=np.float32) for row in known])
    offsets = np.cumsum([0, *map(len, known)])
    return csr_matrix((weights, list(itertools.chain(*known)), offsets), (len(rows), len(places)))


def peer(kind: Callable[..., Any], split: Split, settings: dict[str, Any]) -> Scores:
    """A test row is a new user. BPR cannot fit one, so it gets a mean of its items' factors."""
    places = {item: place for place, item in enumerate(dict.fromkeys(itertools.chain(*split.train)))}
    users, histories = as_matrix(split.train, places), [row[:-1] for row in split.test]
    with threadpool_limits(1, "blas"):  # as implicit asks
        model, started = kind(random_state=1, **settings), time.perf_counter()
        model.fit(users, show_progress=False)
        scores = {"seconds": time.perf_counter() - started}
        for way, fading in (("whole history", 1), ("fading history", 0.5)):
            known = as_matrix(histories, places, fading)
            if kind is AlternatingLeastSquares:
                vectors = model.recalculate_user(np.arange(len(histories)), known)
            else:
                vectors = known @ model.item_factors
                vectors[:, -1] = known.sum(axis=1).A1  # what the items' biases are multiplied by
            hits = 0
            for start in range(0, len(histories), 1_000):
                products = vectors[start : start + 1_000] @ model.item_factors.T
                products[known[start : start + 1_000].nonzero()] = -np.inf
                best = np.argpartition(products, -10)[:, -10:]
                hits += sum(
                    places.get(row[-1], -1) in some for row, some in zip(split.test[start:], best, strict=False)
                )
            scores[way] = hits / len(histories)
    return scores


def tuned_peer(arguments: argparse.Namespace, log: str, name: str, test: Split) -> Scores:
    (kind, grid), trials = PEERS[name], []
    for settings in grid:
        scores = remembered(
            arguments.results,
            [log, name, settings],
            lambda settings=settings: peer(kind, SPLITS[log](arguments.corpus, True), settings),
        )
        trials += [(scores[way], way, settings) for way in scores if way != "seconds"]
    _, way, settings = max(trials, key=lambda trial: trial[0])
    scores = remembered(arguments.results, [log, name, settings, "test"], lambda: peer(kind, test, settings))
    return {"hit_rate": scores[way], "seconds": scores["seconds"]}


def race(arguments: argparse.Namespace) -> Iterator[list[str]]:
    for log in arguments.logs:
        split = SPLITS[log](arguments.corpus, False)
        if "counting" in arguments.parts:
            yield from ([log, name, f"{rate:.3f}", ""] for name, rate in counting(split).items())
        if "raysgns" in arguments.parts:
            train(split.train[:100])  # loads the kernels
            scores = over_seeds(arguments.seeds, lambda seed, split=split: ours(split, seed))
            yield [log, "raysgns", *shown(scores, "hit_rate", "seconds")]
        for name in PEERS if "peers" in arguments.parts else ():
            yield [log, name, *shown(tuned_peer(arguments, log, name, split), "hit_rate", "seconds")]


def new_items(arguments: argparse.Namespace, share: float, seed: int) -> Scores:
    """Beauty, where a `share` of the items is hidden from training besides those that it lacks anyway."""
    split, features = (
        SPLITS["beauty"](arguments.corpus, False),
        pq.read_table(arguments.corpus / "beauty/items.parquet"),
    )
    hidden = set(features[0].filter(np.random.default_rng(seed).random(len(features)) < share).to_pylist())
    model, _ = train(
        [[item for item in row if item not in hidden] for row in split.train], features=features, seed=seed
    )
    rows = [row for row in split.test if row[-1] not in model.wv]
    return {
        "rows": len(rows),
        "new": hit_rate(model, rows),
        "all": hit_rate(model, split.test),
        "without": hit_rate(model, split.test, allow=model.wv),
    }


def main() -> None:
    parser = make_parser(__doc__, scored=False)
    parser.add_argument("--logs", nargs="*", choices=list(SPLITS), default=list(SPLITS))
    parser.add_argument("--parts", nargs="+", default=["counting", "raysgns", "peers", "new"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print_table(["log", "ranking", "hit rate", "seconds to train"], race(arguments))
    if "new" in arguments.parts:
        scores = {
            share: over_seeds(arguments.seeds, lambda seed, share=share: new_items(arguments, share, seed))
            for share in (0, 0.1)
        }
        print_table(
            ["share hidden", "rows with a new target", "their hit rate", "all rows'", "with no new item allowed"],
            ([share, *shown(some, "rows", "new", "all", "without")] for share, some in scores.items()),
        )


if __name__ == "__main__":
    main()
