"""A worker's private copy of the rows that one block needs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from raysgns.arrays import Array
from raysgns.kernels.rows import Rows, copy_rows, subtract_rows
from raysgns.objectives.base import KEY_TABLES
from raysgns.protocol.actors import Server
from raysgns.protocol.client import Client
from raysgns.protocol.messages import Push, RowValues
from raysgns.protocol.placement import held_by


class _Share(NamedTuple):
    """One server's rows of one table."""

    numbers: Array  # on the server
    slots: Array  # in the copy
    pulled: RowValues


class BlockCopy:
    """Pulls rows[name][i] into slot private + i of tables[name]. The table of documents has no private slots."""

    def __init__(self, servers: Sequence[Client[Server]], rows: Mapping[str, Array], private: int, size: int) -> None:
        self._private = {name: private * (name in KEY_TABLES) for name in rows}
        held = [{name: held_by(rows[name], n, len(servers)) for name in rows} for n in range(len(servers))]
        pulls = [
            server.submit(Server.pull, {name: numbers for name, (_, numbers) in share.items()})
            for server, share in zip(servers, held, strict=True)
        ]
        self.tables = {name: Rows.allocate(self._private[name] + len(rows[name]), size) for name in rows}
        self._shares: list[dict[str, _Share]] = []
        self.bytes_moved = 0
        for pull, share in zip(pulls, held, strict=True):
            self._shares.append({})
            for name, pulled in pull.result().items():
                (places, numbers), table = share[name], self.tables[name]
                slots = places + self._private[name]
                copy_rows(pulled.vectors, np.arange(len(slots)), table.vectors, slots)
                table.sums[slots] = pulled.sums
                self._shares[-1][name] = _Share(numbers, slots, pulled)
                self._count(numbers, pulled)
        self._first_sums = {name: table.sums.copy() for name, table in self.tables.items()}

    def trained(self) -> tuple[dict[str, Rows], dict[str, Array]]:
        """The pulled rows as they are now, and what each has added to its sum."""
        rows = {name: Rows(*(array[self._private[name] :] for array in table)) for name, table in self.tables.items()}
        return rows, {name: rows[name].sums - first[self._private[name] :] for name, first in self._first_sums.items()}

    def pushes(self, as_changes: bool) -> list[dict[str, Push]]:
        """For each server, the changes to the rows that moved; or else the new values of all."""
        make = self._changes if as_changes else self._values
        pushes = [{name: make(self.tables[name], share) for name, share in shares.items()} for shares in self._shares]
        for push in (push for by_table in pushes for push in by_table.values()):
            self._count(*push)
        return pushes

    @staticmethod
    def _changes(table: Rows, share: _Share) -> Push:
        gains = table.sums[share.slots] - share.pulled.sums
        moved = np.flatnonzero(gains > 0)
        changes = np.empty((len(moved), share.pulled.vectors.shape[1]), np.float32)
        subtract_rows(table.vectors, share.slots, share.pulled.vectors, moved, changes)
        return Push(share.numbers[moved], RowValues(changes, gains[moved]))

    @staticmethod
    def _values(table: Rows, share: _Share) -> Push:
        vectors = np.empty(share.pulled.vectors.shape, np.float32)
        copy_rows(table.vectors, share.slots, vectors, np.arange(len(vectors)))
        return Push(share.numbers, RowValues(vectors, table.sums[share.slots]))

    def _count(self, numbers: Array, values: RowValues) -> None:
        self.bytes_moved += numbers.nbytes + values.vectors.nbytes + values.sums.nbytes
