"""Planted event logs, and a plain way to group them."""

import datetime
import itertools

import numpy as np
import pyarrow as pa

from raysgns.data.events.grouping import Sequences
from raysgns.data.inputs import as_paths
from raysgns.data.memory import read_memory
from raysgns.data.opening import open_paths
from raysgns.data.splits import stream
from raysgns.options.config import Config
from tests.support import TOPICS, WORDS_A_TOPIC, write_parquet

EVENTS = {"group_by": "user", "order_by": "time", "column": "item"}
START = 1_700_000_000


def planted_log(users=120, seed=0, first_user=0):
    """Shuffled. A user keeps to one topic, for three visits of eight events, a day apart. No two times are equal."""
    random = np.random.default_rng(seed)
    user, visit, step = np.indices((users, 3, 8)).reshape(3, -1)
    user += first_user
    items = [
        f"t{topic}w{word}"
        for topic, word in zip(user % TOPICS, random.integers(WORDS_A_TOPIC, size=len(user)), strict=True)
    ]
    times = pa.array(START + 86_400 * visit + 60 * step, pa.timestamp("s", "UTC"))
    return pa.table({"user": user, "visit": visit, "time": times, "item": items}).take(random.permutation(len(user)))


def write_parts(folder, log, parts=3, prefix="part"):
    for part in range(parts):
        write_parquet(folder / f"{prefix}-{part}.parquet", log.take(np.arange(part, len(log), parts)))
    return folder


def plainly_grouped(log, gap=datetime.timedelta.max):
    """(user, items) for each sequence."""
    sequences = []
    events = sorted(log.to_pylist(), key=lambda event: (event["user"], event["time"]))
    for before, event in itertools.pairwise([None, *events]):
        if before is None or before["user"] != event["user"] or event["time"] - before["time"] > gap:
            sequences.append((event["user"], []))
        sequences[-1][1].append(event["item"])
    return sequences


def read_sequences(data, config):
    paths = as_paths(data)
    return Sequences(stream(open_paths(paths, config)) if paths else read_memory(data, config), config)


def grouped(data, **options):
    """(id, items) for each sequence, and what was counted."""
    sequences = read_sequences(data, Config(**EVENTS | options))
    rows = [(row["id"], row["items"]) for batch in sequences for row in batch.to_pylist()]
    return rows, sequences.tallies
