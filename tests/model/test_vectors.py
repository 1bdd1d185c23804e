import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from gensim.models import KeyedVectors as GensimVectors

import raysgns
from raysgns.cli import program
from raysgns.model.search import index as search_index
from raysgns.model.stored import StoredRows
from raysgns.model.vectors import KeyedVectors
from tests.support import topic_table, train, update

RANDOM = np.random.default_rng(0)
KEYS = [f"w{number}" for number in range(3_000)]
VECTORS = (RANDOM.normal(size=(len(KEYS), 13)) * RANDOM.uniform(0.1, 5, (len(KEYS), 1))).astype(np.float32)


def table_of(keys, vectors):
    """Stored in two parts and out of order, as a cluster leaves it."""
    rows = np.random.default_rng(1).permutation(len(keys))
    stored = np.asarray(vectors, np.float32)[np.argsort(rows)]
    array = pa.array(keys, pa.large_string() if isinstance(keys[0], str) else pa.int64())
    return KeyedVectors(array, np.arange(len(keys), 0, -1), StoredRows([stored[0::2], stored[1::2]], rows))


def assert_same(found, expected):
    assert [key for key, _ in found] == [key for key, _ in expected]
    assert [cosine for _, cosine in found] == pytest.approx([cosine for _, cosine in expected], abs=1e-5)


def brute_force(table, vector, topn, without=()):
    vectors = table.vectors.astype(np.float64)
    cosines = vectors @ vector / np.linalg.norm(vectors, axis=1) / np.linalg.norm(vector)
    ranked = sorted(zip(table.index_to_key, cosines, strict=True), key=lambda pair: -pair[1])
    return [pair for pair in ranked if pair[0] not in without][:topn]


def similar(*arguments):
    return CliRunner().invoke(program, ["similar", *map(str, arguments)])


def printed(*arguments):
    result = similar(*arguments)
    assert result.exit_code == 0, result.output
    return [(key, float(cosine)) for key, cosine in (line.split("\t") for line in result.stdout.splitlines())]


@pytest.fixture
def ours():
    return table_of(KEYS, VECTORS)


@pytest.fixture(scope="module")
def theirs():
    vectors = GensimVectors(VECTORS.shape[1])
    vectors.add_vectors(KEYS, VECTORS)
    return vectors


@pytest.fixture(scope="module")
def folder(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("spherical")
    train(corpus, folder, objective="spherical", id_column="id")
    return folder


@pytest.mark.parametrize(
    "question",
    [
        {"positive": "w5"},
        {"positive": ["w5", "w9"], "negative": ["w1"], "topn": 25},
        {"negative": "w1"},
        {"positive": [("w5", 0.3), "w7"], "negative": [("w2", -2.0)]},
        {"positive": VECTORS[3]},
        {"positive": [VECTORS[3], "w8"]},
        {"positive": VECTORS[3:6]},
        {"positive": "w2000", "restrict_vocab": 40},
        {"positive": "w2", "restrict_vocab": 4},
        {"positive": "w2", "topn": 100},
        {"positive": "w2", "topn": 0},
    ],
)
def test_most_similar_agrees_with_gensim(ours, theirs, question):
    assert_same(ours.most_similar(**question), theirs.most_similar(**question))


def test_the_other_calls_agree_with_gensim(ours, theirs):
    assert np.array_equal(ours["w7"], theirs["w7"])
    assert np.array_equal(ours[["w7", "w2"]], theirs[["w7", "w2"]])
    assert np.array_equal(ours.vectors, theirs.vectors)
    assert (len(ours), ours.index_to_key, ours.key_to_index) == (len(theirs), KEYS, theirs.key_to_index)
    assert np.allclose(ours.get_vector("w7", norm=True), theirs.get_vector("w7", norm=True))
    assert np.allclose(ours.most_similar("w1", topn=None), theirs.most_similar("w1", topn=None), atol=1e-6)
    assert ours.similarity("w1", "w2") == pytest.approx(theirs.similarity("w1", "w2"), abs=1e-6)
    for start in range(0, 50, 5):
        words = [*KEYS[start : start + 5], "unknown"]
        assert ours.doesnt_match(words) == theirs.doesnt_match(words)


@pytest.mark.parametrize(
    "options", [{}, {"weights": [1, -2, 3, 4]}, {"pre_normalize": False}, {"post_normalize": True}]
)
def test_mean_vector_agrees_with_gensim(ours, theirs, options):
    keys = ["w1", "w2", "unknown", VECTORS[9]]
    assert np.allclose(ours.get_mean_vector(keys, **options), theirs.get_mean_vector(keys, **options), atol=1e-6)


def test_many_queries_give_what_each_gives_alone(ours, monkeypatch):
    monkeypatch.setattr(search_index, "SCORES_AT_ONCE", 3 * len(KEYS))
    for queries in (["w1", ["w2", ("w3", -1)], VECTORS[4], "w1"], VECTORS[:7], []):
        for found, query in zip(ours.most_similar(queries=queries, topn=4), queries, strict=True):
            assert_same(found, ours.most_similar(query, topn=4))


def test_zero_vectors_have_cosine_zero_and_ties_keep_their_order():
    table = table_of(["a", "zero", "b", "c"], [[1, 0], [0, 0], [-1, 0], [0, 2]])
    assert table.most_similar("a") == [("zero", 0), ("c", 0), ("b", -1)]
    assert table.most_similar("zero") == [("a", 0), ("b", 0), ("c", 0)]
    assert table.similarity("a", "zero") == 0
    assert not table.get_mean_vector(["a", "b"], post_normalize=True).any()


@pytest.mark.parametrize("has_dictionary", [False, True])
def test_an_integer_is_a_key_and_never_a_row(ours, has_dictionary):
    table = table_of([7, -1, 2**53 + 1], [[1, 0], [1, 1], [0, 1]])
    if has_dictionary:
        assert table.key_to_index == {7: 0, -1: 1, 2**53 + 1: 2}
        assert ours.key_to_index["w0"] == 0
    assert table[-1].tolist() == table[np.int32(-1)].tolist() == [1, 1]
    assert [key for key, _ in table.most_similar(7)] == [-1, 2**53 + 1]
    assert [key for key, _ in table.most_similar(np.array([7, -1]))] == [2**53 + 1]
    for absent in (0, 2**53, 2**70, "7", 7.0, None):
        assert absent not in table
        with pytest.raises(KeyError):
            table[absent]
    assert "\ud800" not in ours
    with pytest.raises(KeyError, match="keys are strings"):
        ours[0]


@pytest.mark.parametrize(("typed", "meant"), [("kingdon", "kingdom"), ("PARIS", "Paris"), ("uqeen", "queen")])
def test_an_unknown_key_gets_near_spellings(typed, meant):
    keys = [*KEYS, "kingdom", "Paris", "queen"]
    with pytest.raises(
        raysgns.UnknownKeyError, match=f"'{typed}' is not in the model. Did you mean '{meant}'"
    ) as error:
        table_of(keys, np.ones((len(keys), 2))).most_similar(typed)
    assert str(pickle.loads(pickle.dumps(error.value))) == str(error.value)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({}, "At least one key"),
        ({"positive": np.ones(3)}, "has 3 numbers"),
        ({"positive": np.full(13, np.nan)}, "NaN"),
        ({"positive": [["w1", "w2"]]}, "use queries"),
        ({"positive": "w1", "queries": ["w2"]}, "not both"),
        ({"positive": "w1", "restrict_vocab": -1}, "at least 0"),
    ],
)
def test_a_bad_question_is_refused(ours, question, message):
    with pytest.raises(ValueError, match=message):
        ours.most_similar(**question)


