"""How long a large model takes to open, and most_similar beside gensim's.

python benchmarks/model/queries.py [--keys 1000000] [--vector-size 100]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import raysgns

# Prints the lookup's seconds, and the bytes resident after it: a table that is only mapped is not among them.
FIRST_LOOKUP = """
import sys, time
from raysgns import load
start = time.perf_counter()
load(sys.argv[1]).wv[sys.argv[2]]
seconds = time.perf_counter() - start
import psutil
print(seconds, psutil.Process().memory_info().rss)
"""
LIBRARIES = "import fsspec, numpy, pyarrow.compute, pyarrow.parquet; from pydantic import BaseModel, Field"
BATCH = 256


def seconds(function: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def make_model(folder: str, keys: int, vector_size: int) -> raysgns.Model:
    """Every key occurs once. The vectors mean nothing, which costs a query neither more nor less."""
    rows = ([f"key{number}" for number in range(start, min(start + 100, keys))] for start in range(0, keys, 100))
    return raysgns.train(rows, folder, vector_size=vector_size, min_count=1, epochs=1, window=1, use_ray=False)


def measure_loading(folder: str, words: raysgns.KeyedVectors, repeats: int) -> None:
    times, lookups = [], []
    for _ in range(repeats):
        start = time.perf_counter()
        output = subprocess.check_output([sys.executable, "-c", FIRST_LOOKUP, folder, str(words.index_to_key[-1])])
        times.append(time.perf_counter() - start)
        lookup, resident = map(float, output.split())
        lookups.append(lookup)
    print(f"load, and look up the last key  {statistics.median(lookups):.2f} s")
    print(f"the same with Python's start and the imports  {statistics.median(times):.2f} s")
    libraries = [seconds(subprocess.check_call, [sys.executable, "-c", LIBRARIES]) for _ in range(repeats)]
    print(f"Python's start and the libraries' imports alone  {statistics.median(libraries):.2f} s")
    print(f"resident after the lookup  {resident / 1e6:,.0f} MB, with a table of {words.vectors.nbytes / 1e6:,.0f} MB")


def measure_queries(words: raysgns.KeyedVectors, repeats: int) -> None:
    contenders = {"raysgns": words, "gensim": words.to_gensim()}
    keys = [words.index_to_key[place] for place in np.random.default_rng(0).integers(len(words), size=repeats + BATCH)]
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for vectors in contenders.values():  # both build their norms and their dictionary before they are timed
        vectors.most_similar(next(iter(vectors.key_to_index)))
    for turn, key in enumerate(keys[:repeats]):
        for name in sorted(contenders, reverse=turn % 2 == 1):
            times[name].append(seconds(contenders[name].most_similar, key))
    for name, taken in times.items():
        print(f"most_similar, {name}  {1e3 * statistics.median(taken):.3f} ms")
    together = seconds(words.most_similar, queries=keys[repeats:])
    print(f"most_similar, raysgns, {BATCH} at once  {1e3 * together / BATCH:.3f} ms each")
    try:
        words["kye1234"]
    except KeyError as error:
        print(f"near spellings of an unknown key  {seconds(str, error):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description="Time loading and queries. Figures are medians.")
    parser.add_argument("--keys", type=int, default=1_000_000)
    parser.add_argument("--vector-size", type=int, default=100)
    parser.add_argument("--loads", type=int, default=5)
    parser.add_argument("--queries", type=int, default=100)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        words = make_model(folder, arguments.keys, arguments.vector_size).wv
        print(words)
        measure_loading(folder, words, arguments.loads)
        measure_queries(words, arguments.queries)


if __name__ == "__main__":
    main()
