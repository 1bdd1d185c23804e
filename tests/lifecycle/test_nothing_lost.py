"""Streams, files and checkpoints in the situations that test_counted_once.py does not draw."""

import io
import itertools
import os
import shutil
import signal
import tempfile
import threading
from collections import Counter
from contextlib import nullcontext

import fsspec
import pyarrow as pa
import pytest

import raysgns
from raysgns import InputError, ModelError, TrainingError
from raysgns.files import scratch
from tests.simulation import SimulatedCluster
from tests.support import Crash, counts, fingerprint, run_cli, train, update, write_parquet

STREAM = {"incremental": True, "batch_tokens": 30, "epochs": 1}


def rows(first, last):
    return [f"all row{number} end" for number in range(first, last)]


def counted(*parts):
    return Counter(" ".join(itertools.chain(*parts)).split())


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def at_round(number, action):
    return lambda progress: progress.round == number and action()


def crash():
    raise Crash


def terminate():
    signal.raise_signal(signal.SIGTERM)


def killed_stream(model, lines, run=train):
    """Leaves a checkpoint of 20 rows."""
    arguments = (iter(lines), model) if run is train else (model, iter(lines))
    with pytest.raises(Crash):
        run(*arguments, checkpoint_seconds=0, on_round=at_round(3, crash), **STREAM)


def saved(model):
    return counts(raysgns.load(model, checkpoint=True))


def test_a_restarted_stream_is_refused_and_both_remedies_work(tmp_path):
    killed_stream(tmp_path / "m", rows(0, 50))
    stream = iter(rows(50, 60))
    with pytest.raises(ModelError, match=r"Continue it with update.*overwrite"):
        train(stream, tmp_path / "m", **STREAM)
    with pytest.raises(ModelError, match="overwrite"):
        train([["a", "b"]]).save(tmp_path / "m")
    with pytest.raises(InputError, match="no rows"):
        train(iter(()), tmp_path / "m", overwrite=True, **STREAM)
    shutil.copytree(tmp_path / "m", tmp_path / "n")
    assert counts(update(tmp_path / "m", stream)) == counted(rows(0, 20), rows(50, 60))
    assert counts(train(iter(rows(0, 5)), tmp_path / "n", overwrite=True, **STREAM)) == counted(rows(0, 5))


def test_an_update_that_is_killed_before_its_first_checkpoint_leaves_the_stream(tmp_path):
    model, day = tmp_path / "m", write(tmp_path / "day.txt", rows(50, 60))
    killed_stream(model, rows(0, 50))
    with pytest.raises(Crash):
        update(model, day, incremental=False, on_round=at_round(1, crash))
    with pytest.raises(ModelError, match="overwrite"):
        train(day, model)
    assert saved(model) == counted(rows(0, 20))
    assert counts(raysgns.resume(model)) == counted(rows(0, 20), rows(50, 60))


def test_remove_erases_a_key_from_the_model_and_from_a_stream_beside_it(tmp_path):
    train(iter(rows(0, 5)), tmp_path)
    killed_stream(tmp_path, rows(5, 50), update)
    assert counts(raysgns.remove(tmp_path, ["all"])) == counted(rows(0, 5)) - Counter(all=99)
    assert counts(update(tmp_path, iter(()))) == counted(rows(0, 25)) - Counter(all=99)


def test_a_table_can_be_trained_into_one_folder_twice(tmp_path):
    for last in (20, 30):
        assert counts(train(pa.array(rows(0, last)), tmp_path, **STREAM)) == counted(rows(0, last))


def raising(error):
    raise error
    yield


def idle():
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGTERM)).start()
    yield threading.Event().wait(60)


@pytest.mark.parametrize("pulled", [0, 4, 25, 30])
@pytest.mark.parametrize(
    ("end", "error"),
    [
        (lambda: raising(ConnectionError("The broker is down.")), ConnectionError),
        (lambda: raising(SystemExit(1)), SystemExit),
        (idle, KeyboardInterrupt),
        (lambda: [{"text": "a record"}], InputError),
        (lambda: ["\ud83d"], InputError),
    ],
    ids=["source raises", "source exits", "signal while idle", "bad row", "bad text"],
)
def test_what_was_pulled_from_a_stream_is_saved_however_it_ends(tmp_path, end, error, pulled):
    train(iter(rows(100, 105)), tmp_path)
    with pytest.raises(error):
        update(tmp_path, itertools.chain(rows(0, pulled), end()), **STREAM)
    assert saved(tmp_path) == counted(rows(100, 105), rows(0, pulled))
    assert counts(raysgns.load(tmp_path)) == counted(rows(100, 105))
    assert not pulled or raysgns.load(tmp_path, checkpoint=True).report.tokens_trained == 3 * pulled


