"""An input file, and telling whether it has changed."""

import hashlib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Any

from raysgns.errors import InputError
from raysgns.locations import Location, explaining

_DIGEST_BYTES = 1 << 16
_MOST_CHECKSUM_BYTES = 64 << 20


@dataclass(frozen=True)
class File:
    location: Location
    size: int
    stamp: str  # the file system's own mark of a version: an ETag, or a time

    @classmethod
    def from_info(cls, location: Location, info: dict[str, Any]) -> "File":
        marks = (
            info[name] for name in ("ETag", "etag", "mtime", "LastModified", "last_modified", "created") if name in info
        )
        return cls(location, int(info["size"]), str(next(marks, "")))

    @classmethod
    def at(cls, location: Location) -> "File":
        location.fs.invalidate_cache()
        return cls.from_info(location, location.fs.info(location.path))

    @cached_property
    def digest(self) -> str:
        """A hash of the size and of both ends. It stays the same when a file is copied or touched."""
        return self.digest_of_first(self.size)

    def digest_of_first(self, size: int) -> str:
        """The digest that the file would have if it were cut to this size."""
        fs, path = self.location.fs, self.location.path
        ends = [(0, min(size, _DIGEST_BYTES)), (max(_DIGEST_BYTES, size - _DIGEST_BYTES), size)]
        with explaining(InputError, f"read {self.location}"):
            content = b"".join(fs.cat_file(path, start=start, end=stop) for start, stop in ends if start < stop)
        return hashlib.sha256(b"%d " % size + content).hexdigest()[:32]

    @cached_property
    def checksum(self) -> str:
        """Of the whole content, where that is cheap to read, and otherwise empty."""
        if not self.location.is_local or self.size > _MOST_CHECKSUM_BYTES:
            return ""
        crc = 0
        with explaining(InputError, f"read {self.location}"), open(self.location.path, "rb") as stream:
            while block := stream.read(1 << 20):
                crc = zlib.crc32(block, crc)
        return f"{crc:08x}"

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Opens the file, after checking that it is the version that was planned on."""
        location = self.location
        with explaining(InputError, f"read {location}"):
            try:
                now = File.at(location)
            except FileNotFoundError:
                advice = (
                    " Every node must see a local path: use a shared folder or an object store." * location.is_local
                )
                raise InputError(f"{location} is gone, or is not visible from this node.{advice}") from None
            # A stamp alone proves no change: copies on other nodes have times of their own, and
            # some file systems spell one time in two ways. The digest was taken when the run was planned.
            if now.size != self.size or (now.stamp != self.stamp and now.digest != self.digest):
                raise InputError(f"{location} changed during the run. Train on files that are complete.")
            # Readers ask for large ranges, and reading ahead would fetch columns that nobody wants.
            with location.fs.open(location.path, "rb", cache_type="none") as stream:
                yield stream
