import itertools
import os
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import raysgns
from raysgns import ConfigError, InputError, ModelError
from raysgns.data.tables.parquet import Reader
from raysgns.files.location import Location
from raysgns.lifecycle import run_files
from raysgns.storage.snapshot import open_snapshot, part_name
from tests.support import counts, fingerprint, run_cli, topic_precision, topic_table, train, update, write_parquet

both_objectives = pytest.mark.parametrize("objective", ["sgns", "spherical"])


def stored_rows(folder):
    """Everything that is stored of each key."""
    snapshot = open_snapshot(Location.of(folder))[1]
    arrays = [
        snapshot.array(part_name(table, 0, content))
        for table in ("words", "context")
        for content in ("vectors", "sums")
    ]
    return {
        key["key"]: (key["count"], key["row"], *(array[key["row"]].tolist() for array in arrays))
        for key in snapshot.table("keys.parquet").to_pylist()
    }


def day(folder, number, rows=200):
    return write_parquet(folder / f"{number:02}.parquet", topic_table(rows, seed=number), row_group_size=50)


def test_a_key_crosses_min_count_on_its_total_over_all_days(tmp_path):
    rows = [["a", "b"] * 5 + ["slow"] * 2]
    assert "slow" not in train(rows, tmp_path / "m", min_count=5).wv
    assert "slow" not in update(tmp_path / "m", rows).wv
    model = update(tmp_path / "m", rows)
    assert counts(model) == {"a": 15, "b": 15, "slow": 6}
    assert model.report.keys_added == 1


@both_objectives
def test_an_update_finds_the_new_files_and_running_it_twice_is_harmless(tmp_path, objective):
    day(tmp_path / "logs", 0)
    first = train(tmp_path / "logs", tmp_path / "m", objective=objective)
    day(tmp_path / "logs", 1)
    second = update(tmp_path / "m", tmp_path / "logs")
    assert set(second.wv.index_to_key) == set(first.wv.index_to_key)
    assert (second.report.files_read, second.report.files_already_trained, second.report.tokens_read) == (1, 1, 6_000)
    assert sum(counts(second).values()) == 12_000
    before, after = (model.wv[first.wv.index_to_key] for model in (first, second))
    cosines = (before * after).sum(1) / np.linalg.norm(before, axis=1) / np.linalg.norm(after, axis=1)
    assert second.report.drift.mean_cosine == pytest.approx(cosines.mean(), abs=1e-5)

    result = run_cli("update", tmp_path / "m", tmp_path / "logs")
    assert (result.returncode, "nothing new" in result.stderr) == (0, True)
    assert fingerprint(raysgns.load(tmp_path / "m")) == fingerprint(second)
    assert fingerprint(update(tmp_path / "m", tmp_path / "logs", tmp_path / "copy")) == fingerprint(second)


def test_a_rewritten_file_is_named_and_a_touched_one_is_not(tmp_path):
    touched, rewritten = day(tmp_path / "logs", 0), day(tmp_path / "logs", 1)
    train(tmp_path / "logs", tmp_path / "m")
    os.utime(touched, (1, 1))
    write_parquet(rewritten, topic_table(200, seed=1)[50:150])
    day(tmp_path / "logs", 2)
    report = update(tmp_path / "m", tmp_path / "logs").report
    assert (report.files_changed, report.files_already_trained, report.rows_read) == ([str(rewritten)], 2, 200)


def test_removing_a_key_leaves_the_others_whole_and_its_successor_inherits_nothing(tmp_path):
    train([["a", "b", "c", "a", "b", "a"]] * 20, tmp_path / "m")
    before = stored_rows(tmp_path / "m")
    model = raysgns.remove(tmp_path / "m", ["b"])
    assert stored_rows(tmp_path / "m") == {key: before[key] for key in "ac"}
    assert [key for key, _ in model.wv.most_similar("a")] == ["c"]

    model = update(tmp_path / "m", [["d"], ["b"] * 9], learning_rate=0)
    _, row, *state = stored_rows(tmp_path / "m")["d"]
    assert row == before["b"][1]
    fresh = train([["d", "e"]], learning_rate=0)
    assert state == [fresh.wv["d"].tolist(), 10, fresh.table("context")["d"].tolist(), 10]
    assert "b" not in model.wv
    assert run_cli("restore", tmp_path / "m", "b").returncode == 0
    assert counts(update(tmp_path / "m", [["b", "a"]]))["b"] == 1


