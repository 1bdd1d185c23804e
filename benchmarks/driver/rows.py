"""What it costs to know rows by their content: in a first training, and when every file has been written again."""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import raysgns
from benchmarks import harness
from benchmarks.output import print_table
from raysgns.data.subsets.fingerprints import Collector
from raysgns.lifecycle.new_rows.first_run import WorkersHashes
from raysgns.lifecycle.run_files import RunFiles


def timed(owner: Any, name: str, spent: list[float]) -> Any:
    function = getattr(owner, name)

    def timed_call(*arguments: Any) -> Any:
        started = time.perf_counter()
        result = function(*arguments)
        spent.append(time.perf_counter() - started)
        return result

    return mock.patch.object(owner, name, timed_call)


def first_training(name: str, data: Path, **options: Any) -> list[str]:
    """Adds up the time of every thread in making, comparing and storing hashes, so it overstates the delay."""
    spent: list[float] = []
    with (
        tempfile.TemporaryDirectory() as folder,
        timed(Collector, "add", spent),
        timed(RunFiles, "compare", spent),
        timed(WorkersHashes, "enter", spent),
    ):
        started = time.perf_counter()
        raysgns.train(data, folder, use_ray=False, **options)
        whole = time.perf_counter() - started
    return [name, f"{sum(spent):.2f}", f"{whole:.1f}", f"{sum(spent) / whole:.1%}"]


def rewritten(files: int) -> list[str]:
    """Each file keeps its name, and gets its rows in another order and one more."""
    random = np.random.default_rng(0)
    days = [[f"day{day} row{row} w{random.integers(100)}" for row in range(50)] for day in range(files)]
    with tempfile.TemporaryDirectory() as scratch:
        logs = Path(scratch, "logs")
        logs.mkdir()
        for rewrite in range(2):
            for day, rows in enumerate(days):
                lines = [*random.permutation(rows), *[f"day{day} late"] * rewrite]
                (logs / f"{day:05}.txt").write_text("".join(f"{line}\n" for line in lines))
            started = time.perf_counter()
            model = raysgns.refresh(Path(scratch, "model"), logs, **harness.REPEATABLE)
        return [f"{files:,}", f"{model.report.rows_read:,}", f"{time.perf_counter() - started:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("events", type=Path, help="a log with the columns that --columns names")
    parser.add_argument("--columns", nargs=3, default=["session", "time", "item"], metavar=("GROUP", "TIME", "ITEM"))
    arguments = parser.parse_args()
    log = dict(zip(("group_by", "order_by", "column"), arguments.columns, strict=True))

    rewritten(6)  # loads the kernels
    print_table(["files rewritten", "rows trained", "seconds"], map(rewritten, (60, 600)))
    trainings = [
        first_training("corpus", arguments.corpus),
        first_training("events", arguments.events, config="items", **log),
    ]
    print_table(["input", "hashing, s", "training in all, s", "share"], trainings)


if __name__ == "__main__":
    main()
