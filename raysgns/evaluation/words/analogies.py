"""Answering "a is to b as c is to what?" by 3CosAdd and 3CosMul (Levy and Goldberg 2014)."""

from collections.abc import Iterator, Sequence

import numpy as np

from raysgns.arrays import Array
from raysgns.evaluation.figures import Scores, batches, coverage, share
from raysgns.evaluation.spaces import unit
from raysgns.evaluation.words.analogy_file import Analogy
from raysgns.evaluation.words.spelling import Spellings
from raysgns.model.search.index import ExactIndex

_METHODS = ("3cosadd", "3cosmul")
_EPSILON = np.float32(1e-6)  # gensim's
# Neighbouring questions share their words, so a batch needs few cosines. A tile's scores stay in the cache.
_QUESTIONS_A_BATCH = 2_048
_QUESTIONS_A_TILE = 32


def score_analogies(vectors: Array, spellings: Spellings, analogies: Sequence[Analogy]) -> Scores:
    rows, known = spellings.rows([analogy.words for analogy in analogies])
    can_be_right = rows[:, 3] < len(vectors)  # only keys are given as answers
    rows = rows[can_be_right]
    known[known.copy()] = can_be_right
    index = ExactIndex.of_cosines(vectors)
    right = np.zeros((len(_METHODS), len(analogies)), bool)
    for batch in batches(len(rows), _QUESTIONS_A_BATCH):
        answers = _answer(index, spellings, rows[batch, :3])
        right[:, np.flatnonzero(known)[batch]] = answers == rows[batch, 3]

    def summary(chosen: Array) -> Scores:
        covered = int(known[chosen].sum())
        accuracies = {method: share(hits[chosen].sum(), covered) for method, hits in zip(_METHODS, right, strict=True)}
        return accuracies | coverage(covered, int(chosen.sum()))

    sections = np.array([analogy.section for analogy in analogies])
    names = dict.fromkeys(analogy.section for analogy in analogies if analogy.section)
    return summary(np.ones(len(known), bool)) | {"sections": {name: summary(sections == name) for name in names}}


def _answer(index: ExactIndex, spellings: Spellings, questions: Array) -> Array:
    """Each method's best row for each (a, b, c), other than a spelling of those three; -1 if there is none."""
    words, places = np.unique(questions, return_inverse=True)
    places = places.reshape(questions.shape)

    def combine(rows: slice, cosines: Array) -> Iterator[tuple[slice, Array]]:
        # 3CosMul needs similarities that are not negative, and the shift leaves 3CosAdd's order as it is.
        near = (1 + cosines) / 2
        near[words[:, None] == spellings.representatives[rows]] = np.nan  # spreads to every score that it is part of
        for run in batches(len(questions), _QUESTIONS_A_TILE):
            a, b, c = near[places[run].T]
            for method, scores in enumerate((b + c - a, b * c / (a + _EPSILON))):
                first = method * len(questions) + run.start
                yield slice(first, first + len(scores)), scores

    asked = unit(spellings.take(index.vectors, words))
    best = index.best_combined(asked, len(_METHODS) * len(questions), combine).reshape(len(_METHODS), -1)
    return np.where(best < 0, -1, spellings.representatives[best])
