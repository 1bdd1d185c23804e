"""A year of `refresh`, with a kill on one day in ten, against one retrain and gensim's updates.

The corpora are cut into days in their order.
"""

import argparse
import itertools
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import raysgns
from benchmarks import harness, peers
from benchmarks.harness import Scores, remembered
from benchmarks.output import panels, print_table

SETTLED_DAY = 30


def days_of(corpora: list[Path], count: int) -> Iterator[pa.Table]:
    files = [file for corpus in corpora for file in harness.parquet_files(corpus)]
    rows = pa.concat_tables(pq.read_table(file, columns=["text"]) for file in files)
    edges = np.linspace(0, len(rows), count + 1).astype(int)
    return (rows[start:stop] for start, stop in itertools.pairwise(edges))


def arriving(arguments: argparse.Namespace, logs: Path) -> Iterator[Path]:
    logs.mkdir()
    for day, rows in enumerate(days_of([arguments.corpus, *arguments.more], arguments.days), 1):
        pq.write_table(rows, path := logs / f"{day:03}.parquet")
        yield path


def is_scored(arguments: argparse.Namespace, day: int) -> bool:
    return day % SETTLED_DAY == 0 or day == arguments.days


def live(arguments: argparse.Namespace, logs: Path, model: Path) -> list[Scores]:
    """Each day's figures. A night that is picked for a kill has no time."""
    command = [sys.executable, "-m", "raysgns", "refresh", model, logs, "--no-ray", "--json", *arguments.flags]
    year, chance = list[Scores](), random.Random(1)
    for day, _ in enumerate(arriving(arguments, logs), 1):
        is_killed = False
        if is_hunted := day % 10 == 7:
            try:
                subprocess.run(command, capture_output=True, check=True, timeout=chance.random() * year[-1]["seconds"])
            except subprocess.TimeoutExpired:
                is_killed = True
        usage, loaded = harness.run_measured(*command), raysgns.load(model)
        assert is_hunted or json.loads(usage.output)["outcome"] != "idle"
        assert loaded.version == day
        report = loaded.report
        figures = {"day": day, "seconds": np.nan if is_hunted else usage.seconds, "killed": is_killed}
        figures |= {"keys": report.keys, "stored": report.seconds["start"] + report.seconds["save"]}
        figures |= {"cosine": report.drift.mean_cosine if report.drift else np.nan}
        if is_scored(arguments, day):
            figures |= harness.score_model(arguments, loaded)
            print(figures, file=sys.stderr, flush=True)
        year.append(figures)
    return year


def year_and_retrain(arguments: argparse.Namespace) -> tuple[list[Scores], Scores]:
    with tempfile.TemporaryDirectory() as scratch:
        logs, updated, retrained = (Path(scratch, name) for name in ("logs", "updated", "retrained"))
        year = live(arguments, logs, updated)
        usage = harness.run_raysgns("train", logs, "-o", retrained, *arguments.flags, use_ray=False)
        model = raysgns.load(retrained)
        assert np.array_equal(model.wv.counts, raysgns.load(updated).wv.counts), "a day was lost, or counted twice"
        return year, {"seconds": usage.seconds, "keys": len(model.wv)} | harness.score_model(arguments, model)


def gensim_year(arguments: argparse.Namespace) -> list[Scores]:
    with tempfile.TemporaryDirectory() as scratch:
        texts = (
            harness.write_text(day, Path(scratch, "day.txt")) for day in arriving(arguments, Path(scratch, "logs"))
        )
        year = []
        for day, (keys, vectors, _) in enumerate(peers.word2vec_updates(map(str, texts), threads=1), 1):
            if is_scored(arguments, day):
                year.append({"day": day, "keys": len(keys)} | harness.score(arguments.scorer, "words", keys, vectors))
                print(year[-1], file=sys.stderr, flush=True)
        return year


def around(year: list[Scores], day: int, name: str) -> float:
    """The median of the ten days up to `day`."""
    return float(np.nanmedian([figures[name] for figures in year[day - 10 : day]]))


def plot(year: list[Scores], retrained: Scores, gensim: list[Scores]) -> None:
    with panels("year", 3) as (men, analogy, drift):
        for axes, name, title in ((men, "men", "MEN"), (analogy, "analogy", "analogy")):
            for label, days in (("raysgns refresh", year), ("gensim's updates", gensim)):
                axes.plot(*zip(*((day["day"], day[name]) for day in days if name in day), strict=True), label=label)
            axes.axhline(retrained[name], color="black", linestyle=":", label="one retrain on all days")
            axes.set(xlabel="day", ylabel=title)
        drift.plot([day["day"] for day in year], [day["cosine"] for day in year], label="raysgns refresh")
        drift.set(xlabel="day", ylabel="cosine with the day before", ylim=(0.95, 1))


def main() -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--more", type=Path, nargs="*", default=[], help="corpora that follow the first")
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--flags", type=str.split, default=[], help="of refresh, such as --flags=--objective=cbow")
    arguments = parser.parse_args()
    name = [arguments.corpus.name, len(arguments.more), arguments.days]
    year, retrained = remembered(arguments.results, [*name, arguments.flags], lambda: year_and_retrain(arguments))
    gensim = remembered(arguments.results, [*name, "gensim"], lambda: gensim_year(arguments))
    plot(year, retrained, gensim)
    rows = {
        f"day {day}": year[day - 1] | {time: around(year, day, time) for time in ("seconds", "stored")}
        for day in (SETTLED_DAY, arguments.days)
    }
    rows |= {"a retrain": retrained, "gensim's last day": gensim[-1]}
    print_table(
        ["", "keys", "MEN", "analogy", "seconds", "of which loading and saving"],
        (
            [label, *(row.get(column, "") for column in ("keys", "men", "analogy", "seconds", "stored"))]
            for label, row in rows.items()
        ),
    )
    print(f"Kills: {sum(day['killed'] for day in year)}")
    print(f"The lowest daily cosine after day {SETTLED_DAY}: {min(day['cosine'] for day in year[SETTLED_DAY:]):.4f}")


if __name__ == "__main__":
    main()
