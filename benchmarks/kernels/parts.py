"""Where the speed comes from: the kernel against the core's peak, cores, Ray's overhead, ingest and formats."""

import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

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
from raysgns.kernels import sgns, simd
from raysgns.kernels.threads.stretches import Work, Workspace
from raysgns.kernels.windows import Windows
from raysgns.worker import threads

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


def products(windows: Windows, count: int, shape: sgns.Shape) -> int:
    """The scores that the kernel takes for these windows: each step's inputs times its outputs."""
    total = first = 0
    while first < count:
        inputs, after = min(sgns.INPUTS, count - first), first + sgns.INPUTS
        if after < count and windows.stops[after] - windows.starts[after] <= sgns.INPUTS:
            inputs -= windows.centres[after] - windows.starts[after]
        starts, centres, stops, cuts = (
            array[first : first + inputs, None]
            for array in (windows.starts, windows.centres, windows.stops, windows.cuts)
        )
        for low in range(starts[0, 0], stops[-1, 0], sgns.INPUTS):
            at = np.arange(low, min(low + sgns.INPUTS, stops[-1, 0]))
            distances = abs(at - centres) * (starts <= at) * (at < stops)
            weights = (distances > 0) * (shape.window + 1 - distances).clip(0) / shape.window / (1 - distances * cuts)
            if weights.any():
                total += inputs * (
                    len(at) + 1 + int(weights.sum() * shape.negative / inputs / shape.shared_windows - 0.01)
                )
        first += inputs
    return int(total)


def counted(data: Any, **options: Any) -> tuple[float, float, raysgns.Report]:
    """Returns the pairs, and the multiply-adds, of a second of drawing windows and training on them."""
    train_stretches = threads.train_stretches
    seconds = []
    pairs = []
    samples = []

    def counting(work: Work, own: Workspace, *others: Any) -> int:
        own.windows.stops[:] = 0
        before = own.progress["terms"][0]
        started = time.perf_counter()
        status = train_stretches(work, own, *others)
        seconds.append(time.perf_counter() - started)
        if len(pairs) % 100 == 0:  # counted afterwards, so that the run's own times stay true
            shape = others[-2][0]
            samples.append((Windows(*map(np.copy, own.windows)), np.count_nonzero(own.windows.stops), shape))
        pairs.append(own.progress["terms"][0] - before)
        return status

    with mock.patch.multiple(threads, train_stretches=counting, _STRETCHES_A_TURN=1):
        model = raysgns.train(data, epochs=1, **REPEATABLE, **options)
    # A score and its two gradients. Padding, norms and the running means are not counted.
    each = 3 * model.config.vector_size * sum(products(*sample) for sample in samples) / sum(pairs[::100])
    return sum(pairs) / sum(seconds), sum(pairs) * each / sum(seconds), model.report


def one_core(corpus: Path) -> dict[str, float]:
    peak = peak_multiply_adds()
    pairs, done, report = counted(corpus)
    large_pairs, large_done, _ = counted(harness.parquet_files(corpus)[:3], vector_size=300, negative=10)
    reading = report.seconds["read"] + report.seconds["count"]
    return {
        "peak, billion multiply-adds a second": peak / 1e9,
        "kernel's share of the peak, 100 dimensions and 5 negatives": done / peak,
        "the same, counting what its pairs would take one by one": pairs * 3 * 100 * 6 / peak,
        "kernel's share of the peak, 300 dimensions and 10 negatives": large_done / peak,
        "the same, counting what those pairs would take one by one": large_pairs * 3 * 300 * 11 / peak,
        "million tokens a second, training": report.tokens_trained / report.round_seconds["training"] / 1e6,
        "million tokens a second, ingest": report.tokens_read / reading / 1e6,
    }


def row_lengths(corpus: Path) -> dict[str, float]:
    tokens = pc.utf8_split_whitespace(pq.read_table(corpus)["text"][:50_000].combine_chunks()).flatten()
    tokens = tokens[: len(tokens) // 1000 * 1000]
    short, long = (counted(pa.table({"text": pa.FixedSizeListArray.from_arrays(tokens, n)}))[0] for n in (4, 1000))
    return {"pairs a second in 4-token rows, against 1,000-token rows": short / long}


def cores(corpus: Path) -> dict[str, float]:
    def run(**machines: Any) -> raysgns.Report:
        return raysgns.train(corpus, **machines).report

    two, one, actors = run(use_ray=False, threads=2), run(use_ray=True, threads=1), run(num_workers=2, threads=1)
    return {
        "two threads against one core": one.round_seconds["training"] / two.seconds["train"],
        "two actors against one": one.seconds["train"] / actors.seconds["train"],
        "one worker on Ray against its kernel's time": one.seconds["train"] / one.round_seconds["training"],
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


def empty_cache(corpus: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, RAYSGNS_CACHE_DIR=f"{scratch}/kernels"):
        first, second = (
            harness.run_raysgns("train", corpus, "-o", f"{scratch}/model", use_ray=False, epochs=1).seconds
            for _ in range(2)
        )
    return {"seconds that an empty compile cache adds": first - second}


def main() -> None:
    parts: dict[str, Callable[[Path], dict[str, float]]] = {
        part.__name__: part for part in (one_core, row_lengths, formats, empty_cache, cores)
    }
    parser = harness.make_parser(__doc__, scored=False)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for options in ({}, {"vector_size": 300}):  # fills the compile cache
        raysgns.train(pa.table({"text": ["a b " * 9] * 9}), sample=0, **REPEATABLE, **options)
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
