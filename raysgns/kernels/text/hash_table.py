"""An open-addressing hash table over byte strings held as Arrow holds them: bytes and offsets."""

from typing import NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from raysgns.arrays import Array
from raysgns.kernels.hashing import scramble
from raysgns.kernels.jit import inlined, kernel
from raysgns.kernels.simd import keep_rolled, load_eight_bytes, prefetch_item

ABSENT = -1
_AHEAD = 16  # strings, between fetching a bucket and needing it


class Strings(NamedTuple):
    data: Array  # uint8
    offsets: Array  # int64: string i is data[offsets[i]:offsets[i + 1]]


class HashTable(NamedTuple):
    keys: Strings
    hashes: Array  # uint64 for each key
    buckets: Array  # int32 key numbers, or ABSENT. The length is a power of two.
    has_integers: bool  # if so, equal hashes are of equal keys, and a search need not touch `keys`


@inlined
def _word(data: Array, at: int, stop: int) -> np.uint64:
    """Up to eight bytes of data[at:stop], padded with zeros. Taking them at once spares a branch on the length."""
    if at + 8 <= len(data) and at < stop:
        return load_eight_bytes(data, at) & (~unsigned(0) >> unsigned(64 - 8 * min(stop - at, 8)))
    word = unsigned(0)
    for i in range(min(stop - at, 8)):
        word |= unsigned(data[at + i]) << unsigned(8 * i)
    return word


@inlined
def _hash(strings: Strings, i: int) -> np.uint64:
    """New rows are seeded and held-out rows chosen by this, so it must never change.

    Among strings of one length, up to eight bytes, it is one to one.
    """
    start, stop = strings.offsets[unsigned(i)], strings.offsets[unsigned(i + 1)]
    bits = scramble(_word(strings.data, start, stop), stop - start)
    for at in range(start + 8, stop, 8):
        keep_rolled()
        bits = scramble(bits, _word(strings.data, at, stop))
    return bits


@inlined
def _equal(left: Strings, i: int, right: Strings, j: int) -> bool:
    """Whether two strings with the same hash are equal."""
    start, other = left.offsets[unsigned(i)], right.offsets[unsigned(j)]
    length = left.offsets[unsigned(i + 1)] - start
    if length != right.offsets[unsigned(j + 1)] - other:
        return False
    for at in range(8, length, 8):  # if the rest is equal, the hash has vouched for the first eight bytes
        if _word(left.data, start + at, start + length) != _word(right.data, other + at, other + length):
            return False
    return True


@inlined
def _probe(table: HashTable, size: int, strings: Strings, i: int, bits: np.uint64) -> tuple[np.uint64, int]:
    """The bucket and the number of string i, or the bucket where it belongs and ABSENT.

    Only the first `size` keys count, so another thread may be adding more meanwhile.
    """
    mask = unsigned(len(table.buckets) - 1)
    bucket = bits & mask
    while True:
        number = np.uint32(table.buckets[bucket])
        if number >= size:
            return bucket, ABSENT
        if table.hashes[number] == bits and (table.has_integers or _equal(table.keys, number, strings, i)):
            return bucket, np.int64(number)
        bucket = (bucket + unsigned(1)) & mask


@inlined
def _prefetch(table: HashTable, soon: np.uint64, later: np.uint64) -> None:
    """For the strings with these hashes."""
    mask = unsigned(len(table.buckets) - 1)
    prefetch_item(table.buckets, later & mask)
    likely = table.buckets[soon & mask]
    prefetch_item(table.hashes, likely)
    if not table.has_integers:
        prefetch_item(table.keys.offsets, likely)


@kernel
def find_strings(table: HashTable, size: int, strings: Strings, hashes: Array, numbers: Array) -> None:
    """Writes the strings' hashes, and their numbers or ABSENT."""
    last = len(numbers) - 1
    for i in range(len(numbers)):
        hashes[i] = _hash(strings, i)
    for i in range(len(numbers)):
        _prefetch(table, hashes[unsigned(min(i + _AHEAD, last))], hashes[unsigned(min(i + 2 * _AHEAD, last))])
        numbers[i] = _probe(table, size, strings, i, hashes[unsigned(i)])[1]


@kernel
def add_strings(
    table: HashTable, size: int, strings: Strings, hashes: Array, places: Array, numbers: Array
) -> tuple[int, int]:
    """Writes the numbers of the strings at `places`. New ones get the next numbers.

    Returns (places done, keys in the table). It stops early when the table has to grow.
    """
    last = len(places) - 1
    for done in range(len(places)):
        _prefetch(table, hashes[places[min(done + _AHEAD, last)]], hashes[places[min(done + 2 * _AHEAD, last)]])
        i = places[done]
        bucket, number = _probe(table, size, strings, i, hashes[i])
        if number == ABSENT:
            begin = strings.offsets[i]
            length = strings.offsets[i + 1] - begin
            end = table.keys.offsets[size]
            if size == len(table.hashes) or end + length > len(table.keys.data):
                return done, size
            for at in range(length):
                keep_rolled()
                table.keys.data[unsigned(end + at)] = strings.data[unsigned(begin + at)]
            table.keys.offsets[size + 1] = end + length
            table.hashes[size] = hashes[i]
            table.buckets[bucket] = number = size
            size += 1
        numbers[i] = number
    return len(places), size


@kernel
def fill_buckets(hashes: Array, buckets: Array) -> None:
    mask = unsigned(len(buckets) - 1)
    for number in range(len(hashes)):
        prefetch_item(buckets, hashes[min(number + 2 * _AHEAD, len(hashes) - 1)] & mask)
        bucket = hashes[number] & mask
        while buckets[bucket] != ABSENT:
            bucket = (bucket + unsigned(1)) & mask
        buckets[bucket] = number


@kernel
def hash_strings(strings: Strings, hashes: Array) -> None:
    for i in range(len(hashes)):
        hashes[i] = _hash(strings, i)
