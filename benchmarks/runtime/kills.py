"""Kills a worker, a server, a catalogue or the driver at a random moment of each run, and compares the vectors.

    python -m benchmarks.runtime.kills [--runs 24] [--first 1] [--seed 1] [--at-once 1]

It starts a Ray cluster of its own on this machine. The exit status is 1 if any run differs from an undisturbed one.
"""

import argparse
import hashlib
import itertools
import logging
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import ray
from ray.cluster_utils import Cluster

import raysgns
from benchmarks.runtime.mines import TRANSFERS, plant_mine
from raysgns.driver.dispatcher import Dispatcher
from raysgns.driver.run_state import RunState
from raysgns.storage.manifest import Manifest

VICTIMS, OBJECTIVES = ("worker", "server", "catalogue", "driver"), ("sgns", "spherical")
KINDS: dict[str, dict[str, Any]] = {
    "train": {},
    "update": {"replay": 0.5},
    "incremental": {"incremental": True, "batch_tokens": 12_000},
}
WORKERS = 2
OPTIONS = {"num_workers": WORKERS, "threads": 1, "vector_size": 64, "epochs": 1, "checkpoint_seconds": 0}
PHASES = ("ingest", "round", "checkpoint")
HANG_SECONDS = 900


@dataclass(frozen=True)
class Run:
    folder: Path  # of the corpora and the models that updates start from
    name: str
    objective: str
    kind: str

    @property
    def output(self) -> Path:
        return self.folder / self.name

    def start(self, **options: Any) -> raysgns.Model:
        options |= OPTIONS | KINDS[self.kind]
        if self.kind == "update":
            shutil.copytree(self.folder / self.objective, self.output)
            return raysgns.update(self.output, self.folder / "new.parquet", **options)
        return raysgns.train(self.folder / "new.parquet", self.output, objective=self.objective, **options)


@dataclass(frozen=True)
class Kill:
    victim: str
    phase: str
    number: int  # of the step of that phase, from 1
    share: float  # of the time that the step before it took


class Assassin:
    """Lives in the driver, follows its steps, and notes the phase that it was in when the kill came."""

    def __init__(self, kill: Kill, note: Path) -> None:
        self._kill, self._note, self._phase = kill, note, "ingest"
        self._steps, self._seconds = Counter[str](), dict.fromkeys(PHASES, 0.02)
        self._aimed_at = "round" if kill.phase in TRANSFERS else kill.phase
        Dispatcher.run = self._following(
            Dispatcher.run, lambda method, *_: "round" if method.__name__ == "train" else "ingest"
        )  # type: ignore[method-assign]
        RunState.save = self._following(RunState.save, lambda *_: "checkpoint")  # type: ignore[method-assign]

    def _following(self, step: Callable[..., Any], phase_of: Callable[..., str]) -> Callable[..., Any]:
        def followed(owner: Any, *arguments: Any) -> Any:
            self._phase = phase = phase_of(*arguments)
            self._steps[phase] += 1
            is_due = (phase, self._steps[phase]) == (self._aimed_at, self._kill.number)
            if is_due and self._kill.phase in TRANSFERS:
                runtime = owner._runtime
                victim = random.choice(runtime.workers() if self._kill.victim == "worker" else runtime.hosts.servers)
                victim.run_beside(plant_mine, self._kill.victim, self._kill.phase, self._note).result()
            elif is_due:
                delay = self._kill.share * min(self._seconds[phase], 0.1)  # a first step includes starting up
                threading.Timer(delay, self._strike, (self._find_victim(),)).start()
            started = time.perf_counter()
            result = step(owner, *arguments)
            self._seconds[phase] = time.perf_counter() - started
            return result

        return followed

    def _find_victim(self) -> int:
        if self._kill.victim == "driver":
            return os.getpid()
        job = ray.get_runtime_context().get_job_id()
        while True:
            mine = [actor for actor in ray._private.state.actors().values() if actor["JobID"] == job]
            up = [actor for actor in mine if actor["State"] == "ALIVE" and f"-{self._kill.victim}-" in actor["Name"]]
            if up:
                return int(random.choice(up)["Pid"])
            time.sleep(0.1)

    def _strike(self, process: int) -> None:
        self._note.write_text(self._phase)
        os.kill(process, signal.SIGKILL)


def write_corpus(path: Path, rows: int, seed: int) -> None:
    tokens = np.random.default_rng(seed).zipf(1.2, (rows, 40)) % 2_000
    pq.write_table(pa.table({"text": [" ".join(f"w{token}" for token in row) for row in tokens]}), path)


def digest(model: raysgns.Model) -> str:
    total = hashlib.sha256()
    for name in ("words", "context", "documents")[: 2 + (model.config.objective == "spherical")]:
        table = model.table(name)
        total.update(repr(table.index_to_key).encode() + table.counts.tobytes() + table.vectors.tobytes())
    return total.hexdigest()


