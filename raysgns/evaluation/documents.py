"""How well document vectors keep labelled documents apart."""

import numpy as np

from raysgns.arrays import Array
from raysgns.errors import InputError
from raysgns.evaluation.clusters import adjusted_rand_index, contingency, k_means, normalized_mutual_information
from raysgns.evaluation.cosines import Scores, batches, coverage, unit
from raysgns.evaluation.labels import Labels

# Finding neighbours takes time in the square of the documents, so a larger set is sampled.
_MOST_DOCUMENTS = 20_000
_MOST_LABELS = 1_000
_K_MEANS_STARTS = 5
_QUERIES_A_BATCH = 256


def score_documents(vectors: Array, labels: Labels) -> Scores:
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
    tables = [contingency(truth, k_means(points, len(distinct), seed)) for seed in range(_K_MEANS_STARTS)]
    guesses = _neighbours_vote(points, truth)
    right = np.bincount(truth, guesses == truth)
    return {
        "nmi": float(np.mean([normalized_mutual_information(table) for table in tables])),
        "ari": float(np.mean([adjusted_rand_index(table) for table in tables])),
        "knn_accuracy": float(right.sum() / len(rows)),
        "knn_f1": float(np.mean(2 * right / (np.bincount(truth) + np.bincount(guesses, minlength=len(distinct))))),
        "labels": len(distinct),
        "scored": len(rows),
    } | coverage(labels.matched, labels.rows)


def _neighbours_vote(points: Array, truth: Array) -> Array:
    """The label of most of each point's three nearest others; of the nearest, if all three differ."""
    guesses = np.empty_like(truth)
    for batch in batches(len(points), _QUERIES_A_BATCH):
        cosines = points[batch] @ points.T
        taken, votes = np.arange(len(points))[batch], []
        for _ in range(3):
            cosines[np.arange(len(cosines)), taken] = -np.inf
            taken = cosines.argmax(axis=1)
            votes.append(truth[taken])
        guesses[batch] = np.where(votes[1] == votes[2], votes[1], votes[0])
    return guesses
