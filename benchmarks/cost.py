"""Predicts how long skip-gram trains on a cluster, from short runs on a sample of the corpus.

    python -m benchmarks.cost SAMPLE --tokens 1e11 --keys 1e7 --workers 32 100 --threads 16 --gigabits 10

SAMPLE is Parquet with a column named text, of ten million tokens or more. Run it on an idle machine like the
workers'. It leaves out reading, saving, slow machines, and memory that more cores than this machine's would saturate.
"""

import argparse
import math
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import scipy.optimize

import raysgns
from benchmarks.driver import serial
from benchmarks.harness import REPEATABLE, parquet_files
from benchmarks.output import print_table
from benchmarks.server.busy import timing_servers
from raysgns.driver.schedule import next_fraction
from raysgns.protocol.messages import Block
from raysgns.worker.block import count_trips
from raysgns.worker.row_plan import divide

_MIN_COUNT = raysgns.Config().min_count
_HEADERS = 1.05  # of TCP, IP and Ethernet
# Ray's costs, in round figures: a round's calls that wait for one another, and one side's CPU for a call and a byte.
_ROUND_SECONDS = 0.03
_CALL_SECONDS = 1e-3
_COPY_SECONDS = 2e-9
_SAMPLE_WORKERS = (2, 6)  # long blocks and short ones, to tell a token's cost from a key's
_SAMPLE_THREADS = 16


class Job(NamedTuple):
    tokens: float
    keys: float
    epochs: int
    workers: int
    threads: int
    servers: int
    megabits: float = math.inf  # which stands for a run in one process
    cores: float = math.inf  # that all the hosts share


class Seconds(NamedTuple):
    perfect: float  # the kernel's time on one thread, divided among all
    crowding: float  # what threads lose to each other, and other work that they share
    serial: float
    waiting: float  # for rows


class Cost(NamedTuple):
    """Seconds for each token of a block, and for each of its distinct keys."""

    token: float = 0
    key: float = 0

    def of(self, tokens: float, keys: float) -> float:
        return self.token * tokens + self.key * keys


_FREE = Cost()


@dataclass(frozen=True)
class Profile:
    tokens: int
    firsts: np.ndarray  # where each key first occurs, ascending, with the rows shuffled
    vector_size: int
    kernel: float = 0  # seconds a token
    block: float = 0  # seconds that the shortest block takes
    rows: Cost = _FREE  # of planning, packing, serving and merging, on one thread
    serial: Cost = _FREE  # in which one of many threads has work
    serving: float = 0  # the servers' share of `rows`
    crowding: float = 1  # the CPU time of many threads against that of one
    traffic: float = 0  # bytes each way for a key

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
    shard = int(job.tokens / job.workers)
    trained = 0
    for _ in range(job.epochs):
        start = 0.0
        while start < 1:
            stop = next_fraction(start, [shard] * job.workers, trained, int(job.tokens * job.epochs), job.threads)
            yield int(shard * (stop - start))
            trained += int(job.tokens * (stop - start))
            start = stop


def _first_places(rows: pa.ChunkedArray) -> tuple[int, np.ndarray]:
    shuffled = rows.take(np.random.default_rng(0).permutation(len(rows)))
    lists = shuffled if pa.types.is_list(rows.type) else pc.utf8_split_whitespace(shuffled)
    numbers = np.concatenate([chunk.indices.to_numpy() for chunk in pc.list_flatten(lists).dictionary_encode().chunks])
    # Keys are numbered as they first occur.
    firsts = np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))
    return len(numbers), firsts[np.bincount(numbers) >= _MIN_COUNT]


def _fitted(sizes: list[list[float]], seconds: list[float]) -> Cost:
    """Where noise makes one of the two costs negative, the other takes it all."""
    return Cost(*scipy.optimize.nnls(np.array(sizes), np.array(seconds))[0])


