"""Repetitive input must not ruin a model, and a ruined model must not be saved."""

import itertools
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import raysgns
from raysgns.worker import threads
from tests.support import fingerprint, topic_precision, topic_table, train, update

STEEP = {"learning_rate": 1, "negative": 10, "shared_windows": 2, "ns_exponent": 0.5, "min_count": 1, "sample": 0}
MACHINES = [{}, {"threads": 8}, {"num_workers": 8}]


def starting_loss(negative):
    """Of a pair and its negatives, when every dot product is zero."""
    return np.log(1 + negative) + negative * np.log(1 + 1 / negative)


def largest_score(model):
    return abs(model.wv.vectors @ model.table("context").vectors.T).max()


def longest_row(model):
    return max(np.linalg.norm(table.vectors, axis=1).max() for table in (model.wv, model.table("context")))


def assert_sound(model, most_score=50):
    assert model.report.closing_loss() < 1.1 * starting_loss(model.config.negative)
    assert largest_score(model) < most_score  # keys that never meet are rightly pushed far apart
    assert longest_row(model) < 50  # in a tiny vocabulary, rows wander along directions that change no score


def planted(seed=0):
    """Each row is drawn from one of ten groups of five keys."""
    random = np.random.default_rng(seed)
    keys = 5 * random.integers(10, size=(3_000, 1)) + random.integers(5, size=(3_000, 12))
    return np.char.add("key", keys.astype(str)).tolist()


@contextmanager
def racing_threads(seed):
    """Even a tiny block gets all its threads, and each trains a stretch before any shares one, as on many cores.

    They take turns in a seeded order. Yields a list of how many trained in each block.
    """
    used = []

    def in_turns(racing, watch, stop):
        order = np.random.default_rng(seed).permutation(len(racing))
        turns = list(itertools.zip_longest(*(racing[thread] for thread in order)))
        used.append(sum(result is not None for result in turns[0]))

    with mock.patch.multiple(threads, run_side_by_side=in_turns, _SHORTEST_STRETCH=1, _STRETCHES_A_TURN=1):
        yield used


@given(
    keys=st.sampled_from([1, 2, 3, 5, 8, 14, 30]),
    run=st.sampled_from([1, 3, 40, 500]),
    repeated_row=st.sampled_from(["", "pq", "pqr"]),
    window=st.sampled_from([1, 5, 20, 200]),
    negative=st.sampled_from([1, 5, 15]),
    vector_size=st.sampled_from([2, 16, 100]),
    max_n=st.sampled_from([0, 5]),
    shared_windows=st.sampled_from([1, 4, 16]),
    objective=st.sampled_from([*({"backward_weight": weight} for weight in (0, 0.1, 0.5, 1)), {"objective": "cbow"}]),
    kind=st.sampled_from(
        [*MACHINES, {"num_workers": 3, "threads": 4}, {"incremental": True, "batch_tokens": 1_000, "epochs": 1}]
    ),
    seed=st.integers(0, 99),
)
def test_no_mix_of_vocabulary_window_and_repetition_diverges(
    tmp_path_factory, keys, run, repeated_row, shared_windows, objective, kind, seed, **options
):
    folder = tmp_path_factory.mktemp("model")
    tokens = np.random.default_rng(seed).integers(keys, size=6_000 // run).repeat(run)
    first_day, second_day = np.char.add("key", tokens.astype(str)).reshape(2, -1, 500).tolist()
    repeats = [list(repeated_row)] * 2_000 if repeated_row else []
    each_run = kind | {"shared_windows": shared_windows}
    with racing_threads(seed) as used:
        assert_sound(train(first_day + repeats, folder, seed=seed, **options, **objective, **each_run))
        assert_sound(update(folder, second_day + repeats, **each_run))
    assert max(used) == kind.get("threads", 1)


@pytest.mark.parametrize(("row", "backward_weight"), [("pqr", 0), ("pqr", 0.1), ("pq", 0.5)])
def test_updates_that_one_row_floods_stay_bounded(tmp_path, row, backward_weight):
    """The flood's keys soon have no errors against the others' rows, so no gradient would undo noise in them."""
    options = STEEP | {"vector_size": 100, "epochs": 4, "backward_weight": backward_weight}
    train(planted(), tmp_path, **options)
    for day in (1, 2):
        model = update(tmp_path, planted(day) + [list(row)] * 20_000, **options)
        assert_sound(model)
        assert model.report.closing_loss() < 1.5


def test_a_first_run_that_one_row_floods_stays_bounded():
    model = train(planted() + [list("pqr")] * 20_000, backward_weight=0.1, epochs=5)
    assert_sound(model)
    assert model.report.closing_loss() < 1.3


@pytest.mark.parametrize("objective", ["sgns", "cbow"])
def test_keys_that_share_all_their_pieces_train_on_workers_as_on_one(objective):
    lengths = np.random.default_rng(0).integers(5, 60, size=(2_000, 12))
    rows = planted() + [["a" * length for length in row] for row in lengths]
    alone, together = (train(rows, objective=objective, max_n=5, epochs=4, num_workers=count) for count in (1, 4))
    assert_sound(together)
    assert max(point.loss for point in together.report.curve[-10:]) < 1.25 * alone.report.closing_loss()


@pytest.mark.parametrize("seed", [41, 96])
def test_eight_threads_on_two_keys_in_two_dimensions_stay_bounded(seed):
    rows = np.random.default_rng(seed).integers(2, size=(6, 1)).repeat(500, axis=1).tolist()
    for order in range(5):
        with racing_threads(order) as used:
            assert_sound(train(rows, seed=seed + order, window=200, negative=1, vector_size=2, threads=8))
        assert set(used) == {8}


@pytest.mark.parametrize("keys", [1, 3, 30])
@pytest.mark.parametrize(("run", "window"), [(1, 5), (3, 200), (40, 20), (500, 200)])
@pytest.mark.parametrize(("negative", "vector_size"), [(1, 16), (15, 2), (5, 100)])
def test_nor_does_it_with_enough_tokens_for_eight_threads(tmp_path, keys, run, window, negative, vector_size):
    days = np.random.default_rng(0).integers(keys, size=36_000 // run).repeat(run).reshape(2, -1, 500).tolist()
    first = train(days[0], tmp_path, window=window, negative=negative, vector_size=vector_size, threads=8)
    for model in (first, update(tmp_path, days[1], threads=8)):
        # These threads really race: where one thread ends at a score of 39, they end anywhere from 20 to 60.
        assert_sound(model, most_score=100)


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
