"""Spherical document vectors on a corpus with the columns id, label, split and text."""

import argparse
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import raysgns
from benchmarks import harness
from benchmarks.harness import REPEATABLE, Scores, over_seeds, remembered, shown, trial
from benchmarks.output import print_table

SPHERICAL = {"objective": "spherical", "id_column": "id"}


def orders(arguments: argparse.Namespace, table: pa.Table) -> Iterator[list[object]]:
    for variant, data in (("", None), ("sorted by label", table.sort_by("label"))):
        for workers in (1, 8):
            options = SPHERICAL | {"num_workers": workers, "epochs": arguments.epochs}
            scores = over_seeds(arguments.seeds, lambda seed: trial(arguments, data, variant, seed=seed, **options))  # noqa: B023
            yield [variant or "as given", workers, *shown(scores, "nmi", "knn_f1")]


def inference(arguments: argparse.Namespace, table: pa.Table, seed: int) -> Scores:
    known, unseen = (table.filter(pc.equal(table["split"], split)) for split in ("train", "test"))
    model = raysgns.train(known, epochs=arguments.epochs, seed=seed, **SPHERICAL, **REPEATABLE)
    keys, vectors = (
        model.dv.index_to_key + unseen["id"].to_pylist(),
        np.concatenate([model.dv.vectors, model.infer(unseen)]),
    )
    sample = known[:3_000]
    nearest = (model.infer(sample) @ model.dv.vectors.T).argmax(axis=1)
    own = np.mean(
        [model.dv.index_to_key[row] == key for row, key in zip(nearest, sample["id"].to_pylist(), strict=True)]
    )
    return harness.score(arguments.scorer, "documents", keys, vectors) | {"own": float(own)}


def beside_doc2vec(arguments: argparse.Namespace, table: pa.Table, scratch: Path) -> Iterator[list[object]]:
    def ours(epochs: int) -> list[object]:
        usage = harness.run_raysgns("train", arguments.corpus, "-o", scratch / "model", epochs=epochs, **SPHERICAL)
        model = raysgns.load(scratch / "model")
        scores = shown(harness.score_model(arguments, model), "nmi", "knn_f1")
        return ["raysgns", epochs, f"{usage.seconds:.0f}", f"{model.report.seconds['train']:.0f}", *scores]

    peer_epochs = arguments.peer_epochs
    yield ours(10)
    text = harness.write_text(arguments.corpus, scratch / "corpus.txt")
    usage, seconds = harness.run_peer(
        "doc2vec", text, scratch / "peer", threads=os.cpu_count(), window=10, epochs=peer_epochs
    )
    scores = harness.score(arguments.scorer, "documents", table["id"].to_pylist(), np.load(scratch / "peer.npy"))
    yield ["Doc2Vec", peer_epochs, f"{usage.seconds:.0f}", f"{seconds:.0f}", *shown(scores, "nmi", "knn_f1")]
    yield ours(12)


def main() -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--peer-epochs", type=int, default=10)
    parser.add_argument("--parts", nargs="+", default=["orders", "inference", "doc2vec"])
    arguments = parser.parse_args()
    table = pq.read_table(arguments.corpus)
    if "orders" in arguments.parts:
        print_table(["rows", "workers", "NMI", "3-NN F1"], orders(arguments, table))
    if "inference" in arguments.parts:
        scores = over_seeds(
            arguments.seeds,
            lambda seed: remembered(
                arguments.results, ["inference", arguments.epochs, seed], lambda: inference(arguments, table, seed)
            ),
        )
        print_table(
            ["3-NN F1 of the inferred test split", "trained texts that find their own vector"],
            [shown(scores, "knn_f1", "own")],
        )
    if "doc2vec" in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            header = ["trainer", "epochs", "seconds in all", "training alone", "NMI", "3-NN F1"]
            print_table(header, beside_doc2vec(arguments, table, Path(scratch)))


if __name__ == "__main__":
    main()
