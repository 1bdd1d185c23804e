"""Getting onto a Ray cluster and off it again, without letting Ray take over the driver's signals."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray

from raysgns.credentials import public_url
from raysgns.errors import TrainingError
from raysgns.runtime import ray_internals
from raysgns.runtime.discovery import has_running_cluster, knock
from raysgns.runtime.resources import usable_cpus

_TOKEN_ERROR = getattr(ray.exceptions, "AuthenticationError", ())  # Ray has had tokens since 2.52


@contextmanager
def connected(address: str | None, before_local_start: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Uses the caller's connection and leaves it open; or else joins the running cluster, or starts a local one."""
    if ray.is_initialized():
        yield
        return
    named = address or os.environ.get("RAY_ADDRESS")
    where = public_url(named) if named else "its default address"
    try:
        target = named or (None if has_running_cluster() else "local")
        # "auto" may lead to the address that a dead cluster left behind.
        knock((ray_internals.auto_address() if target == "auto" else target) or "")
        cpus = usable_cpus() if target == "local" else None
        if target == "local":
            before_local_start()
        with ray_internals.without_helpers():
            ray.init(target, num_cpus=cpus, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    except _TOKEN_ERROR:
        raise TrainingError(
            f"Ray at {where} wants its cluster's token. Put it in RAY_AUTH_TOKEN or in ~/.ray/auth_token."
        ) from None
    except (OSError, ValueError) as error:
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise TrainingError(f"Cannot connect to Ray at {where}: {reason}. Use --no-ray to train without it.") from None
    try:
        yield
    finally:
        ray.shutdown()


_threads_starting_ray: set[int] = set()


def _leave_process_group() -> None:
    if threading.get_ident() in _threads_starting_ray:
        os.setpgid(0, 0)


# On Linux the kernel ends Ray's processes with the driver. Elsewhere Ray needs the process group for that.
if sys.platform == "linux":
    os.register_at_fork(after_in_child=_leave_process_group)


@contextmanager
def signals_kept_for_driver() -> Iterator[None]:
    """Keeps Ctrl-C and SIGTERM for the driver, which needs its cluster alive to write a checkpoint.

    Ray has no option for this, so start Ray inside this block.
    Ray's processes get groups of their own: `timeout` and job schedulers signal a whole group. And Ray
    is kept from taking over SIGTERM, on which it would shut the cluster down.
    """
    set_handler = signal.signal

    def set_other_handler(number: int, handler: Any) -> Any:
        return signal.getsignal(number) if number == signal.SIGTERM else set_handler(number, handler)

    is_main = threading.current_thread() is threading.main_thread()  # no other may set handlers
    _threads_starting_ray.add(threading.get_ident())
    try:
        if is_main:
            signal.signal = set_other_handler  # type: ignore[assignment]
        yield
    finally:
        if is_main:
            signal.signal = set_handler
            if (handler := signal.getsignal(signal.SIGTERM)) is not None:
                set_handler(signal.SIGTERM, handler)  # Ray's C++ has put its own in, unknown to Python
        _threads_starting_ray.discard(threading.get_ident())