def test_conversions_keep_keys_counts_and_vectors(ours):
    copy, table = ours.to_gensim(), ours.to_arrow()
    assert copy.index_to_key == table["key"].to_pylist() == KEYS
    assert copy.get_vecattr("w1", "count") == table["count"][1].as_py() == len(KEYS) - 1
    assert np.array_equal(copy.vectors, VECTORS)
    assert np.array_equal(table["vector"].to_pylist(), VECTORS)
    assert_same(copy.most_similar("w3"), ours.most_similar("w3"))
    assert table_of([1, 0], [[1, 0], [0, 1]]).to_gensim()["0"].tolist() == [0, 1]


def test_queries_after_an_update_use_the_new_vectors(tmp_path):
    before = train(topic_table(100), tmp_path).wv
    old = before.most_similar("t0w0")
    after = update(tmp_path, topic_table(100, seed=1)).wv
    assert after.most_similar("t0w0") != old
    for table in (before, after):
        assert_same(table.most_similar("t0w0"), brute_force(table, table["t0w0"], 10, ["t0w0"]))


def test_a_first_lookup_imports_nothing_heavy_and_builds_nothing(folder):
    script = (
        "import sys, raysgns; wv = raysgns.load(sys.argv[1]).wv; wv['t0w0'];"
        "print({'ray', 'numba', 'pandas', 'scipy', 'sklearn'} & set(sys.modules),"
        "{'vectors', 'places'} & {*vars(wv), *vars(wv.lookup)})"
    )
    assert subprocess.check_output([sys.executable, "-c", script, folder], text=True).strip() == "set() set()"


def test_similar_searches_within_and_across_tables(folder):
    model = raysgns.load(folder)
    wv, dv = model.wv, model.dv
    assert_same(printed(folder, "t0w0", "t1w0", "--negative", "t2w0"), wv.most_similar(["t0w0", "t1w0"], "t2w0"))
    assert_same(printed(folder, "t0w0", "--to", "documents", "--topn", 3), brute_force(dv, wv["t0w0"], 3))
    assert_same(printed(folder, "doc-3", "--from", "documents"), brute_force(dv, dv["doc-3"], 10, ["doc-3"]))
    assert_same(printed(folder, "doc-3", "--from", "documents", "--to", "words"), brute_force(wv, dv["doc-3"], 10))


def test_similar_takes_negative_integers(tmp_path):
    wv = train([[-1, 5, -20, 7]] * 5, tmp_path).wv
    expected = [(str(key), cosine) for key, cosine in wv.most_similar([-1, -20], [7])]
    assert_same(printed(tmp_path, -1, -20, "--negative", 7), expected)
    assert "keys are integers" in similar(tmp_path, "five").stderr
    assert "spherical" in similar(tmp_path, 5, "--to", "documents").stderr


def test_similar_lets_no_key_steer_the_terminal(tmp_path):
    train([["a", "\x1b]0;title\x07", "\x9b2J", "\u202eb\x08", "می\u200cرود"]] * 5, tmp_path)
    shown = {key for key, _ in printed(tmp_path, "a")}
    assert shown == {r"\x1b]0;title\x07", r"\x9b2J", r"\u202eb\x08", "می\u200cرود"}


def test_similar_keeps_each_key_on_one_line(tmp_path):
    train([["a", "b\nc", "d\te", "f\\n", "g\u2028"]] * 5, tmp_path)
    assert sorted(key for key, _ in printed(tmp_path, "a")) == [r"b\nc", r"d\te", r"f\\n", r"g\u2028"]


@pytest.mark.parametrize(
    ("arguments", "message"), [(["t0w0x"], "Did you mean 't0w0'"), (["t0w0", "--top", 3], "--top")]
)
def test_similar_explains_a_mistake(folder, arguments, message):
    result = similar(folder, *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
