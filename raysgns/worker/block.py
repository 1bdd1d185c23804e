"""A worker's private copy of the rows that one block needs, and their way from the servers and back.

Rows travel in *trips*. A trip is one call to each server, for the rows of one or more legs.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from raysgns.arrays import Array, thread_scratch
from raysgns.kernels.rounding import expand_rows, list_moved, round_changes
from raysgns.kernels.rows import Rows, copy_rows, group_rows
from raysgns.objectives.base import KEY_TABLES
from raysgns.options.settings import Settings
from raysgns.parallel import in_background, run_on_threads
from raysgns.protocol.actors import Server
from raysgns.protocol.client import Client, Reply, gather
from raysgns.protocol.messages import Push, RoundedRows, RowValues, Ticket
from raysgns.protocol.placement import private_slots
from raysgns.threaded import Threads
from raysgns.worker.row_plan import RowPlan
from raysgns.worker.threads import Supply

# A call costs about as much as moving this many bytes. So the more servers share a block's rows, the fewer its trips.
_CALL_BYTES = 1 << 20
_ROWS_A_RANGE = 8_192


class _Share(NamedTuple):
    """Some of a table's rows that one server holds."""

    places: Array  # in the worker's copy
    numbers: Array  # on the server
    run: slice  # where they are among the sorted rows


class _Groups(NamedTuple):
    shares: list[_Share]  # for each trip and, within that, each server
    origins: Array  # by place: where the row is among the sorted ones


