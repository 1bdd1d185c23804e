"""What the cluster has room for, and whether it is worth waiting for more."""

import logging
import math
import time
from collections.abc import Sequence
from typing import Any

import ray

from raysgns.config import MOST_SERVERS, Config
from raysgns.errors import TrainingError
from raysgns.runtime.autoscaler import may_add_node
from raysgns.settings import Settings

log = logging.getLogger("raysgns")

MARKET_LABEL = "ray.io/market-type"
# A request is refused once it has looked hopeless for this long. An autoscaler reports every five
# seconds, and nodes that were started by hand may be about to join.
PATIENCE_SECONDS = 15.0
NOTICE_SECONDS = 20.0
_LOOK_SECONDS = 1.0
# A smaller share of a model is not worth a server, which costs calls and is one more thing to lose.
_LEAST_SERVER_BYTES = 16 << 20
# A server needs this many times its rows' bytes, if a round moves all of them.
_MEMORY_FACTOR = 4


def live_nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _node_cpus() -> list[int]:
    return [cpus for node in live_nodes() if (cpus := int(node["Resources"].get("CPU", 0)))]


def settle_machines(config: Config, most_rows: float) -> Settings:
    """One worker a node, and each node's CPUs shared among its workers; 1 and 1 when no node has any yet."""
    cpus = _node_cpus() or [1]
    workers = config.num_workers or len(cpus)
    threads = config.threads or max(1, min(cpus) // math.ceil(workers / len(cpus)))
    lasting = [
        node["Resources"].get("memory", 0) for node in live_nodes() if node["Labels"].get(MARKET_LABEL) != "spot"
    ]
    return Settings.of(config, workers, threads, default_servers(workers, 4 * config.vector_size * most_rows, lasting))


def default_servers(workers: int, model_bytes: float, node_memories: Sequence[float]) -> int:
    """With a server for each worker, no link is busier than another. Two on one node would share its link."""
    for_links = min(workers, model_bytes / _LEAST_SERVER_BYTES)
    for_memory = _MEMORY_FACTOR * model_bytes / max(min(node_memories, default=1), 1)
    return max(1, math.ceil(min(max(for_links, for_memory), len(node_memories), MOST_SERVERS)))


class _Wait:
    """A wait for one kind of node. Ray would leave an actor that fits nowhere pending for ever, in silence."""

    def __init__(self, wanted: str) -> None:
        self._wanted, self._was_met = wanted, False
        self._noticed, self._hopeless_since = time.monotonic(), math.inf

    def end(self) -> None:
        self._was_met, self._noticed = True, time.monotonic()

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

    def watch_workers(self, alive: int) -> None:
        """Cheap enough to call at every turn of a loop."""
        if alive:
            self._for_worker.end()
            return
        if time.monotonic() - self._looked < _LOOK_SECONDS:
            return
        self._looked, largest = time.monotonic(), max(_node_cpus(), default=0)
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

    def await_server_node(self) -> None:
        """Call it once the servers have been asked for, so that an autoscaler sees them."""
        while all(node["Labels"].get(MARKET_LABEL) == "spot" for node in live_nodes()):
            if not self._for_server.goes_on(may_add_node(0, MARKET_LABEL)):
                raise TrainingError(
                    f"Every node is labelled {MARKET_LABEL}=spot, and no autoscaler can add another kind. "
                    "Servers hold the model, so they need a node, or a node type with memory, that is not spot."
                )
            time.sleep(_LOOK_SECONDS)
        self._for_server.end()
