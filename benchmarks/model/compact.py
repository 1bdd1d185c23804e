"""The size of a model's exports, and the scores of what raysgns or gensim loads from them."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gensim.models.fasttext import load_facebook_vectors
from scipy.stats import spearmanr

import raysgns
from benchmarks.output import print_table


def spearman(vectors: Any, path: Path) -> float:
    """Over all the pairs whose words have vectors, also by subwords. A line is two words and a rating."""
    cosines = []
    ratings = []
    for first, second, rating in map(str.split, path.read_text("utf-8").lower().splitlines()):
        try:
            cosines.append(vectors.similarity(first, second))
        except KeyError:
            continue
        ratings.append(float(rating))
    return float(spearmanr(cosines, ratings).statistic)


def rows(arguments: argparse.Namespace, scratch: Path) -> Iterator[list[str]]:
    model = raysgns.load(arguments.model)
    has_subwords = bool(model.config.max_n)
    exports: list[dict[str, Any]] = [{"dtype": dtype} for dtype in ("float32", "float16", "int8")]
    exports += [{"dtype": "int8", "limit": limit} for limit in arguments.limits]
    exports += [{"format": "fasttext"}] * has_subwords
    for choices in exports:
        path = scratch / ("out.bin" if "format" in choices else "out.parquet")
        model.export(path, subwords=has_subwords, **choices)
        vectors = load_facebook_vectors(str(path)) if "format" in choices else raysgns.load_word2vec_format(path)
        scores = [spearman(vectors, arguments.pairs)]
        if arguments.analogies and "format" not in choices:
            scored = raysgns.evaluate(vectors, analogies=arguments.analogies, restrict_vocab=30_000)
            scores.append(scored["analogies"][0]["3cosadd"])
        name = ", ".join(f"{option} {value}" for option, value in choices.items())
        yield [name, f"{path.stat().st_size / 1e6:.1f}", *(f"{score:.4f}" for score in scores)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--pairs", type=Path, required=True)
    parser.add_argument("--analogies", type=Path)
    parser.add_argument("--limits", type=int, nargs="*", default=[])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        header = ["export", "MB", "pairs", *["analogy"] * bool(arguments.analogies)]
        print_table(header, rows(arguments, Path(scratch)))


if __name__ == "__main__":
    main()
