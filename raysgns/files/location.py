"""Paths on any fsspec file system."""

import os
import posixpath
import re
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from fsspec.registry import known_implementations

from raysgns.credentials import public_url, without_credentials
from raysgns.errors import ConfigError, RaysgnsError
from raysgns.files.urls import Surroundings
from raysgns.files.web import RefusedError, WebFileSystem

PathLike = str | os.PathLike[str]
StorageOptions = Mapping[str, Any] | None

# They have buckets and no folders, and show an upload only when it is complete.
_OBJECT_STORES = ("s3", "gcs", "abfs")
# The clients of these have one connection or one position in a file, which two threads cannot share.
_ONE_THREAD = ("sftp", "ftp", "tar")
# Clients raise errors of their own, which share no base with OSError.
_CLIENTS = ("botocore", "aio", "gcsfs", "google", "azure", "paramiko", "ftplib", "http", "webdav", "zipfile", "tarfile")
# The codes with which S3 and Azure say that an object is listed but cannot be read for now, and what each means.
_UNREADABLE = {
    "InvalidObjectState": "is archived",
    "BlobArchived": "is archived",
    "BlobBeingRehydrated": "is still being restored from an archive",
    "KMS.DisabledException": "is encrypted with a key that is disabled",
    "KMS.KMSInvalidStateException": "is encrypted with a key that is disabled",
}

_connecting = threading.Lock()  # an SSH server drops logins that come all at once


@dataclass(frozen=True)
class Location:
    """An absolute path and its file system. Pickled, it carries the storage options to an actor."""

    _fs: AbstractFileSystem
    path: str
    _around: Surroundings = field(default_factory=Surroundings)

    @classmethod
    def of(cls, url: PathLike, storage_options: StorageOptions = None) -> "Location":
        url = os.fspath(url)
        shown = public_url(url)
        try:
            with explaining(ConfigError, f"open {shown}"):
                fs, path = url_to_fs(url, **_options_for(url, storage_options or {}))
                if storage_options and "s3" in fs.protocol:  # it would look at them only amid its first call
                    fs.connect()
        except ConfigError:
            raise
        except TypeError as error:
            raise ConfigError(f"Cannot open {shown} with these storage_options: {error}") from None
        except (ImportError, ValueError) as error:
            raise ConfigError(f"Cannot open {shown}: {error}") from None
        if url.startswith(("http://", "https://")):
            return cls(WebFileSystem(fs, uuid.uuid4().hex), path)
        location = cls(fs, path.rstrip("/") or fs.root_marker or path, Surroundings.of(url))
        if not location.is_rationed:
            fs.invalidate_cache()  # a cached listing would miss today's files
        return location

    @property
    def fs(self) -> AbstractFileSystem:
        if not self.speaks(*_ONE_THREAD):
            return self._fs
        own = vars(self._fs).setdefault("_of_thread", threading.local())
        if not hasattr(own, "fs"):
            with _connecting:
                own.fs = type(self._fs)(*self._fs.storage_args, **self._fs.storage_options)
        return own.fs

    def at(self, path: str) -> "Location":
        """Another path on the same file system."""
        return replace(self, path=path)

    def __truediv__(self, name: str) -> "Location":
        path, query = self._without_query()
        return self.at(posixpath.join(path, name) + query)

    def __str__(self) -> str:
        if self.is_local:
            return self.path
        return self._around.spell(self.path, public_url(self._fs.unstrip_protocol(self.path)))

    __repr__ = __str__

    @property
    def name(self) -> str:
        return posixpath.basename(self._without_query()[0])

    @property
    def parent(self) -> "Location":
        path, query = self._without_query()
        return self.at(posixpath.dirname(path) + query)

    def speaks(self, *protocols: str) -> bool:
        known = self._fs.protocol
        return not {*protocols}.isdisjoint([known] if isinstance(known, str) else known)

    @property
    def is_local(self) -> bool:
        return isinstance(self._fs, LocalFileSystem)

    @property
    def is_shared(self) -> bool:
        """Whether every node is sure to see the same files here."""
        is_in_local_archive = self._around.archives.rpartition("::")[2].startswith("/")
        return not (self.speaks("file", "memory") or is_in_local_archive)

    @property
    def is_rationed(self) -> bool:
        """The Hugging Face Hub allows few calls, so its files are known by the listing that found them."""
        return self.speaks("hf")

    def lacks_bucket(self) -> bool:
        """Some object stores would make a misspelt bucket at the first write."""
        if not self.speaks(*_OBJECT_STORES):
            return False
        try:
            self.fs.info(self.path.partition("/")[0])
        except OSError as error:  # the right to a folder need not include the right to look at its bucket
            return isinstance(error, FileNotFoundError)
        return False

    def check_writable(self) -> None:
        if self.speaks("http") or self._around.archives:
            raise OSError(0, "web addresses and archives can only be read. Write elsewhere, and copy the result.")

    def make_folder(self) -> None:
        if not self.speaks(*_OBJECT_STORES):
            self.fs.makedirs(self.path, exist_ok=True)

    def names(self) -> list[str]:
        """What this folder holds now."""
        self.fs.invalidate_cache()
        try:
            paths = self.fs.ls(self.path, detail=False)
        except FileNotFoundError:
            return []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths if path.rstrip("/") != self.path)

    def read(self, start: int, stop: int) -> bytes:
        if self.fs.async_impl:  # opening the file would cost a call
            return bytes(self.fs.cat_file(self.path, start=start, end=stop))
        with self.fs.open(self.path, "rb", cache_type="none") as file:  # their cat_file reads ahead, or cannot seek
            file.seek(start)
            return bytes(file.read(stop - start))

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
        self.check_writable()
        with self._uploading() if self.speaks(*_OBJECT_STORES, "hf") else self._drafting() as file:
            yield file

    @contextmanager
    def _uploading(self) -> Iterator[IO[bytes]]:
        file = self.fs.open(self.path, "wb")
        try:
            yield file
        except BaseException:
            with suppress(Exception):  # which must not hide why the block ended
                file.discard()
            file.closed = True  # closing it would publish what has been written so far
            raise
        file.close()

    @contextmanager
    def _drafting(self) -> Iterator[IO[bytes]]:
        folder = self.parent
        folder.make_folder()
        with suppress(OSError):  # the right to write need not include the right to list
            for name in filter(re.compile(rf"\.{re.escape(self.name)}\.[0-9a-f]{{8}}\.tmp").fullmatch, folder.names()):
                self.fs.rm_file((folder / name).path)  # a killed writer's
        draft = folder / f".{self.name}.{uuid.uuid4().hex[:8]}.tmp"
        try:
            with draft.writing() as file:
                yield file
            self._take_from(draft)
        except BaseException:
            with suppress(Exception):
                self.fs.rm_file(draft.path)
            raise

    def _take_from(self, draft: "Location") -> None:
        if self.is_local:
            os.replace(draft.path, self.path)
        elif self.speaks("webdav"):
            self.fs.client.move(draft.path, self.path, overwrite=True)
        else:
            self.fs.mv(draft.path, self.path)
            if self.fs.exists(draft.path):  # WebHDFS declines without a word
                raise OSError(0, "this file system does not rename a file over another.")

    def _without_query(self) -> tuple[str, str]:
        path, mark, query = self.path.partition("?") if self.speaks("http") else (self.path, "", "")
        return path, mark + query


