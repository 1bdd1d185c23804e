"""raysgns beside gensim, fastText and pWord2Vec, interleaved, on all cores. Draws benchmarks/figures/speed.png."""

import argparse
import os
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import raysgns
from benchmarks import harness
from benchmarks.harness import Scores, remembered
from benchmarks.output import panels, print_table

CASES: dict[str, dict[str, int]] = {
    "default": {"vector_size": 100, "negative": 5, "epochs": 5},
    "large": {"vector_size": 300, "negative": 10, "epochs": 1},
    "million": {"vector_size": 100, "negative": 5, "epochs": 1},
}
# Twice each peer's default, and its default. Repeats take them in turn.
RATES = {"gensim": (0.05, 0.025), "fastText": (0.1, 0.05), "pWord2Vec": (0.05, 0.025)}
SCORES = {"men": "MEN", "analogy": "analogy"}


def write_million_keys(path: Path) -> Path:
    """15 million tokens: each of a million keys five times, and the rest by Zipf's law."""
    random, keys = np.random.default_rng(0), 1_000_000
    shares = 1 / np.arange(1, keys + 1)
    tokens = random.permutation(
        np.concatenate([np.arange(5 * keys) % keys, random.choice(keys, 10 * keys, p=shares / shares.sum())])
    )
    rows = pa.ListArray.from_arrays(np.arange(0, len(tokens) + 1, 100), pa.array(tokens).cast(pa.string()))
    pq.write_table(pa.table({"text": pc.binary_join(rows, " ")}), path, row_group_size=10_000)
    return path


class Race:
    """One case's runs, by the name of the trainer."""

    def __init__(self, arguments: argparse.Namespace, case: str, scratch: Path) -> None:
        self._arguments, self._case, self._scratch, self._is_scored = arguments, case, scratch, case != "million"
        self._corpus = arguments.corpus if self._is_scored else write_million_keys(scratch / "million.parquet")
        self._text = harness.write_text(self._corpus, scratch / "corpus.txt")
        self.runs: dict[str, list[Scores]] = defaultdict(list)

    def run(self) -> None:
        """raysgns runs before each peer and after the last."""
        peers = ["gensim"]
        if self._case == "default":
            peers += ["pWord2Vec"] * bool(self._arguments.pword2vec) + ["fastText"] * self._arguments.fasttext
        for peer in [*peers * self._arguments.repeats, None]:
            self._record("raysgns", self._ours)
            if self._case == "default":
                self._record("raysgns --ray", self._ours, use_ray=True)
                for epochs in range(1, CASES["default"]["epochs"]):
                    self._record(f"raysgns --epochs {epochs}", self._ours, epochs=epochs)
            if peer:
                self._record(peer, self._peer, name=peer)

    def _record(self, trainer: str, measure: Any, **options: Any) -> None:
        repeat = len(self.runs[trainer])
        key = ["speed", self._corpus.name, self._case, trainer, repeat]
        self.runs[trainer].append(remembered(self._arguments.results, key, lambda: measure(repeat, **options)))

    def _ours(self, repeat: int, **changes: Any) -> Scores:
        folder, options = self._scratch / "model", CASES[self._case] | changes
        usage = harness.run_raysgns("train", self._corpus, "-o", folder, seed=repeat + 1, **options)
        model = raysgns.load(folder)
        scores = harness.score_model(self._arguments, model) if self._is_scored else {}
        return scores | {"whole": usage.seconds, "training": model.report.seconds["train"], "MB": usage.megabytes}

    def _peer(self, repeat: int, name: str) -> Scores:
        output, rate = self._scratch / "peer", RATES[name][repeat % 2]
        options = CASES[self._case] | {"threads": os.cpu_count(), "alpha": rate}
        options |= {"program": self._arguments.pword2vec} if name == "pWord2Vec" else {}
        usage, seconds = harness.run_peer(name, self._text, output, **options)
        scores = harness.score_peer(self._arguments.scorer, "words", output) if self._is_scored else {}
        return scores | {"whole": usage.seconds, "training": seconds, "MB": usage.megabytes, "rate": rate}


