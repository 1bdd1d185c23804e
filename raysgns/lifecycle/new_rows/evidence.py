"""Whether new files carry an earlier file's rows, or merely have rows like them.

A row such as `ok` comes every day, so sharing it shows nothing. What chance does not give is a long stretch in the
same order, or rows that occur just as often as they did before. Such a row is called *tied* here.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from raysgns.arrays import Array
from raysgns.data.subsets.fingerprints import SAMPLE_SIZE, is_cyclic, samples_of
from raysgns.lifecycle.new_rows.pool import FileRows, Pool, Tally

# A stretch in which one row differs from the next so often, or that has so many distinct rows, is no accident.
_MANY_CHANGES = 24
MANY_ROWS = 8
# A tie of a row that occurs n times has a chance of at most 1 / sqrt(2 pi n). These are sums of such chances' bits.
_FEW_BITS = 3
_SOME_BITS = 3.9  # three single rows, or one that occurs 36 times
_MANY_BITS = 20
_CERTAIN_BITS = 60
# An earlier file was edited if it shares more than the second of these, and is unrelated up to the first.
_UNRELATED_SHARE = 0.5
_EDITED_SHARE = 0.79
_LABELLED_SHARE = 0.25  # is enough where rows have ids or times. Those may start again every day
_SLIM_CHANCE = 0.02
# New files are not compared for a row that so many of them have, or the time would grow with their square.
MOST_PEERS = 32


class Verdict(Enum):
    CARRIED = auto()
    UNRELATED = auto()
    UNSURE = auto()


class Hit(NamedTuple):
    earlier: FileRows
    found: set[int]  # the hashes of its sample that some new files have
    own: Array  # those of its sample that are in no other earlier file's

    @property
    def is_full(self) -> bool:
        return len(self.found) == len(set(self.earlier.summary.sample))

    @property
    def has_own(self) -> bool:
        return not self.found.isdisjoint(self.own.tolist())


class Found(NamedTuple):
    places: Array  # among the hashes that were searched
    numbers: Array  # of the values that they are


class Sieve:
    """Finds a few values among many hashes, most of which cost one look at a table."""

    def __init__(self, values: Array) -> None:
        self._order = np.argsort(values, kind="stable")
        self._values = values[self._order]
        bits = min(len(values).bit_length() + 8, 26)
        self._mask = 2**bits - 1
        self._may_have = np.zeros(2**bits, bool)
        self._may_have[values.view(np.int64) & self._mask] = True

    def find(self, hashes: Array) -> Found:
        """Of equal values it gives the last."""
        places = np.flatnonzero(self._may_have[hashes.view(np.int64) & self._mask])
        nearest = self._values.searchsorted(hashes[places], "right") - 1
        is_there = self._values[nearest] == hashes[places]
        return Found(places[is_there], self._order[nearest[is_there]])


class SampleIndex:
    """Finds the few earlier files that a new one has to be compared with, by the samples of their rows."""

    def __init__(self, files: Sequence[FileRows], are_new: bool = False) -> None:
        """A row is a file's own if no different file has it in its sample, but for a new one that carries it."""
        self._files = files
        self._samples = samples_of([file.summary_text for file in files])
        is_first = np.diff(self._samples, axis=1, prepend=~self._samples[:, :1]) != 0
        self._holders = np.nonzero(is_first)[0]
        self._values = self._samples[is_first]
        order = np.argsort(self._values)
        if are_new:
            holders = np.unique(self._values, return_counts=True)[1]
            order = order[np.repeat(holders <= MOST_PEERS, holders)]
        self._holders = self._holders[order]
        self._values = self._values[order]
        self._sample_sizes = np.bincount(self._holders, minlength=len(files))
        originals = list({file.summary_text: number for number, file in enumerate(files)}.values())
        values, holders = np.unique(self._samples[originals][is_first[originals]], return_counts=True)
        self._own = values[holders <= 1 + are_new]
        self._sieve = Sieve(values)
        self._largest = values.max(initial=0)

    def values_in(self, hashes: Array) -> Array:
        """The sampled hashes that are among these."""
        small = hashes[hashes <= self._largest]
        return np.unique(small[self._sieve.find(small).places])

    def hits(self, values: Array) -> list[Hit]:
        """The files whose whole sample is among `values`, or one of their own rows."""
        starts = self._values.searchsorted(values)
        sizes = self._values.searchsorted(values, "right") - starts
        places = np.repeat(starts - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
        numbers, counts = np.unique(self._holders[places], return_counts=True)
        with_own = self._holders[places[_is_among(self._values[places], self._own)]]
        likely = numbers[(counts == self._sample_sizes[numbers]) | np.isin(numbers, with_own)]
        return [self._hit(number, values) for number in likely]

    def _hit(self, number: int, values: Array) -> Hit:
        sample = np.unique(self._samples[number])
        own = sample[_is_among(sample, self._own)]
        return Hit(self._files[number], set(sample[_is_among(sample, values)].tolist()), own)


def is_telling(stretch: Array) -> bool:
    """Whether two files would not have these rows in this order by chance."""
    changes = int(np.count_nonzero(stretch[1:] != stretch[:-1]))
    return changes >= _MANY_CHANGES or len(np.unique(stretch[: 64 * SAMPLE_SIZE])) >= MANY_ROWS


def judge_whole(hit: Hit, hashes: Array, pool: Pool, places: int, has_grown: bool) -> Verdict:
    """Whether the pool carries all of an earlier file, whose rows have these `hashes`.

    They stand in their order at so many `places` of the pool's file. `has_grown` says that it begins with them, and
    has a name that fits.
    """
    values, counts = np.unique(hashes, return_counts=True)
    free = pool.count(values)
    if (free < counts).any():
        return Verdict.UNRELATED
    is_tied = free == counts
    bits = np.where(is_tied, np.log2(2 * np.pi * counts) / 2, 0)
    is_in_order = places > 0
    has_many_ties = bits.sum() >= (_MANY_BITS if is_tied.mean() >= 0.5 else _CERTAIN_BITS)
    is_likely = has_many_ties or (is_in_order and is_telling(hashes))
    # Rows that come in a cycle have the same order, and much the same counts, on any day.
    if is_likely and (hit.earlier.is_wanted or not (is_cyclic(hashes) or (places > 1 and not has_many_ties))):
        return Verdict.CARRIED
    is_own = _is_among(values, hit.own)
    if hit.earlier.is_wanted:
        is_plain = is_own.any() and (is_in_order or is_tied[is_own].mean() >= 0.5)
        is_plain |= is_tied.all() and bits.sum() >= _FEW_BITS
        return Verdict.CARRIED if is_plain else Verdict.UNSURE
    if has_grown and (is_tied & (is_own | (len(values) > 2))).any():
        return Verdict.CARRIED
    is_plain = bits[is_own].sum() >= _SOME_BITS and (is_tied[is_own].all() or (is_in_order and not is_cyclic(hashes)))
    return Verdict.CARRIED if is_plain else Verdict.UNRELATED


def judge_overlap(old: Tally, new: Tally, have_just_left: bool, is_labelled: bool) -> Verdict:
    """Whether the rows that both have are the same rows, of files that were edited."""
    fewer = min(old, new, key=lambda tally: len(tally.values))
    before = old.count_of(fewer.values)
    now = new.count_of(fewer.values)
    tied = np.count_nonzero(before == now)
    # Among few kinds of rows, only those that are rare say anything by a tie.
    telling = tied if tied >= SAMPLE_SIZE else np.count_nonzero((before == 1) & (now == 1))
    shared = np.minimum(before, now).sum()
    is_all_old = shared == new.rows
    if telling < 2:
        return Verdict.CARRIED if have_just_left and is_all_old and telling else Verdict.UNRELATED
    # Two samples of one kind of rows part a row that occurs twice about this often, whatever their sizes.
    only_old = old.doubles - np.count_nonzero((before == 2) & (now > 0))
    only_new = new.doubles - np.count_nonzero((now == 2) & (before > 0))
    ties = tied - 2 * np.sqrt(only_old * only_new)
    share = min(ties / len(fewer.values), shared / min(old.rows, new.rows))
    if is_labelled and share > _LABELLED_SHARE and telling >= MANY_ROWS:
        return Verdict.CARRIED
    if have_just_left:
        # By Good and Turing's rule, another day brings unseen rows and single ones in the ratio singles : 2 doubles.
        is_single_again = (2 * old.doubles + 1) / (old.singles + 2 * old.doubles + 1)
        if is_all_old and is_single_again ** np.count_nonzero((before == 1) & (now == 1)) < _SLIM_CHANCE:
            return Verdict.CARRIED
        if share > _UNRELATED_SHARE and (is_all_old or (share > _EDITED_SHARE and telling >= 4)):
            return Verdict.CARRIED
        return Verdict.UNSURE if share > _UNRELATED_SHARE else Verdict.UNRELATED
    # The earlier file is still there, so this is a copy of a part of it, or an edited copy, or a day much like it.
    if share > _EDITED_SHARE and telling >= MANY_ROWS:
        return Verdict.CARRIED if is_all_old else Verdict.UNSURE
    return Verdict.UNRELATED


def _is_among(values: Array, ascending: Array) -> Array:
    return np.asarray(ascending.searchsorted(values, "right") > ascending.searchsorted(values))
