"""Precision at 10 for each retail customer's next basket, with and without `repeats`, beside their own favourites."""

import itertools
import math
import statistics
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pandas as pd

import raysgns
from benchmarks.harness import Scores, make_parser, over_seeds, shown
from benchmarks.items.splits import Sequences
from benchmarks.output import print_table

TOPN = 10


class Customers(NamedTuple):
    train: Sequences  # everybody's earlier baskets
    histories: Sequences  # all that a customer has bought, oldest first
    baskets: Sequences  # their first basket after that


def customers(folder: Path, is_validation: bool) -> Customers:
    lines = pd.read_parquet(folder / "retail/events.parquet")
    lines = lines[(lines["Quantity"] > 0) & ~lines["InvoiceNo"].str.startswith("C")]
    lines = lines.drop_duplicates(["InvoiceNo", "StockCode"])
    start, stop = ("2011-10-01", "2011-11-01") if is_validation else ("2011-11-01", "2012-01-01")
    earlier = lines[lines["InvoiceDate"] < start]
    later = lines[(lines["InvoiceDate"] >= start) & (lines["InvoiceDate"] < stop)]
    later = later[later["InvoiceNo"] == later.groupby("CustomerID")["InvoiceNo"].transform("first")]
    histories, baskets = (part.groupby("CustomerID")["StockCode"].agg(list) for part in (earlier, later))
    known = histories.index.intersection(baskets.index)
    train = earlier.groupby("InvoiceNo", sort=False)["StockCode"].agg(list)
    return Customers(train.tolist(), histories[known].tolist(), baskets[known].tolist())


def precision(lists: Sequences, split: Customers) -> float:
    return statistics.fmean(len({*best} & {*basket}) / TOPN for best, basket in zip(lists, split.baskets, strict=True))


def favourites(split: Customers, fading: float) -> Sequences:
    """The oldest purchase counts exp(-fading). Everybody's counts break ties, and fill a short list."""
    everybody = Counter(itertools.chain(*split.train))
    bestsellers = [item for item, _ in everybody.most_common(TOPN)]
    lists = []
    for history in split.histories:
        own = Counter(dict.fromkeys(bestsellers, 0))
        for age, item in enumerate(reversed(history)):
            own[item] += math.exp(-fading * age / len(history))
        lists.append(sorted(own, key=lambda item, own=own: (-own[item], -everybody[item]))[:TOPN])
    return lists


def ours(split: Customers, model: raysgns.Model) -> Scores:
    ways = {
        "recommend": {"histories": split.histories},
        "with repeats": {"histories": split.histories, "repeats": True},
        "with repeats, and counts as weights": {"histories": map(Counter, split.histories), "repeats": True},
    }
    return {name: precision(list(map(dict, model.recommend(**asked))), split) for name, asked in ways.items()}


def main() -> None:
    parser = make_parser(__doc__, scored=False)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--validation", action="store_true")
    arguments = parser.parse_args()
    split = customers(arguments.corpus, arguments.validation)
    scores = over_seeds(
        arguments.seeds, lambda seed: ours(split, raysgns.train(split.train, config="items", seed=seed, use_ray=False))
    )
    scores["their most frequent items"] = precision(favourites(split, 0), split)
    scores["those, with older purchases faded"] = precision(favourites(split, 2), split)
    print_table(["ranking", "precision"], ([name, *shown(scores, name)] for name in scores))


if __name__ == "__main__":
    main()
