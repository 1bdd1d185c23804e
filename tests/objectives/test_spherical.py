import numpy as np
import pyarrow as pa
import pytest

import raysgns
from raysgns import ConfigError, InputError, ModelError
from tests.support import topic_precision, topic_table, train, update, write_parquet

SPHERICAL = {"objective": "spherical", "id_column": "id"}


def label_precision(model, table):
    vectors, labels = model.dv[table["id"].to_pylist()], table["label"].to_numpy()
    return (labels[(vectors @ vectors.T - 2 * np.eye(len(vectors))).argmax(axis=1)] == labels).mean()


@pytest.mark.parametrize("workers", [1, 8])
def test_a_small_corpus_sorted_by_label_is_served_by_the_defaults(workers):
    table = topic_table(200).sort_by("label")
    model = raysgns.train(table, use_ray=False, threads=1, num_workers=workers, **SPHERICAL)
    assert model.dv.index_to_key == table["id"].to_pylist()
    assert label_precision(model, table) > 0.9


def test_position_in_the_input_does_not_leak_into_the_vectors():
    """The texts are all of one kind, so the two halves of the input can differ only by where they are."""
    words = np.random.default_rng(0).integers(300, size=(400, 40)).tolist()
    vectors = train(words, objective="spherical", epochs=3, num_workers=2).dv.vectors
    nearest = (vectors @ vectors.T - 2 * np.eye(400)).argmax(axis=1)
    assert ((nearest < 200) == (np.arange(400) < 200)).mean() == pytest.approx(0.5, abs=0.1)


def test_integer_ids_are_keys_not_rows():
    model = train(pa.table({"id": [7, -1, 14102100085], "text": ["a b", "b c", "c a"]}), **SPHERICAL)
    assert model.dv.index_to_key == [7, -1, 14102100085]
    assert np.array_equal(model.dv[-1], model.dv.vectors[1])
    with pytest.raises(KeyError):
        model.dv[0]


@pytest.mark.parametrize("workers", [1, 3])
def test_odd_documents_are_counted_and_never_passed_off_as_trained(workers):
    rows = [
        ("kept", "a b a b"),
        ("empty", ""),
        ("null", None),
        ("unknown", "x y"),
        ("kept", "b a"),
        (None, "a b"),
        ("one", "a"),
    ]
    table = pa.table(dict(zip(("id", "text"), zip(*rows, strict=True), strict=True)))
    model = train(table, min_count=2, num_workers=workers, **SPHERICAL)
    assert dict(zip(model.dv.index_to_key, model.dv.counts, strict=True)) == {"kept": 6, "one": 1}
    report = model.report
    assert (report.rows_without_known_tokens, report.documents_repeated, report.documents_without_id) == (3, 1, 1)


def test_subsampling_leaves_no_document_untrained():
    rows = [[i] for i in range(200)]
    untrained, model = (
        train(rows, objective="spherical", sample=1e-9, document_margin=2, learning_rate=rate) for rate in (0, 0.04)
    )
    assert (abs(model.dv.vectors - untrained.dv.vectors).max(axis=1) > 1e-3).all()


def test_a_skip_gram_model_says_which_objective_has_documents(corpus):
    model = train(corpus)
    with pytest.raises(ModelError, match="spherical"):
        _ = model.dv


def test_new_documents_join_and_without_replay_old_ones_keep_their_vectors(tmp_path):
    model = train(write_parquet(tmp_path / "days/0.parquet", topic_table(60)), tmp_path / "m", **SPHERICAL)
    for day in range(1, 11):
        write_parquet(tmp_path / f"days/{day}.parquet", topic_table(60, seed=day, first_id=60 * day))
        before, model = model.dv, update(tmp_path / "m", tmp_path / "days", replay=0, num_servers=1 + day % 3)
        assert np.array_equal(model.dv[before.index_to_key], before.vectors)
        assert model.dv.index_to_key == [f"doc-{i}" for i in range(60 * day + 60)]


@pytest.mark.parametrize("options", [{}, {"incremental": True, "batch_tokens": 100}])
def test_positions_go_on_over_files_and_updates_and_replay_finds_them_again(tmp_path, options):
    for part, lengths in enumerate([range(1, 21), range(21, 41)]):
        write_parquet(tmp_path / f"days/{part}.parquet", ["a " * length for length in lengths], row_group_size=7)
    first = train(tmp_path / "days", tmp_path / "m", objective="spherical", num_workers=3, document_margin=2, **options)
    write_parquet(tmp_path / "days/2.parquet", ["a b " * 21, "", "b a " * 22])
    model = update(tmp_path / "m", tmp_path / "days", replay=100, num_workers=2)
    assert dict(zip(model.dv.index_to_key, model.dv.counts, strict=True)) == {i: i + 1 for i in range(40)} | {
        40: 42,
        42: 44,
    }
    assert (model.dv.vectors[5:40] != first.dv.vectors[5:]).any(axis=1).all()


def test_a_removed_document_stays_out_until_it_is_restored(tmp_path):
    table = topic_table(20)
    first = train(table, tmp_path / "m", **SPHERICAL)
    model = raysgns.remove(tmp_path / "m", documents=["doc-3"])
    assert np.array_equal(model.dv.vectors, np.delete(first.dv.vectors, 3, axis=0))
    assert not any(first.dv["doc-3"].tobytes() in path.read_bytes() for path in (tmp_path / "m").rglob("*.npy"))
    model = update(tmp_path / "m", table[2:5])
    assert "doc-3" not in model.dv
    assert (model.report.documents_removed, model.report.documents_repeated) == (1, 2)
    raysgns.restore(tmp_path / "m", documents=["doc-3"])
    assert "doc-3" in update(tmp_path / "m", table[3:4]).dv


def test_an_update_cannot_change_how_documents_are_keyed(tmp_path):
    train(topic_table(20), tmp_path / "m", **SPHERICAL)
    with pytest.raises(InputError, match="id type differs"):
        update(tmp_path / "m", pa.table({"id": [1], "text": ["a b"]}))
    with pytest.raises(ConfigError, match="id_column"):
        update(tmp_path / "m", topic_table(20), id_column=None)


def test_many_workers_do_not_overshoot_in_a_small_vocabulary(corpus):
    model = train(corpus, objective="spherical", vector_size=100, epochs=20, num_workers=32)
    assert topic_precision(model.wv) > 0.98
