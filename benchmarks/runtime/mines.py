"""A kill from inside an actor, for kills.py. Actors import it, so it cannot be in that script."""

import itertools
import os
import signal
from pathlib import Path
from typing import Any

from raysgns.runtime.actors import RayClient

# A kill in one of these comes from the victim's own process, when some of a round's calls have been made.
TRANSFERS = {"pull": "pull_rounded", "push": "fold"}


def plant_mine(client: Any, victim: str, phase: str, note: Path) -> None:
    """Ends this actor just after its second call of that kind has gone out, or before it answers that call."""
    method, calls = TRANSFERS[phase], itertools.count(1)
    owner, name = (RayClient, "send") if victim == "worker" else (type(client._actor), method)
    original = getattr(owner, name)

    def mined(target: Any, *arguments: Any) -> Any:
        result = original(target, *arguments)
        if (name == method or arguments[0] == method) and next(calls) == 2:
            note.write_text(phase)
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(owner, name, mined)
