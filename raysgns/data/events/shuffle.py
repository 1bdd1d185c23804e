"""Dividing the reading of a log: each worker reads a share of the rows, and sends the events to their groups' shards.

The shares are consecutive, and a shard takes them in order. So it gets its events in the order of the input, just as
if it had read them all. That is also what it does for a share whose parcels were lost with their worker.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from raysgns.data.events.grouping import sequences_of
from raysgns.data.events.log import Log
from raysgns.data.events.reading import WholeEvents, Witness, check_alike, in_steps
from raysgns.data.events.robots import GroupSizes
from raysgns.data.source import MemorySource, Split, read_splits
from raysgns.data.splits import runs_of
from raysgns.data.subsets.fingerprints import Collector, Piece
from raysgns.files.scratch import ScratchList
from raysgns.threaded import Threads

_BYTES_A_PARCEL = 16 << 20


class Parcel(Protocol):
    """Some of one share's events for one shard. They stay with the worker that read them until they are fetched."""

    def fetch_if_kept(self) -> Iterable[pa.Table] | None: ...


class Share(NamedTuple):
    """What one worker reads of a log."""

    log: Log
    splits: list[Split]  # of the log's parts
    ranges: list[range]  # of hashes: those of the log's own splits
    most_hashes: int | None  # to report of its rows, if they are to be fingerprinted

    @property
    def weight(self) -> float:
        return sum(split.weight for split in self.splits)


class Receipt(NamedTuple):
    """What the driver gets for a share. It holds no event."""

    parcels: list[list[Parcel]]  # for each range
    tallies: Counter[str]
    pieces: list[Piece]
    sizes: list[GroupSizes]
    witnesses: list[Witness]


class Shuffle:
    """The driver's side, for one log."""

    def __init__(self, log: Log, splits: Sequence[Split], threads: int, most_hashes: int | None) -> None:
        """`splits` are all that the log was cut into, one for each worker."""
        self._log = log
        self._ranges = [range(span.range_start, span.range_stop) for span in sorted(split.span for split in splits)]
        rows = log.cut_parts(len(splits) * threads)
        whole = max(sum(split.weight for split in rows), 1)
        shares = [Share(log, run, self._ranges, None) for run in runs_of(rows, len(splits))]
        if most_hashes is not None:
            shares = [share._replace(most_hashes=int(most_hashes * share.weight / whole)) for share in shares]
        self.shares = shares

    def delivered(self, splits: Sequence[Split], receipts: Sequence[Receipt]) -> list[Split]:
        """The log's splits, made to read what was sent to them. There is a receipt for each share."""
        check_alike([witness for receipt in receipts for witness in receipt.witnesses], self._log.config)
        sizes = GroupSizes.joined(sizes for receipt in receipts for sizes in receipt.sizes)
        places = {hashes.start: place for place, hashes in enumerate(self._ranges)}
        rows = [share.splits for share in self.shares]

        def deliver(split: Split) -> Split:
            parcels = [receipt.parcels[places[split.span.range_start]] for receipt in receipts]
            return replace(split, source=_DeliveredLog(self._log, rows, parcels, sizes))

        return list(map(deliver, splits))


def send(share: Share, threads: Threads, make_parcel: Callable[[Any], Parcel]) -> Receipt:
    """The worker's side. The events wait in a scratch file, so that a shard gets a few large parcels."""
    share.log.check_hashing()
    scratch = ScratchList[pa.Table]()
    collector = None if share.most_hashes is None else Collector(share.most_hashes)

    def read(run: list[Split]) -> tuple[WholeEvents, list[list[slice | None]]]:
        events = WholeEvents(_pieces(run, collector), share.log.config)
        steps = [[scratch.append(each) if len(each) else None for each in step] for step in events.dealt(share.ranges)]
        return events, steps

    runs = threads.each(read, runs_of(share.splits, 2 * threads.count - 1))
    steps = [step for _, run_steps in runs for step in run_steps]
    parcels = [
        [make_parcel(_Waiting(scratch, places)) for places in _in_parcels(filter(None, (step[at] for step in steps)))]
        for at in range(len(share.ranges))
    ]
    return Receipt(
        parcels,
        sum((events.tallies for events, _ in runs), Counter[str]()),
        collector.pieces if collector else [],
        [GroupSizes.joined(events.sizes for events, _ in runs)],
        [events.first for events, _ in runs if events.first],
    )


def _pieces(splits: Sequence[Split], collector: Collector | None = None) -> Iterator[MemorySource]:
    for source, chunk in read_splits(splits):
        if collector:
            collector.add(chunk)
        yield MemorySource(chunk, source.name, source.key_type, source.id_type)


def _in_parcels(places: Iterable[slice]) -> list[list[slice]]:
    parcels: list[list[slice]] = []
    room = 0
    for place in places:
        if room <= 0:
            parcels.append([])
            room = _BYTES_A_PARCEL
        parcels[-1].append(place)
        room -= place.stop - place.start
    return parcels


@dataclass(frozen=True)
class _Waiting:
    """Events in a scratch file. They leave it only to be sorted, or to travel."""

    scratch: ScratchList[pa.Table]
    places: list[slice]

    def __iter__(self) -> Iterator[pa.Table]:
        return map(self.scratch.at, self.places)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class _DeliveredLog(Log):
    """One range of a log's hashes, with its parcels from each share."""

    def __init__(self, log: Log, shares: list[list[Split]], parcels: list[list[Parcel]], sizes: GroupSizes) -> None:
        vars(self).update(vars(log))
        self._shares = shares
        self._parcels = parcels
        self._sizes = sizes

    def sequences(self, hashes: range, tallies: Counter[str]) -> Iterator[pa.RecordBatch]:
        shares = zip(self._shares, self._parcels, strict=True)
        events = (table for splits, parcels in shares for table in self._events_of(splits, parcels, hashes))
        return sequences_of(in_steps(events), self._sizes, self.config, self.has_times, tallies)

    def _events_of(self, splits: list[Split], parcels: list[Parcel], hashes: range) -> Iterator[pa.Table]:
        given = 0
        for parcel in parcels:
            if (tables := parcel.fetch_if_kept()) is None:
                break
            for table in tables:
                given += len(table)
                yield table
        else:
            return
        for (table,) in WholeEvents(_pieces(splits), self.config).dealt([hashes]):
            yield table[given:]
            given = max(given - len(table), 0)
