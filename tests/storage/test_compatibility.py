"""Models that earlier releases stored. Their files in models/ are never written again."""

import json
import shutil
from pathlib import Path

import fsspec
import pyarrow as pa
import pytest

import raysgns
from raysgns.vocab.index import hash_keys
from tests.support import counts, topic_precision, topic_table, update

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


def test_a_checkpoint_of_format_one_is_resumed_as_its_release_would(tmp_path):
    folder = shutil.copytree(MODELS / "format-1-checkpoint", tmp_path / "m")
    files = fsspec.filesystem("memory")
    files.pipe("/days/topics.txt", "\n".join(topic_table(200)["text"].to_pylist()).encode())
    try:
        model = raysgns.resume(folder)
    finally:
        files.rm("/days/topics.txt")
    # Three rounds are in the checkpoint. The last two losses are what the release that wrote it went on to reach.
    assert [point.loss for point in model.report.curve] == pytest.approx([2.698, 2.123, 1.800, 1.566, 1.388], abs=0.005)
    assert topic_precision(model.wv) == 1.0


def test_key_hashes_never_change():
    """A stored model has held rows out by them, and its updates must hold out the same."""
    strings = pa.array(["king", "a key of many bytes"], pa.large_string())
    assert hash_keys(strings).tolist() == [918008259209657144, 18260414092540502285]
    assert hash_keys(pa.array([-7])).tolist() == [519180555181236417]
