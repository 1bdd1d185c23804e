"""Scheduling and recovery on a simulated cluster, where a fault can come at any call and waiting costs nothing."""

import math
import random
import signal
import time
import weakref

import pytest

import raysgns
from raysgns.driver.dispatcher import MOST_ATTEMPTS
from raysgns.protocol.client import ServerLostError
from raysgns.server.server import RowServer
from raysgns.worker import row_plan
from raysgns.worker.worker import ShardWorker
from tests.scenarios import KINDS, OBJECTIVES, Scenario
from tests.simulation import SimulatedCluster
from tests.support import train


@pytest.fixture(scope="module")
def scenario(tmp_path_factory, corpus):
    return Scenario(tmp_path_factory.mktemp("scenario"), corpus, "sgns", "train")


def blocks(cluster):
    return [call for call in cluster.calls if call.method == "train"]


def at_block(cluster, number, action):
    cluster.fault = lambda call: call.method == "train" and cluster.count("train") == number and action(call)


@pytest.mark.parametrize("kind", [*KINDS, "stream"])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_losses_at_random_calls(tmp_path, corpus, monkeypatch, objective, kind):
    scenario, chance = Scenario(tmp_path, corpus, objective, kind), random.Random(f"{objective} {kind}")
    cluster = SimulatedCluster(monkeypatch, room=2)
    moments = chance.sample(range(30, 15 * scenario.report.rounds), 7)  # a round takes more calls than that

    def lose(call):
        if len(cluster.calls) in moments[:3]:
            chance.choice([*cluster.servers, *cluster.hosts.catalogues]).is_dead = True
        elif len(cluster.calls) in moments[3:] and cluster.alive:
            chance.choice(cluster.alive).is_dead = True

    cluster.fault = lose
    model = scenario.run(use_ray=True, num_servers=3, checkpoint_seconds=0)
    scenario.check(model)
    assert model.report.workers_lost and model.report.servers_lost


def test_a_server_lost_at_each_kind_of_call(tmp_path, corpus, monkeypatch):
    scenario = Scenario(tmp_path, corpus, "spherical", "update", num_workers=2)
    cluster = SimulatedCluster(monkeypatch, room=2)
    scenario.run(use_ray=True, num_servers=2)
    last_calls = {call.method: number for number, call in enumerate(cluster.calls, 1) if call.actor.is_server}
    assert {"write_piece", "count_keys", "admit_ids", "fold", "merge", "read_piece"} <= set(last_calls)
    for number in last_calls.values():
        cluster.fault = lambda call, at=number: len(cluster.calls) == at and setattr(call.actor, "is_dead", True)
        model = scenario.run(use_ray=True, num_servers=2)
        scenario.check(model)
        assert model.report.servers_lost == 1


@pytest.mark.parametrize("method", ["count_keys", "count_ids", "pull_rounded", "fold"])
@pytest.mark.parametrize("number", [2, 5])
def test_a_worker_lost_when_only_some_servers_have_its_call(tmp_path, corpus, monkeypatch, method, number):
    monkeypatch.setattr(row_plan, "_LEG_TOKENS", 200)
    monkeypatch.setattr("raysgns.worker.block._CALL_BYTES", 1)
    scenario, cluster = Scenario(tmp_path, corpus, "spherical", "train"), SimulatedCluster(monkeypatch, room=2)

    def lose_caller(call):
        if call.method == method and cluster.count(method) == number:
            cluster.at_work.is_dead = True

    cluster.fault = lose_caller
    model = scenario.run(use_ray=True, num_servers=3)
    scenario.check(model)
    assert model.report.workers_lost == 1
    assert max(call.arguments[1].trip for call in cluster.calls if call.method == "fold") > 1


def test_calls_that_come_again_long_after_change_nothing(tmp_path, corpus, monkeypatch):
    """As those of a worker that was cut off, and overtaken."""
    scenario, cluster = Scenario(tmp_path, corpus, "spherical", "incremental"), SimulatedCluster(monkeypatch, room=2)
    repeated = []

    def repeat_all(progress):
        for call in list(cluster.calls):
            if call.method in ("count_keys", "count_ids", "fold"):
                repeated.append(call.method)
                getattr(call.actor.target, call.method)(*call.arguments)

    scenario.check(scenario.run(use_ray=True, num_servers=2, on_round=repeat_all))
    assert len(set(repeated)) == 3


