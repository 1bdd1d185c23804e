"""Following a model from another process: switching to its new versions, and exporting what they change."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest

import raysgns
from raysgns import ConfigError, ModelError
from tests.nights import Nights
from tests.support import fingerprint, train, update


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


def test_a_model_is_stale_after_an_update_a_rollback_and_a_removal_and_after_nothing_else(nights):
    (model,) = nights.live(1, keep_versions=2)
    nights.add()
    nights.kill(2)
    for change, version in ((nights.refresh, 2), (lambda: raysgns.rollback(nights.model), 1)):
        assert not model.is_stale() and model.latest() is model
        before, expected = fingerprint(model), fingerprint(change())
        assert model.is_stale() and fingerprint(model) == before
        model = model.latest()
        assert (model.version, fingerprint(model)) == (version, expected)
    with pytest.raises(raysgns.GateError):
        nights.live(1, max_drift=0)
    assert not model.is_stale()
    raysgns.remove(nights.model, "day0")
    assert "day0" in model.wv and "day0" not in pickle.loads(pickle.dumps(model)).latest().wv


@pytest.mark.parametrize("store", ["file", "memory"])
def test_no_query_fails_while_versions_come_and_go(nights, store):
    url, has_ended = f"{store}://{nights.model}", threading.Event()
    models = [train(nights.add(), url)]
    vectors, served = {models[0].wv["t0w0"].tobytes()}, [raysgns.load(url)]

    def ask():
        answers = set()
        while not has_ended.wait(0.001):
            for model in (served[0], raysgns.load(url)):
                assert len(model.wv.most_similar("t0w0")) == len(model.table("context").most_similar("t0w0")) == 10
                answers.add(model.wv["t0w0"].tobytes())
        return answers

    def follow():
        while not has_ended.wait(0.001):
            served[0] = served[0].latest()

    with ThreadPoolExecutor(3) as pool:
        *askers, follower = pool.submit(ask), pool.submit(ask), pool.submit(follow)
        try:
            vectors |= {update(url, nights.add()).wv["t0w0"].tobytes() for _ in range(4)}
        finally:
            has_ended.set()
    follower.result()
    assert all(len(asker.result()) > 1 and asker.result() <= vectors for asker in askers)
    assert served[0].latest().version == 5


def test_the_latest_model_has_read_its_tables_before_it_is_handed_over(nights):
    url = f"memory://{nights.model}"
    model = train(nights.add(), url)
    assert "day0" in model.wv
    update(url, nights.add())
    latest = model.latest()
    update(url, nights.add())  # which deletes the files of both
    assert (latest.version, "day1" in latest.wv, "day2" in latest.wv) == (2, True, False)


def rows_of(table):
    return dict(zip(table.index_to_key, table.vectors.tolist(), strict=True))


def apply_changes(copy, path):
    """Returns the keys that were written, and those that went."""
    rows = pq.read_table(path).to_pylist()
    written, gone = (
        {row["key"]: row["vector"] for row in rows if not row["gone"]},
        {r["key"] for r in rows if r["gone"]},
    )
    assert not any(copy.get(key) == vector for key, vector in written.items())
    copy.update(written)
    for key in gone:
        del copy[key]
    return set(written), gone


def test_a_copy_follows_the_model_by_its_changes_alone(nights, tmp_path):
    nights.add(["a b c a b c", "d e d e rare"])
    copy, out = rows_of(nights.refresh(keep_versions=3, max_vocab_size=6, replay=0).wv), tmp_path / "changes.parquet"
    nights.add(["a new a new a new"])
    nights.refresh()
    raysgns.remove(nights.model, "e")
    assert nights.run("export", out, "--format=parquet", "--since=1").exit_code == 0
    assert apply_changes(copy, out) == ({"a", "new"}, {"rare", "e"})
    assert copy == rows_of(raysgns.load(nights.model).wv)

    held = raysgns.load(nights.model)
    rolled_back = raysgns.rollback(nights.model)
    rolled_back.export(out, since=held)
    copy["e"] = []  # a copy of version 2 may be from before the removal
    assert apply_changes(copy, out) == ({"a", "rare"}, {"new", "e"})
    assert copy == rows_of(rolled_back.wv)

    assert nights.run("export", out, "--format=parquet", "--version=2").exit_code == 0
    assert pq.read_table(out)["key"].to_pylist() == held.wv.index_to_key


def test_changes_to_documents_and_no_changes_at_all(nights, tmp_path):
    nights.add({"id": [1, 2], "text": ["a b", "b c"]})
    first, out = nights.refresh(objective="spherical", id_column="id", replay=0), tmp_path / "changes.parquet"
    first.export(out, since=1)
    assert (len(pq.read_table(out)), pq.read_schema(out).names) == (0, ["key", "count", "vector", "gone"])
    nights.add({"id": [3], "text": ["a c"]})
    nights.refresh()
    last = raysgns.remove(nights.model, documents=[1])
    last.export(out, table="documents", since=np.int64(1))
    assert apply_changes(copy := rows_of(first.dv), out) == ({3}, {1})
    assert copy == rows_of(last.dv)

    with pytest.raises(ConfigError, match="parquet"):
        last.export(out, "word2vec", since=1)
    with pytest.raises(ModelError, match="no version 7"):
        last.export(out, since=7)
    with pytest.raises(ModelError, match="vector_size"):
        last.export(out, since=train([["a", "b"]], vector_size=4))


def test_a_loaded_model_stands_for_its_folder(tmp_path):
    first = train([["a", "b"]], tmp_path / "m", keep_versions=3)
    update(first, [["a", "c"]])
    update(first, [["a", "d"]])
    assert list(raysgns.remove(first, ["b"]).wv) == list(raysgns.load(tmp_path / "m").wv) == ["a", "c", "d"]

    branch = update(raysgns.load(tmp_path / "m", version=1), [["a", "e"]], tmp_path / "branch")
    assert list(branch.wv) == ["a", "e"] and "e" not in raysgns.load(tmp_path / "m").wv


def test_a_model_with_no_folder_is_updated_as_a_copy():
    first = train([["a", "b"]])
    third = update(update(first, [["a", "c"]]), [["a", "d"]])
    assert (list(first.wv), list(third.wv)) == (["a", "b"], ["a", "b", "c", "d"])
    with pytest.raises(raysgns.ModelError, match=r"model\.save"):
        raysgns.remove(third, ["a"])
