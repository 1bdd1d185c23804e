"""Answering "a is to b as c is to what?" by 3CosAdd and 3CosMul (Levy and Goldberg 2014)."""

from collections.abc import Sequence

import numpy as np

from raysgns.arrays import Array
from raysgns.evaluation.cosines import Scores, batches, coverage, share, unit, unit_blocks
from raysgns.evaluation.words.analogy_file import Analogy
from raysgns.evaluation.words.spelling import Spellings

_METHODS = ("3cosadd", "3cosmul")
_EPSILON = np.float32(1e-6)  # gensim's
# Neighbouring questions share their words, so a batch needs few cosines. A tile's scores stay in the cache.
_QUESTIONS_A_BATCH, _QUESTIONS_A_TILE = 2_048, 32


def score_analogies(vectors: Array, spellings: Spellings, analogies: Sequence[Analogy]) -> Scores:
    rows, known = spellings.rows([analogy.words for analogy in analogies])
    can_be_right = rows[:, 3] < len(vectors)  # only keys are given as answers
    rows, known[known.copy()] = rows[can_be_right], can_be_right
    right = np.zeros((len(_METHODS), len(analogies)), bool)
    for batch in batches(len(rows), _QUESTIONS_A_BATCH):
        answers = _answer(vectors, spellings, rows[batch, :3])
        right[:, np.flatnonzero(known)[batch]] = answers == rows[batch, 3]

    def summary(chosen: Array) -> Scores:
        covered = int(known[chosen].sum())
        accuracies = {method: share(hits[chosen].sum(), covered) for method, hits in zip(_METHODS, right, strict=True)}
        return accuracies | coverage(covered, int(chosen.sum()))

    sections = np.array([analogy.section for analogy in analogies])
    names = dict.fromkeys(analogy.section for analogy in analogies if analogy.section)
    return summary(np.ones(len(known), bool)) | {"sections": {name: summary(sections == name) for name in names}}


def _answer(vectors: Array, spellings: Spellings, questions: Array) -> Array:
    """Each method's best row for each (a, b, c), other than a spelling of those three; -1 if there is none."""
    words, places = np.unique(questions, return_inverse=True)
    places, asked = places.reshape(questions.shape), unit(spellings.take(vectors, words))
    best = np.full((len(_METHODS), len(questions)), -np.inf, np.float32)
    answers = np.full(best.shape, -1)
    for start, block in unit_blocks(vectors):
        candidates = spellings.representatives[start : start + len(block)]
        # 3CosMul needs similarities that are not negative, and the shift leaves 3CosAdd's order as it is.
        near = (1 + asked @ block.T) / 2
        near[words[:, None] == candidates] = np.nan  # spreads to every score that it is part of
        for tile in batches(len(questions), _QUESTIONS_A_TILE):
            a, b, c = near[places[tile].T]
            for method, scores in enumerate((b + c - a, b * c / (a + _EPSILON))):
                np.putmask(scores, np.isnan(scores), -np.inf)
                winners = scores.argmax(axis=1)
                highest = scores[np.arange(len(scores)), winners]
                better = highest > best[method, tile]
                best[method, tile][better] = highest[better]
                answers[method, tile][better] = candidates[winners[better]]
    return answers
