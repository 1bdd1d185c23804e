"""How many workers, threads and servers a run on Ray gets, and where Ray may put each."""

import logging
import math
import time
from collections.abc import Sequence
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from raysgns.errors import ConfigError
from raysgns.options.config import Config
from raysgns.options.machines import MOST_SERVERS
from raysgns.options.settings import Settings
from raysgns.runtime import ray_internals
from raysgns.runtime.capacity import MARKET_LABEL, lasting_nodes, live_nodes, node_cpus
from raysgns.runtime.resources import Holding

log = logging.getLogger("raysgns")

# A smaller share of a model is not worth a server, which costs calls and is one more thing to lose.
_LEAST_SERVER_BYTES = 16 << 20
# A server needs this many times its rows' bytes, if a round moves all of them.
_MEMORY_FACTOR = 4
_PROCESS_BYTES = 200 << 20  # of a server that holds no row yet
_SERVERS_ON_ANY_NODE = 8
_LEAST_SHARE_USED = 0.75
# Ray takes a moment to show that CPUs are free again, such as those of a run that has just ended.
_LOOKS = 10
_LOOK_SECONDS = 0.2


def settle_machines(config: Config, most_rows: float, held: Holding | None) -> Settings:
    workers = config.num_workers
    threads = config.threads
    if not workers or not threads:
        workers, threads = default_workers(_cpus_within_reach(held, threads is None), workers, threads)
    memories = [node["Resources"].get("memory", 0) for node in lasting_nodes()]
    check_room_for_servers(config.num_servers or 1, memories)
    return Settings.of(config, workers, threads, default_servers(workers, 4 * config.vector_size * most_rows, memories))


def check_room_for_servers(servers: int, node_memories: Sequence[float]) -> None:
    """Servers take no CPU, so Ray would start them all at once, and the nodes would run out of memory."""
    most = sum(max(int(memory // _PROCESS_BYTES), _SERVERS_ON_ANY_NODE) for memory in node_memories)
    if node_memories and servers > most:
        raise ConfigError(
            f"Each server is a process, and the cluster has memory for {most} of them, not for {servers}. "
            "Lower num_servers, or add nodes."
        )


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
    if not only_free or ray_internals.is_ray_client():  # Ray Client cannot ask what is free on a node
        return node_cpus()
    whole = {node["NodeID"]: int(node["Resources"].get("CPU", 0)) for node in live_nodes()}
    if held:
        whole[ray.get_runtime_context().get_node_id()] -= held.cpus
    for _ in range(_LOOKS):
        available = ray_internals.free_resources_by_node()
        free = [min(cpus, int(available.get(node, {}).get("CPU", 0))) for node, cpus in whole.items()]
        if not (taken := sum(whole.values()) - sum(free)):
            break
        time.sleep(_LOOK_SECONDS)
    if not held and not any(free):
        return node_cpus()  # the run takes its turn after whatever fills the cluster
    if taken:
        log.warning("Other work holds %d of the cluster's CPUs, so the run is sized to the rest.", taken)
    return [held.cpus, *free] if held else free


def for_host() -> dict[str, Any]:
    """A server or a catalogue takes no CPU, so that it fits beside a worker that takes them all, and on a head with
    none. It asks for a little memory so that the autoscaler does not take its node for idle.
    """
    options = {"num_cpus": 0, "memory": 1 << 20, "scheduling_strategy": "SPREAD"}
    return options | ({"label_selector": {MARKET_LABEL: "!spot"}} if ray_internals.HAS_LABEL_SELECTORS else {})


def for_worker(threads: int, held: Holding | None) -> dict[str, Any] | None:
    """None if no bundle of the caller's placement group has room for one."""
    if held is None or held.group is None:
        return {"num_cpus": threads}
    if max(held.spare, default=0) < threads:
        return None
    return {"num_cpus": threads, "scheduling_strategy": PlacementGroupSchedulingStrategy(held.group)}


def beside_caller() -> dict[str, Any]:
    """For a worker that runs on the caller's own CPUs, which Ray cannot give out a second time."""
    node = ray.get_runtime_context().get_node_id()
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}
