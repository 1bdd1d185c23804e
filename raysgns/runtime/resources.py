"""The CPUs and memory that this process may use: its container's, or those that Ray gave its task or actor."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil


class Holding(NamedTuple):
    """What the Ray task or actor that calls raysgns has been given."""

    cpus: int  # its own. It waits for the run, so they are the run's to use.
    group: Any  # its placement group, or None
    spare: list[int]  # the CPUs of each of the group's bundles, less its own


def holding() -> Holding | None:
    """None in a driver, and in an actor that has neither CPUs nor a placement group."""
    if "ray" not in sys.modules:
        return None
    import ray

    from raysgns.runtime.ray_internals import is_in_task_or_actor

    if not is_in_task_or_actor():
        return None
    own = ray.get_runtime_context().get_assigned_resources().get("CPU", 0)
    group = ray.util.get_current_placement_group()
    if not own and group is None:
        return None
    bundles = [bundle.get("CPU", 0) for bundle in group.bundle_specs] if group else []
    if bundles:  # Ray does not say which is the caller's. Ray Tune uses the first.
        bundles[next((number for number, cpus in enumerate(bundles) if cpus >= own), 0)] -= own
    return Holding(int(own), group, [int(cpus) for cpus in bundles if cpus >= 1])


def usable_cpus() -> int:
    import joblib  # only a run that is left to choose pays for the import

    return max(held.cpus, 1) if (held := holding()) else int(joblib.cpu_count())


def usable_memory() -> int:
    """The machine's bytes, or the lowest limit on this process's control group and those above it."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):  # versions 2 and 1
                for folder in (Path(group), *Path(group).parents):
                    with suppress(OSError, ValueError):  # a container sees only its own, at the root; or it is "max"
                        limits.append(int(Path(f"/sys/fs/cgroup/{controller}{folder}", name).read_text()))
    return int(min(limits))
