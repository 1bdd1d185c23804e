"""The share of a whole command, from its start to the saved model, in which only one thread has work.

Another process looks at the states of the command's threads 200 times a second. A thread has work if Linux has it
running or waiting for a core, so more threads than cores can be asked for. One that waits for a lock, the GIL or the
disk has none. It needs an otherwise idle machine.
"""

import argparse
import bisect
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.output import print_table

_LOOK_SECONDS = 0.005
_TOKENS_A_ROW = 100
_TOKENS_A_FILE = 2_000_000
_ROWS_A_GROUP = 5_000
# The command, noting when each phase begins and the CPU time that it has used until then.
_PROGRAM = """
import json, sys, time
from raysgns import cli
from raysgns.driver import loop, preparation, rounds
from raysgns.lifecycle import runs

def begins(phase, owner, name):
    function = getattr(owner, name)
    def noted(*arguments):
        print(json.dumps([time.monotonic(), time.process_time(), phase]), flush=True)
        return function(*arguments)
    setattr(owner, name, noted)

begins("start", runs, "train")
begins("read", preparation.BatchPreparer, "prepare")
begins("count", preparation.BatchPreparer, "_count")
begins("train", rounds.Rounds, "train_one")
begins("save", loop.Loop, "_finish")
begins("exit", runs.overwriting, "note_replaced")
cli.main(sys.argv[1:])
"""


def write_zipf(folder: Path, tokens: int, keys: int) -> Path:
    """Integers whose chances fall as one over their rank."""
    random = np.random.default_rng(0)
    names = random.permutation(keys + 1)
    folder.mkdir(parents=True)
    for number, start in enumerate(range(0, tokens, _TOKENS_A_FILE)):
        size = min(_TOKENS_A_FILE, tokens - start) // _TOKENS_A_ROW * _TOKENS_A_ROW
        values = names[(keys ** random.random(size)).astype(np.int64)]
        rows = pa.ListArray.from_arrays(np.arange(0, size + 1, _TOKENS_A_ROW), values)
        pq.write_table(pa.table({"text": rows}), folder / f"{number:05}.parquet", row_group_size=_ROWS_A_GROUP)
    return folder


def threads_with_work(process: int) -> int:
    count = 0
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{process}/task"):
            with suppress(OSError), open(f"/proc/{process}/task/{thread}/stat", "rb", buffering=0) as stat:
                count += stat.read(100).rpartition(b") ")[2].startswith(b"R")
    return count


def measure(data: list[Path], threads: int, flags: list[str]) -> dict[str, Counter[str]]:
    """By phase: its seconds, those of CPU time, and those in which one thread had work or none had."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as marks:
        command = [sys.executable, "-c", _PROGRAM, "train", *data, "-o", folder, "--no-ray", f"--threads={threads}"]
        looks = [(time.monotonic(), 1)]
        used_before = sum(os.times()[2:4])
        with subprocess.Popen([*map(str, command), *flags], stdout=marks) as process:
            while process.poll() is None:
                time.sleep(_LOOK_SECONDS)
                looks.append((time.monotonic(), threads_with_work(process.pid)))
        if process.returncode:
            raise SystemExit(process.returncode)
        marks.seek(0)
        times, used, names = zip((looks[0][0], 0, "import"), *map(json.loads, marks), strict=True)

    phases = defaultdict[str, Counter[str]](Counter)
    for name, seconds in zip(names, np.diff([*used, sum(os.times()[2:4]) - used_before]), strict=True):
        phases[name]["cpu"] += seconds
    for (before, _), (now, working) in itertools.pairwise(looks):
        phase = phases[names[bisect.bisect_right(times, now) - 1]]
        phase["seconds"] += now - before
        phase["one" if working == 1 else "several" if working else "none"] += now - before
    return {**phases, "whole": sum(phases.values(), Counter[str]())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to raysgns train.")
    parser.add_argument("data", type=Path, help="the input; if it does not exist, integers are written there")
    parser.add_argument("--tokens", type=int, default=40_000_000)
    parser.add_argument("--keys", type=int, default=2_200_000, help="to draw from; not all of them occur")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2, 16])
    arguments, flags = parser.parse_known_args()
    if not arguments.data.exists():
        write_zipf(arguments.data, arguments.tokens, arguments.keys)
    for threads in arguments.threads:
        phases = measure([arguments.data], threads, flags)
        whole = phases["whole"]["seconds"]
        header = [f"{threads} thread(s)", "seconds", "CPU seconds", "one has work", "none has", "one, of the whole"]
        rows = (
            [name, *(f"{phase[kind]:.2f}" for kind in ("seconds", "cpu", "one", "none")), f"{phase['one'] / whole:.1%}"]
            for name, phase in phases.items()
        )
        print_table(header, rows)


if __name__ == "__main__":
    main()