def test_a_server_keeps_no_push_while_it_waits_for_a_slow_worker(tmp_path, corpus, monkeypatch):
    cluster, pushes, held = SimulatedCluster(monkeypatch, room=6), [], []

    def watch(call):
        if call.method == "train" and call.arguments[0].shard == 0:
            call.actor.frozen_until = cluster.now + 5
        if call.method == "fold":
            if call.arguments[1].shard == 0:
                held.append(sum(push() is not None for push in pushes))
            pushes.extend(weakref.ref(push.values.levels) for push in call.arguments[0].values())
        cluster.calls.clear()

    cluster.fault = watch
    train(corpus, use_ray=True, num_workers=6, epochs=1)
    assert len(pushes) > 50 and set(held) == {0}


def test_the_summary_says_where_the_rounds_went(scenario, monkeypatch):
    SimulatedCluster(monkeypatch, room=1)
    merge = RowServer.merge
    monkeypatch.setattr(RowServer, "merge", lambda *arguments: time.sleep(0.02) or merge(*arguments))
    report = scenario.run(use_ray=True).report
    assert sum(report.round_seconds.values()) == pytest.approx(report.seconds["train"])
    assert report.round_seconds["merging"] > 0.02 * report.rounds
    report.round_seconds = dict.fromkeys(report.round_seconds, 1) | {"training": 4.5, "merging": 2.5}
    assert "training 45%, packing rows 10%, waiting for rows 10%" in report.summary()
    assert report.summary().endswith("More workers would not help. Use more servers.")
    report.round_seconds["training"] = 20
    assert "More workers" not in report.summary()


def test_a_stream_survives_a_second_loss_while_it_catches_up(tmp_path, corpus, monkeypatch):
    scenario, batches = Scenario(tmp_path, corpus, "sgns", "stream", num_workers=1), []
    cluster = SimulatedCluster(monkeypatch, room=1)

    def disturb(progress):
        batches.append(progress.batch)
        if batches == [1, 2, 3, 4, 1]:
            cluster.now += 300  # a checkpoint is due, with three batches still to be trained again
        if batches in ([1, 2, 3, 4], [1, 2, 3, 4, 1, 2]):
            cluster.servers[0].is_dead = True

    scenario.check(scenario.run(use_ray=True, on_round=disturb))
    assert batches == [1, 2, 3, 4, 1, 2, 2, 3, 4, 5]


def test_newcomers_take_an_equal_share(tmp_path, corpus, monkeypatch):
    scenario, cluster = Scenario(tmp_path, corpus, "sgns", "train", num_workers=6), SimulatedCluster(monkeypatch, 1)
    at_block(cluster, 8, lambda call: setattr(cluster, "room", 3))
    scenario.check(scenario.run(use_ray=True))
    last_round = [call.actor for call in blocks(cluster)[-6:]]
    assert [last_round.count(worker) for worker in cluster.alive] == [2, 2, 2]
    assert sum(call.arguments[0].plan is not None for call in blocks(cluster)) == 4  # no other shard ever moved
    assert sorted(shard for worker in cluster.alive for shard in worker.target._ingests) == list(range(6))


def test_a_shard_that_was_released_can_come_back(tmp_path, corpus, monkeypatch):
    scenario, cluster = Scenario(tmp_path, corpus, "sgns", "train", num_workers=2), SimulatedCluster(monkeypatch, 1)
    held = []

    def come_and_go(progress):
        held.append(len(cluster.alive[0].target._ingests))
        if progress.round == 1:
            cluster.room = 2
        if progress.round == 3:
            cluster.room, cluster.alive[1].is_dead = 1, True

    scenario.check(scenario.run(use_ray=True, on_round=come_and_go))
    assert (held[0], held[2], held[-1]) == (2, 1, 2)


def test_counts_that_are_lost_while_their_worker_lives_are_counted_again(scenario, monkeypatch):
    def lose_counts(call):
        if call.method == "count_keys" and cluster.count("count_keys") == 2:
            call.actor.is_dead = True

    cluster = SimulatedCluster(monkeypatch, 1, lose_counts)
    model = scenario.run(use_ray=True)
    scenario.check(model)
    assert (model.report.workers_lost, model.report.servers_lost) == (0, 1)


@pytest.mark.parametrize(
    ("room", "seconds", "reassigned", "lost"), [(3, math.inf, 1, 0), (1, 60, 0, 0), (1, math.inf, 0, 1)]
)
def test_a_straggler_is_overtaken_or_awaited_or_replaced(scenario, monkeypatch, room, seconds, reassigned, lost):
    cluster = SimulatedCluster(monkeypatch, room)
    at_block(cluster, 7, lambda call: setattr(call.actor, "frozen_until", cluster.now + seconds))
    model = scenario.run(use_ray=True)
    scenario.check(model)
    assert cluster.now > 10
    assert (model.report.blocks_reassigned, model.report.workers_lost) == (reassigned, lost)


