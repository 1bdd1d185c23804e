"""Kept versions, rollback, and the history that a long life leaves."""

import shutil

import numpy as np
import pytest

import raysgns
from raysgns import ModelError
from raysgns.storage.history import rereading
from raysgns.storage.snapshot import Snapshot
from tests.nights import Nights, tokens_of
from tests.storage.test_compatibility import MODELS
from tests.support import counts, fingerprint, train, update


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


def numbers(nights):
    return [kept["version"] for kept in nights.info()["versions"]]


def test_the_last_versions_are_kept_listed_and_opened(nights):
    models = nights.live(1, keep_versions=3) + nights.live(3)
    assert (numbers(nights), nights.info()["version"], len(list(nights.model.glob("v*")))) == ([2, 3, 4], 4, 3)
    for model in models[1:]:
        kept = raysgns.load(nights.model, version=model.version)
        assert (fingerprint(kept), kept.finished, len(kept.reports)) == (fingerprint(model), True, model.version)
    with pytest.raises(ModelError, match=r"no version 1\. It keeps 2, 3, 4"):
        raysgns.load(nights.model, version=1)
    nights.live(1, keep_versions=1)
    assert (numbers(nights), len(list(nights.model.glob("v*")))) == ([5], 1)
    with pytest.raises(ModelError, match="keep_versions"):
        raysgns.rollback(nights.model)


def test_after_a_rollback_the_bad_day_is_neither_trained_nor_replayed_until_it_is_asked_for(tmp_path, caplog):
    nights, spared = Nights(tmp_path / "a"), Nights(tmp_path / "b")
    good, _ = nights.live(2, keep_versions=2, replay=1)
    assert fingerprint(raysgns.rollback(nights.model)) == fingerprint(good)
    bad = (nights.logs / "001.parquet").rename(nights.logs / "renamed.parquet")
    idle = nights.refresh()
    assert (idle.outcome, idle.version, idle.report.files_rejected) == ("idle", 1, 1)
    assert f"rejected in 1 file(s): {bad}" in caplog.text
    assert nights.info()["rejected_files"] == [str(bad)]

    spared.live(1, replay=1)
    spared.add().unlink()
    later = nights.live(2)[-1]
    assert (later.version, fingerprint(later)) == (4, fingerprint(spared.live(2)[-1]))

    assert counts(nights.refresh(retry_rejected=True)) == tokens_of(*nights.logs.iterdir())
    assert (nights.refresh(retry_rejected=True).outcome, nights.info()["rejected_files"]) == ("idle", [])


def test_a_rejected_file_that_is_mended_in_place_is_trained(nights):
    nights.live(2, keep_versions=2)
    raysgns.rollback(nights.model)
    nights.add().replace(nights.logs / "001.parquet")
    assert counts(nights.refresh(strict=True)) == tokens_of(*nights.logs.iterdir())


def test_rollbacks_go_further_back_and_can_be_undone_until_the_next_version(nights):
    models = nights.live(2) + nights.live(2, keep_versions=4)
    assert [raysgns.rollback(nights.model).version for _ in range(2)] == [3, 2]
    assert len(nights.info()["rejected_files"]) == 2
    assert nights.run("rollback", "--to", 4).exit_code == 0
    assert (fingerprint(raysgns.load(nights.model)), nights.info()["rejected_files"]) == (fingerprint(models[3]), [])
    raysgns.rollback(nights.model, 2)
    assert nights.run("info").stdout.count("rolled back") == 2
    nights.live(2)
    assert numbers(nights) == [1, 2, 5, 6]  # though version 2 was trained with the default keep_versions


def test_a_rollback_discards_an_unfinished_update_but_not_its_files(nights):
    nights.live(2, keep_versions=2)
    nights.add()
    nights.kill(2)
    raysgns.rollback(nights.model)
    assert counts(nights.refresh()) == tokens_of(nights.logs / "000.parquet", nights.logs / "002.parquet")


