"""How well `recommend`, and each baseline, predicts a row's last item from all that came before it."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from raysgns.arrays import Array
from raysgns.evaluation.cosines import Scores, share
from raysgns.evaluation.next_items.baselines import Counts
from raysgns.evaluation.next_items.sequence_input import Rows
from raysgns.model.keys import Keys
from raysgns.model.recommending import scores_after
from raysgns.model.search.choice import Choice
from raysgns.model.vectors import KeyedVectors


def score_rankings(
    queries: KeyedVectors, candidates: KeyedVectors, tested: Iterable[Rows], counts: Counts, topn: int
) -> Scores:
    histories: list[list[int]] = []
    targets: list[int] = []  # -1 for one that neither the model nor the counts know
    for rows in tested:
        places, ends = counts.index.find(rows.items).tolist(), np.cumsum(rows.lengths).tolist()
        for start, end in itertools.pairwise([0, *ends]):
            if end - start >= 2:
                histories.append([place for place in places[start : end - 1] if place >= 0])
                targets.append(places[end - 1])
    known = [[place for place in history if place < len(candidates)] for history in histories]
    rankers = {
        "model": scores_after(queries, candidates, known),
        "popularity": itertools.repeat(counts.popularity()),
        "recent_popularity": itertools.repeat(counts.recent_popularity()),
        "co_occurrence": counts.co_occurrence(histories),
    }
    keys = Keys(counts.index.keys)
    return {
        "rankings": {name: _measure(keys, scores, histories, targets, topn) for name, scores in rankers.items()},
        "ranked": len(targets),
        "unknown_targets": sum(not 0 <= target < len(candidates) for target in targets),
        "repeated_targets": sum(map(list.__contains__, histories, targets)),
    }


def _measure(
    keys: Keys, ranker: Iterable[Array], histories: Sequence[Sequence[int]], targets: Sequence[int], topn: int
) -> Scores:
    choice, shown, found = Choice(keys), set[int](), []
    for scores, history, target in zip(ranker, histories, targets, strict=False):
        shown.update(best := choice.places(scores, topn, set(history)))
        found += [best.index(target) + 1] if target in best else []
    ranks = np.array(found, float)
    return {
        "hit_rate": share(len(ranks), len(targets)),
        "mrr": share((1 / ranks).sum(), len(targets)),
        "ndcg": share((1 / np.log2(ranks + 1)).sum(), len(targets)),
        "catalogue_coverage": share(len(shown), len(keys.array)),
    }
