"""What a user who sets no option is protected from."""

import json

import numpy as np
import pyarrow as pa
import pytest

import raysgns
from raysgns import InputError, TrainingError
from raysgns.server.server import RowServer
from tests.nights import Nights
from tests.support import QUICK, counts, fingerprint, topic_table, train, update, write_parquet


def size_of(folder):
    version = json.loads((folder / "manifest.json").read_text())["model"]
    return sum(size for name, size in version["files"].items() if not name.startswith(("reports", "state", "unigram")))


@pytest.mark.parametrize("way", ["train", "save", "update"])
def test_a_model_that_is_replaced_stays_as_the_version_before(tmp_path, caplog, way):
    folder = tmp_path / "model"
    first = fingerprint(train([["a", "b"]] * 9, folder))
    other = train([["c", "d"]] * 9, tmp_path / "other")
    assert "rollback" not in caplog.text
    if way == "train":
        train([["c", "d"]] * 9, folder)
    elif way == "save":
        other.save(folder)
    else:
        update(tmp_path / "other", [["c", "d"]], folder)
    assert f"raysgns rollback {folder} --to 1" in caplog.text
    assert "c" in raysgns.load(folder).wv
    assert fingerprint(raysgns.rollback(folder, 1)) == first


def test_a_folder_of_an_earlier_format_keeps_two_versions_too(tmp_path):
    train([["a", "b"]] * 9, tmp_path, keep_versions=1)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 2}))
    update(tmp_path, [["a", "c"]])
    assert "c" not in raysgns.rollback(tmp_path).wv


@pytest.mark.parametrize("factor", [1e4, np.inf])
@pytest.mark.parametrize("options", [{}, {"gate": False, "num_servers": 2}, {"checkpoint_seconds": 0}])
def test_vectors_that_have_run_away_are_never_saved(tmp_path, monkeypatch, factor, options):
    """The update does not use the spoilt rows, so its loss is sound."""
    first = fingerprint(train(topic_table(100), tmp_path))
    merge = RowServer.merge

    def merge_and_spoil(server, *arguments):
        merge(server, *arguments)
        server.write_piece("words", "vectors", slice(0, 1), np.full((1, 16), factor, np.float32))

    monkeypatch.setattr(RowServer, "merge", merge_and_spoil)
    with pytest.raises(TrainingError, match="diverged"):
        update(tmp_path, [["p", "q"]] * 50, epochs=1 + ("checkpoint_seconds" in options), **options)
    assert fingerprint(raysgns.load(tmp_path, checkpoint=True)) == first


@pytest.mark.parametrize("losses", [(3766, 3766), (2, 9)])
def test_an_update_whose_loss_runs_away_at_a_safe_rate_is_refused(tmp_path, monkeypatch, losses):
    first = fingerprint(train(topic_table(100), tmp_path))
    monkeypatch.setattr("raysgns.driver.rounds._mean_loss", lambda _: losses[len(rounds)])
    rounds = []
    with pytest.raises(TrainingError, match="diverged"):
        update(tmp_path, topic_table(20), on_round=rounds.append)
    assert fingerprint(raysgns.load(tmp_path)) == first


@pytest.mark.parametrize(
    ("options", "culprit"),
    [
        ({"expire_after": 1}, "expire_after"),
        ({"expire_after": 1, "incremental": True, "gate": False}, "expire_after"),
        ({"max_vocab_size": 2}, "max_vocab_size"),
    ],
)
def test_an_update_that_loses_nearly_all_keys_is_refused_unless_that_is_meant(tmp_path, options, culprit):
    first = fingerprint(train(topic_table(100), tmp_path))
    with pytest.raises(InputError, match=f"By {culprit}, this update would leave 2 of"):
        update(tmp_path, [["t0w0", "late"]], **options)
    assert fingerprint(raysgns.load(tmp_path)) == first
    assert len(update(tmp_path, [["t0w0", "late"]], overwrite=True, **options).wv) == 2


def test_a_night_that_was_too_small_is_trained_with_the_next(tmp_path):
    nights = Nights(tmp_path)
    nights.live(1, expire_after=1)
    nights.add(["late t0w0"])
    with pytest.raises(InputError, match="expire_after"):
        nights.refresh()
    assert counts(nights.live(1)[0])["late"] == 1


def test_the_tail_of_a_stream_expires_nothing():
    rows = [[f"k{number}" for number in range(50)]] * 8 + [["k0", "k1"]]
    assert len(train(iter(rows), incremental=True, batch_tokens=200, expire_after=1).wv) == 50


def test_a_night_with_no_tokens_decays_nothing(tmp_path):
    features = pa.table({"key": ["a", "b"], "kind": ["x", "y"]})
    first = counts(train([["a", "b"]] * 64, tmp_path / "model", decay=0.5, features=features))
    assert counts(update(tmp_path / "model", [], features=pa.table({"key": ["a"], "kind": ["y"]}))) == first
    (tmp_path / "header.csv").write_text("text\n")
    assert counts(update(tmp_path / "model", tmp_path / "header.csv")) == first
    assert counts(update(tmp_path / "model", [[], []], incremental=True)) == first
    assert counts(update(tmp_path / "model", [["a", "b"]] * 2, batch_tokens=2)) == {"a": 34, "b": 34}


