"""Numbers for keys. Arrow can look keys up too, but it rebuilds its hash table for every call."""

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, grown
from raysgns.errors import InputError
from raysgns.kernels.text.hash_table import ABSENT, HashTable, Strings, fill_buckets, hash_strings, look_up

MAX_KEYS = 2**31 - 2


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
    """Numbers keys 0, 1, 2 and so on, in the order in which they are first added."""

    def __init__(self, key_type: pa.DataType) -> None:
        self.key_type = key_type
        self._size = 0
        strings = Strings(np.zeros(1024, np.uint8), np.zeros(257, np.int64))
        self._table = HashTable(strings, np.zeros(256, np.uint64), np.full(512, ABSENT, np.int32))

    @classmethod
    def of(cls, keys: pa.Array) -> "KeyIndex":
        index = cls(keys.type)
        index.add(keys)
        return index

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

    def add(self, keys: pa.Array) -> Array:
        """The keys' numbers. Those that are new get the next ones."""
        return self._look_up(keys, adds=True)

    def find(self, keys: pa.Array) -> Array:
        """The keys' numbers, or ABSENT."""
        return self._look_up(keys, adds=False)

    def _look_up(self, keys: pa.Array, adds: bool) -> Array:
        if not len(keys):
            return np.empty(0, np.int32)
        numbers, strings, hashes, done = np.empty(len(keys), np.int32), as_strings(keys), hash_keys(keys), 0
        while done < len(keys):
            done, self._size = look_up(self._table, self._size, strings, hashes, done, adds, numbers)
            if done < len(keys):
                self._grow(int(strings.offsets[done + 1] - strings.offsets[done]))
        return numbers

    def _grow(self, key_bytes: int) -> None:
        if self._size >= MAX_KEYS:
            raise InputError(f"There are more than {MAX_KEYS:,} distinct keys. Set max_vocab_size.")
        (data, offsets), hashes, buckets = self._table
        data = grown(data, int(offsets[self._size]) + key_bytes)
        if self._size == len(hashes):
            room = min(2 * self._size, MAX_KEYS)
            hashes, offsets = grown(hashes, room)[:room], grown(offsets, room + 1)
            buckets = np.full(2 * len(buckets), ABSENT, np.int32)  # at most half full, so probes are short
            fill_buckets(hashes[: self._size], buckets)
        self._table = HashTable(Strings(data, offsets), hashes, buckets)
