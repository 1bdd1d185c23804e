from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import raysgns
from raysgns.cli import program
from tests.support import fingerprint, topic_table, train, write_parquet

NEW = topic_table(120, seed=5, first_id=1_000)
TEXTS = NEW["text"].to_pylist()


@pytest.fixture(scope="module")
def folder(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spherical")
    train(corpus, folder, objective="spherical", id_column="id", tokenizer="words", epochs=10)
    return folder


@pytest.fixture
def model(folder):
    return raysgns.load(folder)


def infer(folder, source, output, *flags):
    return CliRunner().invoke(program, ["infer", str(folder), str(source), "-o", str(output), *flags])


def inferred(folder, source, output, *flags):
    result = infer(folder, source, output, *flags)
    assert result.exit_code == 0, (result.output, result.exception)
    return pq.read_table(output).to_pydict()


def test_a_new_text_lands_among_its_topic(model):
    vectors = model.infer(TEXTS)
    nearest = [found[0][0] for found in model.dv.most_similar(queries=vectors, topn=1)]
    labels = topic_table()["label"].to_numpy()[[int(key.removeprefix("doc-")) for key in nearest]]
    assert (labels == NEW["label"].to_numpy()).mean() > 0.95
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)


def test_a_vector_depends_on_its_text_alone(folder, model):
    before, together = fingerprint(model), model.infer(TEXTS)
    assert np.array_equal(model.infer([TEXTS[7]])[0], together[7])
    assert np.array_equal(model.infer(TEXTS[::-1]), together[::-1])
    assert np.array_equal(model.infer(text.split() for text in TEXTS), together)
    assert np.array_equal(model.infer([text.upper() + "!" for text in TEXTS]), together)
    assert np.array_equal(raysgns.load(folder).infer(NEW), together)
    assert not np.array_equal(model.infer(TEXTS, epochs=1), together)
    assert fingerprint(model) == fingerprint(raysgns.load(folder)) == before


def test_threads_may_share_a_fresh_model(folder, model):
    with ThreadPoolExecutor(8) as pool:
        vectors = list(pool.map(lambda text: model.infer([text])[0], TEXTS))
    assert np.array_equal(vectors, raysgns.load(folder).infer(TEXTS))


@pytest.mark.parametrize("flags", [("--no-ray", "--threads", "3"), ()], ids=["threads", "ray"])
def test_the_command_keeps_the_order_and_gives_the_same_vectors(folder, model, tmp_path, flags, request):
    if not flags:
        request.getfixturevalue("local_ray")
    write_parquet(tmp_path / "in" / "a.parquet", NEW[:70], row_group_size=9)
    write_parquet(tmp_path / "in" / "b.parquet", NEW[70:], row_group_size=20)
    written = inferred(folder, tmp_path / "in", tmp_path / "out.parquet", "--epochs", "3", *flags)
    assert written["key"] == NEW["id"].to_pylist()
    assert written["count"] == [30] * len(NEW)
    assert np.array_equal(written["vector"], model.infer(TEXTS, epochs=3))


def test_rows_without_the_trained_id_column_are_keyed_by_position(folder, tmp_path):
    for name in "ab":
        write_parquet(tmp_path / "in" / f"{name}.parquet", {"body": TEXTS[:3], "number": [7, -1, 2**40]})
    arguments = (folder, tmp_path / "in", tmp_path / "out.parquet", "--no-ray")
    assert inferred(*arguments)["key"] == list(range(6))
    assert inferred(*arguments, "--id-column", "number")["key"] == [7, -1, 2**40] * 2


def test_the_trained_text_column_is_the_default(tmp_path):
    table = pa.table({"text": ["unknown"] * len(TEXTS), "body": TEXTS})
    model = train(table, tmp_path / "model", objective="spherical", column="body")
    written = inferred(tmp_path / "model", write_parquet(tmp_path / "in.parquet", table), tmp_path / "out", "--no-ray")
    assert written["count"] == [30] * len(TEXTS)
    assert np.array_equal(written["vector"], model.infer(table))


def test_empty_texts_and_null_ids_keep_their_rows(folder, tmp_path, caplog):
    source = write_parquet(tmp_path / "in.parquet", {"id": ["a", None, "a", "d"], "text": ["", "t0w0 x", None, "x"]})
    written = inferred(folder, source, tmp_path / "out.parquet", "--no-ray")
    assert (written["key"], written["count"]) == (["a", None, "a", "d"], [0, 1, 0, 0])
    assert np.any(written["vector"], axis=1).tolist() == [False, True, False, False]
    assert "3 of the texts had no known token" in caplog.text
    assert "1 of the rows had no id" in caplog.text


def test_no_rows_give_no_vectors(folder, model, tmp_path):
    source = write_parquet(tmp_path / "in.parquet", NEW[:0])
    assert inferred(folder, source, tmp_path / "out.parquet", "--no-ray") == {"key": [], "count": [], "vector": []}
    assert model.infer([]).shape == (0, 16)


@pytest.mark.parametrize(
    ("content", "output", "flags", "message"),
    [
        (NEW, "out.parquet", ["--id-column", "idd"], "no column 'idd'"),
        (NEW, "out.parquet", ["--epochs", "0"], "epochs must be at least 1"),
        (NEW, "in.parquet", [], "also an input"),
        (NEW, "in.parquet/out.parquet", [], "Cannot write"),
        ([[1, 2]], "out.parquet", [], "has integers, but the model has strings"),
        ([b"\xff"], "out.parquet", [], "UTF-8"),
    ],
)
def test_a_mistake_is_explained_and_leaves_no_output(folder, tmp_path, content, output, flags, message):
    source = write_parquet(tmp_path / "in.parquet", content)
    result = infer(folder, source, tmp_path / output, "--no-ray", *flags)
    assert result.exit_code == 2
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == [source]


def test_a_single_text_is_refused(model):
    with pytest.raises(raysgns.InputError, match="in a list"):
        model.infer("one text")


def test_a_free_query_finds_words_and_documents(folder, model):
    (vector,) = model.infer(["T2w0, and t2w1?"])
    for flags, table in (([], model.wv), (["--to", "documents"], model.dv)):
        printed = CliRunner().invoke(program, ["similar", str(folder), "--text", "T2w0, and t2w1?", *flags]).stdout
        assert printed.split()[::2] == [key for key, _ in table.most_similar(vector)]
