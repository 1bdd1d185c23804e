"""Item vectors from click sequences: train on Monday's sessions, add Tuesday's, recommend.

python examples/items.py [--no-ray]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import raysgns

parser = argparse.ArgumentParser(description="Train item vectors on click sequences, and update them a day later.")
parser.add_argument("--no-ray", action="store_true", help="train in this process")
use_ray = False if parser.parse_args().no_ray else None  # None uses Ray only where there is a cluster


def write_sessions(path: Path, items_an_aisle: int, seed: int) -> None:
    """Made-up shoppers, who each stay in one aisle. Item 3007 is number 7 in aisle 3."""
    random = np.random.default_rng(seed)
    aisles = random.integers(1, 10, size=(5_000, 1))
    clicks = 1_000 * aisles + random.integers(items_an_aisle, size=(len(aisles), 8))
    pq.write_table(pa.table({"clicks": clicks.tolist()}), path)


with tempfile.TemporaryDirectory() as folder:
    logs, stored = Path(folder, "logs"), Path(folder, "model")
    logs.mkdir()

    write_sessions(logs / "monday.parquet", items_an_aisle=40, seed=1)
    model = raysgns.train(logs, stored, column="clicks", vector_size=32, sample=0, use_ray=use_ray)
    print("Like 3007:", *(item for item, _ in model.wv.most_similar(3007, topn=5)))

    write_sessions(logs / "tuesday.parquet", items_an_aisle=45, seed=2)
    model = raysgns.update(stored, logs, use_ray=use_ray)  # reads only the new file
    print("Like the new 5042:", *(item for item, _ in model.wv.most_similar(5042, topn=5)))

    basket = [7001, 7013, 7020]
    print("For a basket:", *(item for item, _ in model.wv.most_similar(basket, topn=5)))
