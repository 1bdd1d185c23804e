"""Real losses on a real Ray cluster of several nodes. Every run must end as an undisturbed one does."""

import os
import signal
import threading
import time
import uuid
from contextlib import suppress

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster

import raysgns
from raysgns.data.source import Source
from raysgns.driver import dispatcher
from raysgns.runtime import watchdog
from raysgns.runtime.actors import RayClient
from raysgns.runtime.cluster import RayRuntime
from raysgns.runtime.ray_internals import HAS_LABEL_SELECTORS
from tests.clusters import eventually
from tests.data.events.logs import EVENTS, planted_log, write_parts
from tests.scenarios import Scenario, assert_stopped_cleanly, flags, run_signalled
from tests.support import counts, fingerprint, topic_table, train

HEAD_CPUS = 2
SPOT = {"ray.io/market-type": "spot"} if HAS_LABEL_SELECTORS else {}  # an old Ray refuses this label


@pytest.fixture(scope="module")
def shared_cluster():
    # A killed node refuses connections, so it fails its checks at once. One that is only slow has a minute for each.
    checks = {"initial_delay_ms": 0, "period_ms": 200, "timeout_ms": 60_000, "failure_threshold": 3}
    config = {f"health_check_{name}": value for name, value in checks.items()}
    config["worker_niceness"] = 0  # or else they starve on a busy machine
    cluster = Cluster(shutdown_at_exit=False)
    try:
        cluster.add_node(num_cpus=HEAD_CPUS, include_dashboard=False, _system_config=config)
        ray.init(cluster.address, log_to_driver=False)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


@pytest.fixture(autouse=True)
def cluster(shared_cluster, monkeypatch):
    """Each test also shows that the caller's connection stays open, and that no actor is left."""
    monkeypatch.setattr(dispatcher, "STRAGGLER_SECONDS", 600)  # a busy machine must not look like a fault
    yield shared_cluster
    for node in list(shared_cluster.worker_nodes):
        shared_cluster.remove_node(node, allow_graceful=False)
    # Until Ray notices, it would place the next test's actors on a dead node.
    eventually(lambda: sum(node["Alive"] for node in ray.nodes()) == 1, "removed nodes to be marked dead")
    assert ray.is_initialized()
    eventually(lambda: all(actor["State"] == "DEAD" for actor in own_actors()), "actors to end")


@pytest.fixture
def intercept(monkeypatch):
    """Sets a function that gets each of the driver's calls just before it is made."""
    send = RayClient.send

    def install(before):
        def intercepted(client, method, arguments):
            after = before(client, method, arguments)
            call = send(client, method, arguments)
            if after:
                after()
            return call

        monkeypatch.setattr(RayClient, "send", intercepted)

    return install


def own_actors():
    """Ray Data keeps actors of its own."""
    return [actor for actor in ray._private.state.actors().values() if actor["Name"].startswith("raysgns-")]


def alive(role):
    actors = own_actors()
    return sorted(
        (actor for actor in actors if actor["State"] == "ALIVE" and f"-{role}-" in actor["Name"]),
        key=lambda actor: actor["Name"],
    )


def await_workers(count):
    """Calls are answered in order, so after these the run has heard from each worker too."""
    eventually(lambda: len(alive("worker")) == count, f"{count} workers")
    workers = [ray.get_actor(actor["Name"]) for actor in alive("worker")]
    ray.get([worker.node.remote() for worker in workers])


def process_of(client):
    return psutil.Process(ray._private.state.actors(client.actor._actor_id.hex())["Pid"])


def kill(actor):
    os.kill(actor["Pid"], signal.SIGKILL)


def test_workers_killed_in_ingest_and_in_a_round(tmp_path, corpus, intercept):
    scenario = Scenario(tmp_path, corpus, "spherical", "update")
    assert scenario.report.tokens_replayed
    doomed, calls = [("read", 1), ("train", 5)], []

    def kill_during_call(client, method, arguments):
        calls.append(method)
        if doomed and doomed[0] == (method, calls.count(method)):
            del doomed[0]
            process = process_of(client)
            process.suspend()  # so that it cannot finish first
            return process.kill

    intercept(kill_during_call)
    model = scenario.run(use_ray=True)
    scenario.check(model)
    assert not doomed
    assert (model.report.workers_lost, model.report.servers_lost) == (2, 0)
    assert "Lost     2 workers" in model.report.summary()


@pytest.mark.slow
def test_a_node_joins_late_takes_a_shard_and_is_lost_in_a_block(tmp_path, corpus, cluster, intercept):
    # Rows this long are too much to send with a call, so they go through the node's object store.
    scenario = Scenario(tmp_path, corpus, "sgns", "train", vector_size=512, epochs=2)
    nodes, newcomer_trained = [], []

    def add_node(progress):
        if progress.round == 1:
            await_workers(HEAD_CPUS)
            nodes.append(cluster.add_node(num_cpus=1, labels=SPOT))
            await_workers(HEAD_CPUS + 1)

    def remove_node_in_block(client, method, arguments):
        if method == "train" and nodes and ray.get(client.locate().reference) == nodes[0].node_id:
            newcomer_trained.append(arguments[0].shard)
            if len(newcomer_trained) == 3:
                process_of(client).suspend()  # so that it cannot finish first
                return lambda: cluster.remove_node(nodes.pop(), allow_graceful=False)
        return None

    intercept(remove_node_in_block)
    model = scenario.run(use_ray=True, on_round=add_node)
    scenario.check(model)
    assert len(newcomer_trained) == 3 and not nodes
    assert (model.report.workers_lost, model.report.servers_lost) == (1, 0)


