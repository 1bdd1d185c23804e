"""Daily updates against a retrain. The corpus is a folder, and each of its files is a day."""

import argparse
import shutil
import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import raysgns
from benchmarks import harness
from benchmarks.harness import REPEATABLE, Scores, over_seeds, remembered, shown, trial
from benchmarks.output import print_table


def day_by_day(
    days: list[Path], folder: Path, options: dict[str, Any], update_options: dict[str, Any]
) -> raysgns.Model:
    model = raysgns.train(days[0], folder, **options)
    for day in days[1:]:
        model = raysgns.update(folder, day, **options, **update_options)
    return model


def quality(arguments: argparse.Namespace) -> Iterator[list[str]]:
    days, is_spherical = harness.parquet_files(arguments.corpus), arguments.objective == "spherical"
    objective = {"objective": "spherical", "id_column": "id"} if is_spherical else {}

    def updated(seed: int, **update_options: Any) -> Scores:
        def measure() -> Scores:
            with tempfile.TemporaryDirectory() as scratch:
                model = day_by_day(days, Path(scratch), REPEATABLE | objective | {"seed": seed}, update_options)
                return harness.score_model(arguments, model)

        return remembered(arguments.results, ["daily", arguments.corpus.name, objective, seed, update_options], measure)

    ways: dict[str, Callable[[int], Scores]] = {
        "one batch epoch": lambda seed: trial(arguments, seed=seed, epochs=1, **objective),
        "one incremental pass": lambda seed: trial(arguments, seed=seed, incremental=True, **objective),
        "a retrain": lambda seed: trial(arguments, seed=seed, num_workers=1, **objective),
        "updates with replay 1": lambda seed: updated(seed, replay=1),
        "updates with replay 7": lambda seed: updated(seed, replay=7),
        "updates with no replay": lambda seed: updated(seed, replay=0),
    }
    for name, measure in ways.items():
        yield [
            name,
            *shown(over_seeds(arguments.seeds, measure), *(("nmi", "knn_f1") if is_spherical else ("men", "analogy"))),
        ]


def gensim_updates(arguments: argparse.Namespace) -> Scores:
    with tempfile.TemporaryDirectory() as scratch:
        days = [
            harness.write_text(day, Path(scratch, f"{day.stem}.txt")) for day in harness.parquet_files(arguments.corpus)
        ]
        harness.run_peer("gensim", days, Path(scratch, "peer"), threads=1)
        return harness.score_peer(arguments.scorer, "words", Path(scratch, "peer"))


def last_days_time(arguments: argparse.Namespace, scratch: Path) -> list[str]:
    """Whole commands. The updates run before and after the retrain."""
    days = harness.parquet_files(arguments.corpus)
    raysgns.train(days[:-1], scratch / "before", use_ray=False, on_epoch=lambda _: True)  # only its size matters here

    def update() -> float:
        shutil.copytree(scratch / "before", scratch / "model")
        seconds = harness.run_raysgns("update", scratch / "model", arguments.corpus, use_ray=False).seconds
        shutil.rmtree(scratch / "model")
        return seconds

    updates = [update(), update()]
    retrain = harness.run_raysgns("train", arguments.corpus, "-o", scratch / "retrained", use_ray=False).seconds
    seconds = statistics.median([*updates, update()])
    return [f"{seconds:.1f}", f"{retrain:.1f}", f"{seconds / retrain:.2f}"]


def main() -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--objective", choices=["sgns", "spherical"], default="sgns")
    parser.add_argument("--parts", nargs="+", default=["quality", "gensim", "time"])
    arguments = parser.parse_args()
    if "quality" in arguments.parts:
        print_table(
            ["", *(("NMI", "3-NN F1") if arguments.objective == "spherical" else ("MEN", "analogy"))],
            quality(arguments),
        )
    if "gensim" in arguments.parts:
        scores = remembered(
            arguments.results, ["gensim's updates", arguments.corpus.name], lambda: gensim_updates(arguments)
        )
        print_table(["", "MEN", "analogy"], [["gensim's updates", *shown(scores, "men", "analogy")]])
    if "time" in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            print_table(["the last day's seconds", "a retrain's", "ratio"], [last_days_time(arguments, Path(scratch))])


if __name__ == "__main__":
    main()
