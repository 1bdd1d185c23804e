"""Quality against the number of workers, for the product's merge and for plain averaging and summing."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from benchmarks.harness import Scores, make_parser, over_seeds, shown, trial
from benchmarks.output import panels, print_table
from raysgns.kernels.merge import GAINS, Folded
from raysgns.kernels.rows import Rows
from raysgns.objectives import Objective, SkipGram, Spherical

MEASURES = {"sgns": {"men": "MEN", "analogy": "analogy"}, "spherical": {"nmi": "NMI", "knn_f1": "F1"}}


@contextmanager
def plain_merge(divisor: int) -> Iterator[None]:
    def merge(objective: Objective, rows: Rows, folded: Folded, count: int, *_: Any) -> None:
        slots, size = folded.slots[:count], objective.settings.vector_size
        rows.vectors[slots, :size] = objective.conform(rows.vectors[slots, :size] + folded.changes[:count] / divisor)
        rows.sums[slots] += folded.totals[:count, GAINS].sum(axis=1)

    with mock.patch.object(SkipGram, "merge", merge), mock.patch.object(Spherical, "merge", merge):
        yield


def measure(arguments: argparse.Namespace, rule: str, workers: int) -> Scores:
    options: dict[str, Any] = {"num_workers": workers} | ({"epochs": arguments.epochs} if arguments.epochs else {})
    if arguments.objective == "spherical":
        options |= {"objective": "spherical", "id_column": "id"}
    if rule == "raysgns" or workers == 1:
        return over_seeds(arguments.seeds, lambda seed: trial(arguments, seed=seed, **options))
    with plain_merge(workers if rule == "mean" else 1):  # one seed: they are far enough apart
        return trial(arguments, variant=rule, seed=1, **options)


def plot(results: dict[str, dict[int, Scores]], objective: str) -> None:
    """A run that diverged is drawn at 0."""
    ticks = list(results["raysgns"])
    with panels(f"scale-{objective}", 2) as both:
        for axes, (name, label) in zip(both, MEASURES[objective].items(), strict=True):
            for rule, by_workers in results.items():
                axes.plot(ticks, [scores.get(name, 0) for scores in by_workers.values()], marker="o", label=rule)
            axes.set(xscale="log", xlabel="workers", ylabel=label, xticks=ticks, xticklabels=ticks)
            axes.minorticks_off()


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--objective", choices=list(MEASURES), default="sgns")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 8, 32, 128])
    parser.add_argument("--rules", nargs="+", choices=["raysgns", "mean", "sum"], default=["raysgns", "mean", "sum"])
    parser.add_argument("--epochs", type=int)
    arguments = parser.parse_args()
    results = {
        rule: {workers: measure(arguments, rule, workers) for workers in arguments.workers} for rule in arguments.rules
    }
    names = MEASURES[arguments.objective]
    print_table(
        ["workers", *(f"{rule} {name}" for rule in results for name in names)],
        (
            [workers, *(cell for rule in results for cell in shown(results[rule][workers], *names))]
            for workers in arguments.workers
        ),
    )
    if "raysgns" in results:
        print_table(
            ["workers", "rounds", "MB moved a round", "server's busy seconds a round", "a block's seconds"],
            (
                [
                    workers,
                    round(run["rounds"]),
                    *(
                        f"{value / run['rounds']:.3g}"
                        for value in (run["bytes_moved"] / 1e6, run["server_seconds"], run["block_seconds"])
                    ),
                ]
                for workers, run in results["raysgns"].items()
            ),
        )
    if len(results) == 3:
        plot(results, arguments.objective)


if __name__ == "__main__":
    main()
