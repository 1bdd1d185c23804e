"""Numbers for keys. Arrow can look keys up too, but it rebuilds its hash table for every call."""

import threading
from typing import Any

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, grown
from raysgns.errors import InputError
from raysgns.kernels.text.hash_table import (
    ABSENT,
    HashTable,
    Strings,
    add_strings,
    fill_buckets,
    find_strings,
    hash_strings,
)
from raysgns.threaded import ALONE, Threads

MAX_KEYS = 2**31 - 2
_BYTES_A_KEY = 8  # that there is room for at first


def as_strings(keys: pa.Array) -> Strings:
    """The bytes of large_string or int64 keys without nulls, not copied."""
    start, stop = keys.offset, keys.offset + len(keys)
    if pa.types.is_integer(keys.type):
        data, offsets = keys.buffers()[1], np.arange(8 * start, 8 * stop + 1, 8)
    else:
        data, offsets = keys.buffers()[2], np.frombuffer(keys.buffers()[1], np.int64, stop + 1)[start:]
    strings = Strings(np.frombuffer(data or b"", np.uint8), offsets)
    for array in strings:
        array.flags.writeable = False  # read-only is a type of its own to Numba: this way there is one to compile
    return strings


def hash_keys(keys: pa.Array) -> Array:
    hashes = np.empty(len(keys), np.uint64)
    if len(keys):
        hash_strings(as_strings(keys), hashes)
    return hashes


class KeyIndex:
    """Numbers keys 0, 1, 2 and so on, in the order in which they are first added.

    Threads may share it. They take turns only to add the keys that they have not found.
    """

    def __init__(self, key_type: pa.DataType) -> None:
        self.key_type = key_type
        self._size = 0
        self._lock = threading.Lock()
        strings = Strings(np.zeros(1024, np.uint8), np.zeros(257, np.int64))
        buckets = np.full(512, ABSENT, np.int32)
        self._table = HashTable(strings, np.zeros(256, np.uint64), buckets, pa.types.is_integer(key_type))

    @classmethod
    def of(cls, keys: pa.Array, threads: Threads = ALONE) -> "KeyIndex":
        index = cls(keys.type)
        index.add(keys, threads)
        return index

    def __reduce__(self) -> tuple[Any, ...]:
        return KeyIndex.of, (self.keys,)

    def __len__(self) -> int:
        return self._size

    @property
    def keys(self) -> pa.Array:
        data, offsets = self._table.keys
        buffers = [data[: offsets[self._size]]]
        if not pa.types.is_integer(self.key_type):
            buffers.insert(0, offsets[: self._size + 1])
        return pa.Array.from_buffers(self.key_type, self._size, [None, *map(pa.py_buffer, buffers)])

    @property
    def hashes(self) -> Array:
        return self._table.hashes[: self._size]

    def add(self, keys: pa.Array, threads: Threads = ALONE) -> Array:
        """The keys' numbers. Those that are new get the next ones."""
        hashes, numbers = self._find(keys, threads)
        places = threads.where(lambda numbers: numbers == ABSENT, numbers)
        if len(places):
            strings = as_strings(keys)
            with self._lock:
                while len(places):
                    done, self._size = add_strings(self._table, self._size, strings, hashes, places, numbers)
                    if len(places := places[done:]):
                        self._grow(len(places), int(strings.offsets[places[0] + 1] - strings.offsets[places[0]]))
        return numbers

    def start_with(self, distinct: pa.Array, threads: Threads) -> None:
        """What `add` would do to an empty index. With no key to look for, only the buckets are left to one thread."""
        assert not self._size
        given = as_strings(distinct)
        first = given.offsets[0]
        self._grow(len(distinct), int(given.offsets[-1] - first))
        (data, offsets), hashes, buckets, _ = self._table

        def copy(at: slice) -> None:
            bounds = given.offsets[at.start : at.stop + 1]
            offsets[at.start : at.stop + 1] = bounds - first
            data[bounds[0] - first : bounds[-1] - first] = given.data[bounds[0] : bounds[-1]]
            hashes[at] = hash_keys(distinct[at])

        threads.ranges(copy, len(distinct))
        fill_buckets(hashes[: len(distinct)], buckets)
        self._size = len(distinct)

    def find(self, keys: pa.Array, threads: Threads = ALONE) -> Array:
        """The keys' numbers, or ABSENT."""
        return self._find(keys, threads)[1]

    def _find(self, keys: pa.Array, threads: Threads) -> tuple[Array, Array]:
        hashes = np.empty(len(keys), np.uint64)
        numbers = np.empty(len(keys), np.int32)

        def find(at: slice) -> None:
            size = self._size  # first, because any later table has those keys too
            find_strings(self._table, size, as_strings(keys[at]), hashes[at], numbers[at])

        if len(keys):
            threads.ranges(find, len(keys))
        return hashes, numbers

    def _grow(self, waiting: int, key_bytes: int) -> None:
        """For so many keys, and at least `key_bytes`. A thread that is finding keys keeps the old table."""
        size = self._size
        if size >= MAX_KEYS:
            raise InputError(f"There are more than {MAX_KEYS:,} distinct keys. Set max_vocab_size.")
        (data, offsets), hashes, buckets, has_integers = self._table
        if size + waiting > len(hashes):
            room = min(1 << (size + waiting - 1).bit_length(), MAX_KEYS)
            hashes = grown(hashes, room)[:room]
            offsets = grown(offsets, room + 1)
            buckets = np.full(2 << (room - 1).bit_length(), ABSENT, np.int32)  # at most half full: probes are short
            fill_buckets(hashes[:size], buckets)
        used = int(offsets[size])
        data = grown(data, max(used + key_bytes, _BYTES_A_KEY * len(hashes)))
        self._table = HashTable(Strings(data, offsets), hashes, buckets, has_integers)
