"""Keeping Ctrl-C and SIGTERM for the driver, which needs its cluster alive to write a checkpoint."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_sheltering_threads: set[int] = set()


def _leave_process_group() -> None:
    if threading.get_ident() in _sheltering_threads:
        os.setpgid(0, 0)


# On Linux the kernel ends Ray's processes with the driver. Elsewhere Ray needs the process group for that.
if sys.platform == "linux":
    os.register_at_fork(after_in_child=_leave_process_group)


@contextmanager
def sheltered() -> Iterator[None]:
    """For the time in which Ray starts, since it has no option for either of these.

    Its processes get groups of their own: `timeout` and job schedulers signal a whole group. And it
    is kept from taking over SIGTERM, on which it would shut the cluster down.
    """
    set_handler = signal.signal

    def set_other_handler(number: int, handler: Any) -> Any:
        return signal.getsignal(number) if number == signal.SIGTERM else set_handler(number, handler)

    is_main = threading.current_thread() is threading.main_thread()  # no other may set handlers
    _sheltering_threads.add(threading.get_ident())
    try:
        if is_main:
            signal.signal = set_other_handler  # type: ignore[assignment]
        yield
    finally:
        if is_main:
            signal.signal = set_handler
            if (handler := signal.getsignal(signal.SIGTERM)) is not None:
                set_handler(signal.SIGTERM, handler)  # Ray's C++ has put its own in, unknown to Python
        _sheltering_threads.discard(threading.get_ident())