@pytest.mark.parametrize("as_tables", [False, True])
@pytest.mark.parametrize(
    ("action", "error"), [(lambda: True, None), (terminate, KeyboardInterrupt), (lambda: 1 / 0, ZeroDivisionError)]
)
def test_a_stream_that_is_stopped_from_a_callback_goes_on_at_the_next_row(tmp_path, action, error, as_tables):
    lines = rows(0, 100)
    tables = (pa.record_batch({"text": lines[start : start + 25]}) for start in range(0, 100, 25))
    stream = pa.RecordBatchReader.from_batches(pa.schema({"text": pa.string()}), tables) if as_tables else iter(lines)
    with pytest.raises(error) if error else nullcontext():
        train(stream, tmp_path, on_round=at_round(2, action), **STREAM)
    assert saved(tmp_path) == counted(lines[: 25 if as_tables else 20])
    assert counts(update(tmp_path, stream)) == counted(lines)


def test_counts_are_saved_before_any_key_has_a_vector(tmp_path):
    with pytest.raises(ConnectionError) as raised:
        train(itertools.chain(rows(0, 3), raising(ConnectionError())), tmp_path, min_count=5, **STREAM)
    assert raised.value.__notes__[0].endswith("Continue it with update.")
    assert counts(update(tmp_path, iter(rows(3, 6)))) == {"all": 6, "end": 6}


@pytest.fixture
def full_tmpdir(monkeypatch):
    monkeypatch.setattr(scratch, "_SPOOL_BYTES", 5_000)  # room for a mini-batch, but not for many
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: io.FileIO("/dev/full", "w+"))


def test_a_full_temporary_folder_is_explained(tmp_path, full_tmpdir):
    with pytest.raises(TrainingError, match=r"TMPDIR.*No space"):
        train(iter(rows(0, 1_000)), tmp_path)


def test_a_full_temporary_folder_costs_a_stream_no_row(tmp_path, monkeypatch, full_tmpdir):
    SimulatedCluster(monkeypatch, room=1)
    stream = iter(rows(0, 200))
    with pytest.raises(TrainingError, match=r"keep the input.*TMPDIR"):
        train(stream, tmp_path, use_ray=True, num_workers=1, **STREAM)
    assert counts(update(tmp_path, stream)) == counted(rows(0, 200))


def test_a_run_without_an_output_gives_no_advice_to_resume(corpus):
    with pytest.raises(KeyboardInterrupt, match="nothing was kept"):
        train(corpus, on_round=at_round(1, terminate))


@pytest.mark.parametrize("how", ["moved", "linked", "renamed"])
def test_replay_finds_files_at_their_new_place(tmp_path, how):
    old = write(tmp_path / "logs/day.csv", ["text", *rows(0, 10)])
    train(old.parent, tmp_path / "m")
    if how == "linked":
        (new := tmp_path / "link").symlink_to(old.parent)
    else:
        new = old.parent.rename(tmp_path / "archive") if how == "moved" else old.rename(f"{old}.1")
    assert update(tmp_path / "m", new).report.files_already_trained == 1
    model = update(tmp_path / "m", write(tmp_path / "new.txt", rows(10, 20)), replay=5)
    assert (counts(model), model.report.tokens_replayed) == (counted(rows(0, 20)), 30)


def test_a_link_or_a_copy_among_new_files_is_counted_once(tmp_path, caplog):
    day = write(tmp_path / "logs/day.txt", rows(0, 10))
    (day.parent / "latest.txt").symlink_to(day)
    shutil.copy(day, day.parent / "day2.txt")
    assert counts(train(day.parent)) == counted(rows(0, 10))
    assert "day2.txt: its new rows are all in other files" in caplog.text


def test_files_that_differ_only_in_the_middle_are_told_apart(tmp_path):
    first, second = ([*rows(0, 5_000), middle, *rows(0, 5_000)] for middle in ("a b", "c d"))
    train(write(tmp_path / "logs/1.txt", first), tmp_path / "m", epochs=1)
    with pytest.raises(InputError, match="Cannot tell"):
        update(tmp_path / "m", write(tmp_path / "logs/2.txt", second))
    assert counts(update(tmp_path / "m", tmp_path / "logs", if_unsure="new")) == counted(first, second)
    model = update(tmp_path / "m", write(tmp_path / "logs/1.txt", [*first[:5_000], "e f", *first[5_001:]]))
    assert (counts(model), len(model.report.files_changed)) == (counted(first, second, ["e f"]), 1)


