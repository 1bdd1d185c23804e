"""An open-addressing hash table over byte strings held as Arrow holds them: bytes and offsets."""

from typing import NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from raysgns.arrays import Array
from raysgns.kernels.hashing import scramble
from raysgns.kernels.jit import inlined, kernel
from raysgns.kernels.simd import keep_rolled, load_eight_bytes, prefetch_item

ABSENT = -1
_AHEAD = 8  # strings, between fetching a bucket and needing it


class Strings(NamedTuple):
    data: Array  # uint8
    offsets: Array  # int64: string i is data[offsets[i]:offsets[i + 1]]


class HashTable(NamedTuple):
    keys: Strings
    hashes: Array  # uint64 for each key
    buckets: Array  # int32 key numbers, or ABSENT. The length is a power of two.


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
def _bucket(table: HashTable, strings: Strings, i: int, bits: np.uint64) -> np.uint64:
    """The bucket that holds string i, or the free one where it belongs."""
    mask = unsigned(len(table.buckets) - 1)
    bucket = bits & mask
    while True:
        number = table.buckets[bucket]
        if number == ABSENT or (table.hashes[np.uint32(number)] == bits and _equal(table.keys, number, strings, i)):
            return bucket
        bucket = (bucket + unsigned(1)) & mask


@kernel
def look_up(
    table: HashTable, size: int, strings: Strings, hashes: Array, start: int, adds: bool, numbers: Array
) -> tuple[int, int]:
    """Writes the numbers of strings[start:] to `numbers`. With `adds`, new strings get the next ones.

    Returns (strings done, keys in the table). It stops early when the table has to grow.
    """
    mask, last = unsigned(len(table.buckets) - 1), len(numbers) - 1
    for i in range(start, len(numbers)):
        prefetch_item(table.buckets, hashes[unsigned(min(i + 2 * _AHEAD, last))] & mask)
        likely = table.buckets[hashes[unsigned(min(i + _AHEAD, last))] & mask]
        prefetch_item(table.hashes, likely)
        prefetch_item(table.keys.offsets, likely)
        bits = hashes[unsigned(i)]
        bucket = _bucket(table, strings, i, bits)
        if adds and table.buckets[bucket] == ABSENT:
            begin, end = strings.offsets[i], table.keys.offsets[size]
            length = strings.offsets[i + 1] - begin
            if size == len(table.hashes) or end + length > len(table.keys.data):
                return i, size
            for at in range(length):
                table.keys.data[end + at] = strings.data[begin + at]
            table.keys.offsets[size + 1], table.hashes[size], table.buckets[bucket] = end + length, bits, size
            size += 1
        numbers[i] = table.buckets[bucket]
    return len(numbers), size


@kernel
def fill_buckets(hashes: Array, buckets: Array) -> None:
    mask = unsigned(len(buckets) - 1)
    for number in range(len(hashes)):
        bucket = hashes[number] & mask
        while buckets[bucket] != ABSENT:
            bucket = (bucket + unsigned(1)) & mask
        buckets[bucket] = number


@kernel
def hash_strings(strings: Strings, hashes: Array) -> None:
    for i in range(len(hashes)):
        hashes[i] = _hash(strings, i)
