"""If one of these fails, a new Ray has moved or changed what raysgns/runtime/ray_internals.py calls."""

import pytest
import ray

from raysgns.runtime import ray_internals
from tests.clusters import eventually


@pytest.fixture(scope="module")
def local_ray():
    """With all of Ray's processes, as a user's cluster has them."""
    with ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=200 << 20):
        yield ray


def test_a_task_is_told_from_a_driver(local_ray):
    assert not ray_internals.is_in_task_or_actor()
    assert ray.get(ray.remote(lambda: ray_internals.is_in_task_or_actor()).remote())


def test_a_driver_is_no_ray_client(local_ray):
    assert ray_internals.is_ray_client() is False


def test_auto_leads_to_the_running_cluster(local_ray, tmp_path, monkeypatch):
    address = ray.get_runtime_context().gcs_address
    # Tests that run beside this one have clusters too. Among several, Ray takes the one that `ray start` noted.
    (tmp_path / "ray").mkdir()
    (tmp_path / "ray" / "ray_current_cluster").write_text(address)
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    assert ray_internals.auto_address() == address


def test_free_cpus_are_told_by_node(local_ray):
    node = ray.get_runtime_context().get_node_id()
    eventually(lambda: ray_internals.free_resources_by_node()[node].get("CPU") == 2, "both CPUs to be free", 30)


def test_the_autoscalers_status_can_be_read_in_both_versions(local_ray, monkeypatch):
    """What a real autoscaler says is the subject of test_autoscaling.py."""
    monkeypatch.setattr("ray.autoscaler.v2.utils.is_autoscaler_v2", lambda fetch_from_server: True)
    assert ray_internals.may_add_node(64, None)  # nothing has asked for such a node, so nothing was refused
    monkeypatch.setattr("ray.autoscaler.v2.utils.is_autoscaler_v2", lambda fetch_from_server: False)
    assert not ray_internals.may_add_node(64, None)
