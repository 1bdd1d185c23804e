"""Models that releases have stored. Their files in models/ are never written again."""

import json
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pytest

import raysgns
from raysgns.vocab.index import hash_keys
from tests.support import counts, topic_precision, topic_table, train, update

MODELS = Path(__file__).parent / "models"
FORMAT_TWO = json.loads((MODELS / "format-2.json").read_text("utf-8"))


def vectors_of(table):
    return dict(zip(table.index_to_key, table.vectors.tolist(), strict=True))


def test_a_model_of_format_one_opens_whole():
    model = raysgns.load(MODELS / "format-1")
    for name, expected in json.loads((MODELS / "format-1.json").read_text()).items():
        assert vectors_of(model.table(name)) == expected
    assert counts(model) == {"a": 4, "b": 3, "c": 3}
    assert [report.kind for report in model.reports] == ["train", "remove"]
    assert model.infer(["a b"]).any()


def test_a_model_of_format_one_can_be_updated(tmp_path):
    folder = shutil.copytree(MODELS / "format-1", tmp_path / "m")
    model = update(folder, pa.table({"id": ["y", "new"], "text": ["a gone gone", "rare b"]}), replay=1)
    assert counts(model) == {"a": 5, "b": 4, "c": 3, "rare": 2}
    assert model.dv.index_to_key == ["x", "z", "new"]
    assert model.report.files_gone == ["memory:///days/1.parquet"]


def test_an_update_trains_the_rest_of_a_file_that_format_one_ended_in(tmp_path):
    """The run stopped after four of these rows."""
    folder = shutil.copytree(MODELS / "format-1-stopped", tmp_path / "m")
    (tmp_path / "day.txt").write_text("".join(f"all row{number}\n" for number in range(10)))
    assert counts(update(folder, tmp_path / "day.txt")) == {"all": 10} | {f"row{number}": 1 for number in range(10)}


@pytest.fixture
def topics_file():
    """What the stored checkpoints were training on."""
    files = fsspec.filesystem("memory")
    files.pipe("/days/topics.txt", "\n".join(topic_table(200)["text"].to_pylist()).encode())
    yield
    files.rm("/days/topics.txt")


@pytest.fixture
def resumed(tmp_path, topics_file):
    """A skip-gram checkpoint of format 1, finished in tmp_path / "m"."""
    return raysgns.resume(shutil.copytree(MODELS / "format-1-checkpoint", tmp_path / "m"))


def expected_true_pairs(model):
    """Among pairs drawn as training draws them, by plain dot products. It is near 1 if they are the scores."""
    chances = 1 / (1 + np.exp(-model.wv.vectors @ model.table("context").vectors.T))
    topics, shares = np.array([key[:2] for key in model.wv.index_to_key]), model.wv.counts / model.wv.counts.sum()
    together = (topics[:, None] == topics) * shares
    noise = model.wv.counts**0.75 / (model.wv.counts**0.75).sum()
    pairs = together / together.sum(axis=1, keepdims=True) + model.config.negative * noise
    return shares @ (pairs * chances).sum(axis=1)


def test_a_checkpoint_of_format_one_is_resumed_with_its_meaning(resumed):
    losses = [point.loss for point in resumed.report.curve]
    # Three rounds are in the checkpoint. The release that wrote it went on to 1.566 and 1.388. The format does not fix
    # the step, and today's comes down sooner, to about 1.45. So 1.566 is only a bound, and the end must agree.
    assert losses[:3] + losses[4:] == pytest.approx([2.698, 2.123, 1.800, 1.388], abs=0.005)
    assert losses[4] < losses[3] < 1.566
    assert topic_precision(resumed.wv) == 1.0
    assert expected_true_pairs(resumed) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("finish", [raysgns.resume, lambda model: raysgns.refresh(model, "memory:///days/topics.txt")])
def test_a_spherical_checkpoint_of_format_one_is_resumed(tmp_path, topics_file, finish):
    model = finish(shutil.copytree(MODELS / "format-1-spherical-checkpoint", tmp_path / "m"))
    losses = [point.loss for point in model.report.curve]
    # Three rounds are in the checkpoint. The release that wrote it went on to 1.039 and 1.013. The format does not fix
    # the step, and today's shows a higher loss until the rate has fallen, as a document moves once for seven tokens.
    assert losses[:3] + losses[4:] == pytest.approx([2.530, 1.232, 1.076, 1.013], abs=0.02)
    assert losses[4] < losses[3] < losses[2]
    assert model.dv.index_to_key == list(range(200))


