"""Whether a run needs Ray. Importing Ray to ask it would take longer than many a run."""

import os
import re
import socket
import sys
from pathlib import Path

from raysgns.config import Config

_HOST_AND_PORT = re.compile(r"([\w.-]+):(\d{1,5})")
_KNOCK_SECONDS = 20


def needs_ray(config: Config) -> bool:
    if config.use_ray is not None:
        return config.use_ray
    is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    has_address = bool(config.address or os.environ.get("RAY_ADDRESS"))
    has_many_actors = (config.num_workers or 1) > 1 or (config.num_servers or 1) > 1
    return is_connected or has_address or has_many_actors or _has_running_cluster()


def knock(address: str) -> None:
    """Raises OSError if nothing listens there. Ray itself would go on trying for many minutes."""
    if parts := _HOST_AND_PORT.fullmatch(address):
        socket.create_connection((parts[1], int(parts[2])), _KNOCK_SECONDS).close()


def _has_running_cluster() -> bool:
    """`ray start` leaves its cluster's address in a file, which outlives a cluster that was killed."""
    temporary = os.environ.get("RAY_TMPDIR") or (sys.platform == "linux" and os.environ.get("TMPDIR")) or "/tmp"
    try:
        knock(Path(temporary, "ray", "ray_current_cluster").read_text().strip())
    except OSError:
        return False
    return True
