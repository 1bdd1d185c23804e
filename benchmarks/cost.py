"""Predicts how long skip-gram trains on a cluster, from a sample of the corpus and two short runs on this machine.

    python -m benchmarks.cost SAMPLE --tokens 1e11 --keys 1e7 --workers 32 100 --threads 16 --gigabits 10

SAMPLE is Parquet with a column named text, of ten million tokens or more. Run it on a machine like the workers'.
It leaves out reading, saving and slow machines, and it takes a worker's threads to scale perfectly.
"""

import argparse
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import raysgns
from benchmarks.harness import REPEATABLE, parquet_files
from benchmarks.output import print_table
from benchmarks.server.busy import timing_servers
from raysgns.driver.schedule import next_fraction
from raysgns.protocol.messages import Block
from raysgns.runtime.resources import usable_cpus
from raysgns.worker.row_plan import divide

_MIN_COUNT = raysgns.Config().min_count
_HEADERS = 1.05  # of TCP, IP and Ethernet
# Ray's costs, in round figures: a round's calls that wait for one another, and a worker's CPU for a call and a byte.
_ROUND_SECONDS, _CALL_SECONDS, _COPY_SECONDS = 0.03, 1e-3, 2e-9


class Job(NamedTuple):
    tokens: float
    keys: float
    epochs: int
    workers: int
    threads: int
    servers: int
    megabits: float


class Seconds(NamedTuple):
    training: float
    packing: float
    waiting: float
    merging: float


@dataclass(frozen=True)
class Profile:
    tokens: int
    firsts: np.ndarray  # where each key first occurs, ascending, with the rows shuffled
    kernel: float = 0  # seconds a token
    listing: float = 0  # seconds a token
    # These are for each distinct key of a block:
    packing: float = 0
    serving: float = 0
    merging: float = 0
    traffic: float = 0  # bytes each way

    @property
    def keys(self) -> int:
        return len(self.firsts)

    def distinct(self, tokens: float, keys: float) -> float:
        """The keys in so many tokens. Past a tenth of the sample, a larger corpus is taken to follow Heaps' law."""
        known = self.tokens / 10
        if tokens <= known or keys <= self.keys:
            return max(int(self.firsts.searchsorted(tokens)), 1)
        earlier, last = self.firsts.searchsorted([known / 10, known])
        return min(last * (tokens / known) ** np.log10(last / earlier), keys)


def blocks(job: Job) -> Iterator[int]:
    """Each round's tokens a worker, by the product's own schedule."""
    shard, trained = int(job.tokens / job.workers), 0
    for _ in range(job.epochs):
        start = 0.0
        while start < 1:
            stop = next_fraction(start, [shard] * job.workers, trained, int(job.tokens * job.epochs), job.threads)
            yield int(shard * (stop - start))
            trained, start = trained + int(job.tokens * (stop - start)), stop


def measure(files: list[Path], vector_size: int = 100) -> Profile:
    texts = pa.concat_tables(pq.read_table(file, columns=["text"]) for file in files)["text"].cast(pa.large_string())
    shuffled = texts.take(np.random.default_rng(0).permutation(len(texts)))
    tokens = pc.list_flatten(pc.utf8_split_whitespace(shuffled)).dictionary_encode()
    numbers = np.concatenate([chunk.indices.to_numpy() for chunk in tokens.chunks])
    # Keys are numbered as they first occur.
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))
    profile, sizes, reports = Profile(len(numbers), firsts[np.bincount(numbers) >= _MIN_COUNT]), [], []
    options = REPEATABLE | {"vector_size": vector_size, "epochs": 1}
    raysgns.train(pa.table({"text": texts[:300]}), num_workers=2, **options)  # loads the kernels
    serving = []
    for workers in (2, 6):  # long blocks and short ones, to tell a token's cost from a key's
        job = Job(profile.tokens, profile.keys, 1, workers, 1, 1, 0)
        sizes.append([profile.tokens, workers * sum(profile.distinct(block, job.keys) for block in blocks(job))])
        with timing_servers() as busy:
            reports.append(raysgns.train(files, num_workers=workers, **options).report)
        serving.append(sum(busy.values()) - busy["merge"])
    uses, keys = [report.round_seconds for report in reports], sum(keys for _, keys in sizes)
    own = [use["packing"] + use["waiting_for_rows"] - served for use, served in zip(uses, serving, strict=True)]
    listing, packing = np.linalg.solve(sizes, own).clip(0)
    return replace(
        profile,
        kernel=uses[0]["training"] / profile.tokens,
        listing=listing,
        packing=packing,
        serving=sum(serving) / keys,
        merging=sum(use["merging"] for use in uses) / keys,
        traffic=sum(report.bytes_moved for report in reports) / keys / 2,
    )


