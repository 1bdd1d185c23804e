"""Kaji and Kobayashi's Table 1 settings: incremental beside batch, and both beside a plain per-pair reference.

Words are scored as t + c, and analogies by 3CosMul. The reference draws negatives for every pair and
uses AdaGrad with one sum an element at a rate of 0.1, as the paper does.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numba import njit

import raysgns
from benchmarks.harness import REPEATABLE
from benchmarks.output import print_table
from raysgns.evaluation.words.analogies import score_analogies
from raysgns.evaluation.words.analogy_file import read_analogies
from raysgns.evaluation.words.pair_file import read_pairs
from raysgns.evaluation.words.similarity import score_pairs
from raysgns.evaluation.words.spelling import Spellings
from raysgns.files.location import Location
from raysgns.vocab.unigram import UnigramTable, keep_thresholds

CONFIGS = Path(__file__).parents[2] / "configs"


@njit(fastmath=True, error_model="numpy")
def _adagrad(row: np.ndarray, sums: np.ndarray, scale: float, direction: np.ndarray) -> None:
    for k in range(len(row)):
        gradient = scale * direction[k]
        sums[k] += gradient * gradient
        row[k] += np.float32(0.1) * gradient / np.sqrt(sums[k])


@njit(fastmath=True, error_model="numpy")
def _per_pair(
    tables: np.ndarray, tokens: np.ndarray, rows: np.ndarray, noise: np.ndarray, window: int, negative: int
) -> None:
    """`tables` holds t, c and their sums. `rows` is the row of text that each token is in."""
    np.random.seed(1)
    targets, contexts, target_sums, context_sums = tables[0], tables[1], tables[2], tables[3]
    gradient = np.zeros(targets.shape[1], np.float32)
    for i in range(len(tokens)):
        width, t, t_sums = np.random.randint(1, window + 1), targets[tokens[i]], target_sums[tokens[i]]
        for j in range(max(0, i - width), min(len(tokens), i + width + 1)):
            if j == i or rows[j] != rows[i]:
                continue
            gradient[:] = 0
            for draw in range(1 + negative):
                other = noise[np.random.randint(len(noise))] if draw else tokens[j]
                c, c_sums, score = contexts[other], context_sums[other], np.float32(0)
                for k in range(len(t)):
                    score += t[k] * c[k]
                error = np.float32((draw == 0) - 1 / (1 + np.exp(-min(max(score, -30), 30))))
                for k in range(len(t)):
                    gradient[k] += error * c[k]
                _adagrad(c, c_sums, error, t)
            _adagrad(t, t_sums, np.float32(1), gradient)


def reference(corpus: Path, words: raysgns.KeyedVectors, config: raysgns.Config) -> np.ndarray:
    """One batch pass, with the vocabulary of `words`."""
    random, keys = np.random.default_rng(1), pa.array(words.index_to_key, pa.large_string())
    lists = pc.utf8_split_whitespace(pq.read_table(corpus)["text"].cast(pa.large_string()).combine_chunks())
    tokens = pc.index_in(lists.flatten(), keys).fill_null(-1).to_numpy()
    keep = keep_thresholds(words.counts, int(words.counts.sum()), config.sample)
    kept = (tokens >= 0) & (random.integers(2**32, size=len(tokens)) < keep[tokens])
    noise = UnigramTable(config.unigram_table_size, config.ns_exponent)
    noise.rebuild(words.counts)
    tables = np.full((4, len(keys), config.vector_size), 1e-8, np.float32)
    tables[:2] = random.uniform(-0.5, 0.5, tables[:2].shape) / config.vector_size
    rows = pc.list_parent_indices(lists).to_numpy()
    _per_pair(tables, tokens[kept], rows[kept], noise.slots, config.window, config.negative)
    return tables[0] + tables[1]


def compare(arguments: argparse.Namespace) -> Iterator[list[object]]:
    pairs = read_pairs(Location.of(arguments.pairs), "utf-8")
    analogies = read_analogies(Location.of(arguments.analogies), "utf-8")

    def scored(keys: list, vectors: np.ndarray, started: float) -> tuple[float, float, float]:
        seconds = time.process_time() - started
        similarity = score_pairs(vectors, Spellings(keys, False), pairs)["spearman"]
        accuracy = score_analogies(vectors[:30_000], Spellings(keys[:30_000], False), analogies)["3cosmul"]
        return similarity, accuracy, seconds

    for kind in arguments.configs:
        runs = []
        for seed in range(1, arguments.seeds + 1):
            started = time.process_time()
            model = raysgns.train(arguments.corpus, config=CONFIGS / f"{kind}.yaml", seed=seed, **REPEATABLE)
            runs.append(scored(model.wv.index_to_key, model.table("sum").vectors, started))
        yield [kind, *np.mean(runs, axis=0)]
    if not arguments.without_reference:
        started = time.process_time()
        vectors = reference(arguments.corpus, model.wv, model.config)
        yield ["per-pair reference, batch", *scored(model.wv.index_to_key, vectors, started)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--pairs", required=True)
    parser.add_argument("--analogies", required=True)
    parser.add_argument("--configs", nargs="+", default=["incremental-paper", "batch-paper", "paper-start"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--without-reference", action="store_true")
    print_table(["one pass", "similarity", "analogy", "CPU seconds"], compare(parser.parse_args()))


if __name__ == "__main__":
    main()