def test_one_of_three_servers_killed_before_any_checkpoint(tmp_path, corpus):
    scenario, rounds = Scenario(tmp_path, corpus, "sgns", "update", num_workers=2), []

    def kill_server(progress):
        rounds.append(progress.round)
        if rounds == [1, 2]:
            kill(alive("server")[2])

    model = scenario.run(use_ray=True, num_servers=3, on_round=kill_server)
    scenario.check(model)
    assert rounds[:4] == [1, 2, 1, 2]
    assert (model.report.workers_lost, model.report.servers_lost) == (0, 1)


@pytest.mark.slow
def test_the_catalogue_has_a_process_only_among_several_nodes_and_can_be_killed(tmp_path, corpus, cluster):
    scenario, catalogues = Scenario(tmp_path, corpus, "spherical", "train", num_workers=2), []
    scenario.check(scenario.run(use_ray=True, on_round=lambda progress: catalogues.extend(alive("catalogue"))))
    assert not catalogues

    def kill_catalogue(progress):
        if progress.round == 2 and not catalogues:
            catalogues.extend(alive("catalogue"))
            kill(catalogues[0])

    cluster.add_node(num_cpus=0)
    model = scenario.run(use_ray=True, on_round=kill_catalogue)
    scenario.check(model)
    assert (model.report.workers_lost, model.report.servers_lost) == (0, 1)


def test_a_server_killed_before_and_after_a_checkpoint_of_a_stream(tmp_path, corpus):
    scenario, seen = Scenario(tmp_path, corpus, "spherical", "stream", num_workers=2), []

    def kill_server(progress):
        seen.append(progress)
        if progress.round in (1, 4) and [earlier.round for earlier in seen].count(progress.round) == 1:
            kill(alive("server")[0])  # so the checkpoint that follows this round fails

    model = scenario.run(use_ray=True, checkpoint_seconds=0, on_round=kill_server)
    scenario.check(model)
    assert [progress.round for progress in seen[:7]] == [1, 1, 2, 3, 4, 4, 5]
    assert seen[4].batch > 1
    assert model.report.servers_lost == 2


@pytest.mark.slow
def test_a_frozen_server_is_replaced(tmp_path, corpus, monkeypatch):
    scenario, frozen = Scenario(tmp_path, corpus, "sgns", "train", num_workers=2), []

    def freeze_server(progress):
        if progress.round == 2 and not frozen:
            time.sleep(2)  # so that the watchdog has heard from it
            frozen.append(psutil.Process(alive("server")[0]["Pid"]))
            frozen[0].suspend()
            monkeypatch.setattr(watchdog, "MOST_SILENT_BEATS", 3)
        elif frozen:
            monkeypatch.setattr(watchdog, "MOST_SILENT_BEATS", 600)

    model = scenario.run(use_ray=True, checkpoint_seconds=0, on_round=freeze_server)
    scenario.check(model)
    assert model.report.servers_lost == 1
    eventually(lambda: has_ended(frozen[0]), "the frozen server to be ended")


def test_the_driver_reads_no_row_of_files_or_of_a_dataset(corpus, monkeypatch):
    import ray.data

    options, table = {"num_workers": 2, "objective": "spherical", "epochs": 1}, topic_table()
    expected = fingerprint(train(corpus, incremental=True, batch_tokens=5_000, **options))
    monkeypatch.setattr(Source, "read", lambda *arguments: pytest.fail("The driver read rows."))
    assert fingerprint(train(corpus, use_ray=True, incremental=True, batch_tokens=5_000, **options)) == expected
    model = train(ray.data.from_arrow([table[:250], table[250:]]), use_ray=True, id_column="id", **options)
    assert model.dv.index_to_key == table["id"].to_pylist()
    assert counts(model) == dict(zip(*expected[0][:2], strict=True))


@pytest.mark.slow
def test_workers_group_a_log_themselves_and_again_after_a_loss(tmp_path, intercept, monkeypatch):
    import ray.data

    log, options = planted_log(), EVENTS | {"num_workers": 2, "session_gap": "1h"}
    expected, calls = fingerprint(train(write_parts(tmp_path, log), **options)), []

    def kill_in_the_second_round(client, method, arguments):
        calls.append(method)
        if method == "train" and calls.count(method) == 3:
            process_of(client).kill()

    intercept(kill_in_the_second_round)
    monkeypatch.setattr(Source, "read", lambda *arguments: pytest.fail("The driver read rows."))
    model = train(ray.data.from_arrow([log[:1_000], log[1_000:]]), use_ray=True, **options)
    assert (model.report.workers_lost, model.report.events_read) == (1, len(log))
    assert fingerprint(model) == expected


