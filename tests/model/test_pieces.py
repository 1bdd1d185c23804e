"""Queries, scores and fastText's format, for keys that are made of pieces."""

import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from gensim.models.fasttext import FastTextKeyedVectors, ft_ngram_hashes, load_facebook_vectors
from scipy.stats import spearmanr

import raysgns
from raysgns.cli import program
from raysgns.model import composed
from raysgns.model.formats import export, fasttext
from raysgns.sklearn import TextVectorizer
from raysgns.storage.snapshot import part_name
from tests.reference import text_vector
from tests.support import topic_table, train

STEMS = ["größ", "слов", "日本語", "🙂🙃", "house", "x"]
TEXTS = [
    " ".join(STEMS[int(word[1])] + word[2:] for word in text.split()) for text in topic_table(200)["text"].to_pylist()
]
UNKNOWN = ["größw99", "словами", "日本語w", "🙂🙃🙂", "houses"]
SUBWORDS = {"min_n": 2, "max_n": 4, "bucket": 50_000}
FEATURES = pa.table({"key": ["größw0", "xw1", "houses"], "kind": [["a", "b"], ["a"], ["b"]]})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("subwords")
    train(iter(TEXTS), folder, num_workers=2, num_servers=2, **SUBWORDS)
    return folder


@pytest.fixture
def model(folder):
    return raysgns.load(folder)


@pytest.fixture(autouse=True)
def small_passes(monkeypatch):
    monkeypatch.setattr(composed, "_KEYS_A_PASS", 70)
    monkeypatch.setattr(fasttext, "_FLOATS_A_PIECE", 16 * 130)


def plain_vector(model, word):
    """From the stored files, with gensim's n-grams."""

    def rows(listing, table):
        parts = [model.pinned().snapshot.array(part_name(table, part)) for part in range(2)]
        listed = model.pinned().snapshot.listing(listing, ["key", "row"]).to_pylist()
        return {line["key"]: parts[line["row"] % 2][line["row"] // 2] for line in listed}

    words, pieces = rows("keys.parquet", "words"), rows("pieces.parquet", "pieces")
    bag = [pieces.get(piece, np.zeros(16)) for piece in ft_ngram_hashes(word, *SUBWORDS.values())]
    return words[word] + np.sum(bag, axis=0) / (len(bag) + 1) if word in words else np.mean(bag, axis=0)


def test_known_and_unknown_words_are_composed(model):
    wv, words = model.wv, ["größw0", *UNKNOWN, "xw3"]
    one_by_one = np.array([wv[word] for word in words])
    np.testing.assert_allclose(one_by_one, [plain_vector(model, word) for word in words], atol=1e-6)
    np.testing.assert_array_equal(wv[words], one_by_one)
    np.testing.assert_array_equal(wv.vectors[wv.key_to_index["xw3"]], one_by_one[-1])
    assert [word in wv for word in words] == [True, *[False] * 5, True]
    np.testing.assert_array_equal(model.table("sum").vectors, wv.vectors + model.table("context").vectors)
    np.testing.assert_array_equal(model.table("sum")["houses"], wv["houses"])


def test_queries_take_unknown_words(model, folder):
    wv = model.wv
    neighbours = wv.most_similar("словами")
    assert all(key.startswith("слов") for key, _ in neighbours)
    assert wv.similarity("словами", neighbours[0][0]) == pytest.approx(neighbours[0][1], abs=1e-6)
    assert "словw0" not in dict(wv.most_similar(["словами", "словw0"], topn=30))
    assert wv.doesnt_match(["словами", "словw0", "houses", "QQQ"]) == "houses"
    printed = CliRunner().invoke(program, ["similar", str(folder), "словами"]).stdout
    assert printed.split()[::2] == [key for key, _ in neighbours]


@pytest.mark.parametrize("key", ["QQQ", "", 7, "\ud800"])
def test_a_key_with_no_trained_piece_is_unknown(model, key):
    for ask in (model.wv.get_vector, model.wv.most_similar, lambda key: model.wv[["houses", key]]):
        with pytest.raises(raysgns.UnknownKeyError, match="is not in the model"):
            ask(key)


def test_queries_need_no_numba(folder):
    script = "import raysgns, sys; raysgns.load(sys.argv[1]).wv.most_similar('houses'); print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, folder], text=True) == "False\n"


def test_pairs_and_analogies_take_unknown_words(model, tmp_path):
    wv, pairs = model.wv, [(word, other) for word in UNKNOWN for other in ("größw0", "словw1", "housew")]
    lines = [f"{a.upper().replace('SS', 'ß')} {b} {rating}\n" for rating, (a, b) in enumerate([*pairs, ("QQQ", "xw0")])]
    (tmp_path / "pairs.txt").write_text("".join(lines))
    best, second = (key for key, _ in wv.most_similar(["словами", "housew0"], ["houses"], topn=2))
    (tmp_path / "analogies.txt").write_text("".join(f"houses housew0 словами {d}\n" for d in (best, second, "словом")))
    scores = raysgns.evaluate(model, pairs=tmp_path / "pairs.txt", analogies=tmp_path / "analogies.txt")
    (rated,), (asked,) = scores["pairs"], scores["analogies"]
    assert (rated["covered"], rated["total"]) == (15, 16)
    assert rated["spearman"] == pytest.approx(spearmanr([wv.similarity(*pair) for pair in pairs], range(15)).statistic)
    assert (asked["covered"], asked["total"], asked["3cosadd"]) == (2, 3, 0.5)


def test_the_transformer_takes_unknown_words():
    vectorizer = TextVectorizer(vector_size=8, max_n=4, epochs=1, threads=1, options={"use_ray": False}).fit(TEXTS)
    expected = text_vector(vectorizer.model_.wv, ["houses", "xw0"])
    np.testing.assert_allclose(vectorizer.transform(["houses QQQ xw0"])[0], expected, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"features": FEATURES}])