@pytest.mark.parametrize("options", [{}, {"num_workers": 3}, {"incremental": True, "batch_tokens": 20_000}])
@pytest.mark.parametrize("is_last", [True, False])
def test_a_cap_keeps_the_frequent_keys_in_either_file_order(tmp_path, options, is_last):
    shares = 1 / np.arange(1, 10_001)
    tokens = np.random.default_rng(0).choice(10_000, (1_000, 100), p=shares / shares.sum())
    write_parquet(tmp_path / "logs/m.parquet", tokens.tolist())
    write_parquet(tmp_path / "logs" / ("z.parquet" if is_last else "a.parquet"), [[-1, 0] * 300])
    kept = counts(train(tmp_path / "logs", max_vocab_size=100, epochs=1, **options))
    exact = Counter([*tokens.ravel().tolist(), *[-1, 0] * 300])
    assert kept[-1] == 300
    assert sorted(kept.values()) == sorted(count for _, count in exact.most_common(100))


@pytest.mark.parametrize("workers", [1, 2])
def test_counts_stay_within_the_stated_error_when_keys_overflow_the_summary(workers):
    tokens = np.arange(100, 3_000_100)
    tokens[::10] = np.arange(300_000) % 50
    table = pa.table({"text": pa.FixedSizeListArray.from_arrays(tokens, 100)})
    model = train(table, max_vocab_size=60, min_count=3, epochs=1, num_workers=workers, vector_size=4)
    assert set(model.wv.index_to_key) == set(range(50))
    assert 0 < model.report.count_error <= 3_000_000 / 65_536
    assert all(6_000 - model.report.count_error <= count <= 6_000 for count in model.wv.counts)
    assert model.report.tokens_without_vector == 2_700_000


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ([["a", "b"]], {"vector_size": 8}, ConfigError, "vector_size"),
        ([["a", "b"]], {"objective": "spherical"}, ConfigError, "objective"),
        ([[1, 2]], {}, InputError, "key type"),
        ([["a", "b"]] * 9 + [[1, 2]], {"incremental": True, "batch_tokens": 2}, InputError, "key type"),
        ([["a", "b"]], {"on_round": lambda progress: 1 / 0}, ZeroDivisionError, "zero"),
    ],
)
def test_a_refused_or_failed_update_leaves_the_model_as_it_was(tmp_path, data, options, error, message):
    expected = fingerprint(train([["a", "b"]] * 9, tmp_path / "m"))
    names = sorted((tmp_path / "m").rglob("*"))
    with pytest.raises(error, match=message):
        update(tmp_path / "m", data, **options)
    assert fingerprint(raysgns.load(tmp_path / "m")) == expected
    assert sorted((tmp_path / "m").rglob("*")) == names


def test_a_second_writer_is_refused_while_readers_see_one_whole_version(corpus, tmp_path):
    expected, results = fingerprint(train(corpus, tmp_path / "m")), []
    loaded = raysgns.load(tmp_path / "m")
    second_writer = ("update", tmp_path / "m", day(tmp_path, 1), "--no-ray")
    update(tmp_path / "m", [["a", "b"]], epochs=1, on_round=lambda _: results.append(run_cli(*second_writer)))
    assert (results[0].returncode, "Another process is writing" in results[0].stderr) == (2, True)
    assert run_cli(*second_writer).returncode == 0
    assert fingerprint(loaded) == expected  # first read only now, two versions later


def test_an_update_keeps_given_options_but_not_those_about_machines(corpus, tmp_path):
    train(corpus, tmp_path / "m", window=3, num_workers=2, num_servers=2)
    config = update(tmp_path / "m", [["a", "b"]], tmp_path / "n", negative=2).config
    assert (config.window, config.negative, config.num_workers, config.num_servers, config.schedule) == (
        3,
        2,
        1,
        1,
        "constant",
    )
    assert update(tmp_path / "n", [["a", "b"]]).config.negative == 2
    assert "a" not in raysgns.load(tmp_path / "m").wv


@pytest.mark.parametrize(
    ("options", "falls"),
    [({}, True), ({"replay": 1}, True), ({"schedule": "constant"}, False), ({"incremental": True}, False)],
)
def test_a_rate_that_was_given_to_train_falls_in_an_update_too(corpus, tmp_path, options, falls):
    train(corpus, tmp_path / "m", learning_rate=0.8)
    first, *_, last = update(tmp_path / "m", day(tmp_path, 1), epochs=4, **options).report.curve
    assert first.learning_rate == pytest.approx(0.8)
    assert last.learning_rate == pytest.approx(0.2 if falls else 0.8, abs=0.05)


