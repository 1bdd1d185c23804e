"""Arrays on disk. A scratch file has no name, so it vanishes with the process however that ends."""

import mmap
import os
import pickle
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from raysgns.arrays import Array

Item = TypeVar("Item")

# Less than this stays in memory, so that a process with many small shards holds few files open.
_SPOOL_BYTES = 1 << 20
_MOST_BYTES_A_READ = 1 << 30  # Linux gives under 2 GB at a time


def map_file(path: str) -> Array:
    """A file's bytes, to read. Python's own mapping would keep the file open, and macOS allows only 256 of those."""
    with pa.memory_map(path) as file:
        content = file.read_buffer()
    mapped = np.frombuffer(content, np.uint8).view(np.memmap)
    vars(mapped)["_mmap"] = content  # without it, NumPy would not show a slice to be mapped
    return mapped


class ScratchArray:
    """An array that is written piece by piece, and then memory-mapped. Threads may share it until then."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        self._file = tempfile.SpooledTemporaryFile(_SPOOL_BYTES, prefix="raysgns-")  # noqa: SIM115
        self._length = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self._length

    def __getstate__(self) -> Array:
        return self.read(slice(0, self._length))

    def __setstate__(self, values: Array) -> None:
        ScratchArray.__init__(self, values.dtype)
        self.append(values)

    def __del__(self) -> None:
        with suppress(OSError):  # a full disk has been reported already
            self._file.close()

    def append(self, values: Array) -> slice:
        """Returns where they are."""
        with self._lock:
            place = slice(self._length, self._length + len(values))
            self._length = place.stop
        self.write(place.start, values)
        return place

    def write(self, start: int, values: Array) -> None:
        """It may leave a gap, for a later call to fill."""
        content = np.ascontiguousarray(values, self._dtype).view(np.uint8).data
        at = start * self._dtype.itemsize
        with self._lock:
            self._length = max(self._length, start + len(values))
            if self._is_small:
                self._file.seek(at)
                self._file.write(content)
                return
            descriptor = self._on_disk()
        done = 0
        while done < len(content):
            done += os.pwrite(descriptor, content[done:], at + done)

    def read(self, place: slice) -> Array:
        at = place.start * self._dtype.itemsize
        size = (place.stop - place.start) * self._dtype.itemsize
        with self._lock:
            if self._is_small:
                self._file.seek(at)
                return np.frombuffer(bytearray(self._file.read(size)), self._dtype)
            descriptor = self._on_disk()
        content = np.empty(size, np.uint8)
        for done in range(0, size, _MOST_BYTES_A_READ):
            os.preadv(descriptor, [content[done : done + _MOST_BYTES_A_READ].data], at + done)
        return content.view(self._dtype)

    def mapped(self) -> Array:
        """Everything that was written, as a writable array. Nothing can be written afterwards."""
        with self._file:
            if self._is_small:
                return self.read(slice(0, self._length))
            return np.frombuffer(mmap.mmap(self._on_disk(), 0), self._dtype)

    @property
    def _is_small(self) -> bool:
        return self._length * self._dtype.itemsize <= _SPOOL_BYTES

    def _on_disk(self) -> int:
        descriptor = self._file.fileno()  # which ends the spooling
        self._file.flush()
        return descriptor


def scratch_zeros(length: int, dtype: DTypeLike) -> Array:
    """The zeros are really written: a full disk is then an error now, not a bus error later."""
    array = ScratchArray(dtype)
    for start in range(0, length, _SPOOL_BYTES):
        array.append(np.zeros(min(_SPOOL_BYTES, length - start), dtype))
    return array.mapped()


class ScratchList(Generic[Item]):
    """Objects that wait on disk until they are read back. Threads may share it. No other process can open the file."""

    def __init__(self) -> None:
        self._bytes = ScratchArray(np.uint8)
        self._places: list[slice] = []

    def append(self, item: Item) -> slice:
        """Returns where its bytes are."""
        place = self._bytes.append(np.frombuffer(pickle.dumps(item, pickle.HIGHEST_PROTOCOL), np.uint8))
        self._places.append(place)
        return place

    def at(self, place: slice) -> Item:
        return pickle.loads(self._bytes.read(place).data)  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[Item]:
        return map(self.at, self._places)
