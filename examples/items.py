"""From a log of clicks to recommendations, as docs/recommendations.md describes it. It needs raysgns[approximate].

python examples/items.py [--no-ray]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import raysgns

parser = argparse.ArgumentParser(description="Train on a log of clicks, check the model, update it and serve it.")
parser.add_argument("--no-ray", action="store_true", help="train in this process")
use_ray = False if parser.parse_args().no_ray else None  # None uses Ray only where there is a cluster

SHOPPERS = 3_000
CLICKS = 6
AISLES = range(1, 10)


def write_clicks(path: Path, day: int, items_an_aisle: int) -> None:
    """Made-up shoppers, who each stay in one aisle for a visit. Item 3007 is number 7 in aisle 3."""
    random = np.random.default_rng(day)
    shares = 1 / np.arange(5, items_an_aisle + 5)
    items = 1_000 * random.choice(AISLES, (SHOPPERS, 1))
    items = items + random.choice(items_an_aisle, (SHOPPERS, CLICKS), p=shares / shares.sum())
    minutes = random.integers(23 * 60, size=(SHOPPERS, 1)) + np.arange(CLICKS)
    times = np.datetime64(f"2025-03-{day:02}T00:00:00") + 60 * minutes
    clicks = pa.table({"user": np.arange(SHOPPERS).repeat(CLICKS), "time": times.ravel(), "item": items.ravel()})
    pq.write_table(clicks.take(random.permutation(len(clicks))), path)  # a log needs no order


def show(title: str, scored: list[tuple[int, float]]) -> None:
    print(f"{title}:", *(item for item, _ in scored))


with tempfile.TemporaryDirectory() as folder:
    logs = Path(folder, "logs")
    logs.mkdir()
    stored = Path(folder, "model")
    items = [1_000 * aisle + number for aisle in AISLES for number in range(45)] + [3999]
    catalogue = pa.table({"item": items, "aisle": [item // 1_000 for item in items]})

    # 1. Train on the events as they are stored. The catalogue describes items that nobody has clicked yet.
    write_clicks(logs / "monday.parquet", day=3, items_an_aisle=40)
    events = {"column": "item", "group_by": "user", "order_by": "time", "session_gap": "30m"}
    model = raysgns.train(logs, stored, config="items", half_life="7d", features=catalogue, use_ray=use_ray, **events)

    # 2. See whether it beats counting, on a day that it has not seen.
    write_clicks(logs / "tuesday.parquet", day=4, items_an_aisle=45)
    scores = raysgns.evaluate(model, sequences=logs, split_time="2025-03-04")["sequences"]
    for name, figures in scores["rankings"].items():
        shown = (f"{figures[figure]:.3f}" for figure in ("hit_rate", "ndcg", "catalogue_coverage"))
        print(f"Hit rate, NDCG and coverage of {name}:", *shown)

    # 3. Every night, add what is new.
    model = raysgns.refresh(stored, logs, use_ray=use_ray)

    # 4. Answer a request. serve.py does so over HTTP.
    basket = [7001, 7013, 7020]
    show("After 3007", model.recommend([3007], topn=5))
    show("After the new 5042", model.recommend([5042], topn=5))
    show("For a basket", model.recommend(basket, topn=5))
    show("Less obvious", model.recommend(basket, topn=5, popularity=0))
    show("To buy again", model.recommend({7013: 6, 7020: 1}, topn=5, repeats=True))
    show("In stock", model.recommend([3007], topn=2, allow=[1000, 3020, 3999]))  # nobody has clicked on 3999

    # 5. Or write every shopper's list, for a newsletter.
    lists = Path(folder, "lists.parquet")
    command = ["raysgns", "recommend", stored, "--histories", logs, "-o", lists, "--topn", "5"]
    subprocess.run([sys.executable, "-m", *command, *["--no-ray"] * (use_ray is False)], check=True)
    print("For shopper 0:", *pq.read_table(lists)["items"][0].as_py())

    # 6. Or serve from a vector index. A history is one vector, and its inner products are the model's scores.
    candidates = model.table("candidates")
    index = faiss.IndexIDMap(faiss.IndexFlatIP(candidates.vector_size))
    index.add_with_ids(candidates.vectors, np.array(candidates.index_to_key))
    (products,), (found,) = index.search(model.infer([basket]), 5 + len(basket))
    show("From the index", [pair for pair in zip(found, products, strict=True) if pair[0] not in basket][:5])
