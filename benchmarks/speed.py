"""raysgns beside gensim and fastText, interleaved, on all cores. It draws docs/figures/speed.png."""

import argparse
import os
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import raysgns
from benchmarks import harness
from benchmarks.harness import Scores
from benchmarks.output import FIGURES, print_table

CASES: dict[str, dict[str, int]] = {
    "default": {"vector_size": 100, "negative": 5, "epochs": 5},
    "large": {"vector_size": 300, "negative": 10, "epochs": 1},
    "million": {"vector_size": 100, "negative": 5, "epochs": 1},
}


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


def measure(arguments: argparse.Namespace, case: str, scratch: Path) -> dict[str, list[Scores]]:
    """By trainer, a result for each repeat. raysgns runs before each peer and after the last."""
    is_made_up, options = case == "million", CASES[case]
    corpus = write_million_keys(scratch / "million.parquet") if is_made_up else arguments.corpus
    text, results = harness.write_text(corpus, scratch / "corpus.txt"), defaultdict(list)

    def ours(name: str, **changes: Any) -> None:
        seed = len(results[name]) + 1
        usage = harness.run_raysgns(
            "train", corpus, "-o", scratch / "model", seed=seed, use_ray=not is_made_up, **(options | changes)
        )
        model = raysgns.load(scratch / "model")
        scores = {} if is_made_up else harness.score_model(arguments, model)
        results[name].append(
            scores | {"whole": usage.seconds, "training": model.report.seconds["train"], "megabytes": usage.megabytes}
        )

    for _ in range(arguments.repeats):
        for peer in arguments.peers if case == "default" else arguments.peers[:1]:
            ours("raysgns")
            usage, seconds = harness.run_peer(peer, text, scratch / "peer", threads=os.cpu_count(), **options)
            scores = {} if is_made_up else harness.score_peer(arguments.scorer, "words", scratch / "peer")
            results[peer].append(scores | {"whole": usage.seconds, "training": seconds, "megabytes": usage.megabytes})
        if case == "default":
            for epochs in (1, 2, 3, 4):
                ours(f"raysgns, {epochs} of 5 epochs", epochs=epochs)
    ours("raysgns")
    return results


def summarise(runs: list[Scores]) -> Scores:
    """Medians of times and memory, and means of scores."""
    return {
        name: (statistics.fmean if name in ("men", "analogy") else statistics.median)([run[name] for run in runs])
        for name in runs[0]
    }


def plot(results: dict[str, Scores]) -> None:
    figure, panels = plt.subplots(1, 2, figsize=(8, 3), layout="constrained")
    ours = sorted((run for name, run in results.items() if name.startswith("raysgns")), key=lambda run: run["training"])
    for panel, name in zip(panels, ("men", "analogy"), strict=True):
        panel.plot(
            [run["whole"] for run in ours], [run[name] for run in ours], marker="o", label="raysgns, 1 to 5 epochs"
        )
        for peer, run in results.items():
            if not peer.startswith("raysgns"):
                panel.plot(run["whole"], run[name], marker="s", linestyle="", label=f"{peer}, 5 epochs")
        panel.set(xlabel="seconds for the whole command", ylabel="MEN" if name == "men" else name, xlim=(0, None))
    panels[0].legend(loc="lower right")
    figure.savefig(FIGURES / "speed.png", dpi=90)


def main() -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--peers", nargs="+", choices=["gensim", "fastText"], default=["gensim", "fastText"])
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as scratch:
            if case == arguments.cases[0]:  # fills the compile cache
                harness.run_raysgns(
                    "train", harness.parquet_files(arguments.corpus)[0], "-o", f"{scratch}/model", epochs=1
                )
            runs = measure(arguments, case, Path(scratch))
        results = {name: summarise(repeats) for name, repeats in runs.items()}
        first = results[arguments.peers[0]]
        print_table(
            [
                case,
                "runs",
                "whole command, s",
                "speed-up",
                "training alone, s",
                "speed-up",
                "MEN",
                "analogy",
                "peak MB",
            ],
            (
                [
                    name,
                    len(runs[name]),
                    *(
                        f"{value:.1f}"
                        for time in ("whole", "training")
                        for value in (run[time], first[time] / run[time])
                    ),
                    *(f"{run[score]:.3f}" if score in run else "" for score in ("men", "analogy")),
                    f"{run['megabytes']:.0f}" if case == "million" else "",
                ]
                for name, run in results.items()
            ),
        )
        if case == "default":
            plot(results)


if __name__ == "__main__":
    main()
