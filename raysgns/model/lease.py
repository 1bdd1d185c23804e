"""One writer at a time for a model's folder."""

import threading
import time
import uuid
from contextlib import suppress

from filelock import FileLock, Timeout

from raysgns.errors import ModelError
from raysgns.locations import Location

LEASE = "writer.lock"
RENEW_SECONDS = 3.0
EXPIRY_SECONDS = 20.0


def _busy(folder: Location) -> ModelError:
    return ModelError(f"Another process is writing to {folder}. Wait for it to end, or write to another folder.")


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
        if (seen := self._read()) is not None:
            self._wait_for_expiry(seen)
        try:
            self._file.fs.pipe_file(
                self._file.path, self._owner, mode="create" if self._read() is None else "overwrite"
            )
        except FileExistsError:
            raise _busy(folder) from None
        self._renewer = threading.Thread(target=self._renew, daemon=True)
        self._renewer.start()

    def check(self) -> None:
        if not self._is_held():
            raise ModelError(f"Another process took over {self._folder} while this one was not responding.")

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        with suppress(Exception):  # it expires by itself
            if self._is_held():
                self._file.fs.rm_file(self._file.path)

    def _read(self) -> bytes | None:
        try:
            return bytes(self._file.fs.cat_file(self._file.path))
        except FileNotFoundError:
            return None

    def _is_held(self) -> bool:
        return (self._read() or b"").startswith(self._owner)

    def _wait_for_expiry(self, seen: bytes) -> None:
        deadline = time.monotonic() + EXPIRY_SECONDS
        while time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 6)
            if (now := self._read()) is None:
                return
            if now != seen:
                raise _busy(self._folder)

    def _renew(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with suppress(Exception):  # the next renewal may get through, and `check` guards every save
                if self._is_held():
                    self._file.fs.pipe_file(self._file.path, self._owner + b" %d" % time.time_ns())
