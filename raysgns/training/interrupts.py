"""Ctrl-C and SIGTERM. The first waits for a moment at which a checkpoint can be written; a second does not."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

log = logging.getLogger("raysgns")


class Interrupted(KeyboardInterrupt):
    def __init__(self, signal_number: int, message: str = "Stopped.") -> None:
        super().__init__(message)
        self.signal_number = signal_number


class Interrupts:
    def __init__(self) -> None:
        self._received: int | None = None
        self._is_safe = False

    @contextmanager
    def installed(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()  # no other may set handlers
        earlier = {number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM) if is_main}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler or signal.SIG_DFL)

    def check(self) -> None:
        """Stops here if a signal has come. The servers' state must be whole."""
        if self._received is not None:
            raise Interrupted(self._received)

    @contextmanager
    def allowed(self) -> Iterator[None]:
        """A block that changes nothing on the servers, and so may be left at any moment."""
        self.check()
        self._is_safe = True
        try:
            yield
        finally:
            self._is_safe = False

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._received is not None:
            raise KeyboardInterrupt("Stopped with no new checkpoint.")
        self._received = number
        if self._is_safe:
            raise Interrupted(number)
        log.warning("Stopping at the end of this round, with a checkpoint. Interrupt again to stop at once.")
