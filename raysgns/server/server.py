"""A parameter server: its share of each table's rows, and their merge at the end of a round."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from raysgns.arrays import Array
from raysgns.kernels.rows import FROZEN, Rows
from raysgns.objectives import make_objective
from raysgns.objectives.base import KEY_TABLES, Tables
from raysgns.options.settings import Settings
from raysgns.protocol.actors import Server
from raysgns.protocol.client import Ref
from raysgns.protocol.messages import Push, RoundedRows, RowChanges, RowValues, Ticket
from raysgns.protocol.placement import private_slots, share_size
from raysgns.server.table import Table

# AdaGrad's sum for a published vector. At its first value, the first few windows would overwrite the vector.
_PUBLISHED_EXPERIENCE = 5_000.0


class RowServer(Server):
    def __init__(self, settings: Settings, number: int) -> None:
        self._place = (number, settings.num_servers)
        self._objective = make_objective(settings)
        self._stages = self._objective.stages()
        private = private_slots(settings.threads) if settings.trains_in_place else 0
        self._tables = {
            name: Table(name, self._objective, private * (name in KEY_TABLES)) for name in self._objective.tables
        }
        self._open_round, self._tickets = 0, set[Ticket]()

    def ping(self) -> None:
        pass

    def resize(self, row_counts: Mapping[str, int]) -> None:
        for name, count in row_counts.items():
            self._tables[name].resize(share_size(count, *self._place))

    def apply(self, tables: tuple[str, ...], changes: Sequence[Ref[RowChanges]]) -> None:
        for share in changes:
            change = share.fetch()
            for name in tables:
                self._tables[name].resize(change.row_count)
                self._tables[name].reset(change.started, change.hashes, change.freed)
            if change.vectors is not None:
                self._seed(tables, change.started, change.vectors)

    def freeze(self, tables: tuple[str, ...]) -> None:
        for name in tables:
            self._tables[name].column("frozen")[:] = True

    def decay(self, factor: float) -> None:
        for table in self._tables.values():
            sums, first = table.column("sums"), self._objective.first_sum
            sums[:] = np.where(sums < FROZEN, first + (sums - first) * factor, sums)

    def turn(self, matrix: Array) -> None:
        for table in self._tables.values():
            table.turn(matrix)

    def read_piece(self, table: str, content: str, numbers: Array | slice, is_final: bool) -> Array:
        piece = self._tables[table].copy_of(content, numbers)
        return self._objective.conform(piece) if is_final and content == "vectors" else piece

    def write_piece(self, table: str, content: str, numbers: Array | slice, piece: Array) -> None:
        self._tables[table].column(content)[numbers] = piece

    def longest(self, table: str, count: int) -> Array:
        return self._tables[table].longest(count)

    def pull(self, numbers: Mapping[str, Array]) -> dict[str, RowValues]:
        return {name: self._tables[name].read(wanted) for name, wanted in numbers.items()}

    def pull_rounded(self, numbers: Mapping[str, Array]) -> dict[str, RoundedRows]:
        return {name: self._tables[name].read_rounded(wanted) for name, wanted in numbers.items()}

    def lend(self) -> Tables:
        return {name: table.lend() for name, table in self._tables.items()}

    def fold(self, pushes: Mapping[str, Push], ticket: Ticket) -> None:
        if ticket.round >= self._open_round and ticket not in self._tickets:
            self._tickets.add(ticket)
            for name, push in pushes.items():
                self._tables[name].fold(push)

    def merge(self, round_number: int, curvature: Mapping[str, Any], rate: float, stage: str) -> None:
        for name, table in self._tables.items():
            table.merge(self._stages[stage], curvature.get(name), rate)
        self._open_round = round_number + 1
        self._tickets = set()

    def end_stage(self, stage: str, sample: Mapping[str, Array]) -> None:
        tables = {name: Rows(table.column("vectors"), table.column("sums")) for name, table in self._tables.items()}
        self._stages[stage].end_stage(tables, sample)

    def _seed(self, tables: tuple[str, ...], numbers: Array, vectors: Array) -> None:
        """The vectors are for the first of the tables."""
        seeded = self._tables[tables[0]]
        seeded.column("vectors")[numbers] = self._objective.conform(vectors)
        seeded.column("sums")[numbers] += _PUBLISHED_EXPERIENCE
        # Random context rows would pull the words away before they had learnt.
        if "context" in tables[1:] and not self._objective.on_sphere:
            self._tables["context"].column("vectors")[numbers] = 0
