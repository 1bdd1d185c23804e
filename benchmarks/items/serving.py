"""The time of `recommend` on one core, for histories of ten items, beside the bare products with the same table.

python -m benchmarks.items.serving MODEL

If there is nothing at MODEL, a model is first trained there on planted sessions.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from threadpoolctl import threadpool_limits

import raysgns
from benchmarks.model.neighbours import planted_sessions
from benchmarks.output import print_table
from raysgns.objectives import next_item

CALLS = 15
BATCH = 512


def milliseconds(call: Callable[[Any], Any], arguments: Sequence[Any]) -> float:
    """The median of the processor's time. One call before them reads the tables, or builds the index."""
    call(arguments[-1])
    times = []
    for argument in arguments:
        started = time.process_time()
        call(argument)
        times.append(1_000 * (time.process_time() - started))
    return statistics.median(times)


def bare_batch(vectors: np.ndarray, candidates: np.ndarray) -> None:
    """Every product is computed and thrown away."""
    products = np.empty((len(vectors), 1_024), np.float32)
    for start in range(0, len(candidates), products.shape[1]):
        tile = candidates[start : start + products.shape[1]]
        np.matmul(vectors, tile.T, out=products[:, : len(tile)])


def measure(model: raysgns.Model, histories: list[list[int]]) -> None:
    candidates = np.asarray(model.table("candidates").vectors)
    vectors = model.infer(histories=histories)
    random = np.random.default_rng(0)
    keys = np.array(model.wv.index_to_key)
    few = [random.choice(keys, 200, replace=False).tolist() for _ in range(CALLS)]
    half = random.choice(keys, len(keys) // 2, replace=False).tolist()
    some = histories[:CALLS]
    times = {
        "the bare product of one vector": milliseconds(candidates.dot, vectors[:CALLS]),
        "one call": milliseconds(model.recommend, some),
        "with 200 items allowed": milliseconds(lambda allow: model.recommend(some[0], allow=allow), few),
        "with the same half of the items allowed": milliseconds(partial(model.recommend, allow=half), some),
        "a row of the bare matrix product": milliseconds(partial(bare_batch, candidates=candidates), [vectors]) / BATCH,
        "a history of a batch": milliseconds(lambda batch: model.recommend(histories=batch), [histories]) / BATCH,
    }
    started = time.process_time()
    found = model.recommend(histories=histories, approximate=True)
    building = time.process_time() - started
    times["one approximate call"] = milliseconds(partial(model.recommend, approximate=True), histories)
    exact = model.recommend(histories=histories)
    recall = statistics.fmean(len(dict(best).keys() & dict(true)) / 10 for best, true in zip(found, exact, strict=True))
    print_table(["what", "milliseconds"], ([name, f"{value:.2f}"] for name, value in times.items()))
    print(f"The index takes {building:.0f} s to build and tune. Its recall at 10 is {recall:.3f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--keys", type=int, default=500_000, help="of a model that has to be trained")
    arguments = parser.parse_args()
    sessions = planted_sessions(arguments.keys)
    if not arguments.model.exists():
        # A short training, as only the search is timed.
        start = next_item._START_OPTIONS | {"negative": 5, "score_offset": math.log(5)}
        with mock.patch.multiple(next_item, _START_EPOCHS=3, _START_OPTIONS=start):
            raysgns.train(sessions[BATCH:], arguments.model, config="items", epochs=1, negative=32, use_ray=False)
    with threadpool_limits(1):
        measure(raysgns.load(arguments.model), sessions["items"][:BATCH].to_pylist())


if __name__ == "__main__":
    main()
