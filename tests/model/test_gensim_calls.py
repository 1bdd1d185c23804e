import inspect

import numpy as np
import pytest
from gensim.models import Doc2Vec, FastText, Word2Vec
from gensim.models import KeyedVectors as GensimVectors
from gensim.models.fasttext import FastTextKeyedVectors

import raysgns
from tests.model.test_vectors import KEYS, VECTORS, assert_same, table_of

OURS = table_of(KEYS, VECTORS)
THEIRS = OURS.to_gensim()


def call(name, *arguments, **keywords):
    return pytest.param(name, arguments, keywords, id=name)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # gensim's cosmul calls its own init_sims
@pytest.mark.parametrize(
    ("name", "arguments", "keywords"),
    [
        call("n_similarity", ["w1", "w2", "unknown"], ("w3",)),
        call("n_similarity", ws1=np.array(["w1", "w2"]), ws2={"w3", "w4"}),
        call("n_similarity", ["unknown"], ["w1"]),
        call("n_similarity", VECTORS[:3], [VECTORS[5], "w1"]),
        call("distance", w1="w1", w2=np.str_("w2")),
        call("distances", "w1"),
        call("distances", "w1", ["w9", "w1", "w9"]),
        call("distances", word_or_vector=VECTORS[4].tolist(), other_words=None),
        call("distances", np.arange(13), ("w2",)),
        call("rank", key1="w1", key2="w2"),
        call("rank", "w1", "w1"),
        call("closer_than", key1="w1", key2="w7"),
        call("closer_than", "w1", "w1"),
        call("most_similar_to_given", key1="w1", keys_list=KEYS[50:90]),
        call("most_similar_to_given", "w1", np.array(KEYS[:9])),
        call("similar_by_word", word="w1", topn=np.uint8(3)),
        call("similar_by_key", "w1", 5, 100),
        call("similar_by_key", key="w1", topn=None, restrict_vocab=7),
        call("similar_by_vector", vector=VECTORS[3].astype(np.float64)),
        call("similar_by_vector", np.arange(13), 3),
        call("most_similar", "w1", None, 5, 100, 200),
        call("most_similar", "w150", clip_start=100, topn=4),
        call("most_similar", "w1", clip_start=100, clip_end=110, topn=None),
        call("most_similar", "w1", None, 5, 100, 200, 50, None),
        call("most_similar", "w1", clip_start=5_000),
        call("most_similar_cosmul", "w1"),
        call("most_similar_cosmul", "w1", "w2", 3),
        call("most_similar_cosmul", positive=["w1", "w2"], negative=["w3"]),
        call("most_similar_cosmul", [VECTORS[1] / 99, "w2"], VECTORS[3:5] / 99),
        call("most_similar_cosmul", ["w1", "w2"], topn=None),
        call("most_similar_cosmul", "w1", topn=0),
        call("get_index", "w7"),
        call("get_index", "unknown", 0),
        call("get_index", key="unknown", default=-1),
        call("has_index_for", "w0"),
        call("has_index_for", key="unknown"),
        call("get_normed_vectors"),
    ],
)
def test_a_query_agrees_with_gensim(name, arguments, keywords):
    found = getattr(OURS, name)(*arguments, **keywords)
    expected = getattr(THEIRS, name)(*arguments, **keywords)
    if isinstance(expected, np.ndarray):
        np.testing.assert_allclose(found, expected, atol=1e-6, strict=expected.dtype == np.float32)
    elif isinstance(expected, np.floating):
        assert found == pytest.approx(expected, abs=1e-6)
    elif isinstance(expected, list) and expected and isinstance(expected[0], tuple):
        assert [key for key, _ in found] == [key for key, _ in expected]
        assert dict(found) == pytest.approx(dict(expected), rel=1e-4)
    else:
        assert found == expected


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("n_similarity", (["w1"], []), ZeroDivisionError),
        ("distance", ("w1", "unknown"), KeyError),
        ("distances", ("w1", ["unknown"]), KeyError),
        ("distances", ([1.0, 2.0],), ValueError),
        ("rank", ("w1", "unknown"), KeyError),
        ("closer_than", ("unknown", "w1"), KeyError),
        ("get_index", ("unknown",), KeyError),
        ("most_similar_to_given", ("w1", []), ValueError),
        ("most_similar_to_given", ("w1", ["w2", "unknown"]), KeyError),
        ("most_similar_cosmul", (None, "w1"), ValueError),
        ("most_similar_cosmul", ("unknown",), KeyError),
    ],
)
def test_a_mistake_raises_what_gensim_raises(name, arguments, error):
    with pytest.raises(error):
        getattr(THEIRS, name)(*arguments)
    with pytest.raises(error) as raised:
        getattr(OURS, name)(*arguments)
    assert isinstance(raised.value, raysgns.RaysgnsError)


