"""How well cosines follow people's ratings of pairs."""

import numpy as np

from raysgns.arrays import Array
from raysgns.evaluation.figures import Scores, batches, coverage
from raysgns.evaluation.spaces import unit
from raysgns.evaluation.words.pair_file import RatedPairs
from raysgns.evaluation.words.spelling import Spellings

_PAIRS_A_BATCH = 4_096


def score_pairs(vectors: Array, spellings: Spellings, pairs: RatedPairs) -> Scores:
    rows, known = spellings.rows(pairs.words)
    cosines = np.empty(len(rows))
    for batch in batches(len(rows), _PAIRS_A_BATCH):
        first, second = (unit(spellings.take(vectors, side)) for side in rows[batch].T)
        cosines[batch] = (first * second).sum(axis=1)
    return {"spearman": spearman(cosines, np.array(pairs.ratings)[known])} | coverage(len(rows), len(known))


def spearman(first: Array, second: Array) -> float | None:
    """The correlation of ranks. There is none unless both sides vary."""
    from scipy.stats import spearmanr  # slow to import

    varies = min(len(np.unique(first)), len(np.unique(second))) > 1
    return float(spearmanr(first, second).statistic) if varies else None
