"""CBOW and subwords in every kind of run."""

import random

import numpy as np
import pytest

import raysgns
from raysgns import ConfigError
from tests.scenarios import KINDS, Scenario
from tests.simulation import SimulatedCluster
from tests.support import counts, fingerprint, topic_precision, topic_table, train, update

SUBWORDS = {"max_n": 4}
MODELS = [{"objective": "cbow"}, {"objective": "sgns"} | SUBWORDS, {"objective": "cbow"} | SUBWORDS]
each_model = pytest.mark.parametrize("options", MODELS, ids=["cbow", "subwords", "cbow with subwords"])


@each_model
@pytest.mark.parametrize(
    "machines", [{}, {"threads": 3}, {"num_workers": 8}, {"incremental": True, "batch_tokens": 3_000}]
)
def test_planted_topics_are_found(corpus, options, machines):
    model = train(corpus, epochs=5, holdout=0.1, **options, **machines)
    assert topic_precision(model.wv) > 0.97
    assert model.report.held_out[-1].loss < 2


def test_an_unseen_word_lands_among_those_that_are_spelt_like_it(corpus):
    vectors = train(corpus, epochs=5, **SUBWORDS).wv
    assert [vectors.most_similar(f"t{topic}w77")[0][0][:2] for topic in range(6)] == [f"t{topic}" for topic in range(6)]


@each_model
def test_a_lone_worker_gives_the_same_bits_in_place_and_through_servers(corpus, options):
    assert fingerprint(train(corpus, **options)) == fingerprint(train(corpus, num_servers=2, **options))


@pytest.mark.parametrize("kind", [*KINDS, "stream"])
def test_lost_workers_and_servers_change_no_bit(tmp_path, corpus, monkeypatch, kind):
    scenario = Scenario(tmp_path, corpus, "cbow", kind, max_vocab_size=150, **SUBWORDS)
    cluster, chance = SimulatedCluster(monkeypatch, room=2), random.Random(kind)
    moments = chance.sample(range(30, 15 * scenario.report.rounds), 4)

    def lose(call):
        if len(cluster.calls) in moments and cluster.alive:
            chance.choice(cluster.servers if len(cluster.calls) in moments[:2] else cluster.alive).is_dead = True

    cluster.fault = lose
    model = scenario.run(use_ray=True, num_servers=3, checkpoint_seconds=0)
    scenario.check(model)
    assert model.report.servers_lost


@each_model
@pytest.mark.parametrize("workers", [1, 2])
def test_freezing_and_removing_move_no_other_key(tmp_path, corpus, options, workers):
    before = train(corpus, tmp_path, epochs=5, **options).wv
    old = [key for key in before if key != "t0w0"]
    assert "t0w0" not in raysgns.remove(tmp_path, ["t0w0"]).wv
    rows = [text.replace("t1w0", "new").split() for text in topic_table(seed=1)["text"].to_pylist()]
    model = update(tmp_path, rows, freeze=True, num_workers=workers)
    assert np.array_equal(model.wv[old], before[old])
    assert model.wv.most_similar("new")[0][0].startswith("t1")
    assert model.report.drift.mean_cosine == pytest.approx(1)


def test_drift_is_that_of_the_composed_vectors(tmp_path, corpus):
    before = train(corpus, tmp_path, **SUBWORDS).wv
    model = update(tmp_path, topic_table(seed=1), num_workers=2, num_servers=2)
    cosines = [before.get_vector(key, norm=True) @ model.wv.get_vector(key, norm=True) for key in before]
    assert model.report.drift.mean_cosine == pytest.approx(np.mean(cosines), abs=1e-5)


@each_model
@pytest.mark.parametrize(("keys", "run", "window"), [(1, 1, 5), (3, 40, 20), (14, 3, 200), (30, 500, 5), (8, 1, 1)])
@pytest.mark.parametrize("machines", [{}, {"threads": 8}, {"num_workers": 8}])
def test_repetition_does_not_make_them_diverge(options, keys, run, window, machines):
    tokens = np.random.default_rng(keys).integers(keys, size=4_000 // run + 1).repeat(run)[:4_000]
    model = train(np.char.add("key", tokens.astype(str)).reshape(-1, 500), window=window, **options, **machines)
    assert abs(model.wv.vectors @ model.table("context").vectors.T).max() < 50


def test_only_the_buckets_that_are_used_have_rows(tmp_path):
    assert counts(train([["ab", "cd"]] * 5, tmp_path, min_n=3, max_n=3, bucket=2**31 - 1)) == {"ab": 5, "cd": 5}
    assert np.load(next(tmp_path.glob("*/pieces-000.vectors.npy"))).shape == (4, 16)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "spherical", "max_n": 4}, "max_n applies only to the objective sgns"),
        ({"max_n": 2}, "at least min_n"),
        ({"bucket": 10}, "bucket applies only to subwords"),
        ({"max_n": 4}, "integers have no subwords"),
    ],
)
def test_what_makes_no_sense_is_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        train([[1, 2]], **options)


def test_an_update_cannot_change_the_ngrams(tmp_path):
    train([["ab", "cd"]], tmp_path)
    with pytest.raises(ConfigError, match="cannot change max_n"):
        update(tmp_path, [["ab", "cd"]], max_n=4)
