"""How well document vectors keep labelled documents apart."""

import numpy as np

from raysgns.arrays import Array
from raysgns.errors import InputError
from raysgns.evaluation.figures import Scores, coverage
from raysgns.evaluation.labels import Labels
from raysgns.evaluation.spaces import unit
from raysgns.model.search.index import ExactIndex

# Finding neighbours takes time in the square of the documents, so a larger set is sampled.
_MOST_DOCUMENTS = 20_000
_MOST_LABELS = 1_000
_K_MEANS_STARTS = 5


def score_documents(vectors: Array, labels: Labels) -> Scores:
    from sklearn import cluster, metrics  # slow to import

    rows = np.flatnonzero(labels.by_document >= 0)
    if len(rows) > _MOST_DOCUMENTS:
        rows = np.sort(np.random.default_rng(0).choice(rows, _MOST_DOCUMENTS, replace=False))
    distinct, truth = np.unique(labels.by_document[rows], return_inverse=True)
    if len(rows) < 4:
        raise InputError(
            f"Only {len(rows)} of the model's documents are among the {labels.rows:,} rows of labels with a label, "
            "and scores need 4. Check that the ids are those that the model was trained with."
        )
    if not 2 <= len(distinct) <= _MOST_LABELS:
        raise InputError(
            f"Scores need from 2 to {_MOST_LABELS:,} different labels, and the documents have {len(distinct):,}. "
            "Set label_column to a column of categories."
        )
    points = unit(vectors[rows])
    clusterings = [
        cluster.KMeans(len(distinct), random_state=seed).fit_predict(points) for seed in range(_K_MEANS_STARTS)
    ]
    # Of three different labels, the nearest document's wins.
    nearest, second, third = truth[ExactIndex(points).neighbours(np.arange(len(points)), 3).T]
    guesses = np.where(second == third, second, nearest)
    return {
        "nmi": float(np.mean([metrics.normalized_mutual_info_score(truth, found) for found in clusterings])),
        "ari": float(np.mean([metrics.adjusted_rand_score(truth, found) for found in clusterings])),
        "knn_accuracy": float(np.mean(guesses == truth)),
        "knn_f1": float(metrics.f1_score(truth, guesses, average="macro")),
        "labels": len(distinct),
        "scored": len(rows),
    } | coverage(labels.matched, labels.rows)
