import logging
import re
import sys
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import raysgns
from raysgns.cli import program
from raysgns.model.search import index
from raysgns.model.search.approximate import tuned_index
from raysgns.model.search.index import ExactIndex
from tests.support import run_cli, train

ITEMS = 6_000


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    """Integer keys on a ring. A session stays in one neighbourhood, and some items are far more popular."""
    random = np.random.default_rng(0)
    ring = np.arange(ITEMS).repeat(random.zipf(2, ITEMS).clip(max=30) * 8)
    sessions = ring[(ring + 20 * random.standard_cauchy(len(ring))).argsort()].reshape(-1, 8)
    folder = tmp_path_factory.mktemp("items")
    train((random.permutation(sessions) * 7 - 50).tolist(), folder, epochs=8)
    return folder


@pytest.fixture(scope="module")
def texts(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")
    train(corpus, folder, objective="spherical", id_column="id")
    return folder


def run(*arguments):
    return CliRunner().invoke(program, ["neighbours", *map(str, arguments)])


def written(folder, output, *flags):
    result = run(folder, output, *flags, *([] if "--ray" in flags else ["--no-ray"]))
    assert result.exit_code == 0, (result.output, result.exception)
    return pq.read_table(output)


def plain_best(queries, candidates, count):
    scores = (queries.astype(np.float64) @ candidates.astype(np.float64).T).astype(np.float32)
    places = np.argsort(-scores, axis=1, kind="stable")[:, :count]
    return places, np.take_along_axis(scores, places, axis=1)


def assert_ranks_as(table, expected):
    """Neighbours may swap only where their scores are within float32's rounding."""
    for row, pairs in zip(table.to_pylist(), expected, strict=True):
        count, scores = len(row["neighbours"]), dict(pairs)
        assert len(set(row["neighbours"]) - {row["key"]}) == count
        assert np.allclose(row["scores"], [score for _, score in pairs[:count]], atol=1e-5)
        assert np.allclose(row["scores"], [scores[key] for key in row["neighbours"]], atol=1e-5)


@pytest.mark.parametrize("count", [1, 7, 150, 1_001])
@pytest.mark.parametrize("kind", ["plain", "repeated", "rising", "nearly equal"])
def test_exact_search_is_a_stable_sort_of_the_true_scores(monkeypatch, kind, count):
    monkeypatch.setattr(index, "_TILE_KEYS", 100)
    random = np.random.default_rng(0)
    queries, candidates = (random.normal(size=(rows, 37)).astype(np.float32) for rows in (21, 1_001))
    queries[3] = candidates[500] = 0
    if kind == "repeated":
        candidates = candidates[random.integers(20, size=len(candidates))]
    elif kind == "rising":
        candidates = candidates[np.argsort(candidates @ queries[0])]
    elif kind == "nearly equal":
        candidates = candidates[0] + 1e-7 * candidates
    best = ExactIndex(candidates).search(queries, count)
    places, scores = plain_best(queries, candidates, count)
    assert np.array_equal(best.places, places)
    assert np.array_equal(best.scores, scores)


@pytest.mark.parametrize("share", [1, 0.5, 0.01])
@pytest.mark.parametrize("queries", [1, 40])
def test_a_search_keeps_to_the_rows_that_it_may_give(monkeypatch, share, queries):
    monkeypatch.setattr(index, "_TILE_KEYS", 10)
    random = np.random.default_rng(0)
    vectors, candidates = (random.normal(size=(rows, 5)).astype(np.float32) for rows in (queries, 1_001))
    among = np.flatnonzero(random.random(1_001) < share)
    left_out = [np.argsort(-candidates @ vector)[: 300 : 1 + row % 3] for row, vector in enumerate(vectors)]
    best = ExactIndex(candidates).search(vectors, 12, left_out, None if share == 1 else among)
    for vector, barred, places, scores in zip(vectors, left_out, *best, strict=True):
        expected = sorted(set(among) - set(barred), key=lambda place: -candidates[place] @ vector)[:12]
        assert places[np.isfinite(scores)].tolist() == expected


def test_the_memory_of_a_search_does_not_grow_with_the_table():
    peaks = []
    for keys in (20_000, 200_000):
        candidates = np.random.default_rng(0).normal(size=(keys, 4)).astype(np.float32)
        exact = ExactIndex(candidates)
        exact.search(candidates[:1], 1)  # the first search measures the rows' lengths
        tracemalloc.start()
        exact.search(candidates[:100], 10)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize("name", ["words", "documents"])
def test_cosines_rank_as_most_similar_does(texts, tmp_path, name):
    table, vectors = written(texts, tmp_path / "out.parquet", "--table", name), raysgns.load(texts).table(name)
    assert table.schema.types == [pa.string(), pa.list_(pa.string()), pa.list_(pa.float32())]
    assert table["key"].to_pylist() == vectors.index_to_key
    assert set(map(len, table["neighbours"].to_pylist())) == {10}
    assert_ranks_as(table, vectors.most_similar(queries=vectors.index_to_key, topn=15))


def test_the_models_score_ranks_as_recommend_does(items, tmp_path):
    table, model = written(items, tmp_path / "out.parquet", "--score", "model", "--topn", 4), raysgns.load(items)
    assert table.schema.types == [pa.int64(), pa.list_(pa.int64()), pa.list_(pa.float32())]
    assert table["key"].to_pylist() == model.wv.index_to_key
    assert set(map(len, table["neighbours"].to_pylist())) == {4}
    some = table.take(np.arange(0, ITEMS, 29))
    assert_ranks_as(some, model.recommend(histories=[[key] for key in some["key"].to_pylist()], topn=8))


def test_items_that_nobody_has_clicked_have_a_row_and_tie_in_the_tables_order(tmp_path):
    features = pa.table({"key": ["a", "b", "c", "new1", "new2", "new3"], "kind": ["x", "y", "y", "x", "x", "x"]})
    model = train([["a", "b", "a", "c", "b", "a"]] * 20, tmp_path / "model", features=features)
    table = written(tmp_path / "model", tmp_path / "out.parquet", "--score", "model")
    assert table["key"].to_pylist() == ["a", "b", "c", "new1", "new2", "new3"]
    assert [key for key in table["neighbours"][0].as_py() if "new" in key] == ["new1", "new2", "new3"]
    assert_ranks_as(table, [model.recommend([key]) for key in table["key"].to_pylist()])


@pytest.mark.parametrize("flags", [(), ("--approximate",)])
@pytest.mark.parametrize("keys", [["a"], ["a", "b", "c"]])
def test_a_small_model_gives_all_the_other_keys(tmp_path, keys, flags):
    train([keys * 5], tmp_path / "model")
    rows = written(tmp_path / "model", tmp_path / "out.parquet", *flags).to_pylist()
    assert {row["key"]: sorted(row["neighbours"]) for row in rows} == {key: sorted({*keys} - {key}) for key in keys}


@pytest.mark.parametrize("flags", [(), ("--score", "model", "--approximate")], ids=["exact", "approximate"])
def test_the_result_does_not_depend_on_where_it_ran(items, tmp_path, flags, local_ray):
    places = [("--threads", 1), ("--threads", 3), ("--ray",)]
    first, *others = (written(items, tmp_path / "out.parquet", *flags, *place) for place in places)
    assert all(first.equals(other) for other in others)


def some_histories(rows):
    """Neighbours on the ring, as in training."""
    random = np.random.default_rng(1)
    places = random.integers(ITEMS, size=(rows, 1)) + random.integers(30, size=(rows, 4))
    return [row[: 1 + number % 4] for number, row in enumerate((places % ITEMS * 7 - 50).tolist())]


@pytest.mark.parametrize("flags", [("--repeats",), ("--approximate",)])
def test_a_table_of_recommendations_does_not_depend_on_where_it_ran(items, tmp_path, flags, local_ray):
    pq.write_table(pa.table({"items": some_histories(600)}), source := tmp_path / "lists.parquet")
    tables = []
    for place in [("--no-ray", "--threads", 3), ("--ray",)]:
        arguments = ["recommend", items, "--histories", source, "-o", tmp_path / "out.parquet", *flags, *place]
        assert CliRunner().invoke(program, list(map(str, arguments))).exit_code == 0
        tables.append(pq.read_table(tmp_path / "out.parquet"))
    assert len(tables[0]) == 600 and tables[0].equals(tables[1])


def test_approximate_recommendations_reach_their_recall_and_keep_to_the_filters(items, caplog):
    model = raysgns.load(items)
    histories = some_histories(300)
    excluded = [[key for key, _ in best[:3]] for best in model.recommend(histories=histories)]
    with caplog.at_level(logging.INFO, "raysgns"):
        found = model.recommend(histories=histories, exclude=excluded, approximate=True)
    assert "Searching" in caplog.text
    exact = model.recommend(histories=histories, exclude=excluded)
    shared = sum(len(dict(best).keys() & dict(true).keys()) for best, true in zip(found, exact, strict=True))
    assert shared >= 0.95 * 10 * len(histories)
    for best, history, barred in zip(found, histories, excluded, strict=True):
        assert len(dict(best)) == 10 and not dict(best).keys() & {*history, *barred}
    far = list(range(20_950, 21_300, 7))
    assert model.recommend([-50], allow=far, approximate=True) == model.recommend([-50], allow=far)


@pytest.mark.parametrize("score", ["cosine", "model"])
def test_approximate_search_reaches_the_recall_that_it_reports(items, tmp_path, score):
    exact = written(items, tmp_path / "exact.parquet", "--score", score).to_pylist()
    told = run_cli("neighbours", items, tmp_path / "out.parquet", "--score", score, "--approximate", "--no-ray").stderr
    found = pq.read_table(tmp_path / "out.parquet").to_pylist()
    shared = 0
    for true, row in zip(exact, found, strict=True):
        true_pairs, pairs = (set(zip(one["neighbours"], one["scores"], strict=True)) for one in (true, row))
        assert len(pairs) == 10
        assert row["key"] not in row["neighbours"]
        assert row["scores"] == sorted(row["scores"], reverse=True)
        shared += len(true_pairs & pairs)
    recall = shared / (10 * ITEMS)
    assert 0.95 <= recall < 1
    assert float(re.search(r"recall at 10 is (\d\.\d+)", told)[1]) == pytest.approx(recall, abs=0.01)


def test_vectors_that_no_index_can_sort_are_searched_exactly(caplog):
    vectors = np.random.default_rng(0).normal(size=(1_200, 64)).astype(np.float32)
    with caplog.at_level(logging.INFO, "raysgns"):
        assert isinstance(tuned_index(vectors, 11, vectors.__getitem__, 1), ExactIndex)
    assert "cannot be sure" in caplog.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--approximate"], "raysgns[approximate]"),
        (["--table", "documents"], "no document vectors"),
        (["--table", "context", "--score", "model"], "--score cosine"),
        (["--topn", "0"], "--topn"),
        (["--threads", "0"], "threads must be"),
    ],
)
def test_a_mistake_leaves_the_old_file(items, tmp_path, monkeypatch, flags, message):
    monkeypatch.setitem(sys.modules, "faiss", None)
    (tmp_path / "out.parquet").write_text("old")
    result = run(items, tmp_path / "out.parquet", "--no-ray", *flags)
    assert result.exit_code == 2
    assert message in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
