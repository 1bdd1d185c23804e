"""Other trainers, each in a process of its own. It saves keys and vectors, and prints the seconds of training alone."""

import json
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

Trained = tuple[list[Any], np.ndarray, float]


def word2vec_updates(days: Iterable[str], threads: int, alpha: float = 0.05, **options: Any) -> Iterator[Trained]:
    """gensim's skip-gram, or with sg=0 its CBOW, after each file. It reads `corpus_file`, its fastest input."""
    from gensim.models import Word2Vec

    model, seconds = Word2Vec(**{"sg": 1} | options, alpha=alpha, workers=threads), 0.0
    for day, path in enumerate(days):
        model.build_vocab(corpus_file=path, update=day > 0)
        started = time.perf_counter()
        model.train(corpus_file=path, total_words=model.corpus_total_words, epochs=model.epochs)
        seconds += time.perf_counter() - started
        yield model.wv.index_to_key, model.wv.vectors, seconds


def word2vec(days: str | list[str], output: Path, **options: Any) -> Trained:
    return deque(word2vec_updates([days] if isinstance(days, str) else days, **options), maxlen=1).pop()


def doc2vec(path: str, output: Path, threads: int, **options: Any) -> Trained:
    """From lists in memory, so that the time of training alone includes no parsing."""
    from gensim.models.doc2vec import Doc2Vec, TaggedLineDocument

    documents = list(TaggedLineDocument(path))
    model = Doc2Vec(dm=0, dbow_words=1, workers=threads, **options)
    model.build_vocab(documents)
    started = time.perf_counter()
    model.train(documents, total_examples=model.corpus_count, epochs=model.epochs)
    return list(range(len(documents))), model.dv.vectors, time.perf_counter() - started


def fasttext(
    path: str, output: Path, threads: int, alpha: float, vector_size: int, negative: int, epochs: int
) -> Trained:
    """The fasttext program without subwords. Training is timed from its first line of progress to its last."""
    flags = {"dim": vector_size, "neg": negative, "epoch": epochs, "thread": threads, "maxn": 0, "t": 1e-3, "lr": alpha}
    command = ["fasttext", "skipgram", "-input", path, "-output", str(output)]
    command += [text for name, value in flags.items() for text in (f"-{name}", str(value))]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        times = [time.perf_counter() for line in process.stderr or () if line.startswith("Progress")]
    rows = [line.split() for line in output.with_suffix(".vec").read_text("utf-8").splitlines()[1:]]
    return [row[0] for row in rows], np.array([row[1:] for row in rows], np.float32), times[-1] - times[0]


def pword2vec(
    path: str, output: Path, threads: int, alpha: float, vector_size: int, negative: int, epochs: int, program: str
) -> Trained:
    """Intel's pWord2Vec, with a window's words as one batch. Training is timed as fastText's is."""
    flags = {"size": vector_size, "negative": negative, "iter": epochs, "threads": threads, "alpha": alpha}
    flags |= {"window": 5, "batch-size": 11, "sample": 1e-3, "min-count": 5, "binary": 1}
    command = [program, "-train", path, "-output", str(output)]
    command += [text for name, value in flags.items() for text in (f"-{name}", str(value))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        times = [time.perf_counter() for line in process.stdout or () if line.startswith("Alpha")]
    with output.open("rb") as file:
        keys, vectors = [], np.empty(tuple(map(int, file.readline().split())), np.float32)
        for vector in vectors:
            keys.append(b"".join(iter(lambda: file.read(1), b" ")).strip().decode(errors="replace"))
            file.readinto(vector)
    return keys, vectors, times[-1] - times[0]


def main() -> None:
    corpus, output, options = json.loads(sys.argv[2])
    trainer = {"gensim": word2vec, "doc2vec": doc2vec, "fastText": fasttext, "pWord2Vec": pword2vec}[sys.argv[1]]
    keys, vectors, seconds = trainer(corpus, Path(output), **options)
    Path(output).with_suffix(".json").write_text(json.dumps(keys))
    np.save(Path(output).with_suffix(".npy"), vectors)
    print(seconds)


if __name__ == "__main__":
    main()
