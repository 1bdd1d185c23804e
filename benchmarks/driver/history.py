"""What a long past adds to a night: the same small update and an idle refresh, after more and more runs and files."""

import argparse
import gzip
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import raysgns
from benchmarks import harness
from benchmarks.output import print_table

OPTIONS = harness.REPEATABLE | {"replay": 1, "keep_versions": 7}


def write_day(logs: Path, number: int) -> None:
    words = np.random.default_rng(number).integers(1_000, size=200)
    (logs / f"{number:06}.txt").write_text(" ".join(f"w{word}" for word in words))


def age(model: Path, runs: int) -> None:
    """Repeats the last run's report, since so many real updates would take an hour."""
    manifest = json.loads((model / "manifest.json").read_text())
    folder, sizes = model / manifest["model"]["folder"], manifest["model"]["files"]
    state = json.loads((folder / "state.json").read_text()) | {"earlier_runs": runs - 1}
    report = gzip.compress(json.dumps(state["reports"][0]).encode() + b"\n")
    sizes["reports.jsonl.gz"] = (folder / "reports.jsonl.gz").write_bytes(report * (runs - 1))
    sizes["state.json"] = (folder / "state.json").write_bytes(json.dumps(state).encode())
    (model / "manifest.json").write_text(json.dumps(manifest))


def seconds(function: Any, *arguments: Any, **options: Any) -> float:
    started = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - started


def measure(runs: int, files: int) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        logs, model = Path(scratch, "logs"), Path(scratch, "model")
        logs.mkdir()
        for number in range(files):
            write_day(logs, number)
            if number >= files - 2:
                raysgns.refresh(model, logs, **OPTIONS)
        age(model, runs)
        times = []
        for number in range(files, files + 3):
            write_day(logs, number)
            update, idle = (seconds(raysgns.refresh, model, logs, **OPTIONS) for _ in range(2))
            times.append((update, idle, seconds(lambda: raysgns.load(model).report)))
    return [f"{runs:,}", f"{files:,}", *(f"{min(column):.3f}" for column in zip(*times, strict=True))]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    lives = ((30, 30), (365, 365), (3_650, 3_650))
    print_table(["runs", "files", "an update, s", "idle, s", "load, s"], (measure(*life) for life in lives))


if __name__ == "__main__":
    main()
