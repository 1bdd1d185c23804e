"""Models that earlier releases stored. Their files in models/ are never written again."""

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


def test_a_model_of_format_one_opens_whole():
    model = raysgns.load(MODELS / "format-1")
    for name, expected in json.loads((MODELS / "format-1.json").read_text()).items():
        table = model.table(name)
        assert dict(zip(table.index_to_key, table.vectors.tolist(), strict=True)) == expected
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
def resumed(tmp_path):
    """A skip-gram checkpoint of format 1, finished in tmp_path / "m"."""
    folder = shutil.copytree(MODELS / "format-1-checkpoint", tmp_path / "m")
    files = fsspec.filesystem("memory")
    files.pipe("/days/topics.txt", "\n".join(topic_table(200)["text"].to_pylist()).encode())
    yield raysgns.resume(folder)
    files.rm("/days/topics.txt")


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
    # Three rounds are in the checkpoint. The release that wrote it went on to 1.566 and 1.388, and learnt more slowly.
    assert losses[:3] + losses[4:] == pytest.approx([2.698, 2.123, 1.800, 1.388], abs=0.01)
    assert losses[4] < losses[3] < 1.566
    assert topic_precision(resumed.wv) == 1.0
    assert expected_true_pairs(resumed) == pytest.approx(1, abs=0.1)


def test_a_skip_gram_model_of_format_one_gains_no_offset_in_updates(resumed, tmp_path):
    for seed in (1, 2):
        model = update(tmp_path / "m", topic_table(seed=seed))
        assert (model.config.score_offset, model.config.initial_norm) == (0, 0)
        assert expected_true_pairs(model) == pytest.approx(1, abs=0.1)
    assert expected_true_pairs(train(topic_table(), epochs=5)) > 1.5  # a new model has one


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
