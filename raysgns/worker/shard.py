"""A shard: rows as int32 tokens in scratch files."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, empty
from raysgns.data.text.subwords import Bags
from raysgns.files.scratch import scratch_zeros
from raysgns.kernels.bags import Pieces
from raysgns.kernels.windows import Epoch, count_known, shuffle
from raysgns.threaded import ALONE, Threads
from raysgns.vocab.counter import count_tokens
from raysgns.worker.negatives import OwnNegatives

_TOKENS_A_PASS = 1 << 18


class Shard:
    """A token is 1 + its key's place in the lexicon, or 0 if the key has no row."""

    def __init__(
        self, tokens: Array, offsets: Array, rows: Array, keep: Array, chances: Array, threads: Threads = ALONE
    ) -> None:
        """The last three are by key: see keep_thresholds for `keep`. `chances` are of being drawn as a negative."""
        self.tokens = tokens
        self.offsets = offsets
        self._threads = threads
        self.rows = np.concatenate([np.zeros(1, np.int32), rows])
        self.keep = np.concatenate([np.zeros(1, np.uint32), keep])
        self.chances = np.concatenate([[0], chances], dtype=np.float32)
        self.coincidence = float(np.einsum("k,k", self.chances, self.chances, dtype=np.float64))
        self._order, self._ends = scratch_zeros(2 * (len(offsets) - 1), np.int64).reshape(2, -1)
        self._seed: int | None = None
        self.recency = empty(np.float32)  # by token, where events count less as they age
        self.bags: Bags | None = None  # by key
        self._pieces: Pieces | None = None

    def epoch(self, seed: int, window: int) -> Epoch:
        if seed != self._seed:
            shuffle(self.offsets, self._order, self._ends, seed)
            self._seed = seed
        return Epoch(
            self.tokens, self.offsets, self._order, self._ends, self.keep, window, seed, coincidence=self.coincidence
        )

    @cached_property
    def own_negatives(self) -> OwnNegatives:
        passes = [slice(start, start + _TOKENS_A_PASS) for start in range(0, len(self.tokens), _TOKENS_A_PASS)]
        counts = count_tokens(self.tokens.__getitem__, passes, len(self.rows), self._threads)
        return OwnNegatives(counts, self.chances)

    def ids_of(self, rows: Array) -> Array:
        """0 where the lexicon has no such row."""
        return self._id_by_row.take(rows, mode="clip")

    @cached_property
    def _id_by_row(self) -> Array:
        ids = np.zeros(self.rows.max() + 2, np.int32)
        self._threads.put(ids, self.rows[1:], np.arange(1, len(self.rows), dtype=np.int32))
        return ids

    def find_pieces(self, rows_of: Callable[[pa.Array], Array]) -> Pieces | None:
        """For once the catalogue has given the pieces their rows."""
        if self.bags and not self._pieces:
            offsets, coded = self.bags.offsets, pa.array(self.bags.ids).dictionary_encode()
            rows = rows_of(coded.dictionary)[coded.indices.to_numpy()]
            kept = np.concatenate([[0], np.cumsum(rows >= 0)])[offsets]
            self._pieces = Pieces(
                np.append(0, kept), rows[rows >= 0], np.append(1, 1 / (np.diff(offsets) + 1)).astype(np.float32)
            )
        return self._pieces

    def known_tokens(self) -> Array:
        """For each row, its tokens whose keys have rows."""
        counts = scratch_zeros(len(self.offsets) - 1, np.int64)
        rows = len(counts) * _TOKENS_A_PASS // max(len(self.tokens), 1) + 1
        self._threads.ranges(
            lambda at: count_known(self.tokens, self.offsets[at.start :], counts[at]), len(counts), rows
        )
        return counts
