"""How well the neighbours of a row's last item but one predict its last."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from raysgns.arrays import Array
from raysgns.config import Config
from raysgns.corpus.columns import INTEGER, STRING
from raysgns.corpus.source import MemorySource, common_type
from raysgns.errors import InputError
from raysgns.evaluation.cosines import Scores, batches, coverage, share, unit, unit_blocks
from raysgns.model.vectors import KeyedVectors

if TYPE_CHECKING:
    from raysgns.corpus.phrases import Joiner

_ROWS_A_BATCH = 1_024


def score_sequences(
    items: KeyedVectors,
    pieces: Iterable[MemorySource],
    config: Config,
    joiner: "Joiner",
    topn: int,
    only_held_out: bool,
) -> Scores:
    tallies: Counter[str] = Counter()
    sums = np.zeros((2, 2))  # hits and reciprocal ranks, by cosine and by popularity
    for piece in pieces:
        asked, queries, targets = _last_steps(items, piece, config, joiner, only_held_out, tallies)
        for batch in batches(len(queries), _ROWS_A_BATCH):
            query, target = queries[batch], targets[batch]
            # Keys come most frequent first. The query is no candidate here either.
            by_vector = _ranks_by_cosine(items.vectors, unit(asked[batch]), query, target)
            ranks = np.array([by_vector, target + 1 - ((query >= 0) & (query < target))])
            sums += np.array([ranks <= topn, 1 / ranks]).sum(axis=2)
    if not tallies["total"]:
        raise InputError(f"There is no {'held-out ' * only_held_out}row of sequences to score.")
    covered = tallies["covered"]
    by_cosine, by_popularity = ({"hit_rate": share(hits, covered), "mrr": share(mrr, covered)} for hits, mrr in sums.T)
    skipped = {reason: tallies[reason] for reason in ("too_short", "unknown_item", "repeated_item")}
    return (
        by_cosine
        | {"popularity": by_popularity, "topn": topn, "skipped": skipped}
        | coverage(covered, tallies["total"])
    )


def _last_steps(
    items: KeyedVectors,
    piece: MemorySource,
    config: Config,
    joiner: "Joiner",
    only_held_out: bool,
    tallies: Counter[str],
) -> tuple[Array, Array, Array]:
    """Of each row that can be scored: its query's vector, and the places in `items` of that query and its target.

    A query that was never trained may have a vector from its pieces. Its place is -1.
    """
    # These import Numba, which `import raysgns` must not wait for.
    from raysgns.corpus.holdout import held_out_rows
    from raysgns.corpus.tokenize import tokenize

    key_type = INTEGER if isinstance(next(iter(items.index_to_key), ""), int) else STRING
    common_type([piece], "key_type", key_type, "key")
    tokens = joiner.join(tokenize(piece.chunk.texts, config.tokenizer, key_type, piece.name))
    wanted = np.ones(len(tokens.lengths), bool)
    if only_held_out:
        wanted = held_out_rows(tokens, config.holdout)
    ends = np.cumsum(tokens.lengths)[wanted & (tokens.lengths >= 2)]
    queries, targets = (
        np.array([items.key_to_index.get(key, -1) for key in tokens.values.take(ends - back).to_pylist()], np.int64)
        for back in (2, 1)
    )
    asked, known = np.empty((len(queries), items.vector_size), np.float32), queries >= 0
    asked[known] = items.vectors[queries[known]]
    asked[queries < 0], known[queries < 0] = items._vectors_of(tokens.values.take(ends[queries < 0] - 2))
    known &= targets >= 0
    scored = known & (queries != targets)
    tallies.update(
        total=int(wanted.sum()),
        covered=int(scored.sum()),
        too_short=int(wanted.sum()) - len(ends),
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
