"""Repetitive input must not ruin a skip-gram model, and a ruined model must not be saved."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raysgns
from tests.support import fingerprint, topic_precision, topic_table, train, update

MACHINES = [{}, {"threads": 8}, {"num_workers": 8}]


def starting_loss(negative):
    """Of a pair and its negatives, when every dot product is zero."""
    return np.log(1 + negative) + negative * np.log(1 + 1 / negative)


def largest_score(model):
    return abs(model.wv.vectors @ model.table("context").vectors.T).max()


@given(
    keys=st.sampled_from([1, 2, 3, 5, 8, 14, 30]),
    run=st.sampled_from([1, 3, 40, 500]),
    window=st.sampled_from([1, 5, 20, 200]),
    negative=st.sampled_from([1, 5, 15]),
    vector_size=st.sampled_from([2, 16, 100]),
    kind=st.sampled_from([*MACHINES, {"incremental": True, "batch_tokens": 1_000, "epochs": 1}]),
    seed=st.integers(0, 99),
)
def test_no_mix_of_vocabulary_window_and_repetition_diverges(tmp_path_factory, keys, run, kind, seed, **options):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("model")
    days = random.integers(keys, size=6_000 // run).repeat(run).reshape(2, -1, 500).tolist()
    for model in (train(days[0], folder, seed=seed, **options, **kind), update(folder, days[1], **kind)):
        assert model.report.closing_loss() < 1.1 * starting_loss(options["negative"])
        assert largest_score(model) < 50  # keys that never meet are rightly pushed far apart


@pytest.mark.parametrize("keys", [1, 3, 30])
@pytest.mark.parametrize(("run", "window"), [(1, 5), (3, 200), (40, 20), (500, 200)])
@pytest.mark.parametrize(("negative", "vector_size"), [(1, 16), (15, 2), (5, 100)])
def test_nor_does_it_with_enough_tokens_for_eight_threads(tmp_path, keys, run, window, negative, vector_size):
    days = np.random.default_rng(0).integers(keys, size=36_000 // run).repeat(run).reshape(2, -1, 500).tolist()
    first = train(days[0], tmp_path, window=window, negative=negative, vector_size=vector_size, threads=8)
    for model in (first, update(tmp_path, days[1], threads=8)):
        assert model.report.closing_loss() < 1.1 * starting_loss(negative)


@pytest.mark.parametrize("seed", [41, 96])
def test_threads_do_not_race_through_a_tiny_corpus(seed):
    rows = np.random.default_rng(seed).integers(2, size=(6, 1)).repeat(500, axis=1).tolist()
    models = [train(rows, seed=seed, window=200, negative=1, vector_size=2, threads=8) for _ in range(8)]
    assert all(fingerprint(model) == fingerprint(models[0]) for model in models)
    assert models[0].report.closing_loss() < starting_loss(1)


@pytest.mark.parametrize("machines", MACHINES)
@pytest.mark.parametrize(
    ("window", "spoilers"), [(20, [["zzz"] * 2_000]), (10, [[f"id{number}"] * 20 for number in range(200)])]
)
def test_rows_that_repeat_a_key_leave_the_other_keys_as_good(window, spoilers, machines):
    rows = [text.split() for text in topic_table()["text"].to_pylist()]
    clean, spoilt = (train(text, window=window, epochs=5, **machines) for text in (rows, rows + spoilers))
    known = clean.wv.index_to_key
    assert topic_precision(SimpleNamespace(index_to_key=known, vectors=spoilt.wv[known])) > 0.97
    assert np.linalg.norm(spoilt.wv[known], axis=1).max() < 1.5 * np.linalg.norm(clean.wv.vectors, axis=1).max()


@pytest.mark.parametrize("machines", MACHINES)
@pytest.mark.parametrize("window", [50, 200])
def test_wide_windows_over_few_keys_find_their_groups(window, machines):
    random, shape = np.random.default_rng(0), (1_000, 200)
    own = 5 * random.integers(10, size=(shape[0], 1)) + random.integers(5, size=shape)
    rows = np.where(random.random(shape) < 0.8, own, random.integers(50, size=shape))
    model = raysgns.train(rows.tolist(), window=window, **{"use_ray": False, "threads": 1} | machines)
    for key in range(50):
        assert {near // 5 for near, _ in model.wv.most_similar(key, topn=4)} == {key // 5}


@pytest.mark.parametrize("batch_tokens", [20_000, 1_000_000])
def test_a_stream_that_a_new_key_floods_keeps_learning(batch_tokens):
    rows = np.array([text.split() for text in topic_table(3_000)["text"].to_pylist()])
    rows[1_500:][np.random.default_rng(0).random(rows[1_500:].shape) < 0.3] = "flood"
    model = train(iter(rows.tolist()), incremental=True, batch_tokens=batch_tokens, epochs=1)
    assert max(point.loss for point in model.report.curve) < 0.9 * starting_loss(5)


@pytest.mark.parametrize("start", [train, lambda rows, folder, **options: update(folder, rows, **options)])
def test_a_run_that_ends_worse_than_untrained_is_refused_and_the_earlier_model_stays(tmp_path, start):
    earlier = train(topic_table(), tmp_path, vector_size=100)
    noise = np.random.default_rng(0).integers(300, size=(300, 40)).astype(str)
    with pytest.raises(raysgns.TrainingError, match=r"diverged: its loss ended at .* Lower learning_rate"):
        start(noise.tolist(), tmp_path, learning_rate=1e6, vector_size=100, window=1, schedule="constant")
    assert fingerprint(raysgns.load(tmp_path)) == fingerprint(earlier)


def test_a_small_update_that_surprises_the_model_is_saved_with_a_warning(tmp_path, caplog):
    train(topic_table(), tmp_path, epochs=10)
    model = update(tmp_path, [["t0w0", "t1w0"], ["t2w0", "t3w0"]], epochs=1)
    assert model.report.loss > 1.1 * starting_loss(5)
    assert "at odds with what the model has learnt" in caplog.text
