"""Arrays on disk. A scratch file has no name, so it vanishes with the process however that ends."""

import mmap
import pickle
import tempfile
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


def map_file(path: str) -> Array:
    """A file's bytes, to read. Python's own mapping would keep the file open, and macOS allows only 256 of those."""
    with pa.memory_map(path) as file:
        content = file.read_buffer()
    mapped = np.frombuffer(content, np.uint8).view(np.memmap)
    vars(mapped)["_mmap"] = content  # without it, NumPy would not show a slice to be mapped
    return mapped


class ScratchArray:
    """An array that is written piece by piece, and then memory-mapped."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype = np.dtype(dtype)
        self._file = tempfile.SpooledTemporaryFile(_SPOOL_BYTES, prefix="raysgns-")  # noqa: SIM115
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __del__(self) -> None:
        with suppress(OSError):  # a full disk has been reported already
            self._file.close()

    def append(self, values: Array) -> None:
        self._file.write(np.ascontiguousarray(values, self._dtype).data)
        self._length += len(values)

    def mapped(self) -> Array:
        """Everything that was appended, as a writable array. Nothing can be appended afterwards."""
        with self._file as file:
            file.seek(0)
            is_small = self._length * self._dtype.itemsize <= _SPOOL_BYTES
            return np.frombuffer(bytearray(file.read()) if is_small else mmap.mmap(file.fileno(), 0), self._dtype)


def scratch_zeros(length: int, dtype: DTypeLike) -> Array:
    """The zeros are really written: a full disk is then an error now, not a bus error later."""
    array = ScratchArray(dtype)
    for start in range(0, length, _SPOOL_BYTES):
        array.append(np.zeros(min(_SPOOL_BYTES, length - start), dtype))
    return array.mapped()


class ScratchList(Generic[Item]):
    """Objects that wait on disk until they are read back in order. No other process can open the file."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_SPOOL_BYTES, prefix="raysgns-")  # noqa: SIM115
        self._end = 0

    def __del__(self) -> None:
        with suppress(OSError):  # a full disk has been reported already
            self._file.close()

    def append(self, item: Item) -> None:
        self._file.seek(self._end)
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        self._end = self._file.tell()

    def __iter__(self) -> Iterator[Item]:
        position = 0
        while position < self._end:
            self._file.seek(position)
            item = pickle.load(self._file)
            position = self._file.tell()
            yield item
