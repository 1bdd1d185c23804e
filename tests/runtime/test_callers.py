"""A run takes its CPUs from where it is called: a driver, a task, an actor, a placement group or a trial."""

import logging.handlers
import runpy
from contextlib import contextmanager
from pathlib import Path

import pytest
import ray
from ray.cluster_utils import Cluster
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

import raysgns
from raysgns.runtime import capacity
from tests.clusters import OBJECT_STORE_BYTES, eventually
from tests.support import fingerprint, topic_table, train

ROOT = Path(__file__).parents[2]
HEAD_CPUS, NODE_CPUS = 1, 4
CHOSEN = {"use_ray": None, "threads": None}


@pytest.fixture(scope="module", autouse=True)
def cluster():
    cluster = Cluster(shutdown_at_exit=False)
    try:
        cluster.add_node(num_cpus=HEAD_CPUS, include_dashboard=False, object_store_memory=OBJECT_STORE_BYTES)
        cluster.add_node(num_cpus=NODE_CPUS, object_store_memory=OBJECT_STORE_BYTES)
        ray.init(cluster.address, log_to_driver=False)
        yield
    finally:
        ray.shutdown()
        cluster.shutdown()


@pytest.fixture(autouse=True)
def free_cpus(cluster):
    eventually(lambda: ray.available_resources().get("CPU") == HEAD_CPUS + NODE_CPUS, "the CPUs to be free")


def machines(model):
    return model.config.use_ray, model.config.num_workers, model.config.threads


def train_here(data, **options):
    """The machines that the run chose, its model, and its warnings."""
    capacity.PATIENCE_SECONDS, warnings = 1, logging.handlers.BufferingHandler(100)
    warnings.setLevel(logging.WARNING)
    logging.getLogger("raysgns").addHandler(warnings)
    model = train(data, **CHOSEN | options)
    return machines(model), fingerprint(model), [record.getMessage() for record in warnings.buffer]


@ray.remote
class Caller:
    def call(self, function, *arguments, **options):
        return function(*arguments, **options)


@contextmanager
def caller(**resources):
    """Yields a function that calls another in an actor."""
    actor = Caller.options(**resources).remote()
    try:
        yield lambda *arguments, **options: ray.get(actor.call.remote(*arguments, **options), timeout=240)
    finally:
        ray.kill(actor)


@contextmanager
def group(*cpus):
    reserved = ray.util.placement_group([{"CPU": count} for count in cpus])
    try:
        assert reserved.wait(240)
        yield reserved
    finally:
        ray.util.remove_placement_group(reserved)


@pytest.mark.slow
def test_a_driver_sizes_its_worker_to_the_large_node_less_what_an_actor_holds(corpus, caplog):
    with caller(num_cpus=1, scheduling_strategy=on_large_node()) as call:
        call(int)
        eventually(lambda: ray.available_resources()["CPU"] == NODE_CPUS, "Ray to count the actor")
        assert machines(train(corpus, **CHOSEN)) == (True, 1, NODE_CPUS - 1)
    assert "Other work holds 1 of the cluster's CPUs" in caplog.text


def on_large_node():
    (node,) = [node["NodeID"] for node in ray.nodes() if node["Resources"]["CPU"] == NODE_CPUS]
    return ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)


def test_a_task_trains_on_the_cpus_that_it_holds(corpus):
    task = ray.remote(num_cpus=3)(train_here)
    assert ray.get(task.remote(corpus), timeout=240)[0] == (False, 1, 3)


def test_an_actor_trains_on_its_own_cpu_when_no_other_is_free(corpus):
    import ray.data

    alone, dataset = fingerprint(train(corpus)), ray.data.from_arrow(topic_table())
    with group(NODE_CPUS), caller(num_cpus=1) as call:
        assert call(train_here, corpus) == ((False, 1, 1), alone, [])
        assert call(train_here, dataset) == ((False, 1, 1), alone, [])
        with pytest.raises(raysgns.InputError, match=r"materialize\(\) before"):
            call(train_here, dataset.select_columns(["text"]))
        # Its one thread is exact, so the model is that of a run on one.
        chosen, model, warnings = call(train_here, corpus, use_ray=True, threads=2)
        assert (chosen, model) == ((True, 1, 2), alone)
        assert warnings == ["There is no room for a worker of 2 CPUs, so one trains on the caller's 1."]


def test_the_workers_of_a_placement_group_stay_in_it(corpus):
    def train_and_look():
        def workers():
            actors = ray._private.state.actors().values()
            return [actor for actor in actors if "-worker-" in actor["Name"] and actor["State"] == "ALIVE"]

        def look(progress):
            if not free:
                eventually(lambda: len(workers()) == 3, "all workers")
                eventually(lambda: not any("CPU_group" in name for name in ray.available_resources()), "a full group")
                free.append(ray.available_resources()["CPU"])

        free = []
        return train_here(corpus, on_round=look), free

    expected = fingerprint(train(corpus, num_workers=3))
    with group(2, 1) as both, caller(num_cpus=2, scheduling_strategy=PlacementGroupSchedulingStrategy(both, 0)) as call:
        assert call(train_and_look) == (((True, 3, 1), expected, []), [HEAD_CPUS + NODE_CPUS - 3])


def test_the_example_of_a_tune_search(capsys):
    results = runpy.run_path(str(ROOT / "examples" / "tune.py"), run_name="__main__")["results"]
    assert len(results) == 2 and not results.errors
    assert "Best window: 2, with a precision of 1.00" in capsys.readouterr().out