def measure_busy(files: list[Path], cores: int, vector_size: int = 100) -> Profile:
    """With so many cores at work, since they share caches and memory."""
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as pool:
        return max(pool.map(measure, [files] * cores, [vector_size] * cores), key=lambda profile: profile.kernel)


def _round(profile: Profile, job: Job, tokens: int) -> Seconds:
    keys, crowd = profile.distinct(tokens, job.keys), job.workers / job.servers
    training = tokens * profile.kernel / job.threads
    block = Block(0, tokens, 0, 0, (0, 0))
    edges = np.array([0, *(leg.stop for leg in (divide(block, job.threads) if job.workers > 1 else [block]))])
    legs, traffic = len(edges) - 1, profile.traffic * (4 if job.workers == 1 else 1)  # a lone worker's rows are float32
    listing = tokens * profile.listing / min(job.threads, legs)
    sending = keys * (profile.packing + traffic * _COPY_SECONDS) + 2 * legs * job.servers * _CALL_SECONDS
    link = traffic * _HEADERS * max(crowd, 1) * 8e-6 / job.megabits
    a_key = max(link, crowd * profile.serving / 2)
    # The keys that have come by the end of each leg. Those that leave are the same, backwards.
    come = np.array([0, *(profile.distinct(edge, job.keys) for edge in edges[1:])])
    trained = pushed = 0.0
    for arrived, leaving, length in zip(come[1:], np.diff(come)[::-1], np.diff(edges), strict=True):
        trained = max(trained, arrived * a_key) + (training + sending) * length / tokens
        pushed = max(pushed, trained) + leaving * a_key
    waiting = pushed - training - sending + _ROUND_SECONDS
    return Seconds(training, listing + sending, waiting, keys * crowd * profile.merging)


def predict(profile: Profile, job: Job) -> Seconds:
    return Seconds(*map(sum, zip(*(_round(profile, job, tokens) for tokens in blocks(job)), strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sample", type=Path, nargs="+")
    parser.add_argument("--tokens", type=float, help="of the whole corpus; by default the sample's")
    parser.add_argument("--keys", type=float, help="that will have vectors; by default the sample's")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--vector-size", type=int, default=100)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 8, 32])
    parser.add_argument("--threads", type=int, nargs="+", default=[16])
    parser.add_argument("--servers", type=int, help="each with a link of its own; by default one for each worker")
    parser.add_argument("--gigabits", type=float, default=10)
    given = parser.parse_args()
    files = [file for sample in given.sample for file in parquet_files(sample)]
    profile = measure_busy(files, min(usable_cpus(), max(given.threads), 4), given.vector_size)

    def row(workers: int, threads: int) -> list[object]:
        size = given.tokens or profile.tokens, given.keys or profile.keys
        job = Job(*size, given.epochs, workers, threads, given.servers or workers, 1_000 * given.gigabits)
        seconds = predict(profile, job)
        return [workers, threads, round(sum(seconds)), *(f"{part / sum(seconds):.0%}" for part in seconds)]

    header = ["workers", "threads", "seconds", "training: the efficiency", "packing", "waiting for rows", "merging"]
    print_table(header, (row(workers, threads) for threads in given.threads for workers in given.workers))


if __name__ == "__main__":
    main()
