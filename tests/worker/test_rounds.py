"""What a worker among several moves, and when."""

import threading
import time
from collections import Counter

import numpy as np
import pytest

from raysgns.kernels.threads.stretches import FINISHED, PAUSED
from raysgns.server.server import RowServer
from raysgns.worker import block, block_trainer, row_plan, threads
from raysgns.worker.negatives import OwnNegatives
from tests.support import fingerprint, topic_precision, train


def test_own_negatives_keep_the_tables_distribution_even_for_keys_that_the_shard_lacks():
    random, corpus = np.random.default_rng(0), 1e4 / np.arange(1, 201)
    chances = corpus**0.75 / (corpus**0.75).sum()
    held = np.rint(corpus * np.where(np.arange(200) % 5 == 1, 0, np.where(np.arange(200) % 5 == 2, 0.02, 1))).astype(
        int
    )
    own = OwnNegatives(np.r_[0, held], np.r_[0, chances])
    tokens, used, pulled = random.permutation(np.repeat(np.arange(1, 201), held)), np.zeros(201), 0
    for leg in np.array_split(tokens, 20):
        drawn, (ids, counts) = random.choice(200, 20_000, p=chances) + 1, np.unique(leg, return_counts=True)
        stays, replacing = own.replace(drawn * (held[drawn - 1] > 0), ids, counts, np.ones(len(leg)), random)
        assert set(replacing) <= set(ids)
        used += np.bincount(np.r_[drawn[stays], replacing], minlength=201)
        pulled += len(stays)
    assert abs(used[1:] / used.sum() - chances).sum() / 2 < 0.02
    assert pulled < used.sum() / 2


def test_negatives_do_not_come_from_the_one_document_of_a_leg():
    own, ids = OwnNegatives(np.array([0, 50, 50]), np.array([0, 0.5, 0.5])), np.array([1, 2])
    stays, replacing = own.replace(
        np.tile(ids, 500), ids, np.array([50, 50]), np.array([100]), np.random.default_rng(0)
    )
    assert len(replacing) < 0.05 * len(stays)


@pytest.mark.parametrize("objective", ["sgns", "spherical"])
def test_a_row_is_trained_only_between_its_one_pull_and_its_one_push(corpus, monkeypatch, objective):
    monkeypatch.setattr(row_plan, "_LEG_TOKENS", 100)
    monkeypatch.setattr(block, "_CALL_BYTES", 1)
    monkeypatch.setattr(threads, "_STRETCHES_A_TURN", 1)
    train_stretches = threads.train_stretches
    plan_rows = block_trainer.plan_rows
    plans = []
    legs_trained = []

    def train_and_compare(work, own, next_address, step_address, tables, *others):
        while work.legs_arrived[0] < len(plans[-1].legs):  # so that no row arrives during a stretch
            time.sleep(0.001)
        before = [rows.sums.copy() for rows in tables]
        status = train_stretches(work, own, next_address, step_address, tables, *others)
        if status == PAUSED:
            leg = work.stretches["leg"][own.progress["stretch"][0]]
            for stay, rows, sums in zip(plans[-1].stays.values(), tables, before, strict=True):
                moved = rows.sums != sums
                assert (stay.first[moved] <= leg).all() and (stay.last[moved] >= leg).all()
                assert len(set(stay.rows)) == len(stay.rows)
            legs_trained.append(leg)
        return status

    monkeypatch.setattr(block_trainer, "plan_rows", lambda *given: plans.append(plan_rows(*given)) or plans[-1])
    monkeypatch.setattr(threads, "train_stretches", train_and_compare)
    # In 16 dimensions the spherical objective places under two words in three, even on one worker that moves no row.
    options = {"epochs": 5} if objective == "sgns" else {"vector_size": 100, "epochs": 20}
    assert topic_precision(train(corpus, objective=objective, num_workers=2, num_servers=2, **options).wv) > 0.95
    assert max(legs_trained) == 15


def test_a_block_pulls_few_rows_but_its_own_at_a_byte_a_number(monkeypatch):
    rows, pull = {"words": 0, "context": 0}, RowServer.pull_rounded

    def counting(server, numbers):
        for name, wanted in numbers.items():
            rows[name] += len(wanted)
        return pull(server, numbers)

    monkeypatch.setattr(RowServer, "pull_rounded", counting)
    tokens = (np.exp(np.random.default_rng(0).random((20_000, 10)) * np.log(5_000))).astype(int)
    report = train(tokens.tolist(), num_workers=4, vector_size=100, epochs=1).report
    assert rows["context"] < 1.3 * rows["words"]
    assert report.bytes_moved < 2 * 120 * sum(rows.values())