@pytest.mark.parametrize("is_dead", [False, True])
def test_an_overtaken_worker_wakes_or_dies_after_the_servers_are_replaced(scenario, monkeypatch, is_dead):
    cluster = SimulatedCluster(monkeypatch, room=3)

    def disturb(call):
        number = cluster.count("train") * (call.method == "train")
        if number == 4:
            call.actor.frozen_until = math.inf
        if number == 11:
            cluster.servers[0].is_dead = True
        if number == 16:
            straggler = blocks(cluster)[3].actor
            straggler.frozen_until, straggler.is_dead = 0, is_dead

    cluster.fault = disturb
    model = scenario.run(use_ray=True)
    scenario.check(model)
    assert (model.report.blocks_reassigned, model.report.servers_lost, model.report.workers_lost) == (1, 1, is_dead)
    assert len({call.actor for call in blocks(cluster)[-3:]}) == 3


def test_a_worker_that_cannot_reach_the_servers_costs_no_restore(scenario, monkeypatch):
    def refuse(*arguments):
        raise ServerLostError("Its own network is down.")

    cluster = SimulatedCluster(monkeypatch, room=3)
    at_block(cluster, 7, lambda call: setattr(call.actor.target, "train", refuse))
    model = scenario.run(use_ray=True)
    scenario.check(model)
    assert (model.report.workers_lost, model.report.servers_lost) == (1, 0)


@pytest.mark.parametrize(("fault", "reason"), [("is_dead", "It was killed"), ("frozen_until", "no answer")])
def test_a_block_that_keeps_costing_workers_is_given_up(scenario, monkeypatch, fault, reason):
    def poison(call):
        if call.method == "train" and call.arguments[0].shard == 1:
            setattr(call.actor, fault, math.inf)

    monkeypatch.setattr("raysgns.driver.dispatcher.HUNG_FACTOR", 2)
    cluster = SimulatedCluster(monkeypatch, 1, poison)
    with pytest.raises(raysgns.TrainingError, match=f"same piece of shard 1.*{reason}"):
        scenario.run(use_ray=True)
    assert sum(call.arguments[0].shard == 1 for call in blocks(cluster)) == MOST_ATTEMPTS


def test_a_block_that_fails_for_its_own_reason_is_not_tried_again(scenario, monkeypatch):
    cluster = SimulatedCluster(monkeypatch, room=1)
    monkeypatch.setattr(ShardWorker, "train", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        scenario.run(use_ray=True)
    assert cluster.count("train") == 1


def test_servers_that_keep_dying_end_the_run(scenario, monkeypatch):
    cluster = SimulatedCluster(
        monkeypatch, 3, lambda call: call.method == "merge" and setattr(call.actor, "is_dead", True)
    )
    with pytest.raises(raysgns.TrainingError, match="Servers died 5 times"):
        scenario.run(use_ray=True)
    assert cluster.count("merge") == 5


@pytest.mark.parametrize("stall", ["no worker", "a frozen worker"])
def test_a_signal_saves_a_round_that_cannot_end(scenario, monkeypatch, stall):
    cluster = SimulatedCluster(monkeypatch, room=1)

    def stall_and_signal(call):
        cluster.room, call.actor.is_dead, call.actor.frozen_until = 0, stall == "no worker", math.inf
        signal.raise_signal(signal.SIGTERM)

    at_block(cluster, 9, stall_and_signal)
    with pytest.raises(KeyboardInterrupt, match="2 round"):
        scenario.run(use_ray=True)
    assert cluster.count("fold") > 6  # the servers held a part of the third round
    cluster.room, cluster.fault = 3, lambda call: None
    scenario.check(raysgns.resume(scenario.output))


def test_a_signal_ends_the_wait_for_a_new_server(tmp_path, corpus, monkeypatch):
    cluster = SimulatedCluster(monkeypatch, room=2)

    def wait_for_ever():
        signal.raise_signal(signal.SIGINT)
        pytest.fail("The signal was put off.")

    def lose_server(progress):
        if progress.round == 3:
            cluster.servers[0].is_dead, cluster.restart_hosts = True, wait_for_ever

    with pytest.raises(KeyboardInterrupt, match="2 round"):
        train(corpus, tmp_path, use_ray=True, num_workers=2, checkpoint_seconds=0, on_round=lose_server)
