"""Ending a server or a catalogue that is frozen. Ray notices only dead processes and dead nodes."""

import logging
import threading
from collections.abc import Sequence
from typing import Any

import ray

log = logging.getLogger("raysgns")

# They are counted, and not timed, so that a driver that was itself suspended blames no one.
MOST_SILENT_BEATS = 60
_BEAT_SECONDS = 1.0


class Watchdog:
    """Calls that wait for a killed actor fail, and the run then recovers as from any lost server."""

    def __init__(self, actors: Sequence[Any]) -> None:
        self._actors = actors
        self._is_stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="raysgns-watchdog", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._is_stopped.set()
        self._thread.join()

    def _watch(self) -> None:
        pulses = {actor.pulse.remote(): actor for actor in self._actors}
        silences: dict[Any, int] = {}  # only of those that have answered once: the others may wait for a node
        while not self._is_stopped.wait(_BEAT_SECONDS):
            answered, silent = ray.wait(list(pulses), num_returns=len(pulses), timeout=0)
            for actor in map(pulses.pop, answered):
                pulses[actor.pulse.remote()] = actor
                silences[actor] = 0
            for actor in (pulses[pulse] for pulse in silent if pulses[pulse] in silences):
                silences[actor] += 1
                if silences[actor] >= MOST_SILENT_BEATS:
                    log.warning("A server has not answered for %d seconds. It is taken as lost.", silences[actor])
                    for other in self._actors:  # all are replaced anyway, and any may be what the run waits for
                        ray.kill(other)
                    return