def _options_for(url: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """fsspec takes options under their protocol's name, but would hand a file system those of the others too."""
    others = known_implementations.keys() - {link.partition("://")[0] for link in url.split("::")}
    return {name: value for name, value in options.items() if not (name in others and isinstance(value, Mapping))}


def why_unreadable(error: BaseException) -> str | None:
    """Words such as "is gone" or "is archived", if the error concerns one file alone, so that others can be read."""
    while isinstance(error, RaysgnsError) and (cause := error.__cause__ or error.__context__):
        error = cause
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return "is gone"
    if isinstance(error, RefusedError):
        return "needs a signature or a password, which is never stored"
    return _state_of_object(error)


def _state_of_object(error: BaseException) -> str | None:
    """Azure's error has a code. s3fs raises a plain OSError, whose cause holds the store's answer."""
    answer = getattr(error.__cause__ or error, "response", None)
    code = answer.get("Error", {}).get("Code") if isinstance(answer, dict) else getattr(error, "error_code", None)
    return _UNREADABLE.get(getattr(code, "value", code) or "")


@contextmanager
def explaining(error_type: type[RaysgnsError], action: str) -> Iterator[None]:
    """Turns a file system's failure into an error that says what was being done."""
    try:
        yield
    except RaysgnsError:
        raise
    except Exception as error:
        if not isinstance(error, OSError) and not type(error).__module__.startswith(_CLIENTS):
            raise
        reason = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        # The operating system's refusals have a number, and an object store's have none.
        is_refused = isinstance(error, PermissionError) and error.errno is None
        if state := _state_of_object(error):
            reason = f"it {state}. Make it readable again, or leave it out of the input."
        elif is_refused or re.search("Credentials|Authentication", type(error).__name__):
            reason = f"{reason.rstrip('.')}. Check the credentials, in storage_options or in every node's environment."
        has_secret = without_credentials(reason) != reason  # which a traceback would show in the cause
        raise error_type(f"Cannot {action}: {reason}") from (None if has_secret else error)
