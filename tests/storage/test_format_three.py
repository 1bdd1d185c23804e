"""Models that were stored in format 3. Their files in models/ are never written again."""

import gzip
import json
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pytest

import raysgns
from raysgns.storage.manifest import FORMAT_VERSION
from tests.support import counts, update

MODELS = Path(__file__).parent / "models"
# What the models were trained on. The third day was rolled back, and then "gone" was removed.
DAYS = {
    "1.txt": "New York café\nnew york bar, gone\ncafé new york gone\nbar café don't\nnew york new york don't\n",
    "2.txt": "café rare bar\nnew york café\n" + "".join(f"once{number}\n" for number in range(20)),
    "3.txt": "spam spam bar\n",
}
# Each session walks four steps round a ring of twelve items.
ITEMS = [str(item) for item in range(12)]
EVENTS = "session,time,item\n" + "".join(
    f"{session},2024-03-01 {session // 4:02}:{session % 4}{step}:00,{(session + step) % 12}\n"
    for session in range(96)
    for step in range(4)
)
QUESTIONS = {
    "words": lambda model: {"pub": model.wv["pub"], "cafés": model.wv["cafés"], "text": model.infer(["New York bar"])},
    "documents": lambda model: {"documents": model.dv[["x", "y", "z"]]},
    "items": lambda model: {"best": [(int(key), score) for key, score in model.recommend(["3", "4"], topn=3)]},
}


def answers_of(model, name):
    tables = {table: model.table(table).vectors for table in ("words", "context")}
    return {question: np.array(answer).tolist() for question, answer in (tables | QUESTIONS[name](model)).items()}


def copy_of(name, tmp_path):
    return shutil.copytree(MODELS / f"format-3-{name}", tmp_path / "m")


def test_the_newest_stored_models_have_the_format_that_is_written():
    versions = {json.loads(path.read_text())["format_version"] for path in MODELS.glob("*/manifest.json")}
    assert versions == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_model_answers_as_it_did(name):
    expected = json.loads((MODELS / "format-3.json").read_text("utf-8"))[name]
    answers = answers_of(raysgns.load(MODELS / f"format-3-{name}"), name)
    assert answers.keys() == expected.keys()
    for question, answer in answers.items():
        np.testing.assert_allclose(answer, expected[question], atol=1e-4, err_msg=question)


def test_a_word_model_knows_its_rows_and_what_it_keeps_out(tmp_path):
    folder = copy_of("words", tmp_path)
    before = counts(raysgns.load(folder))
    assert before == {"new_york": 6, "café": 5, "bar": 3, "don't": 2}
    assert counts(raysgns.load(folder, version=1))["café"] == 3
    (tmp_path / "1.txt.gz").write_bytes(gzip.compress(DAYS["1.txt"].encode()))
    (tmp_path / "grown.txt").write_text(DAYS["2.txt"] + "New York rare gone gone\n", "utf-8")
    (tmp_path / "rejected.txt").write_text(DAYS["3.txt"])
    model = update(folder, [tmp_path / name for name in ("1.txt.gz", "grown.txt", "rejected.txt")])
    assert counts(model) == before | {"new_york": 7, "rare": 2}


def test_a_document_model_can_be_updated(tmp_path):
    (tmp_path / "day.csv").write_text("id,text\nnew,a b\n")
    model = update(copy_of("documents", tmp_path), tmp_path / "day.csv")
    assert (counts(model), model.dv.index_to_key) == ({"a": 4, "b": 4, "c": 3}, ["x", "y", "z", "new"])


def test_an_item_model_can_be_updated(tmp_path):
    (tmp_path / "day.csv").write_text("session,time,item\n100,2024-03-02 00:00:00,3\n100,2024-03-02 00:01:00,4\n")
    model = update(copy_of("items", tmp_path), tmp_path / "day.csv")
    assert counts(model) == dict.fromkeys(ITEMS, 32) | {"3": 33, "4": 33}
    assert model.recommend(["3", "4"], topn=1)[0][0] == "5"


def test_a_checkpoint_in_the_first_stage_of_next_item_is_resumed(tmp_path):
    files = fsspec.filesystem("memory")
    files.pipe("/days/events.csv", EVENTS.encode())
    try:
        model = raysgns.resume(copy_of("checkpoint", tmp_path))
    finally:
        files.rm("/days/events.csv")
    assert counts(model) == dict.fromkeys(ITEMS, 32)
    assert [model.recommend([item], topn=1)[0][0] for item in ITEMS] == [*ITEMS[1:], "0"]
