"""Text vectors beside TF-IDF and model2vec, on a corpus with the columns label, split and text."""

import argparse
import json
import logging
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import model2vec_rs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC
from sklearn.utils.extmath import safe_sparse_dot

import raysgns
from benchmarks.harness import REPEATABLE, Scores, over_seeds, shown
from benchmarks.output import print_table

NEIGHBOURS = 10
QUERY_WORDS = 8
REPEATS = 3
SINGLE_CALLS = 300
# model2vec has hand-written code for just these parts. They cut other tokens than the model's own tokenizer would.
BERT = {
    "normalizer": {
        "type": "BertNormalizer",
        "clean_text": True,
        "handle_chinese_chars": True,
        "strip_accents": None,
        "lowercase": True,
    },
    "pre_tokenizer": {"type": "BertPreTokenizer"},
}
WORD_PIECE = {"type": "WordPiece", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100}

Embed = Callable[[list[str]], Any]


def shortened(texts: list[str]) -> list[str]:
    return [" ".join(text.split()[:QUERY_WORDS]) for text in texts]


def precision(queries: Any, labels: np.ndarray, known: Any, known_labels: np.ndarray) -> float:
    """The share of each query's nearest known texts that have its label."""
    hits = []
    for start in range(0, len(labels), 500):
        cosines = safe_sparse_dot(queries[start : start + 500], known.T, dense_output=True)
        nearest = np.argpartition(-cosines, NEIGHBOURS, axis=1)[:, :NEIGHBOURS]
        hits.append(known_labels[nearest] == labels[start : start + 500, None])
    return float(np.concatenate(hits).mean())


def scores_of(embed: Embed, train: pa.Table, test: pa.Table) -> Scores:
    known = normalize(embed(train["text"].to_pylist()))
    whole = normalize(embed(test["text"].to_pylist()))
    short = normalize(embed(shortened(test["text"].to_pylist())))
    known_labels = np.array(train["label"].to_pylist())
    labels = np.array(test["label"].to_pylist())
    return {
        "whole": precision(whole, labels, known, known_labels),
        "short": precision(short, labels, known, known_labels),
        "accuracy": LinearSVC().fit(known, known_labels).score(whole, labels),
    }


def trained(models: Path, train: pa.Table, objective: str, seed: int) -> raysgns.Model:
    folder = models / f"{objective}-{seed}"
    if folder.exists():
        return raysgns.load(folder)
    return raysgns.train(train, folder, column="text", objective=objective, seed=seed, **REPEATABLE)


def plain_mean(model: raysgns.Model) -> Embed:
    counter = CountVectorizer(analyzer=str.split, vocabulary=model.wv.key_to_index, dtype=np.float32)
    return lambda texts: counter.transform(texts) @ model.wv.vectors


def quality(arguments: argparse.Namespace, models: Path, train: pa.Table, test: pa.Table) -> Iterator[list[str]]:
    def row(name: str, scores: Scores) -> list[str]:
        return [name, *shown(scores, "whole", "short", "accuracy")]

    def mean_scores(objective: str, embed_with: Callable[[raysgns.Model], Embed]) -> Scores:
        return over_seeds(
            arguments.seeds, lambda seed: scores_of(embed_with(trained(models, train, objective, seed)), train, test)
        )

    for name, options in (("TF-IDF", {}), ("TF-IDF without stop words", {"stop_words": "english"})):
        tf_idf = TfidfVectorizer(sublinear_tf=True, dtype=np.float32, **options).fit(train["text"].to_pylist())
        yield row(name, scores_of(tf_idf.transform, train, test))
    for objective in arguments.objectives:
        if objective == "sgns":
            yield row("sgns, a plain mean", mean_scores(objective, plain_mean))
        yield row(f"{objective}, infer", mean_scores(objective, lambda model: model.infer))


def texts_a_second(embed: Embed, batches: list[list[str]]) -> int:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        for batch in batches:
            embed(batch)
        times.append(time.perf_counter() - start)
    return int(round(sum(map(len, batches)) / min(times), -2))


def speed(model: raysgns.Model, texts: list[str], folder: Path) -> Iterator[list[object]]:
    """model2vec_rs is the engine that model2vec's `encode` hands its texts to."""
    model.export(folder, "model2vec")
    contenders = {"infer": model.infer, "model2vec": model2vec_rs.StaticModel.from_pretrained(folder).encode}
    tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer | BERT | {"model": tokenizer["model"] | WORD_PIECE}))
    contenders["model2vec with BERT's tokenizer"] = model2vec_rs.StaticModel.from_pretrained(folder).encode
    queries = shortened(texts)
    loads = ([texts], [queries * 5], [[query] for query in queries[:SINGLE_CALLS]])
    for name, embed in contenders.items():
        yield [name, *(texts_a_second(embed, batches) for batches in loads)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--models", type=Path, help="a folder to keep the trained models in")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--objectives", nargs="+", default=["sgns", "cbow", "spherical"])
    parser.add_argument("--parts", nargs="+", default=["quality", "speed"])
    arguments = parser.parse_args()
    logging.getLogger("raysgns").setLevel(logging.ERROR)
    table = pq.read_table(arguments.corpus)
    train, test = (table.filter(pc.equal(table["split"], split)) for split in ("train", "test"))
    with tempfile.TemporaryDirectory() as scratch:
        models = arguments.models or Path(scratch)
        if "quality" in arguments.parts:
            header = ["vectors", "precision, whole text", f"precision, first {QUERY_WORDS} words", "accuracy"]
            print_table(header, quality(arguments, models, train, test))
        if "speed" in arguments.parts:
            header = ["texts a second", "whole texts", f"first {QUERY_WORDS} words", "those, one to a call"]
            print_table(
                header, speed(trained(models, train, "sgns", 1), test["text"].to_pylist(), Path(scratch, "out"))
            )


if __name__ == "__main__":
    main()
