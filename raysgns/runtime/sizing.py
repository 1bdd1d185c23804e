"""How many workers, threads and servers a run on Ray gets, where its options do not say."""

import logging
import math
import time
from collections.abc import Sequence

import ray

from raysgns.options.config import Config
from raysgns.options.machines import MOST_SERVERS
from raysgns.options.settings import Settings
from raysgns.runtime.allowance import Holding
from raysgns.runtime.capacity import lasting_nodes, live_nodes, node_cpus

log = logging.getLogger("raysgns")

# A smaller share of a model is not worth a server, which costs calls and is one more thing to lose.
_LEAST_SERVER_BYTES = 16 << 20
# A server needs this many times its rows' bytes, if a round moves all of them.
_MEMORY_FACTOR = 4
_LEAST_SHARE_USED = 0.75
# Ray takes a moment to show that CPUs are free again, such as those of a run that has just ended.
_LOOKS, _LOOK_SECONDS = 10, 0.2


def settle_machines(config: Config, most_rows: float, held: Holding | None) -> Settings:
    workers, threads = config.num_workers, config.threads
    if not workers or not threads:
        workers, threads = default_workers(_cpus_within_reach(held, threads is None), workers, threads)
    memories = [node["Resources"].get("memory", 0) for node in lasting_nodes()]
    return Settings.of(config, workers, threads, default_servers(workers, 4 * config.vector_size * most_rows, memories))


def default_workers(cpus: Sequence[int], workers: int | None, threads: int | None) -> tuple[int, int]:
    """(workers, threads) for nodes of so many CPUs. Shards are equal, so all workers have the same threads."""
    if threads:
        return workers or max(1, sum(count >= threads for count in cpus)), threads
    fitting = {size: sum(count // size for count in cpus) for size in range(1, max(cpus, default=0) + 1)}
    if workers:
        return workers, max((size for size in fitting if fitting[size] >= workers), default=1)
    # Each worker pulls its own copy of the rows, so large workers are worth a few idle CPUs.
    thorough = [size for size in fitting if fitting[size] * size >= _LEAST_SHARE_USED * sum(cpus)]
    threads = max(thorough, key=lambda size: fitting[size] * size ** (4 / 3), default=1)
    return fitting.get(threads, 1), threads


def default_servers(workers: int, model_bytes: float, node_memories: Sequence[float]) -> int:
    """With a server for each worker, no link is busier than another. Two on one node would share its link."""
    for_links = min(workers, model_bytes / _LEAST_SERVER_BYTES)
    for_memory = _MEMORY_FACTOR * model_bytes / max(min(node_memories, default=1), 1)
    return max(1, math.ceil(min(max(for_links, for_memory), len(node_memories), MOST_SERVERS)))


def _cpus_within_reach(held: Holding | None, only_free: bool) -> list[int]:
    """By node or bundle. What others hold may never be given back, and workers sized to it would never start."""
    if held and held.group:
        return [held.cpus, *held.spare]
    if not only_free or ray.util.client.ray.is_connected():  # Ray Client cannot ask what is free on a node
        return node_cpus()
    whole = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in live_nodes()}
    if held:
        whole[ray.get_runtime_context().get_node_id()] -= held.cpus
    for _ in range(_LOOKS):
        available = ray._private.state.available_resources_per_node()
        free = [min(cpus, int(available.get(node, {}).get("CPU", 0))) for node, cpus in whole.items()]
        if not (taken := sum(whole.values()) - sum(free)):
            break
        time.sleep(_LOOK_SECONDS)
    if not held and not any(free):
        return node_cpus()  # the run takes its turn after whatever fills the cluster
    if taken:
        log.warning("Other work holds %d of the cluster's CPUs, so the run is sized to the rest.", taken)
    return [held.cpus, *free] if held else free
