"""Exports of narrower numbers and of fewer keys, and loading those."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from gensim.models import KeyedVectors as GensimVectors

import raysgns
from raysgns.cli import program
from raysgns.files.location import Location
from raysgns.model.formats import export, own_export, parquet
from tests.support import topic_table, train, update


@pytest.fixture(scope="module")
def folder(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    train(corpus, folder, tokenizer="words")
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return raysgns.load(folder)


def run(*arguments):
    return CliRunner().invoke(program, list(map(str, arguments)))


def widened(table):
    """As another program would read it."""
    scales = table["scale"].to_numpy()[:, None] if "scale" in table.column_names else 1
    return np.array(table["vector"].to_pylist(), np.float32) * scales


@pytest.mark.parametrize(("dtype", "error"), [("float32", 0), ("float16", 2**-11), ("int8", 0.501 / 127)])
def test_a_parquet_export_is_loaded_and_searched(folder, model, tmp_path, monkeypatch, dtype, error):
    monkeypatch.setattr(export, "_FLOATS_A_PIECE", 16 * 40)
    monkeypatch.setattr(own_export, "_ROWS_A_BATCH", 32)
    path = tmp_path / "words.parquet"
    assert run("export", folder, path, "--dtype", dtype, "--limit", 150).exit_code == 0
    table = pq.read_table(path)
    assert table["vector"].type == pa.list_(pa.type_for_alias(dtype), 16)
    vectors = widened(table)
    exact = model.wv.vectors[:150]
    assert (np.abs(vectors - exact) <= error * np.abs(exact).max(axis=1, keepdims=True)).all()

    loaded = raysgns.load_word2vec_format(path)
    assert loaded.index_to_key == model.wv.index_to_key[:150]
    assert np.array_equal(loaded.counts, model.wv.counts[:150])
    assert np.array_equal(loaded["T0W0"], vectors[loaded.key_to_index["t0w0"]])
    oracle = GensimVectors(16)
    oracle.add_vectors(loaded.index_to_key, vectors)
    for query in (["t0w0"], ["t1w0", "t2w0"]):
        np.testing.assert_allclose(
            loaded.most_similar(query, topn=None), oracle.most_similar(query, topn=None), atol=1e-6
        )
        assert dict(loaded.most_similar(query)) == pytest.approx(dict(oracle.most_similar(query)), abs=1e-6)
    assert run("similar", path, "T0w0").stdout.split()[::2] == [key for key, _ in loaded.most_similar("t0w0")]
    assert np.array_equal(raysgns.load_word2vec_format(path, limit=50).vectors, vectors[:50])


@pytest.mark.parametrize(("dtype", "share"), [("float16", 0.55), ("int8", 1 / 3)])
def test_a_narrow_table_is_small_on_disk_and_is_never_widened_whole(tmp_path, dtype, share):
    vectors = np.random.default_rng(0).standard_normal((30_000, 100), np.float32)
    keys = pa.array(np.arange(len(vectors)))
    for name in ("float32", dtype):
        table = parquet.arrow_table(keys, np.ones(len(keys), int), vectors, name)
        export.write_parquet(Location.of(tmp_path / f"{name}.parquet"), table.schema, [table])
    assert (tmp_path / f"{dtype}.parquet").stat().st_size < share * (tmp_path / "float32.parquet").stat().st_size
    tracemalloc.start()
    try:
        loaded = raysgns.load_word2vec_format(tmp_path / f"{dtype}.parquet")
        assert loaded.most_similar(vectors[29_000])[0][0] == 29_000
        assert [found[0][0] for found in loaded.most_similar(queries=vectors[:3], allow=[0, 1, 2, 9])] == [0, 1, 2]
        assert loaded.rank(5, loaded.most_similar(5)[0][0]) == 1
        loaded.most_similar_cosmul([1, 2], [3])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < vectors.nbytes


def test_text_formats_hold_float16_in_fewer_digits(model, tmp_path):
    model.export(tmp_path / "whole.vec")
    model.export(tmp_path / "half.vec", dtype="float16")
    loaded = GensimVectors.load_word2vec_format(str(tmp_path / "half.vec"))
    assert np.array_equal(loaded.vectors.astype(np.float16), model.wv.vectors.astype(np.float16))
    assert (tmp_path / "half.vec").stat().st_size < 0.75 * (tmp_path / "whole.vec").stat().st_size


@pytest.mark.parametrize("name", ["out.vec", "out.bin", "out.glove"])
@pytest.mark.parametrize("limit", [7, 10**6])
def test_a_limit_keeps_the_most_frequent_keys(model, tmp_path, name, limit):
    model.export(tmp_path / name, limit=limit)
    loaded = raysgns.load_word2vec_format(tmp_path / name)
    assert loaded.index_to_key == model.wv.index_to_key[:limit]
    assert np.array_equal(loaded.vectors, model.wv.vectors[:limit])


def test_changes_are_narrowed_as_a_whole_export_is(tmp_path):
    train(topic_table(100), tmp_path / "model")
    model = update(tmp_path / "model", topic_table(100, seed=1))
    model.export(tmp_path / "whole.parquet", dtype="int8")
    model.export(tmp_path / "changes.parquet", dtype="int8", since=1)
    whole = pq.read_table(tmp_path / "whole.parquet").to_pylist()
    changes = pq.read_table(tmp_path / "changes.parquet").drop_columns("gone").to_pylist()
    assert changes and all(row in whole for row in changes)
    with pytest.raises(raysgns.InputError, match="only the changes"):
        raysgns.load_word2vec_format(tmp_path / "changes.parquet")


@pytest.mark.parametrize(
    ("name", "choices", "message"),
    [
        ("out.bin", {"dtype": "float16"}, "cannot hold float16. These can: parquet"),
        ("out.vec", {"dtype": "int8"}, "cannot hold int8"),
        ("out.parquet", {"dtype": "int4"}, "dtype must be one of"),
        ("out.parquet", {"limit": 0}, "at least 1"),
        ("out.parquet", {"limit": 5, "since": 1}, "neither limit"),
        ("out.parquet", {"subwords": True}, "trained with max_n"),
        ("out.vec", {"subwords": True}, "cannot hold subwords"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(model, tmp_path, name, choices, message):
    with pytest.raises(raysgns.RaysgnsError, match=message):
        model.export(tmp_path / name, **choices)
    assert not list(tmp_path.iterdir())


def test_a_file_that_is_no_whole_export_is_refused(model, tmp_path):
    path = tmp_path / "words.parquet"
    model.export(path)
    content = path.read_bytes()
    table = pq.read_table(path)
    with pytest.raises(raysgns.ModelError, match="load_word2vec_format"):
        raysgns.load(path)
    for other, message in (
        (topic_table(5), "is no export"),
        (pa.concat_tables([table, table[:2]]), "repeats 2"),
        (table[:1].set_column(0, "key", pa.array([None], pa.string())), "no key"),
        (table[:0], "no vectors"),
    ):
        pq.write_table(other, path)
        with pytest.raises(raysgns.InputError, match=message):
            raysgns.load_word2vec_format(path)
    path.write_bytes(content[:-100])
    with pytest.raises(raysgns.InputError, match="cut off or damaged"):
        raysgns.load_word2vec_format(path)
