"""How well `recommend`, cosines and each baseline predict a row's last item from all that came before it."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from raysgns.arrays import Array
from raysgns.evaluation.figures import Scores, batches, coverage, share
from raysgns.evaluation.sequences.baselines import Counts
from raysgns.evaluation.sequences.co_occurrence import CoOccurrence
from raysgns.evaluation.sequences.reading import ItemLists
from raysgns.evaluation.spaces import unit
from raysgns.model.keys import Filter
from raysgns.model.recommending.histories import History
from raysgns.model.recommending.recommender import Wishes
from raysgns.model.search.index import Ranked, best_places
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
    known = (History(np.array([place for place in one if place < len(candidates)], np.int64)) for one in histories)
    pairs = CoOccurrence(counts, histories)
    constants = pairs.best_constants(targets, topn)
    baselines = {
        "cosine": _cosines(model.table(table), tested),
        "popularity": itertools.repeat(counts.popularity()),
        "recent_popularity": itertools.repeat(counts.recent_popularity()),
        "co_occurrence": pairs.scores(constants),
    }
    lists = {"model": model.recommender.best(known, itertools.repeat(Filter()), Wishes(topn))}
    lists |= {name: _best(scores, histories, topn) for name, scores in baselines.items()}
    rankings = {name: _measure(ranked, targets, len(counts.index)) for name, ranked in lists.items()}
    total = sum(len(rows.lengths) for rows in tested)
    facts = {
        "popularity": rankings["popularity"],
        "rankings": rankings,
        "co_occurrence_constants": constants._asdict(),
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


def _best(scores: Iterable[Array], histories: Sequence[Sequence[int]], topn: int) -> Iterator[Ranked]:
    return (best_places(row, topn, left_out=history) for row, history in zip(scores, histories, strict=False))


def _measure(lists: Iterable[Ranked], targets: Sequence[int], items: int) -> Scores:
    shown: set[int] = set()
    found = []
    for ranked, target in zip(lists, targets, strict=True):
        best = ranked.places.tolist()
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
