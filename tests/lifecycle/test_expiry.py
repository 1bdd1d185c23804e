"""expire_after, against a plain account of when each key was last seen."""

import itertools
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import raysgns
from raysgns.data.text.subwords import bags_of
from raysgns.files.location import Location
from raysgns.storage.snapshot import open_snapshot
from raysgns.worker import ingest
from tests.storage.test_compatibility import MODELS
from tests.support import Crash, counts, fingerprint, train, update, write_parquet


def day(number, rows=40):
    """Keys and ids come and go, and are back after about five days."""
    tokens = (np.random.default_rng(number).zipf(1.6, (rows, 8)) % 45 + 25 * number) % 130
    ids = [f"d{(row + 30 * number) % 160}" for row in range(rows)]
    return pa.table({"id": ids, "text": [" ".join(f"w{token}" for token in row) for row in tokens]})


def snapshot(folder):
    return open_snapshot(Location.of(folder), checkpoint=True)[1]


def listed(folder, name, column="key"):
    return snapshot(folder).listing(f"{name}.parquet", [column])[column].to_pylist()


def assert_free_rows_are_gone(folder):
    """They are zero, and never a negative."""
    stored, living = snapshot(folder), set(listed(folder, "keys", "row"))
    parts = len(stored.version.catalogue)
    for part in range(parts):
        slots = stored.array("unigram.npy" if parts == 1 else f"unigram-{part:03}.npy")
        assert set((slots if parts == 1 else stored.array(f"rows-{part:03}.npy")[slots]).tolist()) <= living
    for table, used in (("words", stored.version.keys), ("documents", stored.version.documents)):
        arrays = [stored.array(name) for name in stored.version.files if name.startswith(table) and "vectors" in name]
        assert sum(array.any(axis=1).sum() for array in arrays) == used


@pytest.mark.parametrize(
    ("workers", "options"),
    [
        ([1], {"replay": 2}),
        ([3, 1, 4, 4, 2], {"unigram_table_size": 60}),
        ([2], {"incremental": True, "batch_tokens": 200}),
    ],
)
def test_keys_and_documents_expire_and_come_back(tmp_path, workers, options):
    folder, tally, key_days, id_days = tmp_path / "model", Counter(), {}, {}
    options = options | {"objective": "spherical", "id_column": "id", "expire_after": 2, "epochs": 1}
    model, sizes = None, []
    for number, count in zip(range(7), itertools.cycle(workers)):
        file = write_parquet(tmp_path / "days" / f"{number}.parquet", day(number))
        machines, before = {"num_workers": count, "num_servers": min(count, 2)}, model
        model = update(folder, file.parent, **machines) if number else train(file, folder, **machines, **options)
        tokens = " ".join(day(number)["text"].to_pylist()).split()
        tally.update(tokens)
        key_days |= dict.fromkeys(tokens, number)
        id_days |= dict.fromkeys(day(number)["id"].to_pylist(), number)
        tally = Counter({key: count for key, count in tally.items() if key_days[key] > number - 2})
        assert counts(model) == tally
        assert set(listed(folder, "documents")) == set(model.dv) == {i for i in id_days if id_days[i] > number - 2}
        assert listed(folder, "keys", "unseen") == [number - key_days[key] for key in listed(folder, "keys")]
        if before:
            assert model.report.keys_expired == model.report.keys_evicted == len(set(before.wv) - set(model.wv))
            assert model.report.documents_expired == len(set(before.dv) - set(model.dv))
        assert_free_rows_are_gone(folder)
        sizes.append(snapshot(folder).version.rows["documents"])
    assert f"Expired  {model.report.keys_expired} keys and 30 documents" in model.report.summary()
    assert max(sizes) < 130  # of 160 ids, with 100 in three days


def test_vectors_stay_with_their_keys_while_rows_are_reused(tmp_path):
    model = train(day(0), tmp_path, objective="spherical", id_column="id", expire_after=2, num_workers=2)
    for number, workers in enumerate([3, 3, 1, 5], 1):
        before, model = model, update(tmp_path, day(number), freeze=True, num_workers=workers)
        for old, new in ((before.wv, model.wv), (before.dv, model.dv)):
            shared = [key for key in old if key in new]
            assert shared and np.array_equal(old[shared], new[shared])


def test_pending_counts_expire_and_removed_keys_stay_out(tmp_path):
    rows = pa.table({"id": ["x", "y"], "text": ["a b a b rare", "bad bad a"]})
    others = pa.table({"id": ["z"], "text": ["a c a c"]})
    train(rows, tmp_path, objective="spherical", id_column="id", min_count=2, expire_after=2)
    raysgns.remove(tmp_path, ["bad"], documents=["y"])
    assert "b" in update(tmp_path, others).wv and listed(tmp_path, "pending") == ["rare"]  # a removal is no update
    assert "b" in update(tmp_path, pa.table({"id": ["z"], "text": [""]})).wv  # nor is input without a token
    assert "b" not in update(tmp_path, others).wv and listed(tmp_path, "pending") == []
    model = update(tmp_path, rows)
    assert (counts(model), model.dv.index_to_key) == ({"a": 10, "c": 4, "b": 2}, ["z", "x"])
    raysgns.restore(tmp_path, ["bad"], documents=["y"])
    model = update(tmp_path, rows)
    assert (set(model.wv), set(model.dv)) == ({"a", "b", "bad", "rare"}, {"x", "y"})


