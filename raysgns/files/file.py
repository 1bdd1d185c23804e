"""An input file, and telling whether it has changed."""

import hashlib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO, Any

from raysgns.errors import InputError
from raysgns.files.location import Location, explaining
from raysgns.files.web import RefusedError

_DIGEST_BYTES = 1 << 16
_MOST_CHECKSUM_BYTES = 64 << 20
# What the file systems call their marks of a version, the best first.
_MARKS = ("ETag", "etag", "blob_id", "CRC", "mtime", "LastModified", "last_modified", "modify", "modified", "created")


@dataclass(frozen=True)
class File:
    location: Location
    size: int
    stamp: str  # the file system's own mark of a version: an ETag, or a time

    @classmethod
    def from_info(cls, location: Location, info: dict[str, Any]) -> "File":
        marks = (info[name] for name in _MARKS if info.get(name) is not None)
        return cls(location, int(info["size"]), str(next(marks, "")))

    @classmethod
    def at(cls, location: Location) -> "File":
        if not location.is_rationed:
            location.fs.invalidate_cache()
        return cls.from_info(location, location.fs.info(location.path))

    @cached_property
    def digest(self) -> str:
        """A hash of the size and of both ends. It stays the same when a file is copied or touched."""
        return self.digest_of_first(self.size)

    def digest_of_first(self, size: int) -> str:
        """The digest that the file would have if it were cut to this size."""
        ends = [(0, min(size, _DIGEST_BYTES)), (max(_DIGEST_BYTES, size - _DIGEST_BYTES), size)]
        with explaining(InputError, f"read {self.location}"):
            content = b"".join(self.location.read(start, stop) for start, stop in ends if start < stop)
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
        """Opens the file, and checks before and after that it is the version that was planned on."""
        with explaining(InputError, f"read {self.location}"):
            before = self.check()
            try:
                # Readers ask for large ranges, and reading ahead would fetch columns that nobody wants.
                with self.location.fs.open(self.location.path, "rb", cache_type="none") as stream:
                    yield stream
            except Exception:
                before.check_after_reading()  # a cut file would be blamed for its last line
                raise
            before.check_after_reading()

    def check(self) -> "File":
        """The file as this node sees it now, if it is the version that was planned on."""
        location = self.location
        try:
            now = File.at(location)
        except FileNotFoundError:
            advice = " Every node must see a local path: use a shared folder or an object store." * location.is_local
            raise InputError(f"{location} is gone, or is not visible from this node.{advice}") from None
        # A stamp alone proves no change: copies on other nodes have times of their own, and
        # some file systems spell one time in two ways. The digest was taken when the run was planned.
        if now.size != self.size or (now.stamp != self.stamp and not self._has_the_content_of(now)):
            raise self._changed()
        return replace(self, stamp=now.stamp)

    def check_after_reading(self) -> None:
        """A file that has been moved away, or whose signature has expired, was read whole or failed by itself."""
        with explaining(InputError, f"read {self.location}"), suppress(FileNotFoundError, RefusedError):
            now = File.at(self.location)
            if (now.size, now.stamp) != (self.size, self.stamp):
                raise self._changed()

    def _has_the_content_of(self, other: "File") -> bool:
        return other.digest == self.digest and ("checksum" not in vars(self) or other.checksum == self.checksum)

    def _changed(self) -> InputError:
        return InputError(f"{self.location} changed during the run. Train on files that are complete.")
