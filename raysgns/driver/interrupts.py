"""Ctrl-C and SIGTERM. The first waits for a moment at which a checkpoint can be written; a second does not."""

import logging
import queue
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from raysgns.data.feed import Feed

log = logging.getLogger("raysgns")

# Wrappers such as `timeout` and `uv run` pass on a signal that the process has had already.
ECHO_SECONDS = 1.0
# A stop that takes longer than this says what it is waiting for.
_NOTICE_SECONDS = 3.0
_STALL_SECONDS = 10.0


class Interrupted(KeyboardInterrupt):
    def __init__(self, signal_number: int, message: str = "Stopped.") -> None:
        super().__init__(message)
        self.signal_number = signal_number


class Interrupts:
    def __init__(self, feed: Feed | None = None) -> None:
        """A signal closes the `feed`, if there is one."""
        self._feed = feed
        self.is_urgent = False  # there was a second signal, so nothing more is to be saved
        self._received: int | None = None
        self._received_at = 0.0
        self._is_safe = False
        # A handler may not log or take a lock, since it can run inside the code that holds it. This queue is safe.
        self._news: queue.SimpleQueue[None] = queue.SimpleQueue()

    @contextmanager
    def installed(self) -> Iterator[None]:
        """A signal that comes in this block always ends it with Interrupted, if only at its end."""
        if threading.current_thread() is not threading.main_thread():  # no other may set handlers
            yield
            return
        ended = threading.Event()
        threading.Thread(target=self._explain_delay, args=(ended,), daemon=True).start()
        earlier = {number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            with self._recognised():
                yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
            ended.set()
            self._news.put(None)
        self.check()

    def check(self) -> None:
        """Stops here if a signal has come."""
        if self._received is not None:
            raise Interrupted(self._received) from None

    def check_stalled(self) -> None:
        """For when no worker is making progress. A stream's last rows are worth a wait for one."""
        if not self._feed or time.monotonic() - self._received_at > _STALL_SECONDS:
            self.check()

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """A block that does nothing worth saving, and so may be left at any moment."""
        self._is_safe = True
        try:
            self.check()
            with self._recognised():
                yield
        finally:
            self._is_safe = False

    @contextmanager
    def _recognised(self) -> Iterator[None]:
        """Ray replaces what a handler raises during one of its waits by a plain KeyboardInterrupt."""
        try:
            yield
        except KeyboardInterrupt:
            self.check()
            raise

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._received is None:
            self._received, self._received_at = number, time.monotonic()
            self._news.put(None)
            if self._feed:
                self._feed.close(Interrupted(number))
            if self._is_safe or (self._feed and self._feed.is_waiting):
                raise Interrupted(number)
        elif time.monotonic() - self._received_at >= ECHO_SECONDS:
            self.is_urgent = True
            raise Interrupted(number)

    def _explain_delay(self, ended: threading.Event) -> None:
        self._news.get()
        if not ended.wait(_NOTICE_SECONDS):
            log.warning("Stopping as soon as the work so far is saved. Interrupt again to stop at once.")
