import errno
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import raysgns
from raysgns import ModelError
from tests.support import fingerprint, train, update

ROWS = [["a", "b", "c"]] * 5


@pytest.fixture
def folder(tmp_path):
    train(ROWS, tmp_path / "m", objective="spherical")
    return tmp_path / "m"


def test_awkward_keys_are_stored_exactly(tmp_path):
    keys = ["new york", "", "line\nbreak", "\0", "日本語" * 40]
    train([keys], tmp_path / "m")
    assert sorted(raysgns.load(tmp_path / "m").wv.index_to_key) == sorted(keys)


def test_tables_are_plain_files_that_are_mapped(folder):
    model = raysgns.load(folder)
    (path,) = folder.glob("*/words-000.vectors.npy")
    assert np.array_equal(np.load(path, allow_pickle=False), model.wv.vectors)
    assert isinstance(model.wv.vectors, np.memmap)


def test_loading_and_help_import_neither_ray_nor_numba(folder):
    program = f"""if True:
        import sys, raysgns, raysgns.cli
        raysgns.load({str(folder)!r}).wv.most_similar("a")
        raysgns.cli.program(["train", "--help"], standalone_mode=False)
        print(sorted({{"ray", "numba", "llvmlite"}} & set(sys.modules)))
    """
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.endswith(
        "[]\n"
    )


def test_opening_a_model_starts_no_thread_that_could_abort_the_exit(folder):
    program = f"""if True:
        import psutil
        from raysgns import load
        before = psutil.Process().num_threads()
        load({str(folder)!r}).wv.counts
        print(psutil.Process().num_threads() - before)
    """
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "0\n"


def test_a_save_killed_at_any_point_leaves_a_whole_model(folder, tmp_path, monkeypatch):
    """A copy of the folder at each write, switch and removal is what a kill at that moment would leave."""
    old, copies = fingerprint(raysgns.load(folder)), []

    def copying_first(function):
        def wrapped(*arguments, **options):
            copies.append(shutil.copytree(folder, tmp_path / f"copy{len(copies)}"))
            return function(*arguments, **options)

        return wrapped

    with monkeypatch.context() as patch:
        for name in ("fsync", "replace", "unlink"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        new = fingerprint(update(folder, [["a", "d"]], checkpoint_seconds=0))
    found = [fingerprint(raysgns.load(copy)) for copy in copies]
    assert len(found) > 40
    assert found == [old] * found.count(old) + [new] * found.count(new)
    assert old in found
    assert new in found
    for copy in copies[::7]:  # the next writer is not held up, and clears what was left
        update(copy, [["a", "e"]])
        assert len(list(copy.glob("v*"))) == 2
        assert not list(copy.glob(".*"))


@pytest.mark.parametrize("writes", [0, 3, 12])
def test_a_full_disk_is_a_clear_error_and_the_earlier_model_still_loads(folder, monkeypatch, writes):
    old, left = fingerprint(raysgns.load(folder)), iter(range(writes))

    def fsync(descriptor):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(ModelError, match="No space left"):
        update(folder, [["a", "d"]])
    assert fingerprint(raysgns.load(folder)) == old
    assert len(list(folder.glob("v*"))) == 1


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_a_folder_that_holds_something_else_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(ModelError, match=name):
        train(ROWS, tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, '{"mine": 1}')]


def test_training_replaces_a_model_but_not_its_updates_unasked_nor_the_users_files(folder):
    (folder / "notes.txt").write_text("mine")
    assert "z" in train([["y", "z"]], folder).wv
    update(folder, ROWS)
    with pytest.raises(ModelError, match="overwrite"):
        train(ROWS, folder)
    assert "z" not in train(ROWS, folder, overwrite=True).wv
    assert (folder / "notes.txt").read_text() == "mine"


def test_an_output_that_cannot_be_written_is_refused_before_training(tmp_path):
    (tmp_path / "file").write_text("mine")
    for output in (tmp_path / "file", tmp_path / "file/below", "/proc/raysgns/model"):
        with pytest.raises(ModelError, match=str(output)):
            train(ROWS, output, on_round=lambda progress: pytest.fail("it trained"))
    assert train(ROWS, tmp_path / "new/parents/m").finished


def test_every_file_that_is_cut_short_or_missing_is_named(folder):
    for path in folder.glob("v*/*"):
        content = path.read_bytes()
        for damage in (lambda: path.write_bytes(content[:-1]), path.unlink):  # noqa: B023
            damage()
            with pytest.raises(ModelError, match=path.name):
                raysgns.load(folder)
        path.write_bytes(content)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 4}, "format version 4.*Upgrade"), ({"model": {"folder": "../x"}}, "damaged")],
)
def test_a_newer_or_damaged_manifest_is_refused(folder, change, message):
    path = folder / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    for action in (raysgns.load, lambda folder: update(folder, ROWS), lambda folder: train(ROWS, folder)):
        with pytest.raises(ModelError, match=message):
            action(folder)


def test_a_model_trained_without_an_output_can_be_saved_and_updated(tmp_path):
    model = train(ROWS)
    model.save(tmp_path / "m")
    assert fingerprint(raysgns.load(tmp_path / "m")) == fingerprint(model)
    assert "d" in update(tmp_path / "m", [["a", "d"]]).wv


def test_a_model_that_is_not_local_moves_whole_to_a_newer_version(tmp_path):
    url = f"memory://{tmp_path.name}/m"
    train(ROWS, url, keep_versions=1)
    loaded = raysgns.load(url)
    expected = fingerprint(update(url, [["a", "d"]]))
    assert fingerprint(loaded) == expected


def test_scratch_files_are_gone_after_success_and_failure(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    rows, mapped = [["a", "b"] * 200_000], []

    def fail(progress):
        with open("/proc/self/maps") as maps:
            mapped.extend(line for line in maps if str(tmp_path) in line)
        raise RuntimeError

    train(rows, epochs=1)
    with pytest.raises((RuntimeError, FileNotFoundError)):
        train(rows, epochs=1, on_round=fail)
    assert mapped or sys.platform != "linux"
    assert not list(tmp_path.iterdir())
