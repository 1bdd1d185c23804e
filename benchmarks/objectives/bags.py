"""CBOW against gensim's, and subwords against the fastText program: whole commands, scored by the same code."""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from gensim.models.fasttext import load_facebook_vectors
from scipy.stats import spearmanr

import raysgns
from benchmarks.harness import Scores, make_parser, remembered, run_measured, run_peer, run_raysgns, write_text
from benchmarks.output import print_table

CANDIDATES = 30_000
OPTIONS = {"cbow": {"objective": "cbow"}, "subwords": {"max_n": 6}, "phrases": {"phrases": 1}}

Lookup = Callable[[str], np.ndarray | None]


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def score_words(arguments: argparse.Namespace, keys: list[str], lookup: Lookup) -> Scores:
    """A test is left out only if a word has no vector, or an analogy's answer is not among the most frequent keys."""
    scores, places = {}, {key: place for place, key in enumerate(keys[:CANDIDATES])}
    for path in arguments.pairs:
        rows = [(lookup(a), lookup(b), float(x)) for a, b, x in map(str.split, path.read_text().lower().splitlines())]
        known = [(unit(a) @ unit(b), rating) for a, b, rating in rows if a is not None and b is not None]
        scores[path.stem] = float(spearmanr(*zip(*known, strict=True)).statistic)
    candidates = unit(np.array([lookup(key) for key in places]))
    lines = [line.split() for line in arguments.analogies.read_text().lower().splitlines()]
    vectors = {word: lookup(word) for word in {word for line in lines for word in line}}
    asked = [q for q in lines if len(q) == 4 and q[3] in places and all(vectors[word] is not None for word in q)]
    right = 0
    for start in range(0, len(asked), 500):
        questions = asked[start : start + 500]
        a, b, c = (unit(np.array([vectors[question[i]] for question in questions])) for i in range(3))
        cosines = (b - a + c) @ candidates.T
        for row, question in zip(cosines, questions, strict=True):
            row[[places[word] for word in question[:3] if word in places]] = -np.inf
            right += row.argmax() == places[question[3]]
    return scores | {"analogy": float(right / len(asked))}


def ours(arguments: argparse.Namespace, folder: Path, **options: object) -> Scores:
    usage = run_raysgns("train", arguments.corpus, "-o", folder / "model", use_ray=False, **options)
    vectors = raysgns.load(folder / "model").wv

    def lookup(word: str) -> np.ndarray | None:
        try:
            return vectors[word]
        except KeyError:
            return None

    return {"seconds": usage.seconds, "MB": usage.megabytes} | score_words(arguments, vectors.index_to_key, lookup)


def gensim_cbow(arguments: argparse.Namespace, folder: Path, rate: float) -> Scores:
    text = write_text(arguments.corpus, folder / "text.txt")
    usage, _ = run_peer("gensim", text, folder / "peer", threads=arguments.threads, alpha=rate, sg=0)
    keys = json.loads((folder / "peer.json").read_text())
    vectors = dict(zip(keys, np.load(folder / "peer.npy"), strict=True))
    return {"seconds": usage.seconds, "MB": usage.megabytes} | score_words(arguments, keys, vectors.get)


def fasttext(arguments: argparse.Namespace, folder: Path, rate: float) -> Scores:
    """With raysgns's subsampling, which is gensim's. The other flags have the same defaults."""
    flags = ["-thread", arguments.threads, "-lr", rate, "-t", arguments.sample, "-verbose", 0]
    text = write_text(arguments.corpus, folder / "text.txt")
    usage = run_measured("fasttext", "skipgram", "-input", text, "-output", folder / "peer", *flags)
    vectors = load_facebook_vectors(str(folder / "peer.bin"))
    return {"seconds": usage.seconds, "MB": usage.megabytes} | score_words(
        arguments, vectors.index_to_key, vectors.get_vector
    )


def main() -> None:
    parser = make_parser(__doc__, scored=False)
    parser.add_argument("part", choices=list(OPTIONS), help="phrases have no peer here: see driver/phrases.py")
    parser.add_argument("--pairs", type=Path, nargs="+", required=True, help="files of word, word and rating")
    parser.add_argument("--analogies", type=Path, required=True)
    parser.add_argument("--rates", type=float, nargs="*", default=[0.05], help="the peer's")
    parser.add_argument("--workers", type=int, nargs="*", default=[1])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--sample", type=float, default=1e-3)
    arguments = parser.parse_args()
    peer, options = {"cbow": gensim_cbow, "subwords": fasttext}.get(arguments.part), OPTIONS[arguments.part]

    def measure(trainer: Callable[..., Scores], **settings: object) -> Scores:
        with tempfile.TemporaryDirectory() as folder:
            name = [arguments.corpus.name, trainer.__name__, arguments.sample, settings]
            return remembered(arguments.results, name, lambda: trainer(arguments, Path(folder), **settings))

    rows = {f"{peer.__name__} at {rate}": measure(peer, rate=rate) for rate in arguments.rates if peer}
    for workers in arguments.workers:
        machines = {"num_workers": workers, "threads": arguments.threads if workers == 1 else 1}
        runs = [measure(ours, seed=seed + 1, **machines, **options) for seed in range(arguments.seeds)]
        rows[f"raysgns on {workers} worker(s)"] = {name: np.mean([run[name] for run in runs]) for name in runs[0]}
    names = list(next(iter(rows.values())))
    print_table(
        ["trainer", *names], ([trainer, *(f"{row[name]:.4g}" for name in names)] for trainer, row in rows.items())
    )


if __name__ == "__main__":
    main()
