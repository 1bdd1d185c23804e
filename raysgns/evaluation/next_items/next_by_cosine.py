"""How well the neighbours of a row's last item but one predict its last."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from raysgns.arrays import Array
from raysgns.evaluation.cosines import Scores, batches, coverage, share, unit, unit_blocks
from raysgns.evaluation.next_items.sequence_input import Rows
from raysgns.model.vectors import KeyedVectors

_ROWS_A_BATCH = 1_024


def score_by_cosine(items: KeyedVectors, tested: Iterable[Rows], topn: int) -> Scores:
    tallies: Counter[str] = Counter()
    sums = np.zeros((2, 2))  # hits and reciprocal ranks, by cosine and by popularity
    for rows in tested:
        asked, queries, targets = _last_steps(items, rows, tallies)
        for batch in batches(len(queries), _ROWS_A_BATCH):
            query, target = queries[batch], targets[batch]
            # Keys come most frequent first. The query is no candidate here either.
            by_vector = _ranks_by_cosine(items.vectors, unit(asked[batch]), query, target)
            ranks = np.array([by_vector, target + 1 - ((query >= 0) & (query < target))])
            sums += np.array([ranks <= topn, 1 / ranks]).sum(axis=2)
    covered = tallies["covered"]
    by_cosine, by_popularity = ({"hit_rate": share(hits, covered), "mrr": share(mrr, covered)} for hits, mrr in sums.T)
    skipped = {reason: tallies[reason] for reason in ("too_short", "unknown_item", "repeated_item")}
    return (
        by_cosine
        | {"popularity": by_popularity, "topn": topn, "skipped": skipped}
        | coverage(covered, tallies["total"])
    )


def _last_steps(items: KeyedVectors, rows: Rows, tallies: Counter[str]) -> tuple[Array, Array, Array]:
    """Of each row that can be scored: its query's vector, and the places in `items` of that query and its target.

    A query that was never trained may have a vector from its pieces. Its place is -1.
    """
    ends = np.cumsum(rows.lengths)[rows.lengths >= 2]
    queries, targets = (
        np.array([items.key_to_index.get(key, -1) for key in rows.items.take(ends - back).to_pylist()], np.int64)
        for back in (2, 1)
    )
    asked, known = np.empty((len(queries), items.vector_size), np.float32), queries >= 0
    asked[known] = items.vectors[queries[known]]
    asked[queries < 0], known[queries < 0] = items._vectors_of(rows.items.take(ends[queries < 0] - 2))
    known &= targets >= 0
    scored = known & (queries != targets)
    tallies.update(
        total=len(rows.lengths),
        covered=int(scored.sum()),
        too_short=len(rows.lengths) - len(ends),
        unknown_item=int((~known).sum()),
        repeated_item=int((known & ~scored).sum()),
    )
    return asked[scored], queries[scored], targets[scored]


def _ranks_by_cosine(vectors: Array, asked: Array, queries: Array, targets: Array) -> Array:
    """Each target's place among all items but the query. A tie counts against it, so equal vectors score badly."""
    # The allowance is for rounding, which differs between this sum and the matrix product.
    to_beat = (asked * unit(vectors[targets])).sum(axis=1, keepdims=True) - np.float32(1e-6)
    ranks = np.ones(len(queries), np.int64)
    for start, block in unit_blocks(vectors):
        ahead = asked @ block.T >= to_beat
        for rows in (queries - start, targets - start):
            here = np.flatnonzero((rows >= 0) & (rows < len(block)))
            ahead[here, rows[here]] = False
        ranks += np.count_nonzero(ahead, axis=1)
    return ranks
