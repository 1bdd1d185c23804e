"""What a worker among several moves, and when."""

import numpy as np
import pytest

from raysgns.server.server import RowServer
from raysgns.worker import row_plan
from raysgns.worker import worker as worker_module
from raysgns.worker.negatives import OwnNegatives
from tests.support import topic_precision, train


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
    monkeypatch.setattr(row_plan, "_FEWEST_THREAD_TOKENS", 100)
    monkeypatch.setattr("raysgns.worker.block._LEGS_AHEAD", 0)  # so that no row arrives during a leg
    plans, plan, run, legs_trained = [], worker_module.plan_rows, worker_module.ShardWorker._run, []

    def run_and_compare(worker, tables, epoch, slots, frequent, block, pieces):
        before, leg = {name: rows.sums.copy() for name, rows in tables.items()}, plans[-1].legs
        result, number = (
            run(worker, tables, epoch, slots, frequent, block, pieces),
            [leg.block for leg in leg].index(block),
        )
        for name, stay in plans[-1].stays.items():
            moved = tables[name].sums != before[name]
            assert (stay.first[moved] <= number).all() and (stay.last[moved] >= number).all()
            assert len(set(stay.rows)) == len(stay.rows)
        legs_trained.append(number)
        return result

    monkeypatch.setattr(worker_module, "plan_rows", lambda *given: plans.append(plan(*given)) or plans[-1])
    monkeypatch.setattr(worker_module.ShardWorker, "_run", run_and_compare)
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