def zipf_rows(keys, rows):
    return np.exp(np.random.default_rng(0).random((rows, 10)) * np.log(keys)).astype(int).tolist()


@pytest.mark.parametrize("options", [{}, {"max_n": 4}, {"objective": "spherical"}])
def test_slow_pulls_and_the_number_of_trips_change_no_bit(corpus, monkeypatch, options):
    monkeypatch.setattr(row_plan, "_LEG_TOKENS", 100)
    in_one_trip = train(corpus, num_workers=2, epochs=1, **options)
    pull = RowServer.pull_rounded
    monkeypatch.setattr(RowServer, "pull_rounded", lambda *given: time.sleep(0.002) or pull(*given))
    monkeypatch.setattr(block, "_CALL_BYTES", 1)
    assert fingerprint(train(corpus, num_workers=2, num_servers=3, epochs=1, **options)) == fingerprint(in_one_trip)


def test_the_calls_of_a_block_follow_its_bytes_and_not_legs_times_servers(monkeypatch):
    monkeypatch.setattr(row_plan, "_LEG_TOKENS", 100)
    monkeypatch.setattr(block, "_CALL_BYTES", 2_000)
    fold = RowServer.fold
    tickets = []
    monkeypatch.setattr(RowServer, "fold", lambda *given: tickets.append(given[2]) or fold(*given))
    calls = {}
    for servers in (2, 8, 32):
        tickets.clear()
        train(zipf_rows(5_000, 5_000), num_workers=2, num_servers=servers, epochs=1)
        calls[servers] = max(Counter(ticket[:2] for ticket in tickets).values())
    assert calls[2] > 2 * 4, "with few servers, a block makes several trips"
    assert calls[8] <= calls[2]
    assert calls[32] == 32


def test_threads_push_no_row_before_its_last_change(monkeypatch):
    """What the servers' sums gain is what the block's copy gained, if the last legs' changes were all sent."""
    monkeypatch.setattr(row_plan, "_LEG_TOKENS", 1_000)
    monkeypatch.setattr(block, "_CALL_BYTES", 1)
    monkeypatch.setattr(threads, "_WATCH_SECONDS", 0)
    fold = RowServer.fold
    await_pushes = block.BlockCopy.await_pushes
    pushed = []
    gained = []

    def note_push(server, pushes, ticket):
        pushed.extend(push.values.sums.sum(dtype=float) for push in pushes.values())
        fold(server, pushes, ticket)

    def note_gains(copy):
        gained.extend(gains.sum() for gains in copy.trained()[1].values())
        await_pushes(copy)

    monkeypatch.setattr(RowServer, "fold", note_push)
    monkeypatch.setattr(block.BlockCopy, "await_pushes", note_gains)
    train(zipf_rows(5_000, 40_000), num_workers=2, num_servers=2, threads=3, epochs=1)
    assert sum(pushed) == pytest.approx(sum(gained), rel=1e-6)


def test_a_thread_needs_the_interpreter_once_a_block_and_keeps_its_workspace(monkeypatch):
    train_stretches = threads.train_stretches
    entries = []

    def noting(work, own, *others):
        entries.append((len(work.stretches), id(own)))
        return train_stretches(work, own, *others)

    monkeypatch.setattr(threads, "train_stretches", noting)
    train(zipf_rows(500, 20_000), threads=3, epochs=4)
    stretches, workspaces = zip(*entries, strict=True)
    assert len(entries) == 3 * 4
    assert min(stretches) > 10
    assert len(set(workspaces)) == 3


def test_an_interrupt_stops_the_threads_within_a_stretch(monkeypatch):
    monkeypatch.setattr(threads, "_STRETCHES_A_TURN", 1)
    train_stretches = threads.train_stretches
    interrupted = threading.Event()
    statuses = []

    def interrupt(supply, legs_trained):
        raise KeyboardInterrupt

    def held_back(*given):
        assert interrupted.wait(60)
        statuses.append(train_stretches(*given))
        return statuses[-1]

    monkeypatch.setattr(threads, "train_stretches", held_back)
    monkeypatch.setattr(threads.Supply, "release", interrupt)
    monkeypatch.setattr(threads.Supply, "abandon", lambda supply: interrupted.set())
    with pytest.raises(KeyboardInterrupt):
        train(zipf_rows(500, 20_000), threads=2)
    assert statuses == [FINISHED] * 2
