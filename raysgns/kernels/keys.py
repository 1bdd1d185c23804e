"""An open-addressing hash table over byte strings held as Arrow holds them: bytes and offsets."""

from typing import NamedTuple

import numpy as np
from numpy import uint64 as unsigned

from raysgns.arrays import Array
from raysgns.kernels.hashing import scramble
from raysgns.kernels.jit import inlined, kernel

ABSENT = -1


class Strings(NamedTuple):
    data: Array  # uint8
    offsets: Array  # int64: string i is data[offsets[i]:offsets[i + 1]]


class HashTable(NamedTuple):
    keys: Strings
    hashes: Array  # uint64 for each key
    buckets: Array  # int32 key numbers, or ABSENT. The length is a power of two.


@inlined
def _hash(strings: Strings, i: int) -> np.uint64:
    """FNV-1a, then mixed. New rows are seeded with it, so it is the same in every process."""
    bits = unsigned(0xCBF29CE484222325)
    for at in range(strings.offsets[i], strings.offsets[i + 1]):
        bits = (bits ^ unsigned(strings.data[unsigned(at)])) * unsigned(0x100000001B3)
    return scramble(bits, 0)


@inlined
def _equal(left: Strings, i: int, right: Strings, j: int) -> bool:
    start, other = left.offsets[i], right.offsets[j]
    length = left.offsets[i + 1] - start
    if length != right.offsets[j + 1] - other:
        return False
    for at in range(length):  # noqa: SIM110 (Numba compiles no generator here)
        if left.data[unsigned(start + at)] != right.data[unsigned(other + at)]:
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
def look_up(table: HashTable, size: int, strings: Strings, start: int, adds: bool, numbers: Array) -> tuple[int, int]:
    """Writes the numbers of strings[start:] to `numbers`. With `adds`, new strings get the next ones.

    Returns (strings done, keys in the table). It stops early when the table has to grow.
    """
    for i in range(start, len(numbers)):
        bits = _hash(strings, i)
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
