"""align_to turns every table by one orthogonal map, which is checked against SciPy's."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
from scipy.linalg import orthogonal_procrustes

import raysgns
from raysgns import ConfigError, InputError, ModelError
from raysgns.lifecycle.upkeep import alignment
from raysgns.protocol import shares
from tests.support import Crash, fingerprint, topic_table, train, update

FEATURES = pa.table({"key": ["t0w0", "t0w1", "cold"], "kind": ["x", "y", "x"]})


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def mean_cosine(first, second):
    keys = [key for key in first.wv if key in second.wv]
    return (unit(first.wv[keys]) * unit(second.wv[keys])).sum(axis=1).mean()


def crash(*arguments):
    raise Crash


@pytest.fixture(scope="module")
def old(corpus, tmp_path_factory):
    """Do not change it."""
    train(corpus, folder := tmp_path_factory.mktemp("old"), seed=7)
    return folder


@pytest.mark.parametrize(
    "options",
    [
        {"num_workers": 3, "num_servers": 2},
        {"objective": "spherical"},
        {"objective": "cbow", "max_n": 4, "features": FEATURES},
        {"incremental": True, "batch_tokens": 5_000},
    ],
)
def test_every_table_is_turned_by_the_best_map(corpus, old, options):
    plain, aligned, target = train(corpus, **options), train(corpus, align_to=old, **options), raysgns.load(old)
    keys = plain.wv.index_to_key
    matrix, _ = orthogonal_procrustes(unit(plain.wv.vectors).astype(float), unit(target.wv[keys]).astype(float))
    for name in ["words", "context"] + ["documents"] * (plain.config.objective == "spherical"):
        np.testing.assert_allclose(aligned.table(name).vectors, plain.table(name).vectors @ matrix, atol=2e-4)
    for key in ["cold", "t0w0w0"] * ("max_n" in options):
        np.testing.assert_allclose(aligned.wv[key], plain.wv[key] @ matrix, atol=2e-4)
    scores = [model.wv.vectors @ model.table("context").vectors.T for model in (plain, aligned)]
    np.testing.assert_allclose(*scores, atol=1e-5)
    fit = aligned.report.alignment
    assert fit.keys == 180 and f"mean cosine of {fit.mean_cosine:.3f}" in aligned.report.summary()
    assert fit.mean_cosine_before == pytest.approx(mean_cosine(plain, target), abs=1e-5)
    assert fit.mean_cosine == pytest.approx(mean_cosine(aligned, target), abs=1e-5)
    assert fit.mean_cosine > fit.mean_cosine_before + 0.3


def test_the_map_is_fitted_on_keys_that_are_frequent_in_both(tmp_path, monkeypatch):
    monkeypatch.setattr(alignment, "_ANCHORS", 2)
    monkeypatch.setattr(alignment, "_ANCHORS_A_DIMENSION", 1)
    rows = [["a", "b"]] * 30 + [["was", "is"]]
    target = train(rows + [["was", "gone"]] * 50, tmp_path, vector_size=2)
    plain, aligned = (train(rows + [["is", "new"]] * 50, vector_size=2, align_to=to) for to in (None, tmp_path))
    matrix, _ = orthogonal_procrustes(unit(plain.wv[["a", "b"]]), unit(target.wv[["a", "b"]]))
    assert aligned.report.alignment.keys == 2
    assert mean_cosine(aligned, target) != pytest.approx(aligned.report.alignment.mean_cosine)
    np.testing.assert_allclose(aligned.wv[["a", "b"]], plain.wv[["a", "b"]] @ matrix, atol=1e-3)


def test_the_number_of_servers_changes_no_bit(corpus, old):
    one, three = (train(corpus, align_to=old, num_workers=2, num_servers=servers, epochs=1) for servers in (1, 3))
    assert fingerprint(one) == fingerprint(three)


def test_a_retrain_in_place_that_is_killed_twice_and_then_updated(corpus, old, tmp_path, monkeypatch):
    folder, options = shutil.copytree(old, tmp_path / "model"), {"num_workers": 2, "checkpoint_seconds": 0}
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Crash):
        train(corpus, "model", align_to="model", on_round=lambda progress: progress.round == 3 and crash(), **options)
    monkeypatch.chdir(folder)
    with monkeypatch.context() as patch, pytest.raises(Crash):  # in the last save, once the rows are turned
        raysgns.resume(folder, on_round=lambda at: at.done == 1 and patch.setattr(shares, "write_table", crash))
    assert fingerprint(raysgns.load(folder)) == fingerprint(raysgns.load(old))
    assert fingerprint(raysgns.resume(folder)) == fingerprint(train(corpus, align_to=old, **options))

    updated = update(folder, topic_table(100, seed=1))
    assert updated.config.align_to is None and updated.report.alignment is None
    assert updated.report.drift.mean_cosine > 0.95 and mean_cosine(updated, raysgns.load(old)) > 0.9


def test_an_update_can_be_aligned_unless_it_is_frozen(corpus, old, tmp_path):
    train(corpus, tmp_path)
    update(tmp_path, topic_table(20, seed=2), freeze=True)
    with pytest.raises(ConfigError, match="turn freeze off"):
        update(tmp_path, topic_table(100, seed=1), align_to=old)
    assert mean_cosine(update(tmp_path, topic_table(100, seed=1), align_to=old, freeze=False), raysgns.load(old)) > 0.9


def test_the_other_model_may_go_during_the_run(corpus, old, tmp_path):
    target = shutil.copytree(old, tmp_path / "target")
    model = train(corpus, align_to=target, on_round=lambda progress: shutil.rmtree(target, ignore_errors=True))
    assert mean_cosine(model, raysgns.load(old)) > 0.9


@pytest.mark.parametrize("incremental", [False, True])
def test_a_model_that_cannot_serve_is_refused_before_training(corpus, old, tmp_path, incremental):
    options = {"output": tmp_path / "new", "on_round": crash, "incremental": incremental}
    with pytest.raises(ModelError, match=r"align_to.*no model at .*new"):
        train(corpus, align_to=tmp_path / "new", **options)
    with pytest.raises(ConfigError, match="Train with vector_size 16"):
        train(corpus, align_to=old, vector_size=8, **options)
    with pytest.raises(ConfigError, match="keys of the same type"):
        train([[1, 2]] * 5, align_to=old, **options)
    assert not (tmp_path / "new").exists()
    with pytest.raises(Crash):
        train(corpus, **options)
    with pytest.raises(ModelError, match="has not finished"):
        train(corpus, align_to=tmp_path / "new")


def test_too_few_shared_keys_cost_no_training(old, tmp_path):
    rows = [["t0w0", "t0w1", *(f"other{number}" for number in range(50))]] * 5
    with pytest.raises(InputError, match="at least 16 shared keys, and this model shares 2"):
        train(rows, align_to=old, on_round=crash)
    with pytest.raises(InputError, match="Its work is kept"):
        train(iter(rows), tmp_path / "kept", align_to=old, incremental=True)
    streamed = update(tmp_path / "kept", [])
    assert streamed.finished and streamed.report.alignment is None
    assert fingerprint(streamed) == fingerprint(train(iter(rows), incremental=True))
    assert train([["t0w0", "t0w1", "other"]] * 5, align_to=old).report.alignment.keys == 2
