"""What the cluster has room for."""

import math

import ray

from raysgns.config import Config
from raysgns.errors import TrainingError


def _node_cpus() -> list[int]:
    return [cpus for node in ray.nodes() if node["Alive"] and (cpus := int(node["Resources"].get("CPU", 0)))]


def settle_workers(config: Config) -> Config:
    """One worker a node, and each node's CPUs shared among its workers; 1 and 1 when no node has any yet."""
    cpus = _node_cpus() or [1]
    workers = config.num_workers or len(cpus)
    return config.replacing(
        num_workers=workers, threads=config.threads or max(1, min(cpus) // math.ceil(workers / len(cpus)))
    )


def check_workers_can_start(config: Config) -> None:
    """Called now and then while no worker is up. Raises if none ever will be."""
    cpus = _node_cpus()
    if cpus and max(cpus) < (config.threads or 1):
        raise TrainingError(
            f"No node has the {config.threads} CPUs that a worker needs: the largest has {max(cpus)}. Lower threads."
        )