@pytest.mark.parametrize(
    ("objective", "replay", "epochs"),
    [("sgns", 0.5, 8), ("sgns", 1, 8), ("sgns", 3, 4), ("sgns", 7, 3), ("cbow", 30, 3), ("spherical", 7, 10)],
)
def test_more_replay_takes_the_place_of_epochs(tmp_path, objective, replay, epochs):
    raysgns.train(day(tmp_path, 1), tmp_path / "m", objective=objective, min_count=1, use_ray=False)
    assert raysgns.update(tmp_path / "m", day(tmp_path, 2), replay=replay, use_ray=False).config.epochs == epochs


def test_lowering_min_count_admits_keys_that_were_only_counted(tmp_path):
    train([["a", "b", "a", "b", "rare"]], tmp_path / "m", min_count=2)
    assert counts(update(tmp_path / "m", [["a", "b"]], min_count=1))["rare"] == 1


def test_replay_is_never_counted_and_its_cost_follows_the_new_data(tmp_path, monkeypatch):
    for number in range(40):
        day(tmp_path / "logs", number)
    train(tmp_path / "logs", tmp_path / "m", epochs=1)
    day(tmp_path / "logs", 40)
    opened, open_file = set(), Reader._open
    monkeypatch.setattr(Reader, "_open", lambda self, *unit: opened.add(self.name) or open_file(self, *unit))
    model = update(tmp_path / "m", tmp_path / "logs", replay=1.5, num_workers=2)
    assert model.report.tokens_replayed == pytest.approx(9_000, rel=0.05)
    assert model.report.tokens_trained == 6_000 + model.report.tokens_replayed
    assert sum(counts(model).values()) == 41 * 6_000
    assert 3 <= len(opened) <= 8
    text = topic_table(200)["text"][0].as_py().encode()
    assert not any(text[:40] in path.read_bytes() for path in (tmp_path / "m").rglob("*.*"))


def test_replay_reports_and_skips_files_that_are_gone(tmp_path):
    gone, _ = day(tmp_path / "logs", 0), day(tmp_path / "logs", 1)
    train(tmp_path / "logs", tmp_path / "m")
    gone.unlink()
    day(tmp_path / "logs", 2)
    report = update(tmp_path / "m", tmp_path / "logs", replay=5).report
    assert (report.files_gone, report.tokens_replayed) == ([str(gone)], 6_000)


@both_objectives
@pytest.mark.parametrize("machines", [{}, {"num_workers": 3, "threads": 2}])
def test_freezing_trains_only_new_keys(corpus, tmp_path, objective, machines):
    first = train(corpus, tmp_path / "m", objective=objective, epochs=5)
    rows = [text.replace("t0w1 ", "new ").split() for text in topic_table(seed=1)["text"].to_pylist()]
    model = update(tmp_path / "m", rows, freeze=True, **machines)
    for name in ("words", "context"):
        assert np.array_equal(model.table(name)[first.wv.index_to_key], first.table(name).vectors)
    assert model.wv.most_similar("new", topn=1)[0][0].startswith("t0")


def test_decay_scales_the_counts_and_the_optimisers_sums(tmp_path):
    train([["a", "b"] * 500], tmp_path / "m")
    before = stored_rows(tmp_path / "m")["a"]
    assert counts(update(tmp_path / "m", [["b"], ["c"]], decay=0.25)) == {"b": 126, "a": 125, "c": 1}
    assert stored_rows(tmp_path / "m")["a"][3] == pytest.approx(10 + (before[3] - 10) / 4)


@both_objectives
@pytest.mark.parametrize("workers", [1, 3])
def test_an_incremental_pass_counts_as_it_trains(corpus, objective, workers):
    seen = []
    options = {"objective": objective, "num_workers": workers, "epochs": None, "vector_size": 100}
    model = train(corpus, incremental=True, batch_tokens=3_000, on_epoch=seen.append, **options)
    assert [(progress.batch, progress.tokens) for progress in seen] == [(n, 3_000 * n) for n in range(1, 7)]
    assert counts(model) == counts(train(corpus))
    assert topic_precision(model.wv) > 0.9