@pytest.mark.parametrize("machines", [{}, {"num_workers": 3, "num_servers": 2}])
def test_expired_items_are_not_recommended_and_the_tables_shrink(tmp_path, machines):
    folder = tmp_path / "model"
    items = np.arange(601)
    table = {"item": items, "brand": (items // 6 % 3).astype(str), "series": [f"s{item // 2}" for item in items]}
    features = write_parquet(tmp_path / "features.parquet", table)
    first = train(items[:600].reshape(-1, 6).tolist(), folder, features=features, expire_after=1, **machines)
    size = size_of(folder)
    survivors = list(range(5, 600, 6))
    model = update(folder, [survivors], learning_rate=0, **machines)
    assert model.wv[survivors] == pytest.approx(first.wv[survivors], abs=1e-3)
    assert model.table("context")[survivors] == pytest.approx(first.table("context")[survivors], abs=1e-3)
    assert size_of(folder) < size / 3

    model = update(folder, [survivors])  # which reads the same table of features again
    assert {key for key, _ in model.recommend([5], topn=601)} == {*survivors[1:], 600}
    model = update(folder, [[*survivors, 0]])
    lines = model.pinned().snapshot.table("features.parquet").to_pydict()
    assert dict(zip(lines["key"], map(len, lines["pieces"]), strict=True)) == dict.fromkeys([*survivors, 0, 600], 2)


def test_documents_keep_their_vectors_when_their_table_shrinks(tmp_path):
    options = {"objective": "spherical", "id_column": "id", "expire_after": 2, "num_workers": 2, "num_servers": 3}
    train(topic_table(300), tmp_path, **options)
    before = update(tmp_path, topic_table(30, seed=1, first_id=300))
    model = update(tmp_path, topic_table(30, seed=2, first_id=330), num_workers=3)
    kept = before.dv.index_to_key[300:]
    assert model.pinned().snapshot.version.rows["documents"] == 60
    assert np.array_equal(model.dv[kept], before.dv[kept])


@pytest.mark.parametrize("options", [{}, {"num_workers": 3, "num_servers": 2}, {"on_epoch": lambda at: at.epoch == 9}])
def test_held_out_documents_get_vectors_by_inference(options):
    table = topic_table(400)
    model = train(table, objective="spherical", id_column="id", holdout=0.2, epochs=10, **options)
    assert model.report.rows_held_out > 50
    assert model.dv.index_to_key == table["id"].to_pylist()
    labels = table["label"].to_numpy()
    nearest = (model.dv.vectors @ model.dv.vectors.T - 2 * np.eye(len(table))).argmax(axis=1)
    assert (labels[nearest] == labels).mean() > 0.98


def test_a_held_out_row_leaves_a_trained_document_as_it_is(tmp_path):
    first = train(topic_table(100), tmp_path, objective="spherical", id_column="id")
    model = update(tmp_path, topic_table(100, seed=1), holdout=0.5, learning_rate=0)
    assert model.dv.vectors == pytest.approx(first.dv.vectors, abs=1e-5)


def test_a_run_that_cannot_be_aligned_is_kept_and_not_published(tmp_path):
    old = tmp_path / "old"
    train(topic_table(100), old)
    logs = tmp_path / "logs"
    write_parquet(logs / "1.parquet", [" ".join(f"other{number}" for number in range(50))] * 5)
    for _ in range(2):
        with pytest.raises(InputError, match="Its work is kept"):
            raysgns.refresh(tmp_path / "new", logs, incremental=True, align_to=old, **QUICK)
        assert not raysgns.load(tmp_path / "new").finished
    write_parquet(logs / "2.parquet", topic_table(100).select(["text"]))
    model = raysgns.refresh(tmp_path / "new", logs, incremental=True, align_to=old, **QUICK)
    assert model.report.alignment and counts(model)["other0"] == 5


@pytest.mark.parametrize(
    ("options", "replay", "epochs"),
    [
        ({}, 7, 3),
        ({"objective": "cbow"}, 3, 4),
        ({"objective": "spherical"}, 1, 10),
        ({"epochs": 4}, 1, 4),
        ({"incremental": True}, 1, 1),
        ({"replay": 0}, 0, 7),
    ],
)
def test_an_update_replays_unasked(tmp_path, options, replay, epochs):
    nights = Nights(tmp_path)
    nights.add(rows=400)
    nights.refresh(**{"epochs": None} | options)
    model = update(nights.model, nights.add(rows=20))
    assert (model.config.replay, model.config.epochs) == (replay, epochs)
    assert model.report.tokens_replayed == pytest.approx(replay * model.report.tokens_read, rel=0.2)


def test_replay_is_quietly_off_while_no_earlier_file_can_be_read(tmp_path, caplog):
    nights = Nights(tmp_path)
    train(topic_table(100), nights.model, epochs=None)
    first = nights.add()
    assert update(nights.model, first).config.replay == 0
    first.unlink()
    model = update(nights.model, nights.add())
    assert (model.config.replay, model.config.epochs) == (0, 7)
    assert update(nights.model, topic_table(10)).report.tokens_replayed > 0
    assert update(nights.model, topic_table(10), freeze=True).config.replay == 0
    assert "replay" not in caplog.text