@pytest.mark.slow
def test_a_datasets_blocks_are_made_again_though_the_workers_hold_every_cpu(cluster, intercept):
    import ray.data

    def add_node():
        return cluster.add_node(num_cpus=1, resources={"maker": 1}, labels=SPOT)

    def make_rows(batch):  # enough to stay in the object store
        return {"text": [f"a b c{number % 7} d{number % 5} " * 20 for number in batch["id"]]}

    nodes = [add_node()]
    dataset = ray.data.range(2_000, override_num_blocks=2).map_batches(make_rows, resources={"maker": 1})

    def replace_node(client, method, arguments):
        if method == "read" and len(nodes) == 1:
            nodes.append(add_node())
            await_workers(HEAD_CPUS + 2)
            cluster.remove_node(nodes[0], allow_graceful=False)

    intercept(replace_node)
    model = train(dataset, use_ray=True, num_workers=HEAD_CPUS + 2, epochs=1)
    assert counts(model)["a"] == 40_000 and len(nodes) == 2


@pytest.mark.slow
def test_a_stopped_worker_is_overtaken(tmp_path, corpus, monkeypatch):
    scenario, stopped = Scenario(tmp_path, corpus, "sgns", "incremental", num_workers=2), []
    monkeypatch.setattr(dispatcher, "HUNG_FACTOR", 10_000)

    def stop_worker(progress):
        if progress.round == 1:
            await_workers(2)
        if progress.round == 5:
            monkeypatch.setattr(dispatcher, "STRAGGLER_SECONDS", 1)
            stopped.append(psutil.Process(alive("worker")[0]["Pid"]))
            stopped[0].suspend()

    model = scenario.run(use_ray=True, on_round=stop_worker)
    scenario.check(model)
    assert model.report.blocks_reassigned == 1 and model.report.workers_lost == 0
    eventually(lambda: has_ended(stopped[0]), "the stopped worker to be ended")


def test_a_block_that_fails_stops_the_run_with_its_reason(tmp_path, intercept):
    (tmp_path / "text.txt").write_bytes(b"some plain words\n" * 100_000 + b"caf\xe9\n")
    calls = []
    intercept(lambda client, method, arguments: calls.append(method))
    with pytest.raises(raysgns.InputError, match=r"text\.txt.*(?i:utf-8)") as caught:
        train(tmp_path / "text.txt", tmp_path / "model", use_ray=True, num_workers=1, tokenizer="whitespace")
    assert calls.count("read") == 1
    assert "Traceback" not in str(caught.value)
    assert not (tmp_path / "model").exists()


def test_a_signal_ends_the_wait_for_a_worker(tmp_path, corpus, monkeypatch):
    """It comes while the driver is inside Ray, which has its own way with signals."""
    cpus = ray.util.placement_group([{"CPU": HEAD_CPUS}])
    cpus.wait(240)
    wait, timer = RayRuntime.wait, threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGTERM))

    def signal_during_wait(runtime, calls, seconds):
        if seconds and timer.ident is None:
            timer.start()
        return wait(runtime, calls, 5 * seconds)

    monkeypatch.setattr(RayRuntime, "wait", signal_during_wait)
    try:
        with pytest.raises(KeyboardInterrupt, match=r"0 round.*resume") as caught:
            train(corpus, tmp_path / "model", use_ray=True, num_workers=1)
    finally:
        ray.util.remove_placement_group(cpus)
    assert caught.value.signal_number == signal.SIGTERM


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def marked_processes(mark):
    environments = (process.info["environ"] or {} for process in psutil.process_iter(["environ"]))
    return [environment for environment in environments if environment.get("RAYSGNS_TEST_MARK") == mark]


@pytest.mark.slow
def test_ctrl_c_then_sigterm_then_sigkill_of_the_driver(tmp_path, corpus, cluster):
    """The first two drivers start a Ray of their own, whose processes a signal to the group must spare."""
    model, mark = tmp_path / "model", uuid.uuid4().hex
    options = {"objective": "spherical", "num_workers": 2}
    # Without SPT_NOENV, a worker's new title would overwrite the environment that shows the mark.
    environment = os.environ | {"RAYSGNS_TEST_MARK": mark, "SPT_NOENV": "1", "RAY_worker_niceness": "0"}
    start = ("train", corpus, "-o", model, "--address=local", *flags(**options))
    for number, rounds, arguments in ((signal.SIGINT, 2, start), (signal.SIGTERM, 4, ("resume", model))):
        assert_stopped_cleanly(run_signalled(number, rounds, *arguments, env=environment), number, rounds)
        eventually(lambda: not marked_processes(mark), "Ray's processes to end")
        assert raysgns.load(model, checkpoint=True).report.rounds == rounds

    killed = run_signalled(signal.SIGKILL, 6, "resume", model, f"--address={cluster.address}")
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert fingerprint(raysgns.resume(model)) == fingerprint(train(corpus, **options))
