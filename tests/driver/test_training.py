"""What both objectives must do, on planted data with a known answer."""

import math
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

import raysgns
from raysgns import Config, ConfigError, InputError, TrainingError
from raysgns.driver import schedule
from raysgns.runtime.local import LocalRuntime
from raysgns.worker import threads
from tests.scenarios import OBJECTIVES
from tests.support import counts, fingerprint, run_cli, topic_precision, topic_table, train, write_parquet

all_objectives = pytest.mark.parametrize("objective", OBJECTIVES)
of_one_stage = pytest.mark.parametrize("objective", [name for name in OBJECTIVES if name != "next-item"])


@pytest.mark.parametrize(
    ("objective", "options"),
    # A hinge stops parting the topics once it is met, so at its default margin it takes more epochs.
    [("sgns", {"epochs": 5}), ("spherical", {"epochs": 5, "margin": 0.5}), ("spherical", {"epochs": 20})],
)
@pytest.mark.parametrize(
    "machines", [{}, {"threads": 4}, {"num_workers": 8}, {"num_workers": 3, "threads": 2, "num_servers": 2}]
)
def test_planted_topics_are_found(corpus, objective, options, machines):
    model = train(corpus, objective=objective, vector_size=100, **options, **machines)
    assert topic_precision(model.wv) > 0.97
    assert model.report.curve[-1].loss < model.report.curve[0].loss
    assert np.all(np.diff(model.wv.counts) <= 0)
    if objective == "spherical":
        for name in ("words", "context", "documents"):
            np.testing.assert_allclose(np.linalg.norm(model.table(name).vectors, axis=1), 1, atol=1e-5)


@of_one_stage
def test_the_last_tokens_of_a_long_row_train(objective):
    row = [f"w{i % 50}" for i in range(24_998)] + ["last", "but-one"]
    untrained, model = (train([row], objective=objective, learning_rate=rate, epochs=1) for rate in (0, None))
    assert model.report.tokens_trained == 25_000
    for key in ("last", "but-one"):
        assert not np.array_equal(model.table("sum")[key], untrained.table("sum")[key])


@of_one_stage
def test_one_row_of_ten_million_tokens_is_trained_whole(objective, monkeypatch):
    monkeypatch.setattr(schedule, "MAX_THREAD_TOKENS", 3_000_000)
    tokens = np.concatenate([np.arange(9_999_998) % 10, [10, 11]])
    table = pa.table({"text": pa.ListArray.from_arrays([0, len(tokens)], tokens)})
    model = train(table, objective=objective, epochs=1, sample=1e-5, vector_size=8)
    assert (model.report.tokens_trained, model.report.rounds) == (10_000_000, 4)
    assert model.table("context")[11].any()
    assert objective != "spherical" or model.dv.counts.tolist() == [10_000_000]


