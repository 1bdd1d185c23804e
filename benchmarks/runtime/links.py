"""Runs on worker hosts and as many server hosts, where the links and not the cores are the limit.

    scripts/isolated python -m benchmarks.runtime.links CORPUS [--large CORPUS...]

See hosts.py for what it needs. The part `driver` also needs SeaweedFS's program `weed`.
"""

import argparse
import functools
import json
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

import raysgns
from benchmarks import cost
from benchmarks.harness import REPEATABLE, make_parser, parquet_files
from benchmarks.output import print_table
from benchmarks.runtime.hosts import SWITCH, Host, Hosts
from benchmarks.runtime.kills import digest
from raysgns.runtime.resources import usable_cpus
from tests.s3 import BUCKET, s3_server

CHECKOUT = Path(__file__).resolve().parents[2]
FAST_MEGABITS = 10_000
Row = list[Any]


@dataclass(frozen=True)
class Outcome:
    model: raysgns.Model
    busiest_bytes: int  # through one host's link while it trained
    head_bytes: int  # in the whole command

    @property
    def seconds(self) -> float:
        return self.model.report.seconds["train"]


@functools.cache
def profile_of(corpus: Path) -> cost.Profile:
    return cost.measure(parquet_files(corpus))


class Bench:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.arguments = arguments
        self.scratch = scratch
        self.hosts = Hosts(arguments.hosts, arguments.hosts)
        self.small = parquet_files(arguments.corpus)[:1]
        tiny = scratch / "tiny.parquet"
        pq.write_table(pq.read_table(self.small[0])[:300], tiny)
        for workers in (1, 2):  # fills the compile cache
            self.run(FAST_MEGABITS, [tiny], num_workers=workers, num_servers=1)

    def run(self, megabits: float, data: list[Path], on_round: Callable[[int], Any] = int, **options: Any) -> Outcome:
        options = {"data": data, "output": tempfile.mkdtemp(dir=self.scratch), "epochs": 1, "threads": 1} | options
        command = [*self.hosts.head.enter, sys.executable, "-m", "benchmarks.runtime.driver"]
        command += [self.hosts.address, json.dumps(options, default=str)]
        self.hosts.limit(megabits)
        before = self.hosts.head.traffic()
        marks = []
        with subprocess.Popen(command, cwd=CHECKOUT, stdout=subprocess.PIPE, text=True) as driver:
            for line in driver.stdout or ():
                if line.startswith("round "):
                    marks.append([host.traffic() for host in self.hosts.all])
                    if line.startswith("round ends"):
                        on_round(len(marks) // 2)
        if driver.returncode:
            raise RuntimeError(f"The run with {options} failed.")
        model = raysgns.load(options["output"], storage_options=options.get("storage_options"))
        busiest = max(last - first for first, last in zip(marks[0], marks[-1], strict=True))
        print(megabits, {use: round(spent, 1) for use, spent in model.report.round_seconds.items()}, file=sys.stderr)
        return Outcome(model, busiest, self.hosts.head.traffic() - before)

    def predicted(self, run: Outcome, megabits: float) -> float:
        config = run.model.config
        size = run.model.report.tokens_read, len(run.model.wv), config.epochs
        job = cost.Job(*size, config.num_workers, 1, config.num_servers, megabits, usable_cpus())
        return sum(cost.predict(profile_of(self.arguments.corpus), job))


def servers(bench: Bench) -> Iterator[Row]:
    yield ["servers", "seconds", "predicted", "busiest host's MB", "seconds against what those need"]
    megabits = bench.arguments.megabits
    for count in (4, 1):
        run = bench.run(megabits, bench.small, num_workers=4, num_servers=count)
        needed = run.busiest_bytes * 8e-6 / megabits
        predicted = bench.predicted(run, megabits)
        yield [count, run.seconds, predicted, run.busiest_bytes / 1e6, run.seconds / needed]


def overlap(bench: Bench) -> Iterator[Row]:
    """A run on fast links finds the speed at which the busiest host's bytes take as long as the training."""
    yield ["Mbit/s", "seconds", "predicted", "training", "transfers", "against the larger"]
    data = bench.arguments.large
    machines = {"num_workers": 2, "num_servers": 2}
    fast = bench.run(FAST_MEGABITS, data, **machines)
    megabits = round(fast.busiest_bytes * 8e-6 / fast.model.report.round_seconds["training"])
    run = bench.run(megabits, data, **machines)
    parts = run.model.report.round_seconds["training"], run.busiest_bytes * 8e-6 / megabits
    yield [megabits, run.seconds, bench.predicted(run, megabits), *parts, run.seconds / max(parts)]


def doubling(bench: Bench) -> Iterator[Row]:
    """The last column is all that the machine has to give: two runs without Ray at once, against one."""
    yield ["one host's seconds", "predicted", "two hosts'", "predicted", "speed-up", "of two lone runs"]
    data = bench.arguments.large
    epochs = 5

    def lone(_: object = None) -> float:
        return raysgns.train(data, epochs=1, **REPEATABLE).report.round_seconds["training"]

    for _ in range(bench.arguments.repeats):
        one, two = (bench.run(FAST_MEGABITS, data, epochs=epochs, num_workers=n, num_servers=n) for n in (1, 2))
        with ThreadPoolExecutor(2) as pool:
            most = 2 * lone() / max(pool.map(lone, range(2)))
        predicted = [bench.predicted(run, FAST_MEGABITS) for run in (one, two)]
        yield [one.seconds, predicted[0], two.seconds, predicted[1], one.seconds / two.seconds, most]


def driver(bench: Bench) -> Iterator[Row]:
    """The head's link also carries all that Ray itself says, which grows with the time and the actors."""
    yield ["tokens", "MB through the head's link"]
    with s3_server("weed", Path(tempfile.mkdtemp(dir=bench.scratch)), SWITCH) as options:
        for data in (bench.small, parquet_files(bench.arguments.corpus)):
            place = {"output": f"s3://{BUCKET}/model-{len(data)}", "storage_options": options}
            run = bench.run(FAST_MEGABITS, data, incremental=True, num_workers=2, num_servers=2, **place)
            yield [run.model.report.tokens_read, run.head_bytes / 1e6]


def cuts(bench: Bench) -> Iterator[Row]:
    """A host that Ray has given up does not come back, so this part is the last."""
    yield ["cut off", "for seconds", "workers lost", "blocks reassigned", "servers lost", "vectors"]
    machines = {"num_workers": 4, "num_servers": 4}
    expected = digest(raysgns.train(bench.small, use_ray=False, epochs=1, threads=1, **machines))

    def cut(host: Host, seconds: float) -> None:
        host.connect(False)
        threading.Timer(seconds, host.connect, (True,)).start()

    hosts = bench.hosts
    for host, seconds in [
        (hosts.workers[0], 15),
        (hosts.servers[0], 15),
        (hosts.servers[1], 70),
        (hosts.workers[1], 70),
    ]:
        timer = threading.Timer(0.3, cut, (host, seconds))
        model = bench.run(100, bench.small, lambda number, timer=timer: number == 5 and timer.start(), **machines).model
        losses = model.report.workers_lost, model.report.blocks_reassigned, model.report.servers_lost
        yield [host.name, seconds, *losses, "same" if digest(model) == expected else "DIFFERENT"]


def main() -> None:
    parts = {part.__name__: part for part in (servers, overlap, doubling, driver, cuts)}
    parser = make_parser(__doc__, scored=False)
    parser.add_argument("--large", type=Path, nargs="+", help="the corpus of overlap and doubling")
    parser.add_argument("--megabits", type=float, default=40, help="a link's speed in the part servers")
    parser.add_argument("--hosts", type=int, default=4, help="of each kind. Overlap and doubling need only 2")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    arguments = parser.parse_args()
    arguments.large = [file for corpus in arguments.large or [arguments.corpus] for file in parquet_files(corpus)]
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments, Path(scratch))
        for name in arguments.parts:
            rows = parts[name](bench)
            print_table(next(rows), rows)


if __name__ == "__main__":
    main()
