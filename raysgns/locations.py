"""Paths on any fsspec file system."""

import os
import posixpath
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from raysgns.errors import ConfigError, RaysgnsError

PathLike = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None


def without_credentials(url: str) -> str:
    """Leaves out a URL's user and password, and the query of a web address, which may be a signature."""
    url = re.sub(r"(?<=://)[^/@]*:[^@]*@", "", url)
    return url.partition("?")[0] if url.startswith(("http://", "https://")) else url


@dataclass(frozen=True)
class Location:
    """An absolute path and its file system. Pickled, it carries the storage options to an actor."""

    fs: AbstractFileSystem
    path: str

    @classmethod
    def of(cls, url: PathLike, storage_options: StorageOptions = None) -> "Location":
        shown = without_credentials(os.fspath(url))
        try:
            fs, path = url_to_fs(os.fspath(url), **(storage_options or {}))
            if storage_options and "s3" in fs.protocol:  # it would look at them only in the middle of its first call
                with explaining(ConfigError, f"open {shown}"):
                    fs.connect()
        except ConfigError:
            raise
        except TypeError as error:
            raise ConfigError(f"Cannot open {shown} with these storage_options: {error}") from None
        except (ImportError, ValueError) as error:
            raise ConfigError(f"Cannot open {shown}: {without_credentials(str(error))}") from None
        fs.invalidate_cache()  # a cached listing would miss today's files
        return cls(fs, path.rstrip("/") or "/")

    def __truediv__(self, name: str) -> "Location":
        return Location(self.fs, posixpath.join(self.path, name))

    def __str__(self) -> str:
        return self.path if self.is_local else without_credentials(self.fs.unstrip_protocol(self.path))

    __repr__ = __str__

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(self.fs, posixpath.dirname(self.path))

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def is_shared(self) -> bool:
        """Whether every node is sure to see the same files here."""
        return not isinstance(self.fs, LocalFileSystem | MemoryFileSystem)

    def lacks_bucket(self) -> bool:
        """Some object stores would make a misspelt bucket at the first write."""
        if not any(protocol in self.fs.protocol for protocol in ("s3", "gcs")):
            return False
        try:
            self.fs.info(self.path.partition("/")[0])
        except OSError as error:  # the right to a folder need not include the right to look at its bucket
            return isinstance(error, FileNotFoundError)
        return False

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """A new file that is on the disk, not just in its cache, once the block ends."""
        with self.fs.open(self.path, "wb") as file:
            yield file
            if self.is_local:
                file.flush()
                os.fsync(file.fileno())

    @contextmanager
    def replacing(self) -> Iterator[IO[bytes]]:
        """A file that takes this one's place in one step if the block ends well, and otherwise leaves no trace."""
        if not self.is_local:  # an object store shows an upload only when it is committed
            file = self.fs.open(self.path, "wb", autocommit=False)
            try:
                with file:
                    yield file
            except BaseException:
                with suppress(Exception):  # which must not hide why the block ended
                    file.discard()
                raise
            file.commit()
            return
        self.fs.makedirs(self.parent.path, exist_ok=True)
        draft = self.parent / f".{self.name}.{uuid.uuid4().hex[:8]}.tmp"
        try:
            with draft.writing() as file:
                yield file
            os.replace(draft.path, self.path)
        finally:
            with suppress(FileNotFoundError):
                os.remove(draft.path)


@contextmanager
def explaining(error_type: type[RaysgnsError], action: str) -> Iterator[None]:
    """Turns a file system's failure into an error that says what was being done."""
    try:
        yield
    except RaysgnsError:
        raise
    except Exception as error:
        # Object stores' clients raise errors of their own, which share no base with OSError.
        if not isinstance(error, OSError) and not type(error).__module__.startswith(
            ("botocore", "aio", "gcsfs", "azure")
        ):
            raise
        reason = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        # The operating system's refusals have a number, and an object store's have none.
        if (isinstance(error, PermissionError) and error.errno is None) or "Credentials" in type(error).__name__:
            reason = f"{reason.rstrip('.')}. Check the credentials, in storage_options or in every node's environment."
        raise error_type(f"Cannot {action}: {without_credentials(reason)}") from error
