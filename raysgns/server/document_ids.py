"""Which documents have a row. A model of bags has no documents, and keeps its pieces here in the same way."""

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, empty, grown
from raysgns.kernels.hash_table import ABSENT
from raysgns.protocol.messages import DocumentTally, RowChanges
from raysgns.vocab.index import KeyIndex

_NEVER_READ = np.iinfo(np.int64).max


class DocumentIds:
    """Rows are numbered from 0 as ids come. One with a count of 0 has no vector."""

    def __init__(self, id_type: pa.DataType) -> None:
        self._index = KeyIndex(id_type)
        self._counts, self._removed = empty(np.int64), empty(bool)
        self._positions = empty(np.int64)  # of each one's first row of input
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
        positions = np.concatenate([tally.positions for tally in tallies])
        order = np.argsort(positions)
        rows = self._add(pa.concat_arrays([tally.ids for tally in tallies]).take(order))
        tokens = np.concatenate([tally.tokens for tally in tallies])[order]
        allowed = ~self._removed[rows]
        started = np.unique(rows[allowed & (self._counts[rows] == 0)])
        np.add.at(self._counts, rows[allowed], tokens[allowed])
        np.minimum.at(self._positions, rows, positions[order])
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
        columns = {"count": self._counts, "removed": self._removed, "position": self._positions}
        return pa.table({"key": self._index.keys} | {name: column[:size] for name, column in columns.items()})

    def load(self, state: pa.Table) -> None:
        rows = self._add(state["key"].cast(self._index.key_type).combine_chunks())
        self._counts[rows], self._removed[rows] = state["count"].to_numpy(), state["removed"].to_numpy()
        self._positions[rows] = state["position"].to_numpy()

    def _add(self, ids: pa.Array) -> Array:
        rows = self._index.add(ids)
        self._counts, self._removed = grown(self._counts, self.row_count), grown(self._removed, self.row_count)
        self._positions = grown(self._positions, self.row_count, _NEVER_READ)
        return rows
