"""Steps over long arrays and over streams, on threads, with the same result on any number of them.

NumPy, Arrow and the kernels let go of the GIL, so a step over a long array scales once it is cut into ranges.
"""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, empty, grouped
from raysgns.parallel import run_on_threads

Item = TypeVar("Item")
Result = TypeVar("Result")
Values = TypeVar("Values", bound=Any)

ITEMS_A_RANGE = 1 << 16  # long enough to hide Python's overhead, and short enough to stay in the cache
_MOST_PILES = 64
_SAMPLES_A_PILE = 64


class _Stream(Generic[Item]):
    def __init__(self, number: int, items: Iterator[Item]) -> None:
        self.number = number
        self._items = enumerate(items)
        self._lock = threading.Lock()

    def take(self) -> tuple[int, Item] | None:
        with self._lock:
            return next(self._items, None)


@dataclass(frozen=True)
class Threads:
    count: int = 1

    def shared_by(self, users: int) -> "Threads":
        """For each of so many jobs that run side by side."""
        return Threads(-(-self.count // max(users, 1)))

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return run_on_threads(function, items, self.count)

    def each_of_streams(self, function: Callable[[Item], Result], streams: Sequence[Iterator[Item]]) -> list[Result]:
        """For the items of one stream after another. Each thread takes a stream of its own for as long as one is left.

        A stream is advanced by one thread at a time, and no more items are held than there are threads.
        """
        if len(streams) == 1:  # its first item may take a long sort, and a signal can interrupt only the caller
            streams = [itertools.chain(list(itertools.islice(streams[0], 1)), streams[0])]
        waiting = deque(itertools.starmap(_Stream, enumerate(streams)))
        begun: deque[_Stream[Item]] = deque()
        results: dict[tuple[int, int], Result] = {}
        lock = threading.Lock()
        failure = threading.Event()

        def choose() -> _Stream[Item] | None:
            with lock:
                if waiting:
                    begun.append(waiting.popleft())
                else:  # spare threads spread over what is left
                    begun.rotate(-1)
                return begun[-1] if begun else None

        def work(_: int) -> None:
            try:
                while not failure.is_set() and (stream := choose()):
                    while not failure.is_set() and (taken := stream.take()):
                        results[stream.number, taken[0]] = function(taken[1])
                    with lock, suppress(ValueError):  # another thread may have been first
                        begun.remove(stream)
            except BaseException:
                failure.set()
                raise

        self.each(work, range(self.count if streams else 0))
        return [results[place] for place in sorted(results)]

    def ranges(self, function: Callable[[slice], Result], length: int, step: int = ITEMS_A_RANGE) -> list[Result]:
        """For consecutive ranges that cover 0:length. There is at least one."""
        if length <= step:
            return [function(slice(0, length))]
        return self.each(function, (slice(start, min(start + step, length)) for start in range(0, length, step)))

    def map(self, function: Callable[..., Array], *columns: Array) -> Array:
        """function(*columns), for a function that treats each item by itself."""
        length = len(columns[0])
        if length <= ITEMS_A_RANGE:
            return function(*columns)
        result = np.empty(length, function(*(column[:1] for column in columns)).dtype)

        def fill(at: slice) -> None:
            result[at] = function(*(column[at] for column in columns))

        self.ranges(fill, length)
        return result

    def take(self, values: Values, places: Array | slice) -> Values:
        """From an array of NumPy or of Arrow."""
        taken: Any
        if isinstance(places, slice):
            taken = values[places]
        elif isinstance(values, pa.Array):
            pieces = self.ranges(lambda at: values.take(places[at]), len(places))
            taken = pa.concat_arrays(pieces) if len(pieces) > 1 else pieces[0]
        else:
            taken = self.map(values.take, places)
        return taken  # type: ignore[no-any-return]

    def put(self, target: Array, places: Array, values: Array | int) -> None:
        """target[places] = values, where equal places have equal values."""
        spread = np.broadcast_to(values, len(places))
        self.ranges(lambda at: target.__setitem__(places[at], spread[at]), len(places))

    def filter(self, is_kept: Callable[[Array], Array], values: Array) -> Array:
        return self.joined(self.ranges(lambda at: values[at][is_kept(values[at])], len(values)))

    def where(self, holds: Callable[..., Array], *columns: Array) -> Array:
        """The places at which holds(*columns) is true."""

        def places(at: slice) -> Array:
            return np.flatnonzero(holds(*(column[at] for column in columns))) + int(at.start)

        return self.joined(self.ranges(places, len(columns[0])))

    def joined(self, pieces: Sequence[Array]) -> Array:
        """One or more arrays of one type, end to end. A lone one is not copied."""
        if len(pieces) == 1:
            return pieces[0]
        starts = [0, *itertools.accumulate(map(len, pieces))]
        if starts[-1] <= ITEMS_A_RANGE:
            return np.concatenate(pieces)
        whole = np.empty(starts[-1], pieces[0].dtype)
        self.each(
            lambda number: np.copyto(whole[starts[number] : starts[number + 1]], pieces[number]), range(len(pieces))
        )
        return whole

    def piles(self, labels_of: Callable[[slice], Array], length: int, count: int) -> list[Array]:
        """For each label from 0 to `count`, the places in 0:length that have it, ascending."""

        def piled(at: slice) -> list[Array]:
            return [places + at.start for places in grouped(labels_of(at), count)]

        by_range = self.ranges(piled, length, max(ITEMS_A_RANGE, length // _MOST_PILES))
        return by_range[0] if len(by_range) == 1 else self.each(np.concatenate, zip(*by_range, strict=True))

    def argsort(self, values: Array) -> Array:
        """A sample sort, for values that seldom repeat. It is not stable."""
        count = min(len(values) // ITEMS_A_RANGE, _MOST_PILES)
        if count < 2:
            return np.argsort(values)
        sample = np.sort(values[:: len(values) // (count * _SAMPLES_A_PILE)])
        bounds = sample[np.arange(1, count) * len(sample) // count]
        piles = self.piles(lambda at: bounds.searchsorted(values[at]), len(values), count)
        return self.joined(self.each(lambda pile: pile[np.argsort(values[pile])], piles))

    def ranking(self, counts: Array, ties: Array) -> Array:
        """The order of falling `counts`, and among equal ones of rising `ties`: hashes, or numbers under 2^32."""
        if not len(counts):
            return empty(np.int64)
        shift = np.uint64(32 if ties.dtype == np.uint64 else 0)

        def lead(counts: Array, ties: Array) -> Array:
            """64 bits that are in the same order, and nearly always tell two items apart."""
            room = np.maximum(2**32 - 1 - counts, 0).astype(np.uint64)
            return np.asarray(room << np.uint64(32) | (ties.astype(np.uint64) >> shift) * (room > 0))

        leads = self.map(lead, counts, ties)
        order = self.argsort(leads)
        leads = self.take(leads, order)
        equal = self.where(np.equal, leads[:-1], leads[1:])
        unsure = np.union1d(equal, equal + 1)
        items = order[unsure]
        order[unsure] = items[np.lexsort((ties[items], -counts[items]))]
        return order


ALONE = Threads()