def test_the_option_can_be_set_late(tmp_path):
    folder = tmp_path / "new"
    train([["a", "first"]] * 3, folder)
    update(folder, [["a", "second"]] * 3)
    assert set(update(folder, [["a", "third"]] * 3, expire_after=2).wv) == {"a", "second", "third"}

    folder, rows = shutil.copytree(MODELS / "format-1", tmp_path / "old"), pa.table({"id": ["x"], "text": ["a a"]})
    old = raysgns.load(folder)
    model = update(folder, rows, expire_after=2)
    assert (set(model.wv), set(model.dv)) == (set(old.wv), set(old.dv))
    model = update(folder, rows)
    assert (set(model.wv), set(model.dv)) == ({"a"}, {"x"})


def test_published_keys_are_not_expired_by_train(tmp_path):
    (published := tmp_path / "vectors.txt").write_text("1 2\nunused 1 2\n")
    model = train([["a", "b"]] * 3, tmp_path / "m", vector_size=2, initial_vectors=published, expire_after=1)
    assert "unused" in model.wv
    assert "unused" not in update(tmp_path / "m", [["a", "b"]]).wv


def test_a_dead_key_gives_up_its_place_at_once_and_a_model_may_be_told_to_empty(tmp_path):
    train([["a", "b"]] * 50, tmp_path, max_vocab_size=2, decay=0.9, expire_after=1, min_count=2)
    assert counts(update(tmp_path, [["c", "d"]] * 3)) == {"c": 3, "d": 3}
    assert counts(update(tmp_path, [["e", "f"]], overwrite=True)) == {}
    assert counts(update(tmp_path, [["a", "b"]] * 4)) == {"a": 4, "b": 4}
    assert snapshot(tmp_path).version.rows["words"] == 2


def test_a_key_that_a_bounded_count_drops_has_been_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(ingest, "counter_capacity", lambda cap: 10)
    train([["a", "once", "never"]] * 50, tmp_path, max_vocab_size=3, min_count=2, expire_after=1)
    model = update(tmp_path, [["once"]] + [["a", f"noise{number}"] for number in range(50)])
    assert model.report.count_error and counts(model) == {"a": 100, "once": 50}


@pytest.mark.parametrize("options", [{}, {"freeze": True}, {"num_workers": 3, "num_servers": 2}])
def test_pieces_go_with_the_last_key_that_has_them(tmp_path, options):
    features = pa.table({"key": ["walking", "talking", "xyz"], "kind": ["verb", "verb", "junk"]})
    first = train([["walking", "talking", "xyz"]] * 20, tmp_path, max_n=4, features=features, expire_after=1)
    model = update(tmp_path, [["walking", "walking"]] * 20, learning_rate=0, **options)
    used = bags_of(pa.array(["walking"]), model.config, None).ids.tolist()
    assert [piece for piece in sorted(listed(tmp_path, "pieces")) if piece >= 0] == sorted(used)
    assert sum(piece < 0 for piece in listed(tmp_path, "pieces")) == 1
    assert model.wv["walking"] == pytest.approx(first.wv["walking"], abs=1e-6)
    with pytest.raises(KeyError):
        model.wv["xyz"]
    rows = snapshot(tmp_path).version.rows["pieces"]
    assert "abc" in update(tmp_path, [["walking", "abc"]] * 20, freeze=False, num_workers=1).wv
    assert snapshot(tmp_path).version.rows["pieces"] == rows


@pytest.mark.parametrize(
    "options", [{"objective": "spherical", "id_column": "id"}, {"max_n": 3, "incremental": True, "batch_tokens": 200}]
)
def test_a_killed_update_gives_the_same_bytes(tmp_path, options):
    def crash(progress):
        if progress.round == 2:
            raise Crash

    days = [write_parquet(tmp_path / f"{number}.parquet", day(number).select(["text", "id"])) for number in range(3)]
    train(days[0], tmp_path / "whole", expire_after=1, checkpoint_seconds=0, **options)
    update(tmp_path / "whole", days[1], num_workers=2)
    killed = shutil.copytree(tmp_path / "whole", tmp_path / "killed")
    whole = update(tmp_path / "whole", days[2], num_workers=3)
    with pytest.raises(Crash):
        update(killed, days[2], num_workers=3, on_round=crash)
    resumed = raysgns.resume(killed)
    assert fingerprint(resumed) == fingerprint(whole)
    assert resumed.report.keys_expired == whole.report.keys_expired > 0
    for name in ("keys.parquet", f"{'pieces' if 'max_n' in options else 'documents'}.parquet"):
        assert snapshot(killed).listing(name, None) == snapshot(tmp_path / "whole").listing(name, None)


@pytest.mark.parametrize("workers", [1, 3])
def test_an_endless_spherical_stream_stops_growing(tmp_path, workers):
    sizes = []

    def look(progress):
        if progress.batch in (10, 24):
            lines = [len(listed(tmp_path, name)) for name in ("documents", "keys", "pending")]
            sizes.append([*snapshot(tmp_path).version.rows.values(), *lines])
        return progress.batch == 24

    rows = (["always", f"topic{row // 10}", f"topic{row // 10}", f"once{row}"] for row in itertools.count())
    options = {"objective": "spherical", "incremental": True, "batch_tokens": 400, "min_count": 2, "epochs": 1}
    model = train(rows, tmp_path, expire_after=3, checkpoint_seconds=0, num_workers=workers, on_round=look, **options)
    assert sizes[-1] == pytest.approx(sizes[0], rel=0.25)
    read = model.report.rows_read
    assert model.dv.index_to_key == list(range(read - len(model.dv), read))
    assert 200 < len(model.dv) <= 300 and model.report.documents_expired == read - len(model.dv)
    assert counts(model)["always"] == read and "topic0" not in model.wv
