"""A billion made-up tokens with 20 million keys, on Ray: the time of each phase, and each process's peak memory.

    scripts/isolated python -m benchmarks.driver.billion [--shares 0.1 1]

At full size it needs about 20 GB of memory, and 12 GB under TMPDIR.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import ray

import raysgns
from benchmarks import cost
from benchmarks.harness import parquet_files
from benchmarks.output import print_table
from raysgns.runtime.resources import usable_cpus

TOKENS, KEYS, FILES, ROW_TOKENS = 10**9, 20 * 10**6, 100, 100
_SAMPLE_TOKENS = 2 * 10**7  # for the cost model
ROLES = {"RaysgnsWorker": "worker", "RaysgnsServer": "server and catalogue"}


def write_corpus(folder: Path, share: float) -> Path:
    """Each key five times, so that all get vectors, and the rest by Zipf's law. Keys are integers."""
    random, keys, tokens = np.random.default_rng(0), int(KEYS * share), int(TOKENS * share / FILES)
    folder.mkdir()
    for number in range(FILES):
        values = np.exp(random.random(tokens) * np.log(keys)).astype(np.int32) - 1
        values[:: TOKENS // (5 * KEYS)] = np.arange(number % (FILES // 5), keys, FILES // 5)
        rows = pa.ListArray.from_arrays(np.arange(0, tokens + 1, ROW_TOKENS, dtype=np.int32), values)
        pq.write_table(pa.table({"text": rows}), folder / f"{number:03}.parquet", 10_000, use_dictionary=False)
    return folder


def watched(command: list[str]) -> dict[str, list[int]]:
    """Runs it. Returns the peak MB of each process by its role, without mapped files and the object store."""
    driver, peaks = subprocess.Popen(command), defaultdict[tuple[str, int], int](int)
    while driver.poll() is None:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                title, memory = " ".join(process.cmdline()), process.memory_info()
                roles = ["driver"] if process.pid == driver.pid else [ROLES[name] for name in ROLES if name in title]
                for role in roles:
                    peaks[role, process.pid] = max(peaks[role, process.pid], (memory.rss - memory.shared) // 10**6)
        time.sleep(0.3)
    if driver.returncode:
        sys.exit("The run failed.")
    return {role: [peak for (its, _), peak in peaks.items() if its == role] for role, _ in peaks}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shares", type=float, nargs="+", default=[0.1, 1])
    parser.add_argument("--actors", type=int, default=3, help="workers, and as many servers")
    parser.add_argument("--vector-size", type=int, default=16)
    given = parser.parse_args()
    cluster = ray.init("local", num_cpus=given.actors, include_dashboard=False, object_store_memory=2 * 10**9)
    flags = [f"--num-workers={given.actors}", f"--num-servers={given.actors}", f"--vector-size={given.vector_size}"]
    flags += ["--threads=1", "--epochs=1", "--checkpoint-seconds=1e9", f"--address={cluster.address_info['address']}"]
    for share in given.shares:
        with tempfile.TemporaryDirectory() as scratch:
            corpus = write_corpus(Path(scratch, "corpus"), share)
            peaks = watched([sys.executable, "-m", "raysgns", "train", str(corpus), "-o", f"{scratch}/model", *flags])
            report = raysgns.load(f"{scratch}/model").report
            sample = parquet_files(corpus)[: math.ceil(FILES * _SAMPLE_TOKENS / (TOKENS * share))]
            profile = cost.measure(sample, given.vector_size)
        job = cost.Job(report.tokens_read, report.keys, 1, given.actors, 1, given.actors, 10_000, usable_cpus())
        rows = [["keys", report.keys], ["rounds", report.rounds], ["GB moved", report.bytes_moved / 1e9]]
        rows += [[f"{phase}, seconds", round(seconds)] for phase, seconds in report.seconds.items()]
        rows += [["train, predicted", round(sum(cost.predict(profile, job)))]]
        rows += [[f"{role}, peak MB", ", ".join(map(str, megabytes))] for role, megabytes in peaks.items()]
        print_table(["tokens", f"{report.tokens_read:,}"], rows)


if __name__ == "__main__":
    main()
