"""After `remove`, nothing in the folder gives a key's vector back."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raysgns
from raysgns import ModelError
from raysgns.data.text.subwords import bags_of
from tests.support import counts, topic_table, train, update

WORDS = [f"word{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]
PROSE = {"tokenizer": "words", "phrases": 2, "max_n": 4}


def novel(seed=0):
    random = np.random.default_rng(seed)
    names = ["Mr Dombey", "Mr Dombey senior", "Dombey", "Captain Cuttle"]
    rows = ([*random.choice(WORDS, 8), random.choice(names), *random.choice(WORDS, 4)] for _ in range(200))
    return pa.table({"text": [" ".join(row) for row in rows]})


def versions(folder):
    return [raysgns.load(folder, version=number) for number in raysgns.load(folder)._manifest.numbered()]


def assert_is_gone(model):
    assert [key for key in model.wv if "dombey" in key] == []
    assert "captain_cuttle" in model.wv
    assert model.tokenize("Mr Dombey") == ["mr", "dombey"]
    for key in ("dombey", "Dombey", "mr_dombey"):
        for name in ("words", "sum", "context", "queries"):
            with pytest.raises(KeyError):
                model.table(name)[key]
        with pytest.raises(KeyError):
            model.wv[[key, "worda"]]
    used = bags_of(model.wv.key_array, model.config, None).ids
    assert set(model.wv.pieces.ids) == set(used)


def test_a_word_goes_with_its_phrases_and_its_own_subwords_in_every_version(tmp_path, caplog):
    first = train(novel(), tmp_path, **PROSE)
    assert {"dombey", "mr_dombey"} <= set(first.wv)
    before = update(tmp_path, novel(1))
    model = raysgns.remove(tmp_path, ["Dombey"])
    assert "had no vector" not in caplog.text
    assert len(versions(tmp_path)) == 2
    for version in versions(tmp_path):
        assert_is_gone(version)
    assert np.array_equal(model.wv[WORDS], before.wv[WORDS])
    assert model.wv["cuttles"].any()
    rows = model.pinned().snapshot.array("pieces-000.vectors.npy")
    assert np.count_nonzero(rows.any(axis=1)) <= len(model.wv.pieces.ids)
    assert_is_gone(update(tmp_path, novel(2)))

    raysgns.restore(tmp_path, ["dombey"])
    assert "dombey" in update(tmp_path, novel(3)).wv
    assert "dombey" in train(novel(), tmp_path, overwrite=True, **PROSE).wv


def test_a_word_is_removed_only_as_it_is_spelt_where_the_case_counts(tmp_path):
    train([["Bill", "bill", "paid"]] * 9, tmp_path)
    for _ in range(2):
        assert set(raysgns.remove(tmp_path, ["Bill"]).wv) == {"bill", "paid"}
    with pytest.raises(KeyError):
        raysgns.load(tmp_path).wv["Bill"]


def test_a_feature_value_that_only_the_key_had_is_erased(tmp_path):
    features = pa.table({"user": ["ann", "bob", "cy"], "town": ["Ayr", "Ely", "Ely"]})
    train([["ann", "bob", "cy"]] * 9, tmp_path, features=features)
    raysgns.remove(tmp_path, ["ann", "bob"])
    again = update(tmp_path, [["ann", "cy"]], features=features)
    for model in (again, train([["ann", "cy", "di"]], tmp_path, features=features, overwrite=True)):
        assert model.pinned().snapshot.table("feature-names.parquet")["value"].to_pylist() == ["Ely"]
        assert len(model.wv.pieces.ids) == 1
        assert "ann" not in model.table("candidates")


@pytest.mark.parametrize("way", ["retrain", "aligned", "stream", "published", "update from elsewhere"])
def test_a_key_stays_out_of_whatever_is_trained_into_the_folder(tmp_path, way):
    folder = tmp_path / "model"
    first = train(novel(), folder, **PROSE)
    first.export(tmp_path / "vectors.txt", "word2vec")
    first.save(tmp_path / "copy")
    raysgns.remove(folder, ["dombey"])
    options = {
        "aligned": {"align_to": folder, "num_workers": 3, "num_servers": 2},
        "stream": {"incremental": True},
        "published": {"initial_vectors": tmp_path / "vectors.txt"},
    }.get(way, {})
    if way == "update from elsewhere":
        update(tmp_path / "copy", novel(1), folder, overwrite=True)
    else:
        train(novel(), folder, overwrite=True, **PROSE, **options)
    assert_is_gone(raysgns.load(folder))
    assert_is_gone(update(folder, novel(2)))
    with pytest.raises(ModelError, match="were removed from"):
        first.save(folder, overwrite=True)


def test_a_retrain_that_spells_otherwise_keeps_the_key_out(tmp_path):
    train(novel(), tmp_path, tokenizer="whitespace")
    raysgns.remove(tmp_path, ["Dombey"])
    assert "dombey" not in train(novel(), tmp_path, tokenizer="words", overwrite=True).wv


def test_a_document_stays_out_of_a_retrain(tmp_path):
    options = {"objective": "spherical", "id_column": "id", "overwrite": True, "holdout": 0.5}
    gone = [f"doc-{number}" for number in range(10)]
    train(topic_table(90), tmp_path, **options)
    raysgns.remove(tmp_path, documents=gone)
    assert set(train(topic_table(90), tmp_path, **options).dv) == {f"doc-{number}" for number in range(10, 90)}
    raysgns.restore(tmp_path, documents=gone)
    assert len(train(topic_table(90), tmp_path, **options).dv) == 90


@pytest.mark.parametrize("table", ["candidates", "queries", "words"])
def test_changes_since_a_version_that_was_edited_bring_a_copy_up_to_date(tmp_path, table):
    def exported(model, **options):
        model.export(tmp_path / "out.parquet", table=table, **options)
        return {row["key"]: row for row in pq.read_table(tmp_path / "out.parquet").to_pylist()}

    brands = ["rare" if item in (0, 79) else f"b{item % 4}" for item in range(80)]
    sessions = np.random.default_rng(0).integers(50, size=(200, 5)).tolist()
    first = train(sessions, tmp_path / "model", features=pa.table({"item": range(80), "brand": brands}))
    copy = exported(first)
    model = raysgns.remove(tmp_path / "model", [0])
    copy |= exported(model, since=1)
    assert 0 not in counts(model)
    vectors = {key: row["vector"] for key, row in copy.items() if not row.get("gone")}
    assert vectors == {key: row["vector"] for key, row in exported(model).items()}