def drive(run: Run, kill: Kill, servers: int, address: str) -> None:
    logging.disable(logging.WARNING)
    Assassin(kill, run.output.with_suffix(".kill"))
    run.start(address=address, num_servers=servers)


def in_a_process(function: Callable[..., Any], *arguments: Any) -> int | None:
    process = multiprocessing.get_context("forkserver").Process(target=function, args=arguments)
    process.start()
    process.join(HANG_SECONDS)
    status = process.exitcode
    process.kill()
    return status


def disturb(run: Run, kill: Kill, servers: int, address: str, expected: str) -> tuple[str | None, bool]:
    """Returns the phase in which the kill landed, if the run felt it, and whether the vectors are the expected."""
    status = in_a_process(drive, run, kill, servers, address)
    was_cut_short = kill.victim == "driver" and status == -signal.SIGKILL
    if was_cut_short:
        was_cut_short = Manifest.model_validate_json((run.output / "manifest.json").read_text()).checkpoint is not None
        status = in_a_process(raysgns.resume, run.output)
    if status != 0:
        return None, False
    model = raysgns.load(run.output)
    felt = {"worker": model.report.workers_lost, "driver": was_cut_short}.get(kill.victim, model.report.servers_lost)
    phase = run.output.with_suffix(".kill").read_text() if felt else None
    return phase, model.finished and digest(model) == expected


def undisturbed_models(folder: Path) -> dict[tuple[str, str], raysgns.Model]:
    write_corpus(folder / "old.parquet", 400, seed=0)
    write_corpus(folder / "new.parquet", 600, seed=1)
    for objective in OBJECTIVES:
        raysgns.train(folder / "old.parquet", folder / objective, objective=objective, use_ray=False, **OPTIONS)
    return {
        (objective, kind): Run(folder, f"{objective}-{kind}", objective, kind).start(use_ray=False)
        for objective, kind in itertools.product(OBJECTIVES, KINDS)
    }


def measure(folder: Path, address: str, numbers: range, seed: int, at_once: int) -> bool:
    undisturbed = undisturbed_models(folder)
    cases = [(victim, objective, kind) for kind in KINDS for objective in OBJECTIVES for victim in VICTIMS]

    def one(number: int) -> tuple[str, str | None, bool]:
        (victim, objective, kind), chance = cases[number % len(cases)], random.Random(f"{seed} {number}")
        reference, servers = undisturbed[objective, kind], chance.choice((1, 2, 2))
        phase = chance.choice([*PHASES, *(2 * list(TRANSFERS) if victim in ("worker", "server") else ())])
        steps = 3 if phase == "ingest" else reference.report.rounds - 2
        kill = Kill(victim, phase, chance.randint(1, steps), chance.random())
        run, started = Run(folder, f"run-{number}", objective, kind), time.perf_counter()
        landed, is_same = disturb(run, kill, servers, address, digest(reference))
        print(
            f"{number + 1:3} {objective:9} {kind:11} {servers} server(s), {victim} killed in {landed or 'vain':10}",
            f"{'same' if is_same else 'DIFFERENT OR FAILED'} {time.perf_counter() - started:.0f} s",
            flush=True,
        )
        return victim, landed, is_same

    with ThreadPoolExecutor(at_once) as pool:
        outcomes = list(pool.map(one, numbers))
    counts = Counter((victim, landed) for victim, landed, _ in outcomes)
    phases = (*PHASES, *TRANSFERS, None)
    print(f"\n| killed | {' | '.join(phase or 'not felt' for phase in phases)} |\n|---|{'---|' * len(phases)}")
    for victim in VICTIMS:
        print(f"| {victim} | {' | '.join(str(counts[victim, phase]) for phase in phases)} |")
    same = sum(is_same for *_, is_same in outcomes)
    print(f"\n{same} of {len(numbers)} runs ended with the undisturbed vectors.")
    return same == len(numbers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=24)
    parser.add_argument("--first", type=int, default=1, help="the number of the first run, to repeat a part")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--at-once", type=int, default=1, help="runs that share the cluster at a time")
    flags = parser.parse_args()
    numbers = range(flags.first - 1, flags.first - 1 + flags.runs)
    multiprocessing.set_forkserver_preload(["raysgns.lifecycle.runs", "raysgns.runtime.cluster"])
    cluster = Cluster()
    # At Ray's default priority, actors starve on a busy machine.
    cluster.add_node(num_cpus=WORKERS * flags.at_once, include_dashboard=False, _system_config={"worker_niceness": 0})
    cluster.add_node(num_cpus=0)  # on one node, a catalogue would have no process of its own
    try:
        with tempfile.TemporaryDirectory(prefix="raysgns-kills-") as folder:
            all_same = measure(Path(folder), cluster.address, numbers, flags.seed, flags.at_once)
    finally:
        cluster.shutdown()
    sys.exit(0 if all_same else 1)


if __name__ == "__main__":
    main()
