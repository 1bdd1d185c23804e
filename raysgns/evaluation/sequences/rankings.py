"""How well `recommend`, cosines and each baseline predict a row's last item from all that came before it."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from raysgns.arrays import Array
from raysgns.evaluation.figures import Scores, batches, coverage, share
from raysgns.evaluation.sequences.baselines import Counts
from raysgns.evaluation.sequences.reading import ItemLists
from raysgns.evaluation.spaces import unit
from raysgns.model.recommending import scores_after
from raysgns.model.search.index import best_places
from raysgns.model.vectors import KeyedVectors
from raysgns.model.version import ModelVersion

_ROWS_A_BATCH = 1_024


def score_rankings(model: ModelVersion, table: str, tested: Sequence[ItemLists], counts: Counts, topn: int) -> Scores:
    """The figures of `recommend` beside popularity's, and under "rankings" every ranker's. `table` is for cosines."""
    candidates = model.table("candidates")
    histories: list[list[int]] = []
    targets: list[int] = []  # -1 for one that neither the model nor the counts know
    for rows in tested:
        places = counts.index.find(rows.items).tolist()
        ends = np.cumsum(rows.lengths).tolist()
        for start, end in itertools.pairwise([0, *ends]):
            if end - start >= 2:
                histories.append([place for place in places[start : end - 1] if place >= 0])
                targets.append(places[end - 1])
    known = [[place for place in history if place < len(candidates)] for history in histories]
    rankers = {
        "model": scores_after(model.table("queries"), candidates, known),
        "cosine": _cosines(model.table(table), tested),
        "popularity": itertools.repeat(counts.popularity()),
        "recent_popularity": itertools.repeat(counts.recent_popularity()),
        "co_occurrence": counts.co_occurrence(histories),
    }
    rankings = {name: _measure(ranker, histories, targets, topn, len(counts.index)) for name, ranker in rankers.items()}
    total = sum(len(rows.lengths) for rows in tested)
    facts = {
        "popularity": rankings["popularity"],
        "rankings": rankings,
        "topn": topn,
        "ranked": len(targets),
        "skipped": {"too_short": total - len(targets)},
        "unknown_targets": sum(not 0 <= target < len(candidates) for target in targets),
        "repeated_targets": sum(map(list.__contains__, histories, targets)),
    }
    return rankings["model"] | facts | coverage(len(targets), total)


def _cosines(items: KeyedVectors, tested: Iterable[ItemLists]) -> Iterator[Array]:
    """Every item's cosine with the last of each history. After one that has no vector, the counts rank."""
    for rows in tested:
        lasts = rows.items.take(np.cumsum(rows.lengths)[rows.lengths >= 2] - 2)
        for batch in batches(len(lasts), _ROWS_A_BATCH):
            vectors, known = items.vectors_of(lasts[batch])
            for cosines, has_vector in zip(items.cosine_index.scores(unit(vectors)), known, strict=True):
                yield cosines if has_vector else items.counts


def _measure(
    ranker: Iterable[Array], histories: Sequence[Sequence[int]], targets: Sequence[int], topn: int, items: int
) -> Scores:
    shown: set[int] = set()
    found = []
    for scores, history, target in zip(ranker, histories, targets, strict=False):
        best = best_places(scores, topn, left_out=set(history))
        shown.update(best)
        if target in best:
            found.append(best.index(target) + 1)
    ranks = np.array(found, float)
    return {
        "hit_rate": share(len(ranks), len(targets)),
        "mrr": share((1 / ranks).sum(), len(targets)),
        "ndcg": share((1 / np.log2(ranks + 1)).sum(), len(targets)),
        "catalogue_coverage": share(len(shown), items),
    }