def test_a_rollback_does_not_discard_a_stream(nights):
    def rows():
        yield ["streamed", "rows"]
        raise OSError

    nights.live(2, keep_versions=2)
    with pytest.raises(OSError):
        update(nights.model, rows(), incremental=True)
    with pytest.raises(ModelError, match="Finish it with update"):
        raysgns.rollback(nights.model)
    assert "streamed" in update(nights.model, nights.logs).wv
    assert raysgns.rollback(nights.model).version == 2


def test_the_rest_of_a_half_read_file_is_rejected_and_counted_once_on_request(nights):
    day = nights.add()
    half = nights.refresh(keep_versions=2, incremental=True, batch_tokens=600, on_epoch=lambda _: True)
    nights.refresh()
    raysgns.rollback(nights.model)
    assert counts(nights.refresh()) == counts(half) != tokens_of(day)
    assert counts(nights.refresh(retry_rejected=True)) == tokens_of(day)


def test_remove_erases_a_key_from_every_version_and_restore_lets_it_into_all(nights):
    models = nights.live(3, keep_versions=3, objective="spherical")
    raysgns.rollback(nights.model)
    vectors = [vector.tobytes() for model in models for vector in (model.wv["t0w0"], model.dv[5])]
    raysgns.remove(nights.model, ["t0w0"], documents=[5])
    stored = b"".join(path.read_bytes() for path in nights.model.glob("v*/*"))
    assert numbers(nights) == [1, 2, 3] and not any(vector in stored for vector in vectors)
    for model in models:
        edited = raysgns.load(nights.model, version=model.version)
        assert set(model.wv) - set(edited.wv) == {"t0w0"} and 5 not in edited.dv
        assert np.array_equal(edited.wv.vectors, model.wv[edited.wv.index_to_key])
    assert len(nights.info()["rejected_files"]) == 1
    raysgns.rollback(nights.model)
    assert "t0w0" not in nights.live(1)[0].wv
    raysgns.restore(nights.model, "t0w0")
    raysgns.rollback(nights.model)
    assert "t0w0" in nights.live(1)[0].wv


def test_a_retrain_is_a_version_too_and_remove_reaches_the_model_that_it_replaced(nights):
    train([[7, 8, 9]], nights.model, keep_versions=2)
    train([["7", "x"]], nights.model, objective="spherical")
    raysgns.remove(nights.model, ["7", "x"], documents=[0])
    assert sorted(raysgns.rollback(nights.model).wv) == [8, 9]
    with pytest.raises(ModelError, match="overwrite"):  # which would discard version 2
        train([[1, 2]], nights.model)


def test_a_model_of_format_one_is_version_one(nights):
    shutil.copytree(MODELS / "format-1", nights.model)
    old = fingerprint(raysgns.load(nights.model, version=1))
    new = update(nights.model, nights.add({"id": ["new"], "text": ["a b"]}), keep_versions=2)
    assert [report.kind for report in new.reports] == ["train", "remove", "update"]
    assert fingerprint(raysgns.rollback(nights.model)) == old
    assert update(nights.model, nights.logs).report.files_rejected == 1


def test_every_report_is_kept_and_no_run_reads_the_earlier_ones(nights, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Snapshot, "reports", lambda _: pytest.fail("it read them"))
        reports = [model.report for model in nights.live(3)]
        nights.add()
        nights.kill(2)
        reports += [nights.refresh().report, raysgns.remove(nights.model, "day0").report]
        assert nights.info()["runs"] == 5
    assert raysgns.load(nights.model).reports == reports
    state = nights.model / raysgns.load(nights.model).pinned().snapshot.version.folder / "state.json"
    assert state.read_text().count('"started"') == 1


def test_replay_does_not_look_for_every_deleted_file_every_night(nights, monkeypatch):
    monkeypatch.setattr(rereading, "_SECOND_LOOKS", 3)
    old = [nights.add(rows=2) for _ in range(10)]
    nights.refresh(replay=100)
    contents = [path.read_bytes() for path in old]
    for path in old:
        path.unlink()
    assert [len(model.report.files_gone) for model in nights.live(2)] == [10, 3]
    for path, content in zip(old, contents, strict=True):
        path.write_bytes(content)
    earlier = tokens_of(*nights.logs.iterdir()).total()
    assert nights.live(1)[0].report.tokens_replayed == earlier
