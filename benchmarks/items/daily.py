"""The hit rate at 10 of a model that `refresh` updates with each day's news clicks, against a retrain's.

A day ends at 15:00 UTC, and the sessions of the next two hours are the test.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import pandas as pd

import raysgns
from benchmarks.harness import Scores, make_parser, over_seeds, shown
from benchmarks.items.hits import CONFIG, hit_rate
from benchmarks.output import print_table

ENDS = pd.date_range("2017-10-02 15:00Z", "2017-10-16 15:00Z")
UPDATES = {"replay 1": {"replay": 1}, "no replay": {"replay": 0}}
EVENTS = {"group_by": "session", "order_by": "time", "column": "item"}
OPTIONS = {"config": CONFIG, "half_life": "15m", "use_ray": False} | EVENTS


def day_by_day(arguments: argparse.Namespace, scratch: Path, seed: int) -> Scores:
    clicks = pd.read_parquet(arguments.corpus / "globo/events.parquet").sort_values(["time", "item"])
    began, day_of = clicks.groupby("session")["time"].transform("min"), ENDS.searchsorted(clicks["time"], "right")
    (logs := scratch / "logs").mkdir()
    scores = {}
    for day, end in enumerate(ENDS[: arguments.days + 1]):
        clicks[day_of == day].to_parquet(logs / f"{day:02}.parquet", index=False)
        models = {
            name: raysgns.refresh(scratch / name, logs, seed=seed, **OPTIONS, **UPDATES[name]) for name in UPDATES
        }
        if day and day % arguments.every == 0:
            later = clicks[began.between(end, end + pd.Timedelta("2h"), "left")]
            test = later.groupby("session")["item"].agg(list).tolist()
            models["a retrain"] = raysgns.train(logs, seed=seed, **OPTIONS)
            scores |= {f"{day} {name}": hit_rate(model, test) for name, model in models.items()}
    return scores


def main() -> None:
    parser = make_parser(__doc__, scored=False)
    parser.add_argument("--every", type=int, default=2, help="days between tests")
    parser.add_argument("--days", type=int, default=len(ENDS) - 1, choices=range(1, len(ENDS)), help="of updates")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()

    def measure(seed: int) -> Scores:
        with tempfile.TemporaryDirectory() as scratch:
            return day_by_day(arguments, Path(scratch), seed)

    scores, names = over_seeds(arguments.seeds, measure), ["a retrain", *UPDATES]
    days = range(arguments.every, arguments.days + 1, arguments.every)
    scores |= {f"mean {name}": statistics.fmean(scores[f"{day} {name}"] for day in days) for name in names}
    print_table(
        ["updates", *names], ([day, *shown(scores, *(f"{day} {name}" for name in names))] for day in (*days, "mean"))
    )


if __name__ == "__main__":
    main()
