"""Whether an autoscaler may yet add a node. Ray has no public call for that, so this reads what `ray status` reads."""

import json
import re
from typing import Any

from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated import autoscaler_pb2
from ray.experimental import internal_kv

# A cluster with no autoscaler runs version 1 only to report, and that makes up a type for each node.
_MADE_UP_NODE_TYPE = re.compile(r"node_[0-9a-f]{56}")


def may_add_node(cpus: int, avoided_label: str | None) -> bool:
    """For a pending actor that fits on no node. False only if there is no autoscaler, or it has said no."""
    client = internal_kv.internal_kv_get_gcs_client()
    if client is None:  # through Ray Client there is no telling
        return True
    if not is_autoscaler_v2(fetch_from_server=True):
        status = json.loads(internal_kv._internal_kv_get("__autoscaling_status") or "{}")
        node_types = status.get("autoscaler_report", {}).get("active_nodes", ())
        return not all(map(_MADE_UP_NODE_TYPE.fullmatch, node_types))
    state = autoscaler_pb2.GetClusterStatusReply.FromString(client.get_cluster_status(timeout_s=60)).autoscaling_state
    # Requests beyond max_workers count as infeasible too, and one's own machines have no known size until they are up.
    if state.pending_instance_requests or state.pending_instances:
        return True
    return not any(_asks_for(request, cpus, avoided_label) for request in state.infeasible_resource_requests)


def _asks_for(request: Any, cpus: int, avoided_label: str | None) -> bool:
    labels = [rule.label_key for selector in request.label_selectors for rule in selector.label_constraints]
    return bool(request.resources_bundle.get("CPU", 0) == cpus and labels == ([avoided_label] if avoided_label else []))
