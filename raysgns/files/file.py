"""An input file, and telling whether it has changed."""

import hashlib
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import IO, Any, cast

import pyarrow as pa

from raysgns.arrays import Array
from raysgns.errors import InputError
from raysgns.files.location import Location, explaining
from raysgns.files.streams import Beginning, decoded_copy, has_content_encoding
from raysgns.files.web import RefusedError

_DIGEST_BYTES = 1 << 16
_MOST_CHECKSUM_BYTES = 64 << 20
# What the file systems call their marks of a version, the best first.
_MARKS = ("ETag", "etag", "blob_id", "CRC", "mtime", "LastModified", "last_modified", "modify", "modified", "created")


@dataclass(frozen=True)
class File:
    """A file as it was listed. What has been appended to it since is no part of it."""

    location: Location
    size: int
    stamp: str  # the file system's own mark of a version: an ETag, or a time
    is_encoded: bool = False  # the store unpacks it on the way, so it gives more bytes than `size`
    # The sorted numbers of the rows that its table has deleted. Readers leave them out, and spans do not count them.
    deleted: Array | None = field(default=None, compare=False, repr=False)
    # With a smaller `size` than this, a File stands for exactly that many of the first bytes.
    listed_size: int = field(default=0, compare=False, repr=False)

    @classmethod
    def from_info(cls, location: Location, info: dict[str, Any]) -> "File":
        marks = (info[name] for name in _MARKS if info.get(name) is not None)
        size = int(info["size"])
        return cls(location, size, str(next(marks, "")), has_content_encoding(info), listed_size=size)

    @classmethod
    def at(cls, location: Location) -> "File":
        if not location.is_rationed:
            location.fs.invalidate_cache()
        return cls.from_info(location, location.fs.info(location.path))

    def with_deleted_rows(self) -> "File":
        """For a reader that chooses the rows itself."""
        return self if self.deleted is None else replace(self, deleted=None)

    @cached_property
    def digest(self) -> str:
        """A hash of the size and of both ends. It stays the same when a file is copied or touched."""
        return self.digest_of_first(self.size)

    def digest_of_first(self, size: int) -> str:
        """The digest that the file would have if it were cut to this size."""
        ends = [(0, min(size, _DIGEST_BYTES)), (max(_DIGEST_BYTES, size - _DIGEST_BYTES), size)]
        with explaining(InputError, f"read {self.location}"):
            if self.is_encoded:  # it is fetched whole in any case
                content = hashlib.sha256(decoded_copy(self.location, self.stamp)).digest()
            else:
                content = b"".join(self.location.read(start, stop) for start, stop in ends if start < stop)
        return hashlib.sha256(b"%d " % size + content).hexdigest()[:32]

    @cached_property
    def checksum(self) -> str:
        """Of the whole content, where that is cheap to read, and otherwise empty."""
        if not self.location.is_local or self.size > _MOST_CHECKSUM_BYTES:
            return ""
        crc = 0
        with explaining(InputError, f"read {self.location}"), open(self.location.path, "rb") as stream:
            listed = Beginning(stream, self.size, self.location)
            while block := listed.read(1 << 20):
                crc = zlib.crc32(block, crc)
        return f"{crc:08x}"

    @contextmanager
    def open(self, finishes_line: bool = False) -> Iterator[IO[bytes]]:
        """Opens the file, and checks before and after that it is the version that was planned on.

        A file that has grown ends at its listed size, or with `finishes_line` at the end of the line that was being
        written there.
        """
        with explaining(InputError, f"read {self.location}"):
            before = self.check()
            try:
                with self._opened() as stream:
                    end = stream.size() if self.is_encoded else self.size
                    if finishes_line and before.size > self.size >= max(self.listed_size, 1):
                        end = self._end_of_line(Beginning(stream, before.size, self.location))
                    yield cast(IO[bytes], Beginning(stream, end, self.location))
            except Exception:
                self._check_after_reading(before)  # a cut file would be blamed for its last line
                raise
            self._check_after_reading(before)

    def check(self) -> "File":
        """The file as this node sees it now, if it is the version that was planned on, or has grown from that."""
        location = self.location
        try:
            now = File.at(location)
        except FileNotFoundError:
            advice = " Every node must see a local path: use a shared folder or an object store." * location.is_local
            raise InputError(f"{location} is gone, or is not visible from this node.{advice}") from None
        if (location.is_local or self.size < self.listed_size) and now.size >= self.size:
            _ = self.digest  # if planning took none, this one will tell an append from a rewrite
        # A stamp alone proves no change: copies on other nodes have times of their own, and
        # some file systems spell one time in two ways. The digest was taken when the run was planned.
        is_same = now.size == self.size and (now.stamp == self.stamp or self._has_the_content_of(now))
        if not (is_same or self._has_grown_into(now)):
            raise self._changed()
        return now

    def _opened(self) -> AbstractContextManager[Any]:
        if self.is_encoded:
            return nullcontext(pa.BufferReader(decoded_copy(self.location, self.stamp)))
        # Readers ask for large ranges, and reading ahead would fetch columns that nobody wants.
        return cast(AbstractContextManager[Any], self.location.fs.open(self.location.path, "rb", cache_type="none"))

    def _end_of_line(self, grown: Beginning) -> int:
        grown.seek(self.size - 1)
        end = self.size
        if grown.read(1) not in b"\r\n":
            while block := grown.read(_DIGEST_BYTES):
                rest, line_feed, _ = block.partition(b"\n")
                end += len(rest + line_feed)
                if line_feed:
                    break
        grown.seek(0)
        return end

    def _check_after_reading(self, before: "File") -> None:
        """A file that has been moved away, or whose signature has expired, was read whole or failed by itself."""
        with explaining(InputError, f"read {self.location}"), suppress(FileNotFoundError, RefusedError):
            now = File.at(self.location)
            if (now.size, now.stamp) != (before.size, before.stamp) and not self._has_grown_into(now):
                raise self._changed()

    def _has_grown_into(self, other: "File") -> bool:
        return other.size > self.size and "digest" in vars(self) and other.digest_of_first(self.size) == self.digest

    def _has_the_content_of(self, other: "File") -> bool:
        return other.digest == self.digest and ("checksum" not in vars(self) or other.checksum == self.checksum)

    def _changed(self) -> InputError:
        return InputError(
            f"{self.location} changed during the run: it was cut or written again. Only appending is safe meanwhile."
        )
