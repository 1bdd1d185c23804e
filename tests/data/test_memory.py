import pickle
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from gensim.models.doc2vec import TaggedDocument

import raysgns
from raysgns.data.memory import read_memory
from raysgns.errors import InputError
from raysgns.options.config import Config
from tests.support import counts, fingerprint, topic_table, train, write_parquet

TABLE = topic_table(40)
TEXTS = TABLE["text"].to_pylist()
LISTS = [text.split() for text in TEXTS]

FRAMES = {
    "table": lambda: TABLE,
    "batch": lambda: TABLE.to_batches()[0],
    "reader": lambda: TABLE.to_reader(7),
    "dataset": lambda: ds.dataset(TABLE),
    "scanner": lambda: ds.dataset(TABLE).scanner(),
    "pandas": lambda: TABLE.to_pandas().assign(unconvertible=object()),
    "pandas with an index": lambda: TABLE.to_pandas().set_index("id"),
    "pandas categories": lambda: TABLE.to_pandas().astype("category"),
    "pandas lists": lambda: TABLE.to_pandas().assign(text=LISTS),
    "tagged documents": lambda: (TaggedDocument(words, [f"doc-{i}"]) for i, words in enumerate(LISTS)),
    "polars": lambda: pl.from_arrow(TABLE),
    "polars lists": lambda: pl.from_arrow(TABLE).with_columns(pl.col("text").str.split(" ")),
    "lazy polars": lambda: pl.from_arrow(TABLE).lazy().with_columns(unused=pl.col("id").cast(pl.Int64)),
}
ROWS = {
    "lists": lambda: LISTS,
    "tuples": lambda: map(tuple, LISTS),
    "iterators": lambda: map(iter, LISTS),
    "array": lambda: np.array(LISTS),
    "texts": lambda: iter(TEXTS),
    "pandas series": lambda: pd.Series(TEXTS, name="body"),
    "tagged documents": lambda: [TaggedDocument(words, []) for words in LISTS],
    "polars series": lambda: pl.Series(TEXTS),
    "arrow column": lambda: TABLE["text"],
}


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    return write_parquet(tmp_path_factory.mktemp("rows") / "a.parquet", TABLE)


@pytest.fixture(scope="module")
def documents(parquet):
    return fingerprint(train(parquet, objective="spherical", id_column="id"))


def values(data, **options):
    return [row for piece in read_memory(data, Config(**options)) for row in piece.chunk.texts.to_pylist()]


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_gives_the_model_that_parquet_gives(documents, kind):
    assert fingerprint(train(FRAMES[kind](), objective="spherical", id_column="id")) == documents


@pytest.mark.parametrize("kind", ROWS)
def test_plain_rows_give_the_same_counts(kind):
    assert counts(train(ROWS[kind](), num_workers=2)) == Counter(token for row in LISTS for token in row)


def test_a_ray_dataset(local_ray, parquet):
    import ray.data

    assert counts(train(ray.data.from_arrow([TABLE[:25], TABLE[25:]]))) == counts(train(parquet))
    assert values(ray.data.from_numpy(np.array([[1, 2], [3, 4]])), incremental=True) == [[1, 2], [3, 4]]


def test_a_ray_dataset_of_ragged_arrays_or_of_pandas_blocks(local_ray):
    import ray.data

    rows = [np.array([1, 2, 3]), np.array([2, 4])]
    batched = ray.data.range(2, override_num_blocks=1).map_batches(lambda batch: {"text": rows})
    for dataset in (batched, ray.data.from_pandas(pd.DataFrame({"text": rows}))):
        assert counts(train(dataset, epochs=1)) == {1: 1, 2: 2, 3: 1, 4: 1}

    @ray.remote(num_cpus=ray.cluster_resources()["CPU"])
    class Trial:
        def counts(self, dataset):
            options = {"min_count": 1, "sample": 0, "epochs": 1, "vector_size": 8, "threads": 1}
            return raysgns.train(dataset, **options).wv.counts.tolist()

    dataset = ray.data.from_pandas(pd.DataFrame({"text": ["a b", "b c"]}))
    trial = Trial.remote()
    try:
        assert ray.get(trial.counts.remote(dataset), timeout=120) == [2, 1, 1]
    finally:
        ray.kill(trial)


def test_a_hugging_face_dataset(parquet, documents):
    datasets = pytest.importorskip("datasets")
    backwards = datasets.Dataset(TABLE[::-1]).select(range(39, -1, -1))  # its table is not in its order
    for dataset in (backwards, backwards.with_format("numpy"), backwards.to_iterable_dataset()):
        assert fingerprint(train(dataset, objective="spherical", id_column="id")) == documents


@pytest.mark.parametrize(
    ("items", "kind"), [("aab", object), ("aab", "string"), ("aab", "category"), ([1, 1, 2], "Int64")]
)
def test_lists_that_pandas_has_grouped(items, kind):
    events = pd.DataFrame({"session": [1, 1, 2], "item": pd.Series(list(items), dtype=kind)})
    grouped = events.groupby("session")["item"].unique()
    assert values(grouped) == values(grouped.reset_index()) == [[items[0]], [items[2]]]


def test_a_tagged_documents_tag_is_its_id():
    assert train([TaggedDocument(["a", "b"], [7])], objective="spherical").dv.index_to_key == [7]
    with pytest.raises(InputError, match="Row 0 has 2 tags"):
        train([TaggedDocument(["a", "b"], [7, 8])], objective="spherical")


def test_missing_values_are_null_rows():
    assert values(pd.DataFrame({0: ["a", np.nan, None]}, dtype=object)) == ["a", None, None]
    assert values([[1], None, np.array([2], np.int32), []]) == [[1], None, [2], []]


def test_a_generator_may_reuse_its_list():
    def rows():
        row = [0]
        for row[0] in range(3):
            yield row

    assert values(rows()) == [[0], [1], [2]]


def test_a_piece_is_sent_without_the_rest_of_its_column():
    texts = pa.array([f"document number {number}" for number in range(5_000)])
    for column in (texts.cast(pa.string_view()), texts.dictionary_encode()):
        piece = next(read_memory(column, Config())).slice(0, 2)
        assert len(pickle.dumps(piece)) < 2_000


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"text": TEXTS}, "Cannot read a dict"),
        ({"a b"}, "Cannot read a set"),
        (7, "Cannot read a int"),
        ([{"text": "a b"}], "row 0 is a dict"),
        ([1, 2], "row 0 is a int"),
        ([["a"], "b c"], "row 1 mixes texts with lists"),
        (["b c", None, ["a"]], "row 2 mixes texts with lists"),
        (pd.DataFrame({"text": [["a"], "b c"]}), "column 'text': it mixes list and str"),
        ([["a", 1]], "all alike"),
        ([[2**64]], "64-bit"),
        ([[0.5]], "double"),
        (pd.DataFrame({"title": ["a"], "body": ["b"]}), "would do: 'title', 'body'"),
    ],
)
def test_what_would_be_misread_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        values(data)


def test_plain_rows_have_no_ids():
    with pytest.raises(InputError, match="no id_column"):
        values(LISTS, id_column="id")
