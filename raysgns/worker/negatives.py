"""Negatives from among the rows that a block holds anyway. docs/algorithms.md has the reasons."""

import numpy as np

from raysgns.arrays import Array
from raysgns.vocab.unigram import spread

# A token stands in for at most this many times its share of the draws. Past that, one leg would get them in a heap.
_MOST_EXCESS = 8.0
# The share of the negatives that may come from the very document that they are used against.
_SAME_DOCUMENT = 0.02
# A draw from the unigram table costs a row's traffic, so it is used this many times.
USES = 3


class OwnNegatives:
    """Replaces draws from the unigram table by a shard's own tokens, and keeps their expectation.

    A key's *cover* is the share of its draws that are replaced. It is 0 for a key that the shard lacks.
    """

    def __init__(self, counts: Array, chances: Array) -> None:
        """Both are by the shard's ids: a key's tokens there, and its chance of being drawn from the table."""
        shares = counts / max(counts[1:].sum(), 1)
        self._covers = np.minimum(_MOST_EXCESS * shares / (chances + 1e-30), 1).astype(np.float32)
        self._covers[0] = 0
        self._weights = (self._covers * chances / np.maximum(counts, 1)).astype(np.float32)

    def replace(
        self, drawn: Array, ids: Array, counts: Array, lengths: Array, random: np.random.Generator
    ) -> tuple[Array, Array]:
        """Returns the places in `drawn` of the draws that stay, and the ids that replace the others.

        `drawn` are the ids of draws from the table. `ids` and `counts` are a leg's keys and their
        tokens, and `lengths` those of its documents. A draw that stays is listed once for each use.
        """
        same_document = np.square(lengths / lengths.sum()).sum()
        stays = random.random(len(drawn)) >= self._covers[drawn] * min(1, _SAME_DOCUMENT / same_document)
        shares = counts * self._weights[ids].astype(np.float64) + 1e-30
        own = spread(ids, shares, USES * int(np.count_nonzero(~stays)), random.random())
        return np.repeat(np.flatnonzero(stays), USES), own