def test_a_skip_gram_model_of_format_one_gains_no_offset_in_updates(resumed, tmp_path):
    shares = []
    for seed in range(1, 7):  # each figure has a noise of 0.03
        model = update(tmp_path / "m", topic_table(seed=seed))
        assert (model.config.score_offset, model.config.initial_norm) == (0, 0)
        shares.append(expected_true_pairs(model))
    assert np.mean(shares) == pytest.approx(1, abs=0.1)
    assert expected_true_pairs(train(topic_table(), epochs=5)) > 1.5  # a new model has one


def test_every_version_of_a_word_model_of_format_two_opens_whole():
    """CBOW with subwords, features and a phrase. Its third day was rolled back, and then "gone" was removed."""
    model = raysgns.load(MODELS / "format-2-words")
    assert (model.version, counts(model)) == (2, {"café": 8, "new_york": 7, "bar": 3})
    assert [report.kind for report in model.reports] == ["train", "update", "remove"]
    assert model.tokenize("new york bar") == ["new_york", "bar"]
    for key, vector in FORMAT_TWO["untrained"].items():
        assert model.wv[key].tolist() == pytest.approx(vector, rel=1e-5)
    for version, tables in FORMAT_TWO["words"].items():
        kept = raysgns.load(MODELS / "format-2-words", version=int(version))
        for name, expected in tables.items():
            assert vectors_of(kept.table(name)) == {key: pytest.approx(row, rel=1e-5) for key, row in expected.items()}


def test_a_word_model_of_format_two_can_be_updated(tmp_path):
    """It remembers its phrase, a pending count, the removed key, and the file that the rollback rejected."""
    folder = shutil.copytree(MODELS / "format-2-words", tmp_path / "m")
    (tmp_path / "rejected.txt").write_text("spam spam bar\n")
    (tmp_path / "day.txt").write_text("new york rare gone gone\n")
    model = update(folder, [tmp_path / "rejected.txt", tmp_path / "day.txt"])
    assert (model.version, counts(model)) == (4, {"café": 8, "new_york": 8, "bar": 3, "rare": 2})


def test_a_document_model_of_format_two_opens_whole_and_can_be_updated(tmp_path):
    """Its catalogue has two parts. What one update does not see expires, as "x" and "old" have."""
    model = raysgns.load(MODELS / "format-2-documents")
    assert {name: vectors_of(model.table(name)) for name in FORMAT_TWO["documents"]} == FORMAT_TWO["documents"]
    assert (counts(model), model.dv.index_to_key) == ({"a": 4, "b": 3, "c": 2}, ["y", "z"])
    folder = shutil.copytree(MODELS / "format-2-documents", tmp_path / "m")
    model = update(folder, pa.table({"id": ["z", "new"], "text": ["a b", "a old"]}))
    assert (counts(model), model.dv.index_to_key) == ({"a": 6, "b": 4, "old": 1}, ["z", "new"])


def test_a_checkpoint_of_format_two_is_resumed(tmp_path, topics_file):
    model = raysgns.resume(shutil.copytree(MODELS / "format-2-checkpoint", tmp_path / "m"))
    assert [point.loss for point in model.report.curve] == pytest.approx([2.062, 1.666, 1.589, 1.469, 1.414], abs=0.01)
    assert topic_precision(model.wv) == 1.0


def test_the_offset_is_fixed_for_a_models_life(tmp_path):
    train(topic_table(), tmp_path, negative=7)
    assert update(tmp_path, topic_table(seed=1), negative=2).config.score_offset == pytest.approx(np.log(7))
    with pytest.raises(raysgns.ConfigError, match="cannot change score_offset"):
        update(tmp_path, topic_table(seed=2), score_offset=0)


def test_key_hashes_never_change():
    """A stored model has held rows out by them, and its updates must hold out the same."""
    strings = pa.array(["king", "a key of many bytes"], pa.large_string())
    assert hash_keys(strings).tolist() == [918008259209657144, 18260414092540502285]
    assert hash_keys(pa.array([-7])).tolist() == [519180555181236417]
