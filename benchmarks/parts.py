"""Where the speed comes from: the kernel against the core's peak, cores, Ray's overhead, ingest and formats."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import ray

import raysgns
from benchmarks import harness
from benchmarks.harness import REPEATABLE
from benchmarks.output import print_table
from raysgns.kernels import simd
from raysgns.training import worker

CHAINS = (0,) * 12  # independent sums, enough to hide the latency of a multiply-add


@numba.njit
def _multiply_add(table: np.ndarray, numbers: np.ndarray, repeats: int) -> None:
    rows = simd.rows(table, numbers, 0, CHAINS)
    sums, factor = simd.load(rows, 0), simd.load(simd.row(table, 0), 16)
    for _ in range(repeats):
        sums = simd.fma(factor, factor, sums)
    simd.store(rows, 0, sums)


def peak_multiply_adds() -> float:
    table, numbers, repeats = (
        np.full((len(CHAINS), 32), 1e-3, np.float32),
        np.arange(len(CHAINS), dtype=np.int32),
        10**8,
    )
    _multiply_add(table, numbers, 1)
    started = time.perf_counter()
    _multiply_add(table, numbers, repeats)
    return len(CHAINS) * simd.LANES * repeats / (time.perf_counter() - started)


def pairs_a_second(data: Any, **options: Any) -> tuple[float, raysgns.Report]:
    train_block, pairs = worker.train_block, []

    def counting(*arguments: Any) -> tuple[float, int]:
        loss, terms = train_block(*arguments)
        pairs.append(terms)
        return loss, terms

    worker.train_block = counting
    try:
        report = raysgns.train(data, epochs=1, **REPEATABLE, **options).report
    finally:
        worker.train_block = train_block
    return sum(pairs) / report.kernel_seconds, report


def one_core(corpus: Path) -> dict[str, float]:
    peak = peak_multiply_adds()
    pairs, report = pairs_a_second(corpus)
    large, _ = pairs_a_second(harness.parquet_files(corpus)[:3], vector_size=300, negative=10)
    return {
        "peak, billion multiply-adds a second": peak / 1e9,
        # A pair takes three products with each of its 1 + negative context rows: a score and two gradients.
        "kernel's share of the peak, 100 dimensions and 5 negatives": pairs * 3 * 100 * 6 / peak,
        "kernel's share of the peak, 300 dimensions and 10 negatives": large * 3 * 300 * 11 / peak,
        "million tokens a second, training": report.tokens_trained / report.kernel_seconds / 1e6,
        "million tokens a second, ingest": report.tokens_read
        / (report.seconds["read"] + report.seconds["count"])
        / 1e6,
    }


def row_lengths(corpus: Path) -> dict[str, float]:
    tokens = pc.utf8_split_whitespace(pq.read_table(corpus)["text"][:50_000].combine_chunks()).flatten()
    tokens = tokens[: len(tokens) // 1000 * 1000]
    short, long = (
        pairs_a_second(pa.table({"text": pa.FixedSizeListArray.from_arrays(tokens, n)}))[0] for n in (4, 1000)
    )
    return {"pairs a second in 4-token rows, against 1,000-token rows": short / long}


def cores(corpus: Path) -> dict[str, float]:
    def run(**machines: Any) -> raysgns.Report:
        return raysgns.train(corpus, **machines).report

    threads, one, actors = run(use_ray=False, threads=2), run(num_workers=1, threads=1), run(num_workers=2, threads=1)
    return {
        "two threads against one core": one.kernel_seconds / threads.seconds["train"],
        "two actors against one": one.seconds["train"] / actors.seconds["train"],
        "one worker on Ray against its kernel's time": one.seconds["train"] / one.kernel_seconds,
    }


def formats(corpus: Path) -> dict[str, float]:
    """One epoch each. The kernel does the same work for all, so more epochs only bring the ratios nearer to 1."""
    with tempfile.TemporaryDirectory() as scratch:
        text, lines = harness.write_text(corpus, Path(scratch, "corpus.txt")), Path(scratch, "corpus.jsonl")
        lines.write_text("".join(json.dumps(row) + "\n" for row in pq.read_table(corpus, columns=["text"]).to_pylist()))
        parquet, *others = (
            harness.run_raysgns("train", path, "-o", f"{scratch}/model", use_ray=False, epochs=1).seconds
            for path in (corpus, text, lines)
        )
    return {
        f"{name} against Parquet's time": seconds / parquet
        for name, seconds in zip(("text", "JSON Lines"), others, strict=True)
    }


def main() -> None:
    parts: dict[str, Callable[[Path], dict[str, float]]] = {
        part.__name__: part for part in (one_core, row_lengths, formats, cores)
    }
    parser = harness.make_parser(__doc__, scored=False)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for options in ({}, {"negative": 10}):  # fills the compile cache
        raysgns.train([["a", "b"] * 9] * 9, sample=0, **REPEATABLE, **options)
    for name in arguments.parts:
        if name == "cores":
            ray.init(include_dashboard=False)
            raysgns.train([["a", "b"] * 9] * 9, sample=0, num_workers=2)
        runs = [parts[name](arguments.corpus) for _ in range(arguments.repeats)]
        ray.shutdown()
        values = {figure: [run[figure] for run in runs] for figure in runs[0]}
        print_table(
            [name, "median", "range"],
            ([figure, f"{statistics.median(v):.2f}", f"{min(v):.2f} to {max(v):.2f}"] for figure, v in values.items()),
        )


if __name__ == "__main__":
    main()
