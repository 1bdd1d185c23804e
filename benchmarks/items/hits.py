"""Hit rate, NDCG and coverage at 10 of `recommend` on three logs, beside counting, EASE, ALS and BPR."""

import argparse
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import raysgns
from benchmarks.harness import Scores, make_parser, over_seeds, remembered, shown
from benchmarks.items.peers import FADINGS, PEERS, figures, trial
from benchmarks.items.splits import SPLITS, Sequences, Split, globo_window
from benchmarks.output import print_table

CONFIG = Path(__file__).resolve().parents[2] / "configs" / "items.yaml"
FIGURES = ("hit_rate", "ndcg", "catalogue_coverage")
RIVALS = ("model", "co_occurrence")
WINDOWS = [f"2017-10-{hour}:00Z" for hour in ("02 21", "03 11", "04 01", "04 21", "06 09", "07 17")]


def train(split: Split, **options: Any) -> tuple[raysgns.Model, float]:
    if split.events is None:
        table = pa.table({"items": split.train})
    else:
        table = pa.Table.from_pandas(split.events, preserve_index=False)
        options = {"group_by": "group", "order_by": "time", "column": "item", "half_life": split.half_life} | options
    started = time.perf_counter()
    return raysgns.train(table, config=CONFIG, use_ray=False, **options), time.perf_counter() - started


def hit_rate(model: raysgns.Model, rows: Sequences, **keywords: Any) -> float:
    lists = model.recommend(histories=[row[:-1] for row in rows], **keywords)
    return statistics.fmean(row[-1] in dict(best) for row, best in zip(rows, lists, strict=True))


def ours(split: Split, seed: int, **options: Any) -> Scores:
    model, seconds = train(split, seed=seed, **options)
    lists = model.recommend(histories=[row[:-1] for row in split.test])
    return figures([list(dict(best)) for best in lists], split) | {"seconds": seconds}


def counting(split: Split) -> dict[str, Scores]:
    """As `evaluate` gives them."""
    scores = raysgns.evaluate(train(split)[0], sequences=split.test, trained_on=split.train)["sequences"]
    return {name: some for name, some in scores["rankings"].items() if name != "model"}


def tuned_peer(arguments: argparse.Namespace, log: str, name: str, test: Split) -> Scores:
    """With the settings, and the fading of a history, that give the best NDCG on the validation split."""
    validation = SPLITS[log](arguments.corpus, True)
    trials = []
    for settings in PEERS[name].grid(log):
        results = remembered(arguments.results, [log, name, settings], partial(trial, name, validation, settings))
        trials += [(scores["ndcg"], fading, settings) for scores, fading in zip(results, FADINGS, strict=True)]
    _, fading, settings = max(trials, key=lambda one: one[0])
    measure = partial(trial, name, test, settings, (fading,))
    return remembered(arguments.results, [log, name, settings, fading, "test"], measure)[0]


def race(arguments: argparse.Namespace) -> Iterator[list[str]]:
    for log in arguments.logs:
        split = SPLITS[log](arguments.corpus, False)
        if "counting" in arguments.parts:
            yield from ([log, name, *shown(scores, *FIGURES), ""] for name, scores in counting(split).items())
        if "model" in arguments.parts:
            train(Split(split.train[:100], []))  # loads the kernels
            scores = over_seeds(
                arguments.seeds, lambda seed, split=split: ours(split, seed, num_workers=arguments.workers)
            )
            yield [log, "raysgns", *shown(scores, *FIGURES, "seconds")]
        for name in arguments.peers if "peers" in arguments.parts else ():
            yield [log, name, *shown(tuned_peer(arguments, log, name, split), *FIGURES, "seconds")]


def window(split: Split, seed: int) -> Scores:
    model, _ = train(split, seed=seed)
    rankings = raysgns.evaluate(model, sequences=split.test, trained_on=split.train)["sequences"]["rankings"]
    return {f"{name} {figure}": rankings[name][figure] for name in RIVALS for figure in FIGURES[:2]}


def windows(arguments: argparse.Namespace) -> Iterator[list[str]]:
    """One window of the news can mislead."""
    found = []
    for moment in WINDOWS:
        found.append(over_seeds(arguments.seeds, partial(window, globo_window(arguments.corpus, moment))))
        yield [moment, *shown(found[-1], *found[-1])]
    means = {name: statistics.fmean(scores[name] for scores in found) for name in found[0]}
    yield ["mean", *shown(means, *means)]


def new_items(arguments: argparse.Namespace, share: float, seed: int) -> Scores:
    """Beauty, where a `share` of the items is hidden from training besides those that it lacks anyway."""
    split, features = (
        SPLITS["beauty"](arguments.corpus, False),
        pq.read_table(arguments.corpus / "beauty/items.parquet"),
    )
    hidden = set(features[0].filter(np.random.default_rng(seed).random(len(features)) < share).to_pylist())
    seen = [[item for item in row if item not in hidden] for row in split.train]
    model, _ = train(Split(seen, []), features=features, seed=seed)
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
    parser.add_argument("--parts", nargs="+", default=["counting", "model", "peers", "windows", "new"])
    parser.add_argument("--peers", nargs="+", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print_table(["log", "ranking", "hit rate", "NDCG", "coverage", "seconds to train"], race(arguments))
    if "windows" in arguments.parts:
        print_table(["globo from", "hit rate", "NDCG", "co-occurrence's hit rate", "its NDCG"], windows(arguments))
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
