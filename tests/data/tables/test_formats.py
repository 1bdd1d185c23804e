"""Every caller has every format."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import raysgns
from raysgns.data.features import facts_of_files
from raysgns.data.key_lists import read_keys
from raysgns.data.source import Span
from raysgns.data.tables.formats import open_table, readers
from raysgns.data.tables.table import Part, Table
from raysgns.evaluation.words.analogy_file import Analogy, read_analogies
from raysgns.evaluation.words.pair_file import RatedPairs, read_pairs
from raysgns.files.file import File
from raysgns.files.location import Location
from raysgns.options.config import Config
from raysgns.options.reading import Reading
from tests.reading import rows_of
from tests.support import topic_table, train


class ArrowReader(Table):
    """A format that the package lacks."""

    extensions = (".feather",)

    def __init__(self, file, reading):
        super().__init__(file, reading)
        self.schema = self._batch().schema
        self.weight = file.size

    def select(self, projection):
        self.names = projection.names if projection else self.schema.names

    def cut(self, number, target, workers):
        return [Part(Span(number), self.weight)]

    def scan(self, spans):
        batch = self._batch().select(self.names)
        yield Span(spans[0].source, stop_row=len(batch)), batch

    def _batch(self):
        with self.file.open() as stream:
            return pa.ipc.open_stream(stream.read()).read_next_batch()


def write_arrow(table, path):
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table)


def write_json(records, path):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


WRITERS = {
    "parquet": pq.write_table,
    "jsonl": lambda table, path: write_json(table.to_pylist(), path),
    "csv": pyarrow.csv.write_csv,
    "tsv": lambda table, path: pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(delimiter="\t")),
    "feather": write_arrow,
}


@pytest.fixture(params=WRITERS)
def save(request, tmp_path, monkeypatch):
    monkeypatch.setitem(readers(), "feather", ArrowReader)

    def write(columns):
        path = tmp_path / f"table.{request.param}"
        WRITERS[request.param](pa.table(columns), path)
        return path

    return write


def file_at(path):
    return File.at(Location.of(path))


def test_input_features_and_keys(save):
    path = save({"id": ["a", "b"], "text": ["x y", "z"], "size": [3, None]})
    assert rows_of(path, id_column="id") == [("a", "x y"), ("b", "z")]
    facts = facts_of_files([file_at(path)], Config(), "items").drop_null().to_pylist()
    assert {tuple(fact.values()) for fact in facts} == {("a", "text", "x y"), ("b", "text", "z"), ("a", "size", "3")}
    assert read_keys(str(save({"item": [7, 5], "price": [1, 2.5]})), pa.int64(), Config()).to_pylist() == [7, 5]


def test_pairs_and_analogies(save):
    pairs = save({"word1": ["new york", "cat"], "word2": ["city", "dog"], "score": [10, 7.5]})
    assert read_pairs(Location.of(pairs), "utf-8") == RatedPairs([("new york", "city"), ("cat", "dog")], [10, 7.5])
    analogies = save({"a": ["man"], "b": ["king"], "c": ["woman"], "d": ["queen"]})
    assert read_analogies(Location.of(analogies), "utf-8") == [Analogy("", ["man", "king", "woman", "queen"])]


@pytest.fixture(scope="module")
def documents(corpus):
    return train(corpus, objective="spherical", id_column="id", epochs=1)


def test_labels_that_are_numbers(save, documents, corpus):
    table = topic_table()
    path = save({"id": table["id"], "label": table["label"].combine_chunks().dictionary_encode().indices})
    assert raysgns.evaluate(documents, labels=path) == raysgns.evaluate(documents, labels=corpus)


def test_json_fields_may_come_late_and_gain_fractions(tmp_path):
    records = [{"key": "k" * 100, "price": 1, "day": None}] * 10_000  # more than a block
    last = {"key": "z", "price": 2.5, "day": "2024-01-01", "tags": ["a"]}
    path = write_json([*records, last], tmp_path / "a.jsonl")
    rows = open_table(file_at(path), Reading()).read().to_pylist()
    assert rows == [records[0] | {"tags": None}] * len(records) + [last]


@pytest.mark.parametrize("index", [pd.Index([9, 7, 2], name="item"), pd.RangeIndex(9, 3, -2, name="item")])
def test_the_keys_of_a_data_frame_are_its_named_index(tmp_path, index):
    path = tmp_path / "a.parquet"
    frame = pd.DataFrame({"size": [1, 2, 3]}, index)
    frame.to_parquet(path, row_group_size=2)
    assert read_keys(str(path), pa.int64(), Config()).to_pylist() == list(index)
    assert list(open_table(file_at(path), Reading()).read().to_pydict().items()) == [
        ("item", list(index)),
        ("size", [1, 2, 3]),
    ]
    frame.rename_axis(None).to_parquet(path)
    assert open_table(file_at(path), Reading()).read().column_names == ["size"]
