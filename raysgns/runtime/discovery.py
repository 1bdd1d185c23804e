"""Whether a run needs Ray, and whether a cluster is running. Importing Ray to ask would take longer than many a run."""

import os
import re
import socket
import sys
from pathlib import Path

from raysgns.options.config import Config
from raysgns.runtime.resources import holding

_HOST_AND_PORT = re.compile(r"([\w.-]+):(\d{1,5})")
_KNOCK_SECONDS = 20
_LEFT_ADDRESS_SECONDS = 5
# What an HTTP/2 client says first. The answer is a frame whose fourth byte gives its type as "settings".
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"
_SETTINGS = b"\4"


def needs_ray(config: Config) -> bool:
    if config.use_ray is not None:
        return config.use_ray
    if config.address or (config.num_workers or 1) > 1 or (config.num_servers or 1) > 1:
        return True
    if held := holding():  # the caller's CPUs are all on this machine
        return bool(held.spare)
    is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return is_connected or bool(os.environ.get("RAY_ADDRESS")) or has_running_cluster()


def knock(address: str, seconds: float = _KNOCK_SECONDS) -> None:
    """Raises OSError if no head of a cluster answers there. Ray itself would go on trying for many minutes."""
    if parts := _HOST_AND_PORT.fullmatch(address):
        with socket.create_connection((parts[1], int(parts[2])), seconds) as head, head.makefile("rb") as answer:
            if os.environ.get("RAY_USE_TLS", "0").lower() not in ("1", "true"):
                head.sendall(_GREETING)
                if answer.read(4)[3:] != _SETTINGS:
                    raise OSError("what listens there is not the head of a cluster")


def has_running_cluster() -> bool:
    """`ray start` leaves its cluster's address in a file, which outlives a cluster that was killed."""
    temporary = os.environ.get("RAY_TMPDIR") or (sys.platform == "linux" and os.environ.get("TMPDIR")) or "/tmp"
    try:
        address = Path(temporary, "ray", "ray_current_cluster").read_text().strip()
        knock(address, _LEFT_ADDRESS_SECONDS)
    except OSError:
        return False
    return bool(address)
