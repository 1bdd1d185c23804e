"""Files of which one begins where another has not yet ended, as exports of the last few days do.

The rows that they share must stand at only one place. A log that goes round in a cycle overlaps with any other.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from raysgns.arrays import Array
from raysgns.data.subsets.fingerprints import is_cyclic, ordered_sum, sums_at
from raysgns.lifecycle.new_rows.evidence import MANY_ROWS, Sieve, is_telling
from raysgns.lifecycle.new_rows.pool import FileRows, NewFile, Pool

_PLACES_TRIED = 8
_NEWEST_TRIED = 8


class Overlap(NamedTuple):
    """The second file begins at row `start` of the first, and they have the same `rows` until either ends."""

    first: FileRows
    start: int
    second: FileRows
    rows: int

    def account_for(self, file: NewFile) -> None:
        """Gives one of the two the ids that the shared rows have in the other, unless it has them already."""
        sides = [(self.first, self.start + np.arange(self.rows)), (self.second, np.arange(self.rows))]
        (_, own), (other, shared) = sides if file is self.first else sides[::-1]
        if not file.accounted:
            file.account_for(own, other.ids[shared])
        elif len(missing := shared[~np.isin(other.ids[shared], file.ids[~file.is_free])]):
            Pool([file]).take(other, missing)  # of equal rows, it may not be those in these places that are free
        other.mark_found(shared)


class EndIndex:
    """Finds earlier files by their first and last rows, since a short overlap is in no sample."""

    def __init__(self, files: Sequence[FileRows]) -> None:
        self._files = files
        self._ends = Sieve(np.array([(file.summary.first, file.summary.last) for file in files], np.uint64).ravel())

    def newest_in(self, file: NewFile) -> list[FileRows]:
        numbers = np.unique(self._ends.find(file.own_hashes).numbers // 2)
        return [self._files[number] for number in numbers[-_NEWEST_TRIED:]]


def take_overlaps(file: NewFile, earlier: Sequence[FileRows]) -> None:
    """At either end, since an export may have its newest rows first."""
    comparable = [each for each in dict.fromkeys(earlier) if file.may_hold(each) and each.hashes is not None]
    overlaps = [overlap for each in comparable for overlap in (_overlap(each, file), _overlap(file, each)) if overlap]
    for overlap in sorted(overlaps, key=lambda overlap: -overlap.rows):
        overlap.account_for(file)


def join_overlaps(files: Sequence[NewFile]) -> None:
    """Of two new files that overlap, the one that comes later in `files` gets the other's ids for the shared rows."""
    ranks = {file: rank for rank, file in enumerate(files)}
    pairs = _likely_pairs([file for file in files if file.rows >= MANY_ROWS])
    for pair in sorted(pairs, key=lambda pair: max(ranks[file] for file in pair)):
        if pair[0].may_hold(pair[1]) and (overlap := _overlap(*pair)):
            overlap.account_for(max(pair, key=ranks.__getitem__))


def _likely_pairs(files: Sequence[NewFile]) -> Iterator[tuple[NewFile, NewFile]]:
    """The first of each has the second's beginning, once."""
    beginnings = np.array([_beginning_of(file.own_hashes) for file in files], np.uint64)
    _, numbers, counts = np.unique(beginnings, return_index=True, return_counts=True)
    numbers = numbers[counts == 1]  # a header that many files have shows nothing
    first_rows = Sieve(np.array([files[number].summary.first for number in numbers], np.uint64))
    own_beginnings = Sieve(beginnings[numbers])
    for file in files if len(files) > 1 else ():
        starts = first_rows.find(file.own_hashes[: file.rows - MANY_ROWS + 1]).places
        found = own_beginnings.find(sums_at(file.own_hashes, starts, MANY_ROWS)).numbers
        found, counts = np.unique(numbers[found], return_counts=True)
        yield from ((file, files[number]) for number in found[counts == 1] if files[number] is not file)


def _overlap(first: FileRows, second: FileRows) -> Overlap | None:
    assert first.hashes is not None and second.hashes is not None
    if min(first.rows, second.rows) < MANY_ROWS:
        return None
    starts = np.flatnonzero(first.hashes[: first.rows - MANY_ROWS + 1] == second.hashes[0])
    starts = starts[sums_at(first.hashes, starts, MANY_ROWS) == _beginning_of(second.hashes)]
    if len(starts) > 1 and starts[0] == 0:  # they begin alike, which says more than that the beginning comes again
        return None
    fits = []
    for start in starts[:_PLACES_TRIED].tolist():
        stretch = first.hashes[start : start + second.rows]
        if np.array_equal(stretch, second.hashes[: len(stretch)]):
            fits.append((start, stretch))
    if len(fits) != 1:
        return None
    ((start, stretch),) = fits
    return Overlap(first, start, second, len(stretch)) if is_telling(stretch) and not is_cyclic(stretch) else None


def _beginning_of(hashes: Array) -> np.uint64:
    return np.uint64(ordered_sum(hashes[:MANY_ROWS]))
