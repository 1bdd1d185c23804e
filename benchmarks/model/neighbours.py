"""The command `neighbours`: exact beside the bare matrix product, and approximate beside exact.

python -m benchmarks.model.neighbours MODEL --keys 300000 --share 0.08
python -m benchmarks.model.neighbours MODEL --keys 1000000 --approximate --share 0.004

If there is nothing at MODEL, a model is first trained there on planted sessions.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

import raysgns
from benchmarks.harness import run_raysgns
from raysgns.model.search.index import ExactIndex, blocks
from raysgns.neighbouring import Question, operands
from raysgns.parallel import map_on_threads
from raysgns.runtime.resources import usable_cpus

SESSION, TOPN = 10, 10
OPTIONS = {"vector_size": 100, "window": 10, "ns_exponent": 0.5, "min_count": 1, "sample": 0, "epochs": 5}
# Queries by candidates. The bare product is given the best of these.
SHAPES = [(1024, 256), (1024, 512), (512, 2048), (4096, 512), (1024, 1 << 15)]


def planted_sessions(keys: int) -> pa.Table:
    """Items with Zipf-like counts of at least 6. Each has a place on two lines, as by its kind and by its brand.

    A session holds items that are near each other on one line. Distances have heavy tails, and popular items stray
    furthest, so there are no clean clusters for an index to find.
    """
    random = np.random.default_rng(0)
    counts = (3 * (keys / np.arange(1, keys + 1)) ** 0.6).astype(np.int64)
    items, lines = np.arange(keys).repeat(counts), []
    for _ in range(2):
        spots = random.permutation(keys)[items] + random.standard_cauchy(len(items)) * (20 + counts[items])
        lines.append(np.resize(items[spots.argsort()], (len(items) // SESSION + 1, SESSION)))
    sessions = random.permutation(np.concatenate(lines))
    return pa.table({"items": pa.FixedSizeListArray.from_arrays(sessions.ravel(), SESSION)})


def seconds_on_all_cores(function: Callable[[Any], Any], items: Any) -> float:
    with threadpool_limits(1):
        started = time.perf_counter()
        for _ in map_on_threads(function, items, usable_cpus()):
            pass
        return time.perf_counter() - started


def product_seconds(queries: np.ndarray, candidates: np.ndarray, shape: tuple[int, int]) -> float:
    """Every product is computed and thrown away."""

    def multiply(block: np.ndarray) -> None:
        products = np.empty((len(block), shape[1]), np.float32)
        for start in range(0, len(candidates), shape[1]):
            tile = candidates[start : start + shape[1]]
            np.matmul(block, tile.T, out=products[:, : len(tile)])

    rounds = -(-len(queries) // (shape[0] * usable_cpus()))
    return seconds_on_all_cores(multiply, np.array_split(queries, rounds * usable_cpus()))


def recall(path: Path, keys: pa.Array, sample: np.ndarray, queries: np.ndarray, exact: ExactIndex) -> float:
    written = pq.read_table(path)["neighbours"].take(sample).to_pylist()
    truth = exact.search(queries, TOPN + 1).without(sample).places
    return float(np.mean([np.isin(keys.take(row), found) for row, found in zip(truth, written, strict=True)]))


def measure(arguments: argparse.Namespace, score: str, output: Path) -> None:
    keys, queries, candidates = operands(raysgns.load(arguments.model), Question(TOPN, score))
    exact = ExactIndex(candidates)
    order = np.random.default_rng(1).permutation(len(keys))
    share, checked = np.sort(order[: int(arguments.share * len(keys))]), order[:1000]
    if arguments.approximate:
        name = "exact search"
        rival = partial(
            seconds_on_all_cores, lambda own: exact.search(queries(own), TOPN + 1), list(blocks(share, TOPN + 1))
        )
    else:
        shape = min(SHAPES, key=lambda shape: product_seconds(queries(order[:8192]), candidates[: 1 << 16], shape))
        name, rival = f"the product in tiles of {shape}", partial(product_seconds, queries(share), candidates, shape)
    flags, before = ["--approximate"] * arguments.approximate, rival()
    usage = run_raysgns("neighbours", arguments.model, output, *flags, topn=TOPN, score=score, use_ray=False)
    seconds = np.array([before, rival()]) * len(keys) / len(share)
    print(f"{score}, {len(keys):,} keys: the command takes {usage.seconds:.1f} s and {usage.megabytes:,.0f} MB")
    print(f"  {name}, before and after, scaled up from {len(share):,} queries: {seconds.round(1)} s")
    print(f"  ratio to their mean: {usage.seconds / seconds.mean():.3f}")
    print(f"  the file's recall at 1,000 keys: {recall(output, keys, checked, queries(checked), exact):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--keys", type=int, default=300_000, help="of a model that has to be trained")
    parser.add_argument("--scores", nargs="*", choices=["cosine", "model"], default=["cosine", "model"])
    parser.add_argument("--approximate", action="store_true")
    parser.add_argument("--share", type=float, default=1, help="of the keys, to time the comparison on and scale up")
    arguments = parser.parse_args()
    if not arguments.model.exists():
        raysgns.train(planted_sessions(arguments.keys), arguments.model, use_ray=False, **OPTIONS)
    with tempfile.TemporaryDirectory() as folder:
        for score in arguments.scores:
            measure(arguments, score, Path(folder, "neighbours.parquet"))


if __name__ == "__main__":
    main()
