"""Precision at 10 for each retail customer's next basket, with and without `repeats`, beside their own favourites."""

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
    train: pd.DataFrame  # everybody's earlier purchases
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
    return Customers(earlier, histories[known].tolist(), baskets[known].tolist())


def precision(lists: Sequences, split: Customers) -> float:
    return statistics.fmean(len({*best} & {*basket}) / TOPN for best, basket in zip(lists, split.baskets, strict=True))


def favourites(split: Customers, are_ties_broken: bool) -> Sequences:
    """If ties are broken, it is by everybody's counts, which also fill a short list."""
    everybody = Counter(split.train["StockCode"]) if are_ties_broken else Counter()
    bestsellers = dict.fromkeys(dict(everybody.most_common(TOPN)), 0)
    counts = (bestsellers | Counter(history) for history in split.histories)
    return [sorted(own, key=lambda item, own=own: (-own[item], -everybody[item]))[:TOPN] for own in counts]


def ours(split: Customers, seed: int) -> Scores:
    events = {"group_by": "InvoiceNo", "order_by": "InvoiceDate", "column": "StockCode", "half_life": "45d"}
    model = raysgns.train(split.train, config="items", seed=seed, use_ray=False, **events)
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
    scores = over_seeds(arguments.seeds, lambda seed: ours(split, seed))
    scores["their most frequent items"] = precision(favourites(split, False), split)
    scores["those, with ties broken by popularity"] = precision(favourites(split, True), split)
    print_table(["ranking", "precision"], ([name, *shown(scores, name)] for name in scores))


if __name__ == "__main__":
    main()