def test_an_endless_iterator_is_checkpointed_and_its_checkpoint_can_be_continued(tmp_path):
    rows = (text.split() for seed in itertools.count() for text in topic_table(20, seed=seed)["text"].to_pylist())

    def interrupt(progress):
        if progress.batch == 5:
            assert not raysgns.load(tmp_path / "m").finished
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(
            rows, tmp_path / "m", incremental=True, batch_tokens=600, epochs=1, checkpoint_seconds=0, on_round=interrupt
        )
    with pytest.raises(ModelError, match="Continue it with update"):
        raysgns.resume(tmp_path / "m")
    model = update(tmp_path / "m", rows, on_round=lambda progress: progress.batch == 2)
    assert model.finished
    assert sum(counts(model).values()) == (4 + 2) * 600


def test_the_linear_schedule_needs_a_known_length(corpus):
    rates = [
        point.learning_rate
        for point in train(
            corpus, incremental=True, batch_tokens=6_000, schedule="linear", epochs=1, learning_rate=0.9
        ).report.curve
    ]
    assert rates == pytest.approx([0.9, 0.6, 0.3])
    with pytest.raises(ConfigError, match="linear"):
        train(iter([["a", "b"]]), incremental=True, schedule="linear")


@both_objectives
def test_updates_give_the_same_bits_on_ray(local_ray, corpus, tmp_path, objective):
    train(corpus, tmp_path / "m", objective=objective)
    options = {"replay": 1, "decay": 0.9, "incremental": True, "batch_tokens": 3_000, "num_workers": 2, "holdout": 0.1}
    here = update(tmp_path / "m", day(tmp_path, 1), tmp_path / "here", **options)
    on_ray = update(tmp_path / "m", tmp_path / "01.parquet", tmp_path / "ray", use_ray=True, num_servers=2, **options)
    assert fingerprint(on_ray) == fingerprint(here)


keys = st.lists(st.sampled_from("abcdefgh"), min_size=1, max_size=8)


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(st.sampled_from(["update", "update", "remove", "restore", "move"]), keys, st.integers(1, 3)),
        max_size=7,
    )
)
def test_any_sequence_of_changes_agrees_with_a_plain_dictionary(steps):
    with tempfile.TemporaryDirectory() as scratch:
        folder, expected, removed = Path(scratch, "m"), Counter("ab" * 3), set()
        model = train([list("ab" * 3)], folder, min_count=3, vector_size=4, epochs=1)
        for number, (action, named, machines) in enumerate(steps):
            before = model.wv
            if action == "update":
                update(folder, [named, named[:2]], num_workers=machines, num_servers=4 - machines)
                expected.update(key for key in named + named[:2] if key not in removed)
            elif action == "remove":
                raysgns.remove(folder, named)
                removed |= set(named)
                expected = Counter({key: count for key, count in expected.items() if key not in removed})
            elif action == "restore":
                raysgns.restore(folder, named)
                removed -= set(named)
            else:
                model.save(Path(scratch, str(number)))
                shutil.rmtree(folder)
                folder = Path(scratch, str(number))
            model = raysgns.load(folder)
            assert counts(model) == {key: count for key, count in expected.items() if count >= 3}
            assert action == "update" or np.array_equal(model.wv.vectors, before[model.wv.index_to_key])


def test_a_file_that_is_rewritten_during_a_run_stops_it_and_one_that_is_touched_does_not(tmp_path):
    train([["a", "b"]], tmp_path / "m")
    path, options = tmp_path / "day.txt", {"replay": 1, "epochs": 2}  # so that it is read twice
    path.write_text("a b a\n")

    def rewrite(progress):
        path.write_text("b a b\n")
        os.utime(path, (1, 1))

    with pytest.raises(InputError, match="changed during the run"):
        update(tmp_path / "m", path, on_epoch=rewrite, **options)
    assert counts(update(tmp_path / "m", path, on_epoch=lambda _: os.utime(path, (2, 2)), **options)) == {
        "b": 3,
        "a": 2,
    }


def test_input_on_another_file_system_is_replayed_with_a_fresh_sample_each_epoch(tmp_path, monkeypatch):
    fs, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    fs.pipe_file(f"{root}/0.parquet", day(tmp_path, 0, rows=2_000).read_bytes())
    train(root, tmp_path / "m", epochs=1)
    fs.pipe_file(f"{root}/1.parquet", day(tmp_path, 1, rows=20).read_bytes())
    samples, sample = [], run_files.draw_replay
    monkeypatch.setattr(run_files, "draw_replay", lambda *arguments: samples.append(sample(*arguments)) or samples[-1])
    assert update(tmp_path / "m", root, replay=1, epochs=3).report.tokens_trained == pytest.approx(3 * 1_200, rel=0.05)
    assert len({next(splits[0].source.read(splits)).texts[0].as_py() for splits in samples}) == 3
