"""Every question for which Ray has no public call. tests/runtime/test_ray_internals.py asks each of them.

Each function imports what it needs, so that a module that Ray moves breaks only the runs that ask that question.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray

# From this version on, both the scheduler and the autoscaler follow an actor's `label_selector`.
HAS_LABEL_SELECTORS = tuple(map(int, ray.__version__.split(".")[:2])) >= (2, 49)
# Version 1 of the autoscaler does not say what it cannot do, but these node types show a fixed set of machines:
# the one that it makes up for each node when it only reports, and the launcher's for one's own machines.
_FIXED_NODE_TYPE = re.compile(r"node_[0-9a-f]{56}|local\.cluster\.node")


@contextmanager
def without_helpers() -> Iterator[None]:
    """For starting a Ray that serves one run. Three of its processes would take half of the start, and do nothing.

    They are the autoscaler's monitor, the dashboard's head, which starts even with no dashboard, and the one that
    forwards logs to drivers.
    """
    from ray._private.node import Node

    starts = {name: getattr(Node, name) for name in ("start_monitor", "start_api_server", "start_log_monitor")}
    try:
        for name in starts:
            setattr(Node, name, lambda *arguments, **options: None)
        yield
    finally:
        for name, start in starts.items():
            setattr(Node, name, start)


def is_in_task_or_actor() -> bool:
    return bool(ray._private.worker.global_worker.mode == ray.WORKER_MODE)


def is_ray_client() -> bool:
    return bool(ray.util.client.ray.is_connected())


def auto_address() -> str | None:
    """The address that `ray.init("auto")` would try."""
    return ray._private.services.canonicalize_bootstrap_address("auto")


def free_resources_by_node() -> dict[str, dict[str, float]]:
    return dict(ray._private.state.available_resources_per_node())


def may_add_node(cpus: int, avoided_label: str | None) -> bool:
    """Whether an autoscaler may yet add a node for a pending actor that fits on none, by what `ray status` reads.

    False only if there is no autoscaler, or it has said no.
    """
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
    from ray.experimental import internal_kv

    own = ray._private.worker._global_node
    if own and own.is_head() and "monitor" not in own.all_processes:  # it was started `without_helpers`
        return False
    client = internal_kv.internal_kv_get_gcs_client()
    if client is None:  # through Ray Client there is no telling
        return True
    if not is_autoscaler_v2(fetch_from_server=True):
        status = json.loads(internal_kv._internal_kv_get("__autoscaling_status") or "{}")
        report = status.get("autoscaler_report", {})
        is_adding = bool(report.get("pending_nodes") or report.get("pending_launches"))
        return is_adding or not all(map(_FIXED_NODE_TYPE.fullmatch, report.get("active_nodes", ())))
    state = GetClusterStatusReply.FromString(client.get_cluster_status(timeout_s=60)).autoscaling_state
    # Requests beyond max_workers count as infeasible too, while the nodes for the others are on their way.
    if state.pending_instance_requests or state.pending_instances:
        return True
    return not any(_asks_for(request, cpus, avoided_label) for request in state.infeasible_resource_requests)


def _asks_for(request: Any, cpus: int, avoided_label: str | None) -> bool:
    selectors = request.label_selectors if HAS_LABEL_SELECTORS else ()
    labels = [rule.label_key for selector in selectors for rule in selector.label_constraints]
    return bool(request.resources_bundle.get("CPU", 0) == cpus and labels == ([avoided_label] if avoided_label else []))
