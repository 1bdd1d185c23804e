"""Planted data with a known answer, and short ways to run the product."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import raysgns

TOPICS, WORDS_A_TOPIC = 6, 30
QUICK = {"use_ray": False, "threads": 1, "vector_size": 16, "min_count": 1, "sample": 0, "epochs": 2}


class Crash(BaseException):
    """Ends a run as a kill would: no checkpoint is written for it."""


def topic_table(rows=600, length=30, seed=0, first_id=0):
    """Each row draws Zipf-like from one topic's words, which are named t<topic>w<number>."""
    random = np.random.default_rng(seed)
    labels = random.integers(TOPICS, size=rows)
    shares = 1 / np.arange(3, WORDS_A_TOPIC + 3)
    words = random.choice(WORDS_A_TOPIC, (rows, length), p=shares / shares.sum())
    texts = [" ".join(f"t{label}w{word}" for word in row) for label, row in zip(labels, words, strict=True)]
    return pa.table({"id": [f"doc-{first_id + i}" for i in range(rows)], "label": labels, "text": texts})


def aisle_sessions(rows=2_000, seed=0):
    """Each shopper takes a few items of one aisle, Zipf-like. Item 307 is the eighth most popular in aisle 3."""
    random, shares = np.random.default_rng(seed), 1 / np.arange(2, 22)
    sizes, aisles = random.integers(2, 7, rows), random.integers(1, 7, rows)
    return [
        (100 * aisle + random.choice(20, size, replace=False, p=shares / shares.sum())).tolist()
        for size, aisle in zip(sizes, aisles, strict=True)
    ]


def topic_precision(vectors):
    """The share of words whose nearest neighbour is of their own topic. Chance is one in TOPICS."""
    unit = vectors.vectors / np.linalg.norm(vectors.vectors, axis=1, keepdims=True)
    nearest = (unit @ unit.T - 2 * np.eye(len(unit))).argmax(axis=1)
    topics = np.array([key.partition("w")[0] for key in vectors.index_to_key])
    return float((topics[nearest] == topics).mean())


def write_parquet(path, content, **options):
    """`content` is a table, a dict of columns, or the values of a column named text."""
    table = (
        content
        if isinstance(content, pa.Table)
        else pa.table(content if isinstance(content, dict) else {"text": content})
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)
    return path


def train(data, output=None, **options):
    """A small, repeatable run in this process."""
    return raysgns.train(data, output, **(QUICK | options))


def update(model, data, output=None, **options):
    return raysgns.update(model, data, output, **({"use_ray": False, "threads": 1} | options))


def counts(model):
    return dict(zip(model.wv.index_to_key, model.wv.counts.tolist(), strict=True))


def fingerprint(model):
    """Equal for two models only if their keys, counts and vectors are the same, bit for bit."""
    names = ["words", "context"] + ["documents"] * (model.config.objective == "spherical")
    return [(table.index_to_key, table.counts.tolist(), table.vectors.tobytes()) for table in map(model.table, names)]


def command(*arguments):
    return [sys.executable, "-m", "raysgns", *map(str, arguments)]


def run_cli(*arguments, **options):
    """Runs the program in a process of its own."""
    return subprocess.run(command(*arguments), capture_output=True, text=True, check=False, timeout=300, **options)
