"""The bytes of a stored file, as its readers need them."""

import gzip
import io
from collections.abc import Mapping
from functools import lru_cache
from typing import IO, Any

import numpy as np
import pyarrow as pa

from raysgns.errors import InputError
from raysgns.files.location import Location, explaining
from raysgns.files.scratch import ScratchArray

_GZIP_MAGIC = b"\x1f\x8b"


class Beginning(io.RawIOBase):
    """The first `size` bytes of an open file, which closing this leaves open.

    A failure of the store is explained here, so that no codec or parser above takes it for damage.
    """

    def __init__(self, stream: IO[bytes], size: int, location: Location) -> None:
        self._stream = stream
        self._size = size
        self._location = location

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._stream.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._stream.seek(offset + {io.SEEK_SET: 0, io.SEEK_CUR: self.tell(), io.SEEK_END: self._size}[whence])
        return self.tell()

    def read(self, size: int = -1) -> bytes:
        left = max(self._size - self.tell(), 0)
        wanted = left if size < 0 else min(size, left)
        with explaining(InputError, f"read {self._location}"):
            content = self._stream.read(wanted) if wanted else b""
            if len(content) > wanted:  # Arrow would copy it past the end of its buffer
                raise OSError(0, "the store sends more bytes than it lists. Download the file first.")
        return content

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


def has_content_encoding(info: Mapping[str, Any]) -> bool:
    """GCS and Azure list such an object's gzipped size, but their clients unpack it, and so can fetch no range."""
    encoding = info.get("contentEncoding") or getattr(info.get("content_settings"), "content_encoding", None)
    return encoding == "gzip"


@lru_cache(maxsize=32)  # more than the threads that open files at once
def decoded_copy(location: Location, stamp: str) -> pa.Buffer:
    """The unpacked content of one version of an object that `has_content_encoding`."""
    content = location.fs.cat_file(location.path)
    if content.startswith(_GZIP_MAGIC):  # it was gzipped again on upload, or this client does not unpack
        content = gzip.decompress(content)
    copy = ScratchArray(np.uint8)
    copy.append(np.frombuffer(content, np.uint8))
    return pa.py_buffer(copy.mapped())
