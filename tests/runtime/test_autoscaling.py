"""Runs on clusters that lack the nodes for them: an autoscaler adds those, or the run says that none will come."""

from contextlib import contextmanager

import pytest
import ray

from raysgns import Config
from raysgns.errors import TrainingError
from raysgns.runtime import capacity, map_in_order
from raysgns.runtime.ray_internals import HAS_LABEL_SELECTORS
from tests.clusters import autoscaling_head, eventually, head, node_type
from tests.support import fingerprint, train

SPOT = "--labels=ray.io/market-type=spot"
needs_labels = pytest.mark.skipif(not HAS_LABEL_SELECTORS, reason="this Ray's autoscaler knows no labels")

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(capacity, "PATIENCE_SECONDS", 3)
    monkeypatch.setattr(capacity, "NOTICE_SECONDS", 0)


@contextmanager
def joined(address):
    ray.init(address, log_to_driver=False)
    try:
        yield
    finally:
        ray.shutdown()


def added_nodes():
    return [node for node in ray.nodes() if node["Alive"] and "node:__internal_head__" not in node["Resources"]]


def markets(class_name, state="ALIVE"):
    """The market of the node of each actor of a class."""
    labels = {node["NodeID"]: node["Labels"] for node in ray.nodes()}
    actors = ray._private.state.actors().values()
    return [
        labels[actor["Address"]["NodeID"]].get("ray.io/market-type")
        for actor in actors
        if actor["ActorClassName"] == class_name and actor["State"] == state
    ]


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    """A large node starts only while this file exists."""
    (path := tmp_path_factory.mktemp("gate") / "open").touch()
    return path


@needs_labels
class TestWithAnAutoscaler:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def cluster(cls, tmp_path_factory, gate):
        """The head is labelled spot, so that a server needs a new node as well."""
        node_types = {
            "small": node_type(1, "spot", most=2),
            "large": node_type(3, "spot", most=1) | {"node_config": {"gate": str(gate)}},
            "steady": node_type(0, "on-demand", most=1),
        }
        with autoscaling_head(tmp_path_factory.mktemp("cluster"), node_types, SPOT) as address, joined(address):
            yield

    def test_nodes_are_added_for_a_run_and_removed_after_it(self, corpus, caplog):
        placed = {}

        def look(progress):
            if not placed:
                eventually(lambda: len(markets("RaysgnsWorker")) == 2, "the second worker")
                placed.update(workers=markets("RaysgnsWorker"), servers=markets("RaysgnsServer"))

        assert not added_nodes()
        model = train(corpus, use_ray=True, num_workers=2, num_servers=2, on_round=look)

        assert placed == {"workers": ["spot", "spot"], "servers": ["on-demand", "on-demand"]}
        assert fingerprint(model) == fingerprint(train(corpus, num_workers=2))
        assert "Waiting for a node that is not a spot machine" in caplog.text
        eventually(lambda: not added_nodes(), "the cluster to shrink to its head")

    def test_a_larger_node_is_waited_for_while_a_small_one_is_up(self, corpus, gate, monkeypatch):
        """The second worker is beyond max_workers. The autoscaler calls it infeasible, which must not end the run."""
        occupant = ray.remote(type("Occupant", (), {"ready": lambda self: True}))
        steady = {"num_cpus": 0, "memory": 1 << 20, "label_selector": {"ray.io/market-type": "on-demand"}}
        occupants = [occupant.options(**needs).remote() for needs in ({"num_cpus": 1}, steady)]
        ray.get([actor.ready.remote() for actor in occupants])
        assert [node["Resources"]["CPU"] for node in added_nodes() if "CPU" in node["Resources"]] == [1]
        gate.unlink()
        notices = []

        def open_gate_once_patience_is_spent(text, *values):
            notices.append(text % values)  # at most one a second
            if len(notices) > capacity.PATIENCE_SECONDS + 2:
                gate.touch()

        monkeypatch.setattr(capacity.log, "warning", open_gate_once_patience_is_spent)
        assert train(corpus, use_ray=True, num_workers=2, threads=3).finished
        assert notices[0] == "Waiting for a node with 3 free CPU(s) for a worker."

    def test_more_threads_than_any_node_type_has_are_refused(self, corpus, tmp_path):
        with pytest.raises(TrainingError, match=r"no autoscaler can add .*Lower threads"):
            train(corpus, tmp_path / "model", use_ray=True, threads=4)
        assert not (tmp_path / "model").exists()


@needs_labels
def test_an_autoscaler_with_only_spot_types_has_no_place_for_a_server(corpus, tmp_path):
    with (
        autoscaling_head(tmp_path, {"small": node_type(1, "spot", most=1)}, SPOT) as address,
        pytest.raises(TrainingError, match=r"Every node is labelled ray.io/market-type=spot"),
    ):
        train(corpus, use_ray=True, address=address, threads=2)  # no type fits the worker, so no node is started


@pytest.mark.parametrize(
    ("flags", "monitor_version", "message"),
    [
        (["--num-cpus=0"], 1, "The cluster has no CPUs, and no autoscaler"),
        (["--num-cpus=1"], 1 + HAS_LABEL_SELECTORS, "No node has the 2 CPUs that a worker needs.* the largest has 1"),
    ],
)
def test_a_cluster_that_cannot_grow_is_not_waited_for(corpus, flags, monitor_version, message):
    """With no autoscaler, Ray still runs a monitor that only reports. KubeRay runs version 2 of it, on a recent Ray."""
    environment = {"RAY_enable_autoscaler_v2": str(monitor_version - 1), "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    with head(*flags, environment=environment) as address:
        with pytest.raises(TrainingError, match=message):
            train(corpus, use_ray=True, address=address, threads=2)
        if flags == ["--num-cpus=0"]:  # inference needs only one CPU
            with pytest.raises(TrainingError, match=message):
                list(map_in_order(abs, [1], Config(address=address)))
    assert not ray.is_initialized()
