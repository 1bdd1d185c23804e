"""From an unsorted log to a model: against pandas and gensim, and with ten times the events."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

import raysgns
from benchmarks import harness
from benchmarks.output import print_table

COLUMNS = {"group_by": "session", "order_by": "time", "column": "item"}
GENSIM_OPTIONS = ("vector_size", "window", "negative", "epochs", "min_count", "sample", "ns_exponent")

# A program of its own, so that it does not pay for importing raysgns.
PEER = """
import json, sys, time
import pandas as pd
from gensim.models import Word2Vec

log, output, options = json.loads(sys.argv[1])
started = time.perf_counter()
events = pd.read_parquet(log, columns=["session", "time", "item"])
sessions = events.sort_values("time").astype({"item": str}).groupby("session")["item"].agg(list).tolist()
print(time.perf_counter() - started)
Word2Vec(sessions, sg=1, **options).save(output)
"""


def multiplied(log: Path, times: int, folder: Path) -> Path:
    """Copies of the log with sessions of their own, shuffled, so that a session's events are in several files."""
    events, random = pq.read_table(log, columns=list(COLUMNS.values())), np.random.default_rng(0)
    folder.mkdir()
    for part in range(times):
        copies = (np.arange(len(events)) + part) % times
        sessions = pc.add(pc.multiply(events["session"], times), copies)
        shuffled = events.set_column(0, "session", sessions).take(random.permutation(len(events)))
        pq.write_table(shuffled, folder / f"{part}.parquet")
    return folder


def ours(log: Path, scratch: Path, arguments: argparse.Namespace, **options: int) -> list[object]:
    options |= {"config": arguments.config, "threads": arguments.threads, "use_ray": False}
    usage = harness.run_raysgns("train", log, "-o", scratch / "model", **COLUMNS, **options)
    report = raysgns.load(scratch / "model").report
    return ["raysgns", report.events_read, usage.seconds, report.seconds["read"], round(usage.megabytes)]


def peer(log: Path, scratch: Path, arguments: argparse.Namespace) -> list[object]:
    config = raysgns.load(scratch / "model").config
    options = {name: getattr(config, name) for name in GENSIM_OPTIONS} | {"workers": arguments.threads}
    usage = harness.run_measured(sys.executable, "-c", PEER, json.dumps([str(log), str(scratch / "peer"), options]))
    return [
        "pandas and gensim",
        pq.read_metadata(log).num_rows,
        usage.seconds,
        float(usage.output),
        round(usage.megabytes),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="a Parquet file with the columns session (integers), time and item")
    parser.add_argument("--config", type=Path, default=Path("configs/items.yaml"))
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        ours(arguments.log, scratch, arguments, epochs=1)  # fills the compile cache
        rows = [ours(arguments.log, scratch, arguments), peer(arguments.log, scratch, arguments)]
        rows.append(ours(multiplied(arguments.log, 10, scratch / "tenfold"), scratch, arguments))
    print_table(["trainer", "events", "seconds", "of which reading and grouping", "peak MB"], rows)


if __name__ == "__main__":
    main()
