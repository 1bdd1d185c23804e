"""Scores a Parquet export with gensim and scikit-learn, and prints JSON. It uses none of raysgns's code.

python -m benchmarks.score --men PAIRS --analogies QUESTIONS words EXPORT
python -m benchmarks.score --labels CORPUS documents EXPORT
"""

import argparse
import json

import numpy as np
import pyarrow.parquet as pq
from gensim.models import KeyedVectors
from sklearn.cluster import KMeans
from sklearn.metrics import f1_score, normalized_mutual_info_score
from sklearn.neighbors import KNeighborsClassifier


def word_scores(vectors: KeyedVectors, men: str, analogies: str) -> dict[str, float]:
    _, spearman, _ = vectors.evaluate_word_pairs(men, delimiter=None, restrict_vocab=len(vectors))
    return {"men": spearman.statistic, "analogy": vectors.evaluate_word_analogies(analogies, restrict_vocab=30_000)[0]}


def document_scores(vectors: KeyedVectors, corpus: str) -> dict[str, float]:
    """The corpus has the columns id, label and split, whose values are train and test."""
    rows = pq.read_table(corpus, columns=["id", "label", "split"]).to_pydict()
    points, labels = np.array([vectors.get_vector(key, norm=True) for key in rows["id"]]), np.array(rows["label"])
    clusterings = (KMeans(len(set(labels)), n_init=1, random_state=start).fit(points).labels_ for start in range(5))
    known = np.array(rows["split"]) == "train"
    predicted = KNeighborsClassifier(n_neighbors=3).fit(points[known], labels[known]).predict(points[~known])
    return {
        "nmi": np.mean([normalized_mutual_info_score(labels, clusters) for clusters in clusterings]),
        "knn_f1": f1_score(labels[~known], predicted, average="macro"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--men", "--analogies", "--labels"):
        parser.add_argument(flag)
    parser.add_argument("kind", choices=["words", "documents"])
    parser.add_argument("export")
    arguments = parser.parse_args()
    export = pq.read_table(arguments.export)
    matrix = np.stack(export["vector"].to_numpy())
    vectors = KeyedVectors(matrix.shape[1])
    vectors.add_vectors(export["key"].to_pylist(), matrix)
    is_words = arguments.kind == "words"
    scores = (
        word_scores(vectors, arguments.men, arguments.analogies)
        if is_words
        else document_scores(vectors, arguments.labels)
    )
    print(json.dumps({name: float(value) for name, value in scores.items()}))


if __name__ == "__main__":
    main()