def test_a_copy_for_gensim_answers_unknown_words_even_after_it_is_saved(tmp_path, options):
    wv = train(iter(TEXTS), epochs=1, **SUBWORDS, **options).wv
    words = wv.index_to_key + UNKNOWN[:-1]
    copy = wv.to_gensim()
    copy.save(str(tmp_path / "copy"))
    for vectors in (copy, FastTextKeyedVectors.load(str(tmp_path / "copy"))):
        assert isinstance(vectors, FastTextKeyedVectors)
        np.testing.assert_allclose(vectors[words], wv[words], atol=1e-5)
        assert vectors.get_vecattr("xw0", "count") == wv.counts[wv.key_to_index["xw0"]]


def in_gensim(path, words):
    return load_facebook_vectors(str(path))[words]


def in_fasttext(path, words):
    if not shutil.which("fasttext"):
        pytest.skip("The fasttext program is not installed.")
    printed = subprocess.check_output(["fasttext", "print-word-vectors", path], input="\n".join(words).encode())
    return np.array([line.split()[1:] for line in printed.splitlines()], float)


@pytest.mark.parametrize("read", [in_gensim, in_fasttext])
@pytest.mark.parametrize(
    ("options", "unknown"),
    [
        (SUBWORDS, UNKNOWN),
        (SUBWORDS | {"objective": "cbow", "min_n": 1, "bucket": 300, "features": FEATURES}, UNKNOWN[:-1]),
        ({"features": FEATURES}, []),
        ({}, []),
    ],
)
def test_other_programs_find_our_vectors_in_a_fasttext_file(tmp_path, read, options, unknown):
    model = train(iter(TEXTS), epochs=1, **options)
    model.export(tmp_path / "model.bin", "fasttext")
    words = model.wv.index_to_key + unknown
    np.testing.assert_allclose(read(tmp_path / "model.bin", words), model.wv[words], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("read", [in_gensim, in_fasttext])
def test_a_fasttext_file_has_no_more_buckets_than_it_needs(tmp_path, monkeypatch, read):
    monkeypatch.setattr(fasttext, "_FEWEST_BUCKETS", 1)
    model = train(iter(TEXTS), max_n=5)
    wv = model.wv
    model.export(tmp_path / "model.bin", "fasttext")
    assert (tmp_path / "model.bin").stat().st_size < 1.1 * 4 * 16 * (2 * len(wv) + len(wv.pieces.ids))
    np.testing.assert_allclose(read(tmp_path / "model.bin", wv.index_to_key), wv.vectors, rtol=1e-4, atol=1e-5)
    for word, vector in zip(UNKNOWN, read(tmp_path / "model.bin", UNKNOWN), strict=True):
        assert wv.most_similar(vector)[0][0].startswith(word[:2])

    model.export(tmp_path / "model.bin", "fasttext", limit=7)
    assert load_facebook_vectors(str(tmp_path / "model.bin")).index_to_key == wv.index_to_key[:7]
    np.testing.assert_allclose(read(tmp_path / "model.bin", wv.index_to_key[:7]), wv.vectors[:7], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-6), ("float16", 1e-3), ("int8", 1e-2)])
def test_a_parquet_file_with_subwords_answers_unknown_words(model, tmp_path, monkeypatch, dtype, error):
    monkeypatch.setattr(export, "_FLOATS_A_PIECE", 16 * 50)
    path = tmp_path / "words.parquet"
    model.export(path, dtype=dtype, subwords=True)
    loaded = raysgns.load_word2vec_format(path)
    assert pq.read_table(path)["key"].to_pylist() == loaded.index_to_key == model.wv.index_to_key
    for word in [*UNKNOWN, "HOUSES", "xw0"]:
        assert np.linalg.norm(loaded[word] - model.wv[word]) < error * np.linalg.norm(model.wv[word])

    model.export(tmp_path / "first.parquet", dtype=dtype, subwords=True, limit=60)
    first = raysgns.load_word2vec_format(tmp_path / "first.parquet")
    ngrams = {piece for word in first for piece in ft_ngram_hashes(word, *SUBWORDS.values())}
    assert (
        first.pieces.ids.tolist() == raysgns.load_word2vec_format(path, limit=60).pieces.ids.tolist() == sorted(ngrams)
    )
    last = model.wv.index_to_key[-1]
    assert last not in first and first.most_similar(last)[0][0][0] == last[0]


def test_a_fasttext_file_keeps_words_that_were_never_seen(tmp_path):
    (tmp_path / "start.txt").write_text("unseen" + " 0.5" * 16 + "\n")
    model = train(iter(TEXTS), tmp_path / "model", epochs=1, initial_vectors=tmp_path / "start.txt", **SUBWORDS)
    arguments = ["export", str(tmp_path / "model"), str(tmp_path / "sum.bin"), "--format", "fasttext", "--table", "sum"]
    assert CliRunner().invoke(program, arguments).exit_code == 0
    words = ["unseen", "xw0", "houses"]
    np.testing.assert_allclose(in_gensim(tmp_path / "sum.bin", words), model.table("sum")[words], atol=1e-6)
