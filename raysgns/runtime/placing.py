"""The options that tell Ray where an actor may run."""

from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from raysgns.runtime.allowance import Holding
from raysgns.runtime.autoscaler import HAS_LABEL_SELECTORS
from raysgns.runtime.capacity import MARKET_LABEL


def for_host() -> dict[str, Any]:
    """A server or a catalogue takes no CPU, so that it fits beside a worker that takes them all, and on a head with
    none. It asks for a little memory so that the autoscaler does not take its node for idle.
    """
    options = {"num_cpus": 0, "memory": 1 << 20, "scheduling_strategy": "SPREAD"}
    return options | ({"label_selector": {MARKET_LABEL: "!spot"}} if HAS_LABEL_SELECTORS else {})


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
