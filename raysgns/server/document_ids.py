"""Which documents have a row."""

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, empty, grown
from raysgns.kernels.hash_table import ABSENT
from raysgns.protocol.messages import DocumentTally, RowChanges
from raysgns.vocab.index import KeyIndex


class DocumentIds:
    """A document's row is its number in the order of first reading. One with a count of 0 has no vector."""

    def __init__(self, id_type: pa.DataType) -> None:
        self._index = KeyIndex(id_type)
        self._counts, self._removed = empty(np.int64), empty(bool)
        self._observed: list[DocumentTally] = []

    def __len__(self) -> int:
        return int(np.count_nonzero(self._counts))

    @property
    def row_count(self) -> int:
        return len(self._index)

    def observe(self, tally: DocumentTally) -> None:
        self._observed.append(tally)

    def admit(self) -> tuple[RowChanges, int, int]:
        tallies, self._observed = self._observed, []
        order = np.argsort(np.concatenate([tally.positions for tally in tallies]))
        rows = self._add(pa.concat_arrays([tally.ids for tally in tallies]).take(order))
        tokens = np.concatenate([tally.tokens for tally in tallies])[order]
        allowed = ~self._removed[rows]
        started = np.unique(rows[allowed & (self._counts[rows] == 0)])
        np.add.at(self._counts, rows[allowed], tokens[allowed])
        changes = RowChanges(started, self._index.hashes[started], empty(np.int32), self.row_count)
        return changes, int(allowed.sum()) - len(started), int((~allowed).sum())

    def rows(self, ids: pa.Array) -> Array:
        rows = self._index.find(ids)
        known = np.flatnonzero(rows != ABSENT)
        rows[known[self._counts[rows[known]] == 0]] = ABSENT
        return rows

    def remove(self, ids: pa.Array) -> RowChanges:
        rows = np.unique(self._add(ids))
        freed = rows[self._counts[rows] > 0]
        self._counts[rows], self._removed[rows] = 0, True
        return RowChanges(empty(np.int32), empty(np.uint64), freed, self.row_count)

    def restore(self, ids: pa.Array) -> int:
        rows = np.unique(self._index.find(ids))
        rows = rows[rows != ABSENT]
        restored = int(self._removed[rows].sum())
        self._removed[rows] = False
        return restored

    def state(self) -> pa.Table:
        size = self.row_count
        return pa.table({"key": self._index.keys, "count": self._counts[:size], "removed": self._removed[:size]})

    def load(self, state: pa.Table) -> None:
        rows = self._add(state["key"].cast(self._index.key_type).combine_chunks())
        self._counts[rows], self._removed[rows] = state["count"].to_numpy(), state["removed"].to_numpy()

    def _add(self, ids: pa.Array) -> Array:
        rows = self._index.add(ids)
        self._counts, self._removed = grown(self._counts, self.row_count), grown(self._removed, self.row_count)
        return rows
