"""What the benchmarks share: their arguments, scoring, timing of whole commands, and tables."""

import argparse
import hashlib
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import raysgns
from benchmarks.server.busy import timing_servers

REPEATABLE = {"use_ray": False, "threads": 1}

Scores = dict[str, float]


def make_parser(description: str | None, scored: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("corpus", type=Path, help="a Parquet file or folder with a column named text")
    parser.add_argument("--results", type=Path, help="a folder to keep results in, so that a stopped run can go on")
    if scored:
        parser.add_argument("--scorer", required=True, help="a command with the interface of benchmarks/score.py")
        parser.add_argument("--seeds", type=int, default=3)
    return parser


def remembered(folder: Path | None, name: Any, measure: Callable[[], Any]) -> Any:
    """The result of `measure`, which is kept in `folder` under `name` if there is one."""
    if folder is None:
        return measure()
    path = folder / f"{hashlib.sha256(json.dumps(name, sort_keys=True, default=str).encode()).hexdigest()[:16]}.json"
    if not path.exists():
        result = measure()
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"name": name, "result": result}, default=str))
    return json.loads(path.read_text())["result"]


def score(scorer: str, kind: str, keys: Sequence[Any], vectors: np.ndarray) -> Scores:
    """Scores "words" or "documents" in another process, by the same code whoever trained them."""
    column = pa.FixedSizeListArray.from_arrays(np.ravel(vectors), vectors.shape[1])
    with tempfile.TemporaryDirectory() as scratch:
        path = f"{scratch}/vectors.parquet"
        pq.write_table(pa.table({"key": keys, "vector": column}), path, use_dictionary=False, compression=None)
        return json.loads(subprocess.check_output([*shlex.split(scorer), kind, path]))


def score_model(arguments: argparse.Namespace, model: raysgns.Model) -> Scores:
    """Scores the documents if there are any, and otherwise the words. A document with no vector counts as zeros."""
    if not model.report.documents:
        return score(arguments.scorer, "words", model.wv.index_to_key, model.wv.vectors)
    missing = [key for key in pq.read_table(arguments.corpus, columns=["id"])["id"].to_pylist() if key not in model.dv]
    vectors = np.pad(model.dv.vectors, ((0, len(missing)), (0, 0)))
    return score(arguments.scorer, "documents", model.dv.index_to_key + missing, vectors)


def trial(arguments: argparse.Namespace, data: Any = None, variant: str = "", **options: Any) -> Scores:
    """Trains repeatably, and returns the scores with a few figures of the run. `variant` names any other difference."""

    def measure() -> Scores:
        try:
            with timing_servers() as busy:
                model = raysgns.train(arguments.corpus if data is None else data, **(REPEATABLE | options))
        except raysgns.TrainingError as error:
            if "diverged" not in str(error):
                raise
            return {}
        figures = model.report.model_dump(include={"rounds", "bytes_moved", "loss"})
        figures["server_seconds"] = sum(busy.values())
        figures["block_seconds"] = model.report.round_seconds["training"] / model.report.options["num_workers"]
        return score_model(arguments, model) | figures

    return remembered(arguments.results, [arguments.corpus.name, variant, options], measure)


def over_seeds(seeds: int, measure: Callable[[int], Scores]) -> Scores:
    """Means. They are empty if any seed diverged."""
    runs = [measure(seed) for seed in range(1, seeds + 1)]
    return {name: statistics.fmean(run[name] for run in runs) for name in runs[0]} if all(runs) else {}


def shown(scores: Scores, *names: str) -> list[str]:
    return [f"{scores[name]:.3f}" if scores else "diverged" for name in names]


@dataclass(frozen=True)
class Usage:
    seconds: float
    megabytes: float  # the peak of the process's resident memory, without mapped files
    output: str


def run_measured(*command: Any) -> Usage:
    started, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=errors)
        while process.poll() is None:
            memory = process.memory_info()
            peak = max(peak, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise RuntimeError(f"{command} failed:\n{errors.read()}")
        return Usage(seconds, peak / 1e6, output.read())


def run_raysgns(*arguments: Any, **options: Any) -> Usage:
    """The whole command, with options as flags."""
    flags = {None: [], True: ["--ray"], False: ["--no-ray"]}[options.pop("use_ray", None)]
    flags += [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    return run_measured(sys.executable, "-m", "raysgns", *arguments, *flags)


def run_peer(name: str, corpus: Any, output: Path, **options: Any) -> tuple[Usage, float]:
    """Runs a trainer of peers.py. Also returns the seconds of its training alone."""
    usage = run_measured(
        sys.executable, "-m", "benchmarks.peers", name, json.dumps([corpus, output, options], default=str)
    )
    return usage, float(usage.output)


def score_peer(scorer: str, kind: str, output: Path) -> Scores:
    return score(scorer, kind, json.loads(output.with_suffix(".json").read_text()), np.load(output.with_suffix(".npy")))


def write_text(corpus: Path, path: Path) -> Path:
    """The corpus with a row a line, as the peers read it."""
    path.write_text(
        "".join(f"{text}\n" for text in pq.read_table(corpus, columns=["text"])["text"].to_pylist()), "utf-8"
    )
    return path


def parquet_files(corpus: Path) -> list[Path]:
    return sorted(corpus.glob("*.parquet")) if corpus.is_dir() else [corpus]
