"""What the cluster has room for, and whether it is worth waiting for more."""

import logging
import math
import time
from typing import Any

import ray

from raysgns.errors import TrainingError
from raysgns.runtime.ray_internals import HAS_LABEL_SELECTORS, may_add_node

log = logging.getLogger("raysgns")

MARKET_LABEL = "ray.io/market-type"
# A request is refused once it has looked hopeless for this long. An autoscaler reports every five
# seconds, and nodes that were started by hand may be about to join.
PATIENCE_SECONDS = 15.0
NOTICE_SECONDS = 20.0
_LOOK_SECONDS = 1.0


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def lasting_nodes() -> list[dict[str, Any]]:
    return [node for node in live_nodes() if not HAS_LABEL_SELECTORS or node["Labels"].get(MARKET_LABEL) != "spot"]


def node_cpus() -> list[int]:
    return [cpus for node in live_nodes() if (cpus := int(node["Resources"].get("CPU", 0)))]


def has_free_cpu_soon() -> bool:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (is_free := ray.available_resources().get("CPU", 0) >= 1) and time.monotonic() < deadline:
        time.sleep(_LOOK_SECONDS)
    return bool(is_free)


class _Wait:
    """A wait for one kind of node. Ray would leave an actor that fits nowhere pending for ever, in silence."""

    def __init__(self, wanted: str) -> None:
        self._wanted = wanted
        self._was_met = False
        self._noticed = time.monotonic()
        self._hopeless_since = math.inf

    def end(self) -> None:
        self._was_met = True
        self._noticed = time.monotonic()

    def goes_on(self, has_hope: bool) -> bool:
        """A node that the run has had may come back, and giving up would lose the work since the last checkpoint."""
        now = time.monotonic()
        self._hopeless_since = math.inf if has_hope or self._was_met else min(self._hopeless_since, now)
        if now - self._noticed >= NOTICE_SECONDS:
            self._noticed = now
            log.warning("Waiting for %s.", self._wanted)
        return now - self._hopeless_since < PATIENCE_SECONDS


class Capacity:
    """Watches a run's pending actors: says what they wait for, and raises if it will never come."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._for_worker = _Wait(f"a node with {self._threads} free CPU(s) for a worker")
        self._for_server = _Wait("a node that is not a spot machine, for a server")
        self._looked = -math.inf
        self._worker_seen = time.monotonic()

    def watch_workers(self, alive: int) -> None:
        """Cheap enough to call at every turn of a loop."""
        if alive:
            self._for_worker.end()
            return
        if time.monotonic() - self._looked < _LOOK_SECONDS:
            return
        self._looked = time.monotonic()
        largest = max(node_cpus(), default=0)
        if self._for_worker.goes_on(largest >= self._threads or may_add_node(self._threads, None)):
            return
        if largest:
            raise TrainingError(
                f"No node has the {self._threads} CPUs that a worker needs, and no autoscaler can add one: "
                f"the largest has {largest}. Lower threads, or add larger nodes."
            )
        advice = "Lower threads, add" if self._threads > 1 else "Add"
        raise TrainingError(
            f"The cluster has no CPUs, and no autoscaler can add a node with the {self._threads} that a worker needs. "
            f"{advice} such a node or node type, or use --no-ray."
        )

    def is_overdue(self, alive: int) -> bool:
        """Whether there has been no worker for long. It is for a run that need not wait for one."""
        self._worker_seen = time.monotonic() if alive else self._worker_seen
        return time.monotonic() - self._worker_seen >= PATIENCE_SECONDS

    def await_server_node(self) -> None:
        """Call it once the servers have been asked for, so that an autoscaler sees them."""
        while not lasting_nodes():
            if not self._for_server.goes_on(may_add_node(0, MARKET_LABEL)):
                raise TrainingError(
                    f"Every node is labelled {MARKET_LABEL}=spot, and no autoscaler can add another kind. "
                    "Servers hold the model, so they need a node, or a node type with memory, that is not spot."
                )
            time.sleep(_LOOK_SECONDS)
        self._for_server.end()