@of_one_stage
@pytest.mark.parametrize("workers", [1, 2, 3, 8])
def test_every_token_is_a_centre_once_an_epoch(objective, workers, monkeypatch):
    train_stretches = threads.train_stretches
    drawn = []

    def counting(work, own, *others):
        own.windows.stops[:] = 0
        status = train_stretches(work, own, *others)
        drawn.append(np.count_nonzero(own.windows.stops))
        return status

    monkeypatch.setattr(threads, "train_stretches", counting)
    monkeypatch.setattr(threads, "_STRETCHES_A_TURN", 1)
    rows = [[f"w{i % 100}" for i in range(20_000)], ["a"], ["b"], ["c"]]
    model = train(rows, objective=objective, num_workers=workers, epochs=3)
    assert model.report.tokens_trained == 3 * 20_003
    # A token alone in its row has no pair, but it does have a document.
    assert sum(drawn) == 3 * (20_003 if objective == "spherical" else 20_000)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([["a", "b"]], {"min_count": 5}, "min_count=5.*highest count is 1"),
        ([], {}, "no rows"),
        (iter([]), {"incremental": True}, "no rows"),
        ([[], None, []], {}, "no tokens"),
        ([["a"], ["b"], ["a"]], {}, "No row has two tokens"),
    ],
)
def test_nothing_to_train_on_is_an_error_and_leaves_no_model(data, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        train(data, tmp_path / "model", checkpoint_seconds=0, **options)
    assert not (tmp_path / "model").exists()


def test_a_generator_trains_all_its_epochs():
    rows = [text.split() for text in topic_table()["text"].to_pylist()]
    model = train((row for row in rows), epochs=3)
    assert model.report.tokens_trained == 3 * 600 * 30
    assert fingerprint(model) == fingerprint(train(rows, epochs=3))


@pytest.mark.parametrize(("workers", "negative"), [(1, 5), (3, 1), (8, 10)])
@pytest.mark.parametrize("offset", [0, None, -1])
def test_the_loss_of_zero_context_vectors(corpus, workers, negative, offset):
    options = {"negative": negative, "initial_norm": 0, "score_offset": offset}
    report = train(corpus, learning_rate=0, num_workers=workers, **options).report
    odds = negative if offset is None else math.exp(offset)
    loss = math.log(1 + odds) + negative * math.log(1 + 1 / odds)
    tolerance = 1e-6 if odds == 1 else 5e-5  # the kernel's polynomials are exact at zero
    assert [point.loss for point in report.curve] == pytest.approx([loss] * report.rounds, rel=tolerance)


def test_the_loss_is_still_right_after_two_to_the_27_pairs():
    table = pa.table({"text": pa.ListArray.from_arrays([0, 1_400_000], np.arange(1_400_000) % 50)})
    options = {"window": 96, "vector_size": 1, "initial_norm": 0, "score_offset": 0}  # 97 pairs a token
    report = train(table, learning_rate=0, epochs=1, threads=2, **options).report
    assert report.rounds == 1
    assert report.loss == pytest.approx(6 * math.log(2), rel=1e-6)


@of_one_stage
@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize(
    ("rows", "rate"),
    [(None, 100), (None, 1e6), ([["a", "b"] * 50] * 100, None), ([["a"] * 100_000], None), ([["a"] * 100_000], 100)],
)
def test_hostile_runs_give_finite_vectors_or_a_clear_error(corpus, tmp_path, objective, workers, rows, rate):
    try:
        model = train(rows or corpus, tmp_path / "m", objective=objective, learning_rate=rate, num_workers=workers)
    except TrainingError as error:
        assert "Lower learning_rate" in str(error)
        assert rate is not None
        assert not (tmp_path / "m").exists()
    else:
        assert np.isfinite(model.table("sum").vectors).all()


@of_one_stage
def test_other_processes_and_listing_orders_give_the_same_bytes(tmp_path, objective):
    table, found = topic_table(200), []
    for name, order, hash_seed in (("one", (0, 1), "1"), ("two", (1, 0), "2")):
        for part in order:
            write_parquet(tmp_path / name / f"{part}.parquet", table[100 * part : 100 * part + 100])
        flags = ["--no-ray", "--threads", 1, "--num-workers", 3, "--objective", objective, "--vector-size", 16]
        result = run_cli(
            "train",
            tmp_path / name,
            "-o",
            tmp_path / f"{name}.m",
            *flags,
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
        )
        assert result.returncode == 0, result.stderr
        found.append(fingerprint(raysgns.load(tmp_path / f"{name}.m")))
    assert found[0] == found[1]


@all_objectives
@pytest.mark.parametrize("workers", [1, 3])
def test_ray_and_the_number_of_servers_change_no_bit(local_ray, corpus, objective, workers):
    options = {"objective": objective, "num_workers": workers}
    expected = fingerprint(train(corpus, **options))
    assert fingerprint(train(corpus, num_servers=3, **options)) == expected
    assert fingerprint(train(corpus, use_ray=True, **options)) == expected
    assert fingerprint(train(corpus, seed=2, **options)) != expected
    assert local_ray.is_initialized()


def test_a_driver_on_ray_never_imports_numba(local_ray, corpus, tmp_path):
    address = local_ray.get_runtime_context().gcs_address
    program = f"""if True:
        import sys, raysgns
        raysgns.train({str(corpus)!r}, {str(tmp_path)!r}, objective="spherical", num_workers=2, address={address!r})
        raysgns.update({str(tmp_path)!r}, [["t0w1", "t0w2"]], incremental=True, address={address!r})
        print(sorted({{"ray", "numba", "llvmlite"}} & set(sys.modules)))
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "['ray']\n"


def test_forty_workers_on_three_hundred_lines():
    rows = [text.split() for text in topic_table(300)["text"].to_pylist()]
    rows[17] += ["seen", "once"]
    one, forty = (train(rows, num_workers=workers, epochs=5) for workers in (1, 40))
    ratios = np.linalg.norm(forty.wv[one.wv.index_to_key], axis=1) / np.linalg.norm(one.wv.vectors, axis=1)
    assert 0.5 < ratios.min() <= ratios.max() < 2


def test_a_model_that_cannot_fit_is_refused_with_the_bytes_needed(corpus, monkeypatch):
    monkeypatch.setattr(LocalRuntime, "server_memory", lambda self: 10_000)
    with pytest.raises(TrainingError, match=f"needs {180 * 2 * (16 * 4 + 9):,} bytes.*have 10,000"):
        train(corpus, on_round=lambda progress: pytest.fail("it trained"))


@of_one_stage
@pytest.mark.parametrize(
    ("name", "expected"),
    [("linear", [1, 0.75, 0.5, 0.25]), ("constant", [1] * 4), ("inverse-time", [1, 1 / 2, 1 / 3, 1 / 4])],
)
def test_schedules(corpus, objective, name, expected):
    report = train(corpus, objective=objective, schedule=name, learning_rate=0.04, epochs=4).report
    assert [point.learning_rate / 0.04 for point in report.curve] == pytest.approx(expected)


def test_rounds_warm_up_and_then_level_off():
    shards, fraction, sizes = [1_000_000] * 16, 0.0, []
    while fraction < 1:
        sizes.append(schedule.next_fraction(fraction, shards, int(fraction * 16e6), 16_000_000, 1) - fraction)
        fraction += sizes[-1]
    assert 8 < sizes[-1] / sizes[0] < 16
    assert sizes[1] / sizes[0] == pytest.approx(1.3, abs=0.02)
    assert schedule.next_fraction(0, [1_000_000], 0, 5_000_000, 1) == 1


@of_one_stage
def test_the_held_out_loss_is_repeatable_and_falls(corpus, objective):
    still = train(corpus, objective=objective, holdout=0.2, learning_rate=0, epochs=3).report
    assert len({point.loss for point in still.held_out}) == 1
    model = train(corpus, objective=objective, holdout=0.2, epochs=3, num_workers=2)
    report = model.report
    assert report.held_out[-1].loss < 0.9 * still.held_out[0].loss
    assert report.rows_held_out == still.rows_held_out == pytest.approx(120, abs=35)
    assert sum(counts(model).values()) == 30 * (600 - report.rows_held_out)
    assert report.documents == 600 * (objective == "spherical")  # the held-out ones are inferred


def test_training_stops_when_the_validation_loss_stops_falling(corpus, tmp_path):
    words = " ".join(topic_table(50, seed=5)["text"].to_pylist()).split()
    noise = write_parquet(tmp_path / "noise.parquet", [" ".join(np.random.default_rng(0).permutation(words))])
    epochs = []
    model = train(corpus, validation=noise, patience=2, epochs=50, on_epoch=epochs.append)
    losses = [point.loss for point in model.report.held_out]
    assert model.finished
    assert model.report.stopped_early
    assert np.argmin(losses) == len(losses) - 3 < 40
    assert [(progress.epoch, progress.held_out_loss) for progress in epochs] == list(enumerate(losses, 1))


def test_a_callback_sees_every_round_and_can_end_the_run(corpus):
    seen = []
    model = train(corpus, num_workers=2, on_round=lambda progress: seen.append(progress) or progress.round == 3)
    assert [progress.round for progress in seen] == [1, 2, 3]
    assert seen[-1].tokens == model.report.tokens_trained == pytest.approx(seen[-1].done * 2 * 18_000, abs=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"negative": 0}, "negative must be at least 1"),
        ({"window": 0}, "window must be at least 1"),
        ({"epochs": 0}, "epochs must be at least 1"),
        ({"threads": -1}, "threads must be at least 1 and at most 1,024, not -1"),
        ({"learning_rate": math.nan}, "learning_rate must be a finite number"),
        ({"objective": "glove"}, "'sgns', 'cbow', 'spherical' or 'next-item'"),
        ({"vectorsize": 3}, "Did you mean 'vector_size'"),
        ({"patience": 2}, "holdout or validation"),
        ({"freeze": True}, "update or initial_vectors"),
    ],
)
def test_bad_options_are_refused_by_name(corpus, options, message):
    with pytest.raises(ConfigError, match=message):
        train(corpus, **options)


def test_keywords_win_over_a_configuration(corpus, tmp_path):
    (tmp_path / "options.yaml").write_text("objective: spherical\nvector_size: 4\nmargin: 2e-1\n")
    for config in (tmp_path / "options.yaml", Config(objective="spherical", vector_size=4, margin=0.2)):
        used = train(corpus, config=config, vector_size=8).config
        assert (used.vector_size, used.margin, used.window, used.negative) == (8, 0.2, 10, 2)
    (tmp_path / "options.yaml").write_text("windw: 3\n")
    with pytest.raises(ConfigError, match="'windw'. Did you mean 'window'"):  # noqa: RUF043
        train(corpus, config=tmp_path / "options.yaml")


@pytest.mark.parametrize("options", [{"learning_rate": 3.2}, {"window": 30}, {"negative": 15, "learning_rate": 3.2}])
def test_long_steps_do_not_ruin_skip_gram(corpus, options):
    model = train(corpus, **options)
    assert topic_precision(model.wv) > 0.95
    assert model.report.loss < (1 + model.config.negative) * math.log(2)


def test_each_number_of_shared_windows_learns_the_topics_in_its_own_way(corpus):
    models = [train(corpus, shared_windows=windows) for windows in (1, 2, 3)]
    assert all(topic_precision(model.wv) > 0.95 for model in models)
    assert len({model.wv.vectors.tobytes() for model in models}) == 3