def count_trips(row_bytes: float, legs: int, servers: int) -> int:
    return int(max(min(row_bytes // (_CALL_BYTES * servers), legs), 1))


class TableCopy:
    """Room for one table's rows, which lasts from block to block. `places` count from the first that is no thread's."""

    def __init__(self, name: str, settings: Settings, threads: int) -> None:
        self._settings = settings
        self._threads = Threads(threads)
        self._private = private_slots(settings.threads) if name in KEY_TABLES else 0
        self._allocate(0)

    def hold(self, origins: Array) -> None:
        """The pulled values are kept in the order of their arrival, so that no two threads write the same lines."""
        self._origins = origins
        count = len(origins)
        if count > len(self._pulled.sums):
            self._allocate(count * 3 // 2)  # pages that are never written cost no memory
        self.table = Rows(*(array[: self._private + count] for array in self._room))
        self.rows = Rows(*(array[self._private :] for array in self.table))

    def take(self, share: _Share, pulled: RowValues | RoundedRows) -> None:
        kept = RoundedRows(*self._pulled.some(share.run))

        def take_slice(part: slice) -> None:
            places = share.places[part]
            if isinstance(pulled, RoundedRows):
                expand_rows(pulled.some(part), places, self.rows, kept.some(part))
            else:
                copy_rows(pulled.vectors[part], np.arange(len(places)), self.rows.vectors, places)
                self.rows.sums[places] = kept.sums[part] = pulled.sums[part]

        self._threads.ranges(take_slice, len(share.places), _ROWS_A_RANGE)

    def gains(self) -> Array:
        return self.rows.sums - self._pulled.sums.take(self._origins)

    def give(self, share: _Share) -> Push:
        return self._changes(share) if self._settings.rounds_rows else self._values(share)

    def _values(self, share: _Share) -> Push:
        vectors = np.empty((len(share.places), self._settings.vector_size), np.float32)
        order = np.arange(len(vectors))

        def copy_slice(part: slice) -> None:
            copy_rows(self.rows.vectors, share.places[part], vectors, order[part])

        self._threads.ranges(copy_slice, len(vectors), _ROWS_A_RANGE)
        return Push(share.numbers, RowValues(vectors, self.rows.sums[share.places]))

    def _changes(self, share: _Share) -> Push:
        size = self._settings.vector_size
        moved = np.empty((2, len(share.places)), np.int32)
        count = list_moved(self.rows.sums, self._origins, self._pulled.sums, share.places, share.numbers, moved)
        places, numbers = moved[:, :count]
        changes = RoundedRows.allocate(len(places), size)

        def round_slice(part: slice) -> None:
            scratch = thread_scratch(size, np.float32)
            round_changes(self.rows, places[part], self._origins, self._pulled.some(), scratch, changes.some(part))

        self._threads.ranges(round_slice, len(places), _ROWS_A_RANGE)
        return Push(numbers, changes)

    def _allocate(self, count: int) -> None:
        self._room = Rows.allocate(self._private + count, self._settings.vector_size)
        self._pulled = RoundedRows.allocate(count, self._settings.vector_size)


class BlockCopy(Supply):
    """It starts to pull at once. After a failure its `copies` may still be written to, and must not be used again."""

    def __init__(
        self,
        servers: Sequence[Client[Server]],
        row_plan: RowPlan,
        copies: Mapping[str, TableCopy],
        ticket: Ticket | None,
        settings: Settings,
        threads: int,
    ) -> None:
        """Without a `ticket`, nothing is pushed."""
        self._servers = servers
        self._stays = row_plan.stays
        self._copies = {name: copies[name] for name in self._stays}
        self._ticket = ticket
        self._threads = threads
        self._pull = Server.pull_rounded if settings.rounds_rows else Server.pull

        legs = len(row_plan.legs)
        row_bytes = sum(len(stay.rows) for stay in self._stays.values()) * settings.vector_size
        self._trips = count_trips(row_bytes, legs, len(servers))
        self._trip_of_leg = np.arange(legs) * self._trips // legs
        self._arriving = self._grouped("first")
        for name, copy in self._copies.items():
            copy.hold(self._arriving[name].origins)
        self.tables = {name: copy.table for name, copy in self._copies.items()}
        self._arrivals = [Future[None]() for _ in range(self._trips)]
        self._pushes: list[Reply[None]] = []
        self._trips_pushed = 0
        self._sizes: list[int] = []
        self.legs_arrived = np.zeros(1, np.int64)
        in_background(self._fetch_all)

    @property
    def bytes_moved(self) -> int:
        return sum(self._sizes)

    def await_rows(self, leg: int) -> None:
        self._arrivals[self._trip_of_leg[leg]].result()

    def release(self, legs_trained: int) -> bool:
        if self._ticket is None:
            return False
        trips_trained = self._trip_of_leg[legs_trained] if legs_trained < len(self._trip_of_leg) else self._trips
        while self._trips_pushed < trips_trained:
            push = functools.partial(self._push, self._leaving, self._ticket._replace(trip=self._trips_pushed))
            replies = run_on_threads(push, range(len(self._servers)), self._threads)
            self._pushes += filter(None, replies)
            self._trips_pushed += 1
        return self._trips_pushed < self._trips - 1

    def abandon(self) -> None:
        for arrival in self._arrivals:
            arrival.cancel()

    def await_pushes(self) -> None:
        gather(self._pushes)

    def trained(self) -> tuple[dict[str, Rows], dict[str, Array]]:
        """The pulled rows as they are now, and what each has added to its sum."""
        copies = self._copies.items()
        return {name: copy.rows for name, copy in copies}, {name: copy.gains() for name, copy in copies}

    @functools.cached_property
    def _leaving(self) -> dict[str, _Groups]:
        return self._arriving if self._trips == 1 else self._grouped("last")

    def _grouped(self, end: str) -> dict[str, _Groups]:
        def group(name: str) -> _Groups:
            stay = self._stays[name]
            places, numbers, origins = sorting = np.empty((3, len(stay.rows)), np.int32)
            ends = np.zeros(self._trips * len(self._servers) + 1, np.int64)
            group_rows(stay.rows, getattr(stay, end), self._trip_of_leg, len(self._servers), sorting, ends)
            runs = itertools.starmap(slice, itertools.pairwise([0, *ends[:-1].tolist()]))
            return _Groups([_Share(places[run], numbers[run], run) for run in runs], origins)

        return dict(zip(self._stays, run_on_threads(group, self._stays, self._threads), strict=True))

    def _shares(self, groups: Mapping[str, _Groups], trip: int, server: int) -> dict[str, _Share]:
        at = trip * len(self._servers) + server
        return {name: shares[at] for name, (shares, _) in groups.items() if len(shares[at].places)}

    def _fetch_all(self) -> None:
        """A server has one pull at a time. Replies share the link, so later trips would hold up the first."""
        servers = range(len(self._servers))
        try:
            replies = run_on_threads(functools.partial(self._ask, 0), servers, self._threads)
            for trip, arrival in enumerate(self._arrivals):
                replies = run_on_threads(functools.partial(self._receive, trip, replies), servers, self._threads)
                self.legs_arrived[0] = self._trip_of_leg.searchsorted(trip, "right")
                arrival.set_result(None)  # which raises if the block was abandoned
        except BaseException as error:
            for arrival in self._arrivals:
                if not arrival.done():
                    arrival.set_exception(error)

    def _ask(self, trip: int, server: int) -> Reply[Any] | None:
        shares = self._shares(self._arriving, trip, server) if trip < self._trips else {}
        numbers = {name: share.numbers for name, share in shares.items()}
        self._sizes.append(sum(wanted.nbytes for wanted in numbers.values()))
        return self._servers[server].submit(self._pull, numbers) if numbers else None

    def _receive(self, trip: int, replies: Sequence[Reply[Any] | None], server: int) -> Reply[Any] | None:
        """Returns the server's reply for the next trip, which it works on while these rows are expanded."""
        reply = replies[server]
        pulled = reply.result() if reply else {}
        following = self._ask(trip + 1, server)
        for name, share in self._shares(self._arriving, trip, server).items():
            self._copies[name].take(share, pulled[name])
            self._sizes.append(sum(array.nbytes for array in pulled[name]))
        return following

    def _push(self, leaving: Mapping[str, _Groups], ticket: Ticket, server: int) -> Reply[None] | None:
        shares = self._shares(leaving, ticket.trip, server)
        pushes = {name: self._copies[name].give(share) for name, share in shares.items()}
        self._sizes.append(sum(array.nbytes for rows, values in pushes.values() for array in (rows, *values)))
        return self._servers[server].submit(Server.fold, pushes, ticket) if pushes else None