def measure(files: list[Path], vector_size: int = 100) -> Profile:
    rows = pa.concat_tables(pq.read_table(file, columns=["text"]) for file in files)["text"]
    profile = Profile(*_first_places(rows), vector_size)
    options = REPEATABLE | {"vector_size": vector_size, "epochs": 1}
    few_rows = pa.table({"text": rows[:600]})
    for _ in range(2):  # the first loads the kernels
        shortest = raysgns.train(few_rows, num_workers=2, **options).report
    block = (shortest.seconds["train"] - shortest.round_seconds["training"]) / (2 * shortest.rounds)

    def on_many_threads(data: list[Path], workers: int) -> dict[str, float]:
        flags = [f"--num-workers={workers}", f"--vector-size={vector_size}", "--epochs=1"]
        return serial.measure(data, _SAMPLE_THREADS, flags)["train"]

    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(few_rows, Path(folder, "few.parquet"))
        loading = on_many_threads([Path(folder, "few.parquet")], 2)
    sizes, reports, moving, alone, cpu, serving = [], [], [], [], [], []
    for workers in _SAMPLE_WORKERS:
        lengths = list(blocks(Job(profile.tokens, profile.keys, 1, workers, 1, 1)))
        sizes.append([profile.tokens, workers * sum(profile.distinct(length, profile.keys) for length in lengths)])
        with timing_servers() as busy, one_core():
            report = raysgns.train(files, num_workers=workers, **options).report
        reports.append(report)
        serving.append(sum(busy.values()))
        moving.append(report.seconds["train"] - block * workers * len(lengths))
        together = on_many_threads(files, workers)
        alone.append(max(together["one"] - loading["one"], 0))
        cpu.append(together["cpu"] - loading["cpu"])
    kernel = raysgns.train(files, **options).report.round_seconds["training"]
    moving = [seconds - kernel for seconds in moving]
    return replace(
        profile,
        kernel=kernel / profile.tokens,
        block=block,
        rows=_fitted(sizes, moving),
        serial=_fitted(sizes, alone),
        serving=min(sum(serving) / sum(moving), 1),
        crowding=max(cpu[0] / reports[0].seconds["train"], 1),
        traffic=sum(report.bytes_moved for report in reports) / sum(keys for _, keys in sizes) / 2,
    )


@contextmanager
def one_core() -> Iterator[None]:
    """Pulls run beside training even with one thread, and a second core would hide their cost."""
    cores = os.sched_getaffinity(0)

    def confine(allowed: set[int]) -> None:
        for thread in threading.enumerate():
            os.sched_setaffinity(thread.native_id or 0, allowed)

    confine({min(cores)})
    try:
        yield
    finally:
        confine(cores)


def _round(profile: Profile, job: Job, tokens: int) -> Seconds:
    """One worker's block, with its share of the servers' work on the same cores."""
    keys = profile.distinct(tokens, job.keys)
    is_alone = job.workers == 1
    in_one_process = math.isinf(job.megabits)
    in_place = is_alone and in_one_process
    block = Block(0, tokens, 0, 0, (0, 0))
    legs = [block] if is_alone else divide(block, job.threads)
    trips = count_trips(2 * keys * profile.vector_size, len(legs), job.servers)
    traffic = profile.traffic * (4 if is_alone else 1)  # a lone worker's rows are float32

    kernel = tokens * profile.kernel
    rows = 0 if in_place else profile.rows.of(tokens, keys)
    # Pulls and pushes, each paid for by both sides.
    on_ray = 0 if in_one_process else 4 * (keys * traffic * _COPY_SECONDS + trips * job.servers * _CALL_SECONDS)
    work = (kernel + rows) * (profile.crowding if job.threads > 1 else 1) + on_ray
    alone = profile.block + (min(profile.serial.of(tokens, keys), rows) if job.threads > 1 else 0)
    cores = min(job.threads, job.cores / job.workers)
    shared = (work - alone + profile.block) / cores
    perfect = kernel / job.threads
    if in_one_process:
        return Seconds(*(job.workers * part for part in (perfect, shared - perfect, alone, 0)))

    # Nothing hides the calls of the first pull and of the last push, which the interpreter makes one by one.
    alone += 2 * job.servers * _CALL_SECONDS * (job.threads > 1)
    crowd = max(job.workers / job.servers, 1)
    link = traffic * _HEADERS * crowd * 8e-6 / job.megabits
    a_key = max(link, crowd * profile.serving * rows / keys / job.threads / 2 if crowd > 1 else 0)
    edges = np.array([0, *(legs[-(-(trip + 1) * len(legs) // trips) - 1].stop for trip in range(trips))])
    # The keys that have come by the end of each trip. Those that leave are the same, backwards.
    come = np.array([0, *(profile.distinct(edge, job.keys) for edge in edges[1:])])
    trained = pushed = 0.0
    for arrived, leaving, length in zip(come[1:], np.diff(come)[::-1], np.diff(edges), strict=True):
        trained = max(trained, arrived * a_key) + shared * length / tokens
        pushed = max(pushed, trained) + leaving * a_key
    return Seconds(perfect, shared - perfect, alone, pushed - shared + _ROUND_SECONDS)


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
    profile = measure([file for sample in given.sample for file in parquet_files(sample)], given.vector_size)

    def row(workers: int, threads: int) -> list[object]:
        size = given.tokens or profile.tokens, given.keys or profile.keys
        job = Job(*size, given.epochs, workers, threads, given.servers or workers, 1_000 * given.gigabits)
        seconds = predict(profile, job)
        return [workers, threads, round(sum(seconds)), *(f"{part / sum(seconds):.0%}" for part in seconds)]

    header = ["workers", "threads", "seconds", "efficiency", "other work of all threads", "serial", "waiting for rows"]
    print_table(header, (row(workers, threads) for threads in given.threads for workers in given.workers))


if __name__ == "__main__":
    main()
