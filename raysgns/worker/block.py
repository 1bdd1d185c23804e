"""A worker's private copy of the rows that one block needs, and their way from the servers and back."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from raysgns.arrays import Array, grouped
from raysgns.kernels.rounding import expand_rows, keep_levels, round_changes
from raysgns.kernels.rows import Rows, copy_rows
from raysgns.objectives.base import KEY_TABLES
from raysgns.options.settings import Settings
from raysgns.protocol.actors import Server
from raysgns.protocol.client import Client, Reply
from raysgns.protocol.messages import Push, RoundedRows, RowValues, Ticket
from raysgns.protocol.placement import private_slots
from raysgns.worker.row_plan import RowPlan

# The first legs are short and bring most of the rows, so the links must be free to run well ahead.
_LEGS_AHEAD = 4


class _TableCopy:
    """One table's rows. `places` count from its first slot that is not private to a thread."""

    def __init__(self, rows: Array, private: int, settings: Settings) -> None:
        self.numbers, self._size = rows // settings.num_servers, settings.vector_size
        self.table = Rows.allocate(private + len(rows), self._size)
        self.rows = Rows(*(array[private:] for array in self.table))
        self._pulled, self._is_rounded = RoundedRows.allocate(len(rows), self._size), settings.rounds_rows

    def take(self, places: Array, pulled: RowValues | RoundedRows) -> None:
        if isinstance(pulled, RoundedRows):
            expand_rows(pulled.levels, pulled.scales, self.rows.vectors, places)
            keep_levels(pulled.levels, self._pulled.levels, places)
            self._pulled.scales[places] = pulled.scales
        else:
            copy_rows(pulled.vectors, np.arange(len(places)), self.rows.vectors, places)
        self.rows.sums[places] = self._pulled.sums[places] = pulled.sums

    def gains(self, places: Array | slice = slice(None)) -> Array:
        return self.rows.sums[places] - self._pulled.sums[places]

    def give(self, places: Array) -> Push:
        if not self._is_rounded:
            vectors = np.empty((len(places), self._size), np.float32)
            copy_rows(self.rows.vectors, places, vectors, np.arange(len(places)))
            return Push(self.numbers[places], RowValues(vectors, self.rows.sums[places]))
        moved = places[self.gains(places) > 0]
        changes, scratch = RoundedRows.allocate(len(moved), self._size), np.empty(self._size, np.float32)
        round_changes(self.rows.vectors, moved, *self._pulled[:2], scratch, changes.levels, changes.scales)
        changes.sums[:] = self.gains(moved)
        return Push(self.numbers[moved], changes)


class BlockCopy(AbstractContextManager["BlockCopy"]):
    def __init__(self, servers: Sequence[Client[Server]], row_plan: RowPlan, settings: Settings) -> None:
        self._servers, self._legs = servers, len(row_plan.legs)
        self._pull = Server.pull_rounded if settings.rounds_rows else Server.pull
        private, stays = private_slots(settings.threads), row_plan.stays
        self._copies = {
            name: _TableCopy(stay.rows, private * (name in KEY_TABLES), settings) for name, stay in stays.items()
        }
        self.tables = {name: copy.table for name, copy in self._copies.items()}
        self._arriving = {name: self._grouped(stay.rows, stay.first) for name, stay in stays.items()}
        self._leaving = {name: self._grouped(stay.rows, stay.last) for name, stay in stays.items()}
        # One pull at a time from each server. Replies share the link, so later legs would hold up the first.
        self._fetchers = {server: ThreadPoolExecutor(1) for server in servers}
        self._pulls: list[list[Future[int]]] = []
        self._pushes: list[Reply[None]] = []
        self.bytes_moved, self.waiting_seconds = 0, 0.0

    def __exit__(self, *_: object) -> None:
        for fetcher in self._fetchers.values():
            fetcher.shutdown(wait=False, cancel_futures=True)

    def await_rows(self, leg: int) -> None:
        while len(self._pulls) < min(leg + 1 + _LEGS_AHEAD, self._legs):
            shares = self._shares(self._arriving, len(self._pulls))
            self._pulls.append([self._fetchers[server].submit(self._fetch, server, share) for server, share in shares])
        started = time.perf_counter()
        self.bytes_moved += sum(pull.result() for pull in self._pulls[leg])
        self.waiting_seconds += time.perf_counter() - started

    def push(self, ticket: Ticket) -> None:
        """Sends the rows that no leg after the ticket's will use."""
        for server, share in self._shares(self._leaving, ticket.leg):
            pushes = {name: self._copies[name].give(places) for name, places in share.items()}
            self._pushes.append(server.submit(Server.fold, pushes, ticket))
            self.bytes_moved += sum(_size(*push) for push in pushes.values())

    def await_pushes(self) -> None:
        started = time.perf_counter()
        for reply in self._pushes:
            reply.result()
        self.waiting_seconds += time.perf_counter() - started

    def trained(self) -> tuple[dict[str, Rows], dict[str, Array]]:
        """The pulled rows as they are now, and what each has added to its sum."""
        copies = self._copies.items()
        return {name: copy.rows for name, copy in copies}, {name: copy.gains() for name, copy in copies}

    def _grouped(self, rows: Array, legs: Array) -> list[Array]:
        """The places of the rows for each leg and, within that, for each server."""
        servers = len(self._servers)
        return grouped(legs.astype(np.int32) * servers + rows % servers, self._legs * servers)

    def _shares(self, groups: Mapping[str, list[Array]], leg: int) -> list[tuple[Client[Server], dict[str, Array]]]:
        shares = (
            (server, {name: places[at] for name, places in groups.items() if len(places[at])})
            for at, server in enumerate(self._servers, leg * len(self._servers))
        )
        return [(server, share) for server, share in shares if share]

    def _fetch(self, server: Client[Server], share: Mapping[str, Array]) -> int:
        numbers = {name: self._copies[name].numbers[places] for name, places in share.items()}
        pulled: Mapping[str, Any] = server.ask(self._pull, numbers)
        for name, values in pulled.items():
            self._copies[name].take(share[name], values)
        return sum(_size(numbers[name], values) for name, values in pulled.items())


def _size(numbers: Array, values: RowValues | RoundedRows) -> int:
    return sum(array.nbytes for array in (numbers, *values))