@pytest.mark.parametrize("late_rows", [0, 3])
def test_a_rotated_log(tmp_path, late_rows):
    log = write(tmp_path / "logs/app.log", rows(0, 10))
    train(log.parent, tmp_path / "m")
    write(log, rows(0, 10 + late_rows)).rename(f"{log}.1")
    write(log, rows(20, 30))
    for _ in range(2):
        model = update(tmp_path / "m", log.parent)
        assert counts(model) == counted(rows(0, 10 + late_rows), rows(20, 30))
        assert model.report.files_changed == []


def test_a_backup_does_not_make_a_grown_files_old_rows_new(tmp_path):
    log = write(tmp_path / "logs/app.log", rows(0, 10))
    train(log.parent, tmp_path / "m")
    shutil.copy(log, f"{log}.bak")
    model = update(tmp_path / "m", write(log, rows(0, 15)).parent)
    assert (counts(model), model.report.files_changed) == (counted(rows(0, 15)), [])


def test_strict_makes_a_rewritten_file_an_error(tmp_path):
    train(write(tmp_path / "logs/1.txt", rows(0, 10)).parent, tmp_path / "m")
    rewritten, _ = write(tmp_path / "logs/1.txt", rows(1, 11)), write(tmp_path / "logs/2.txt", rows(20, 30))
    result = run_cli("update", tmp_path / "m", tmp_path / "logs", "--strict")
    assert (result.returncode, f"{rewritten} has changed" in result.stderr) == (2, True)
    assert saved(tmp_path / "m") == counted(rows(0, 10))
    rewritten.unlink()
    assert counts(update(tmp_path / "m", tmp_path / "logs", strict=True)) == counted(rows(0, 10), rows(20, 30))


def test_a_parquet_file_of_no_bytes_is_trained_once_it_is_filled(tmp_path):
    train(write_parquet(tmp_path / "logs/1.parquet", rows(0, 10)).parent, tmp_path / "m")
    (late := tmp_path / "logs/2.parquet").touch()
    assert update(tmp_path / "m", late.parent, strict=True).report.files_ignored == 1
    assert counts(update(tmp_path / "m", write_parquet(late, rows(10, 20)).parent)) == counted(rows(0, 20))


@pytest.mark.parametrize("name", ["day.txt", "day.txt.gz", "day.parquet"])
@pytest.mark.parametrize("rest", [{"incremental": False, "num_workers": 3}, {}])
def test_update_trains_the_rest_of_a_file_that_was_left_twice(tmp_path, monkeypatch, name, rest):
    monkeypatch.setattr("raysgns.data.tables.lines._RANGE_BYTES", 200)
    lines, path, model = rows(0, 100), tmp_path / name, tmp_path / "m"
    if name.endswith("parquet"):
        write_parquet(path, lines, row_group_size=7)
    else:
        with fsspec.open(path, "w", compression="infer") as file:
            file.write("\n".join(lines))
    stop = at_round(2, lambda: True)
    assert counts(train(path, model, objective="spherical", on_round=stop, **STREAM)) == counted(lines[:20])
    assert counts(update(model, path, on_round=stop)) == counted(lines[:40])
    finished = update(model, path, replay=1, **rest)
    assert (counts(finished), finished.dv.index_to_key) == (counted(lines), list(range(100)))
    assert update(model, path).report.files_already_trained == 1


@pytest.mark.parametrize("length", [20, 15])
def test_resume_needs_only_what_is_unread(tmp_path, length):
    paths = [write(tmp_path / f"logs/{day}.txt", rows(day * length, (day + 1) * length)) for day in range(3)]
    expected = fingerprint(train(tmp_path / "logs", num_workers=2, **STREAM))
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "logs", tmp_path / "m", num_workers=2, on_round=at_round(2, terminate), **STREAM)
    paths[0].unlink()
    paths[2].rename(tmp_path / "logs/renamed.txt")
    with pytest.raises(ModelError, match="cannot be read again"):
        train(tmp_path / "logs", tmp_path / "m")
    assert fingerprint(raysgns.resume(tmp_path / "m")) == expected
