"""Inference with the objectives that train no documents."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import raysgns
from raysgns.cli import program
from raysgns.data import documents
from raysgns.model.inference.texts import vectors_of_texts
from tests.reference import text_vector
from tests.support import aisle_sessions, topic_table, train, write_parquet

NEW = topic_table(120, length=8, seed=5)
TEXTS = NEW["text"].to_pylist()
STORED = Path(__file__).parents[1] / "storage" / "models"


@pytest.fixture(scope="module", params=["sgns", "cbow"])
def folder(request, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    train(corpus, folder, objective=request.param, tokenizer="words", num_servers=2)
    return folder


@pytest.fixture
def model(folder):
    return raysgns.load(folder)


def run(*arguments):
    return CliRunner().invoke(program, list(map(str, arguments)))


def test_a_text_gets_a_weighted_mean_that_tells_its_topic(model):
    vectors = model.infer(TEXTS)
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors[:5], [text_vector(model.wv, text.split()) for text in TEXTS[:5]], atol=1e-4)
    labels = NEW["label"].to_numpy()
    assert (labels[(vectors @ vectors.T - 2 * np.eye(len(NEW))).argmax(axis=1)] == labels).mean() > 0.95


def test_a_vector_depends_on_its_known_words_alone(model):
    together = model.infer(TEXTS)
    assert np.array_equal([model.infer([text])[0] for text in TEXTS[:20]], together[:20])
    assert np.array_equal(model.infer([f"{text.upper()}, unknown!" for text in TEXTS]), together)
    assert np.array_equal(model.infer([text.upper().split() for text in TEXTS]), together)
    assert np.array_equal(model.infer(NEW), together)
    assert not model.infer(["unknown words", "", None]).any()
    assert model.infer([]).shape == (0, 16)


def test_many_texts_keep_their_order(model, monkeypatch):
    expected = model.infer(TEXTS)
    monkeypatch.setattr(documents, "CHUNK_BYTES", 300)
    assert np.array_equal(model.infer(TEXTS), expected)
    with pytest.raises(raysgns.InputError, match="not valid Unicode"):
        model.infer([*TEXTS, "half a pair \ud800"])


def test_the_command_gives_the_same_vectors(folder, model, tmp_path):
    source = write_parquet(tmp_path / "in.parquet", [*TEXTS, "t0w0 unknown", None], row_group_size=50)
    assert run("infer", folder, source, "-o", tmp_path / "out.parquet", "--no-ray", "--threads", 2).exit_code == 0
    written = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert written["count"] == [8] * len(TEXTS) + [1, 0]
    assert np.array_equal(written["vector"], model.infer(pq.read_table(source)))
    assert "need no training" in run("infer", folder, source, "-o", tmp_path / "no.parquet", "--epochs", 3).stderr


def test_an_inferrer_can_travel_to_another_process(model):
    expected = model.infer(TEXTS)
    copy = pickle.loads(pickle.dumps(model.pinned().inferrer))
    assert np.array_equal(vectors_of_texts(copy, TEXTS, model.config), expected)


def test_the_command_takes_the_rows_of_an_item_model_for_histories(tmp_path):
    model = train(aisle_sessions(200), tmp_path / "model")
    rows = [[100, 101], [999], [305]]
    source = write_parquet(tmp_path / "in.parquet", rows)
    for flags, expected in (([], model.infer(histories=rows)), (["--texts"], model.infer(texts=rows))):
        assert run("infer", tmp_path / "model", source, "-o", tmp_path / "out", "--no-ray", *flags).exit_code == 0
        written = pq.read_table(tmp_path / "out").to_pydict()
        assert written["count"] == [2, 0, 1]
        np.testing.assert_allclose(written["vector"], expected, atol=1e-6)


def test_a_free_query_finds_words(folder, model):
    printed = run("similar", folder, "--text", "T3w0, or t3w1?").stdout.split()[::2]
    assert printed == [key for key, _ in model.wv.most_similar(model.infer(["t3w0 t3w1"])[0])]
    assert all(key.startswith("t3") for key in printed)
    for flags, message in (
        (["--text", "unknown words"], "No word of 'unknown words'"),
        (["--text", "t3w0", "--to", "documents"], "spherical"),
        ([], "Give a KEY"),
    ):
        result = run("similar", folder, *flags)
        assert result.exit_code == 2 and message in result.stderr


def test_tokenizer_phrases_and_subwords_need_no_numba(tmp_path):
    texts = [f"{text} New York." for text in TEXTS]
    model = train(iter(texts), tmp_path, tokenizer="words", phrases=1, max_n=4)
    script = (
        "import raysgns, sys; print(*raysgns.load(sys.argv[1]).infer(['In New York, t0w999'])[0]);"
        "assert not {'numba', 'ray'} & set(sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path]).split()
    np.testing.assert_allclose(np.array(printed, float), text_vector(model.wv, ["new_york", "t0w999"]), atol=1e-4)


def test_a_model_of_an_earlier_format_has_text_vectors():
    model = raysgns.load(STORED / "format-2-words")
    np.testing.assert_allclose(model.infer(["new york bar"])[0], text_vector(model.wv, ["new_york", "bar"]), atol=1e-4)
    first = raysgns.load(STORED / "format-1-checkpoint")
    np.testing.assert_allclose(first.infer(TEXTS[:1])[0], text_vector(first.wv, TEXTS[0].split()), atol=1e-4)


@pytest.mark.parametrize(("rows", "size"), [([["a", "a"]], 16), ([["a", "b"]], 1)])
def test_the_smallest_models_give_a_direction_too(rows, size):
    assert np.linalg.norm(train(rows, vector_size=size).infer(texts=[["a"]])) == pytest.approx(1)
