"""One writer at a time for a model's folder."""

import logging
import threading
import time
import uuid
from contextlib import suppress

from filelock import FileLock, Timeout

from raysgns.errors import BusyError
from raysgns.files.location import Location

log = logging.getLogger("raysgns")

LEASE = "writer.lock"
RENEW_SECONDS = 3.0
EXPIRY_SECONDS = 20.0
_MOST_BYTES = 128


def _busy(folder: Location) -> BusyError:
    return BusyError(f"Another process is writing to {folder}. Wait for it to end, or write to another folder.")


class LocalLease:
    """The operating system's lock, which ends with the process that holds it."""

    def __init__(self, folder: Location) -> None:
        self._lock = FileLock((folder / LEASE).path, thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise _busy(folder) from None

    def check(self) -> None:
        """It cannot be lost."""

    def release(self) -> None:
        self._lock.release()


class RemoteLease:
    """A file that its holder keeps rewriting. Whoever sees it stand still for long enough takes over.

    That compares no clocks between machines.
    """

    def __init__(self, folder: Location) -> None:
        self._folder, self._file = folder, folder / LEASE
        self._owner = uuid.uuid4().hex.encode()
        self._released = threading.Event()
        self._renewing = threading.Lock()  # where there are real files, one that is being rewritten reads as empty
        if (seen := self._read()) is not None and self._expires(seen):
            self._file.fs.pipe_file(self._file.path, self._owner)  # of two that take over at once, one fails `check`
        else:
            self._create()
        self._renewer = threading.Thread(target=self._renew, daemon=True)
        self._renewer.start()

    def check(self) -> None:
        with self._renewing:
            if not self._is_held():
                raise BusyError(f"Another process took over {self._folder} while this one was not responding.")

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        with suppress(Exception):  # it expires by itself
            if self._is_held():
                self._file.fs.rm_file(self._file.path)

    def _create(self) -> None:
        try:
            self._file.fs.pipe_file(self._file.path, self._owner, mode="create")
        except (OSError, TypeError):
            # Stores differ in how they say that the file exists, and some have no conditional write at all.
            if self._read() not in (None, self._owner):
                raise _busy(self._folder) from None
            self._file.fs.pipe_file(self._file.path, self._owner)

    def _read(self) -> bytes | None:
        try:  # for a whole file, s3fs would first consult its cached listing
            return self._file.read(0, _MOST_BYTES)
        except FileNotFoundError:
            return None

    def _is_held(self) -> bool:
        return (self._read() or b"").startswith(self._owner)

    def _expires(self, seen: bytes) -> bool:
        """Watches another's lease. False if it is released, and an error if it is renewed."""
        log.info("%s has a writer's lease. Waiting up to %d s to see if it has died.", self._folder, EXPIRY_SECONDS)
        deadline = time.monotonic() + EXPIRY_SECONDS
        while time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 6)
            if (now := self._read()) is None:
                return False
            if now != seen:
                raise _busy(self._folder)
        return True

    def _renew(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with self._renewing, suppress(Exception):  # the next renewal may get through, and `check` guards every save
                if self._is_held():
                    self._file.fs.pipe_file(self._file.path, self._owner + b" %d" % time.time_ns())