def summarise(runs: list[Scores]) -> Scores:
    """Medians of time and memory, which no rate changes. Scores are the means at the rate with the higher sum."""
    by_rate = defaultdict(list)
    for run in runs:
        by_rate[run.get("rate", 0)].append(run)
    means = [
        {name: statistics.fmean(run[name] for run in same) for name in (*SCORES, "rate") if name in same[0]}
        for same in by_rate.values()
    ]
    best = max(means, key=lambda mean: sum(mean.get(name, 0) for name in SCORES))
    return best | {name: statistics.median(run[name] for run in runs) for name in ("whole", "training", "MB")}


def table_row(name: str, runs: list[Scores], gensim: Scores, case: str) -> list[Any]:
    summary = summarise(runs)
    cells: list[Any] = [name + (f" at {summary['rate']}" if "rate" in summary else ""), len(runs)]
    for time in ("whole", "training"):
        seconds = [run[time] for run in runs]
        cells += [f"{summary[time]:.1f} ({min(seconds):.1f} to {max(seconds):.1f})", gensim[time] / summary[time]]
    return cells + ([round(summary["MB"])] if case == "million" else [f"{summary[score]:.3f}" for score in SCORES])


def times_to_match(results: dict[str, Scores]) -> Iterator[list[Any]]:
    """For each peer, the quickest command of raysgns whose mean scores are no lower."""
    for peer, theirs in ((name, run) for name, run in results.items() if name in RATES):
        ours = (run for name, run in results.items() if name not in RATES)
        times = [run["whole"] for run in ours if all(run[score] >= theirs[score] for score in SCORES)]
        yield [peer, theirs["whole"], *((min(times), theirs["whole"] / min(times)) if times else ("never", ""))]


def plot(results: dict[str, Scores]) -> None:
    by_epochs = [*(run for name, run in results.items() if "--epochs" in name), results["raysgns"]]
    with panels("speed", 2) as both:
        for axes, (score, label) in zip(both, SCORES.items(), strict=True):
            times, scores = ([run[name] for run in by_epochs] for name in ("whole", score))
            axes.plot(times, scores, marker=".", label="raysgns, 1 to 5 epochs")
            for name, run in results.items():
                if "--epochs" not in name and name != "raysgns":
                    axes.plot(run["whole"], run[score], marker="s", linestyle="", label=f"{name}, 5 epochs")
            ticks = [10, 30, 100, 300, 1000]
            axes.set(xscale="log", xticks=ticks, xticklabels=ticks, xlabel="seconds, whole command", ylabel=label)


def main() -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--fasttext", action="store_true", help="race the program fasttext, which is on the PATH")
    parser.add_argument("--pword2vec", metavar="PROGRAM", help="race Intel's pWord2Vec, whose program this is")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as scratch:
            for use_ray in (False, True):  # fills the compile cache
                shape, first = (
                    CASES[case] | {"epochs": 1, "use_ray": use_ray},
                    harness.parquet_files(arguments.corpus)[0],
                )
                harness.run_raysgns("train", first, "-o", f"{scratch}/model", **shape)
            race = Race(arguments, case, Path(scratch))
            race.run()
        results = {name: summarise(runs) for name, runs in race.runs.items()}
        header = [case, "runs", "whole command, s", "speed-up", "training alone, s", "speed-up"]
        print_table(
            header + (["peak MB"] if case == "million" else list(SCORES.values())),
            (table_row(name, runs, results["gensim"], case) for name, runs in race.runs.items()),
        )
        if case == "default":
            plot(results)
            print_table(["to reach both scores of", "its seconds", "raysgns's", "speed-up"], times_to_match(results))


if __name__ == "__main__":
    main()
