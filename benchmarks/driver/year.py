"""A year of `refresh`, with a kill on one day in ten, against one retrain. The corpora are cut into days in order."""

import argparse
import itertools
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import raysgns
from benchmarks import harness
from benchmarks.harness import Scores
from benchmarks.output import panels, print_table

SETTLED_DAY = 30


def days_of(corpora: list[Path], count: int) -> Iterator[pa.Table]:
    files = [file for corpus in corpora for file in harness.parquet_files(corpus)]
    rows = pa.concat_tables(pq.read_table(file, columns=["text"]) for file in files)
    edges = np.linspace(0, len(rows), count + 1).astype(int)
    return (rows[start:stop] for start, stop in itertools.pairwise(edges))


def live(arguments: argparse.Namespace, logs: Path, model: Path) -> list[Scores]:
    """Each day's figures. A killed night's time is that of the run that finishes it."""
    command = [sys.executable, "-m", "raysgns", "refresh", model, logs, "--no-ray", "--json", *arguments.flags]
    year, chance = list[Scores](), random.Random(1)
    for day, rows in enumerate(days_of([arguments.corpus, *arguments.more], arguments.days), 1):
        pq.write_table(rows, logs / f"{day:03}.parquet")
        if is_killed := day % 10 == 7:
            with suppress(subprocess.TimeoutExpired):
                subprocess.run(command, capture_output=True, check=True, timeout=chance.random() * year[-1]["seconds"])
        usage, loaded = harness.run_measured(*command), raysgns.load(model)
        assert is_killed or json.loads(usage.output)["outcome"] != "idle"
        report = loaded.report
        figures = {"day": day, "seconds": usage.seconds, "killed": is_killed, "keys": report.keys}
        figures |= {"stored": report.seconds["start"] + report.seconds["save"]}
        figures |= {"cosine": report.drift.mean_cosine if report.drift else np.nan}
        if day % SETTLED_DAY == 0 or day == arguments.days:
            figures |= harness.score_model(arguments, loaded)
            print(figures, file=sys.stderr, flush=True)
        year.append(figures)
    return year


def retrain(arguments: argparse.Namespace, logs: Path, model: Path) -> Scores:
    usage = harness.run_raysgns("train", logs, "-o", model, use_ray=False)
    return {"seconds": usage.seconds} | harness.score_model(arguments, raysgns.load(model))


def around(year: list[Scores], day: int, name: str) -> float:
    """The median of the nine days up to `day` that had no kill."""
    return float(np.median([figures[name] for figures in year[day - 10 : day] if not figures["killed"]]))


def plot(year: list[Scores], retrained: Scores) -> None:
    scored = [figures for figures in year if "men" in figures]
    with panels("year", 3) as (quality, drift, time):
        for name, colour in (("men", "C0"), ("analogy", "C1")):
            quality.plot([day["day"] for day in scored], [day[name] for day in scored], colour, label=name)
            quality.axhline(retrained[name], color=colour, linestyle=":", label=f"{name} of a retrain on all days")
        drift.plot([day["cosine"] for day in year], label="cosine of the frequent keys with the day before")
        drift.set_ylim(0.95, 1)
        time.plot([np.nan if day["killed"] else day["seconds"] for day in year], label="seconds of refresh")
        for axes in (quality, drift, time):
            axes.set_xlabel("day")


def main() -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--more", type=Path, nargs="*", default=[], help="corpora that follow the first")
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--flags", type=str.split, default=["--replay=1"], help="of refresh")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        (logs := Path(name, "logs")).mkdir()
        year, retrained = live(arguments, logs, Path(name, "model")), retrain(arguments, logs, Path(name, "retrained"))
    plot(year, retrained)
    print_table(
        ["", "MEN", "analogy", "seconds", "of which loading and saving"],
        [
            *(
                [
                    f"day {day}",
                    year[day - 1]["men"],
                    year[day - 1]["analogy"],
                    around(year, day, "seconds"),
                    around(year, day, "stored"),
                ]
                for day in (SETTLED_DAY, arguments.days)
            ),
            ["a retrain", retrained["men"], retrained["analogy"], retrained["seconds"], ""],
        ],
    )
    print(f"The lowest daily cosine after day {SETTLED_DAY}: {min(day['cosine'] for day in year[SETTLED_DAY:]):.4f}")


if __name__ == "__main__":
    main()
