import logging
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import raysgns
from raysgns import BusyError, InputError
from raysgns.files.location import Location
from raysgns.storage.writer import Writer
from tests.nights import Nights, tokens_of
from tests.support import QUICK, counts, fingerprint, topic_table, train, update


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


def test_it_gives_what_train_and_update_give_and_is_idle_in_between(nights, tmp_path):
    for step, outcome, version in (
        (lambda: train(nights.logs, tmp_path / "by hand", replay=1), "trained", 1),
        (lambda: update(tmp_path / "by hand", nights.logs), "updated", 2),
    ):
        nights.add()
        refreshed, manifest = nights.refresh(replay=1), (nights.model / "manifest.json").read_bytes()
        assert (refreshed.outcome, refreshed.version, fingerprint(refreshed)) == (outcome, version, fingerprint(step()))
        idle = nights.refresh(replay=1)
        assert (idle.outcome, idle.report.files_read, idle.report.files_already_trained) == ("idle", 0, version)
        assert (nights.model / "manifest.json").read_bytes() == manifest


def test_an_idle_night_imports_neither_ray_nor_numba(nights):
    options = {"validation": str(nights.add()), "max_loss_rise": 0.1, "replay": 1}
    nights.add()
    nights.refresh(**options)
    script = f"""if True:
        import sys, raysgns
        model = raysgns.refresh({str(nights.model)!r}, {str(nights.logs)!r}, num_workers=4, **{options!r})
        print(model.outcome, {{"ray", "numba"}} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "idle set()\n"


@pytest.mark.parametrize("at_round", [1, 2], ids=["before a checkpoint", "after one"])
@pytest.mark.parametrize("night", [0, 1])
def test_a_killed_night_is_finished_and_then_new_files_are_trained(tmp_path, night, at_round):
    killed, undisturbed = Nights(tmp_path / "killed"), Nights(tmp_path / "undisturbed")
    killed.live(night, replay=1)
    killed.add()
    killed.kill(at_round, replay=1)
    today = raysgns.refresh(
        killed.model, killed.add(), **QUICK, replay=1
    )  # which does not name the killed night's file
    assert (today.outcome, fingerprint(today)) == ("updated", fingerprint(undisturbed.live(night + 2, replay=1)[-1]))


def test_a_kill_at_any_write_is_made_good_by_the_same_command(nights, tmp_path, monkeypatch):
    """A copy of the folder at each switch and removal, and at some writes, is what a kill then would leave."""
    options, copies = {"keep_versions": 2, "max_drift": 1, "checkpoint_seconds": 0}, []

    def copying_first(function):
        def wrapped(*arguments, **keywords):
            copies.append(shutil.copytree(nights.model, tmp_path / f"copy-{day}-{len(copies)}"))
            return function(*arguments, **keywords)

        return wrapped

    for day in range(3):
        nights.add()
        copies.clear()
        with monkeypatch.context() as patch:
            for name in ("replace", "rmdir"):
                patch.setattr(os, name, copying_first(getattr(os, name)))
            expected = fingerprint(nights.refresh(**options))
        assert len(copies) > 3
        for copy in copies:
            model = raysgns.refresh(copy, nights.logs, **QUICK | options)
            assert (model.version, fingerprint(model)) == (day + 1, expected)
            assert len(list(copy.glob("v*"))) == min(day + 1, 2)


@pytest.mark.parametrize(
    ("changed", "outcome"),
    [
        ({"threads": 2, "num_workers": 2, "keep_versions": 3, "replay": 1}, "resumed"),
        ({"score_offset": 0.5}, "trained"),
        ({"learning_rate": 0.5}, "trained"),
    ],
)
def test_a_killed_run_starts_again_only_for_options_that_change_what_it_learns(nights, changed, outcome):
    day = nights.add()
    nights.kill(2)
    model = nights.refresh(**changed)
    assert (model.outcome, counts(model)) == (outcome, tokens_of(day))
    assert outcome == "resumed" or model.config.model_dump(include=changed.keys()) == changed


@pytest.mark.parametrize("night", [0, 1])
def test_a_killed_run_whose_file_has_gone_does_not_block_later_nights(nights, night, caplog):
    nights.live(night)
    lost = nights.add()
    nights.kill(2)
    saved = tokens_of(*[lost] * night)  # an update's checkpoint is all that is left of those rows, so it stays
    lost.unlink()
    nights.add()
    assert counts(nights.refresh()) == tokens_of(*nights.logs.iterdir()) + saved
    assert f"{lost} has changed or gone" in caplog.text


def test_it_goes_on_from_the_checkpoint_of_a_stream(nights):
    def rows():
        yield from [["streamed", "rows"]] * 3
        raise OSError

    with pytest.raises(OSError):
        train(rows(), nights.model, incremental=True)
    assert counts(nights.add() and nights.refresh())["streamed"] == 3


def test_options_of_the_first_night_and_of_later_ones_share_a_command_line(nights, tmp_path):
    published = tmp_path / "published.txt"
    train([["old", "t0w0"]]).wv.save_word2vec_format(published)
    train(topic_table(), tmp_path / "other")
    options = {"initial_vectors": published, "align_to": tmp_path / "other", "replay": 1, "expire_after": 2}
    (first,) = nights.live(1, **options)
    published.unlink()
    shutil.rmtree(tmp_path / "other")
    (second,) = nights.live(1, **options)
    assert first.report.alignment and "old" in second.wv and second.report.tokens_replayed

    before, after = Nights(tmp_path / "frozen").live(2, freeze=True)
    assert (after.wv[before.wv.index_to_key] == before.wv.vectors).all() and "day1" in after.wv


def test_a_folder_that_has_been_cleared_is_idle_and_a_misspelt_one_is_an_error(nights):
    day = nights.add()
    nights.refresh()
    day.unlink()
    assert nights.refresh().outcome == "idle"
    with pytest.raises(InputError, match="no files"):
        raysgns.refresh(nights.model, nights.folder / "log")


def test_rows_in_memory_are_refused_since_a_second_call_would_count_them_again(nights):
    with pytest.raises(InputError, match="needs paths"):
        raysgns.refresh(nights.model, topic_table())
    assert not nights.model.exists()


def test_of_several_at_once_one_does_the_work(nights):
    def attempt(_):
        try:
            return nights.refresh().outcome
        except BusyError:
            return "idle"

    for work in ("trained", "updated"):
        nights.add()
        with ThreadPoolExecutor(3) as pool:
            assert sorted(pool.map(attempt, range(3))) == ["idle", "idle", work]
    assert counts(raysgns.load(nights.model)) == tokens_of(*nights.logs.iterdir())


def test_the_json_and_the_status_tell_what_happened(nights, monkeypatch):
    def told(*arguments):
        status, facts, _ = nights.run_refresh(*arguments)
        return status, facts["outcome"], facts["version"]

    assert told() == (2, "failed", None)
    nights.add()
    assert told("--detailed-status") == (10, "trained", 1)
    assert told("--detailed-status") == told() == (0, "idle", 1)
    nights.add()
    assert told() == (0, "updated", 2)
    nights.add()
    assert told("--detailed-status") == (12, "updated", 3)
    nights.add()
    with monkeypatch.context() as patch:
        patch.setattr(logging.getLogger("raysgns.progress"), "info", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert told() == (143, "stopped", None)
    with Writer(Location.of(nights.model)):
        assert told() == (4, "busy", None)
    assert told("--detailed-status") == (11, "resumed", 4)