def test_a_key_is_at_no_distance_from_itself():
    assert {OURS.distance(key, key) for key in KEYS[:200]} == {0}


def test_cosmul_keeps_to_restrict_vocab():
    """gensim documents this, but ignores it."""
    among_all = OURS.most_similar_cosmul(["w1", "w2"], "w3", topn=len(KEYS))
    expected = [pair for pair in among_all if pair[0] in KEYS[:20]][:5]
    assert_same(OURS.most_similar_cosmul(["w1", "w2"], "w3", 5, restrict_vocab=20), expected)


def test_integers_are_keys_in_every_query():
    table = table_of([2, 0, 1, 9], [[1, 0], [1, 1], [0, 1], [0, 0]])
    assert (table.get_index(0), table.has_index_for(3), table.rank(2, 1), table.closer_than(2, 1)) == (1, False, 2, [0])
    assert table.most_similar_to_given(2, np.array([1, 0])) == table.most_similar_cosmul(2)[0][0] == 0
    assert table.distances(2, [1, 2, 9]).tolist() == [1, 0, 1]
    assert table.n_similarity([2, 1], [0]) == pytest.approx(1)
    assert table.get_normed_vectors()[3].tolist() == [0, 0]


@pytest.mark.parametrize("binary", [False, True])
def test_gensim_reads_the_saved_vectors_with_their_counts(tmp_path, binary):
    OURS.save_word2vec_format(tmp_path / "vectors", tmp_path / "counts", binary, prefix="*dt_")
    THEIRS.save_word2vec_format(str(tmp_path / "theirs"), str(tmp_path / "their-counts"), binary, prefix="*dt_")
    read = GensimVectors.load_word2vec_format(tmp_path / "vectors", tmp_path / "counts", binary)
    assert read.index_to_key == [f"*dt_{key}" for key in KEYS]
    assert np.array_equal(read.vectors, VECTORS)
    assert (tmp_path / "counts").read_bytes() == (tmp_path / "their-counts").read_bytes()


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (GensimVectors, raysgns.KeyedVectors),
        (FastTextKeyedVectors, raysgns.KeyedVectors),
        (Word2Vec, raysgns.Model),
        (FastText, raysgns.Model),
        (Doc2Vec, raysgns.Model),
    ],
)
def test_every_other_method_of_gensim_names_our_way(theirs, ours):
    absent = [name for name in dir(theirs) if not name.startswith("_") and not hasattr(ours, name)]
    assert "load" in absent
    for name in absent:
        with pytest.raises(AttributeError, match=rf"does not have gensim's {name}\. \w+"):
            getattr(ours, name)


def test_the_advice_is_no_part_of_a_table():
    with pytest.raises(AttributeError, match=r"wv\.to_gensim\(\)\.wmdistance"):
        OURS.wmdistance(["w1"], ["w2"])
    with pytest.raises(TypeError, match=r"raysgns\.update"):
        OURS["w1"] = VECTORS[0]
    assert "wmdistance" not in dir(OURS)
    assert {"rank", "counts"} < dict(inspect.getmembers(OURS)).keys()
