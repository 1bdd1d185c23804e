"""The model2vec export, in model2vec's own engine. tests/test_services.py loads it in the whole library."""

import json

import model2vec_rs
import numpy as np
import pyarrow as pa
import pytest
import tokenizers

import raysgns
from raysgns.data.text.as_json import word_level
from raysgns.data.text.tokenize import Tokenizer
from tests.support import aisle_sessions, topic_table, train

TOPICS = topic_table(200)["text"].to_pylist()
PROSE = [f"{text}. L’École isn't ΟΔΌΣ, at 3.5." for text in TOPICS]
QUERIES = [
    "T0w0,\tt1w1 — and L'E\u0301COLE!",
    "οδός ΟΔΌΣ\u00a0isn’t t2w2\x1ft2w3 3.5 [unknown word] [UNK]",
    "t0w0 " * 600 + "t3w3 " * 600,
    "nothing known",
    "",
]


def served(model, folder, texts, **choices):
    model.export(folder, "model2vec", **choices)
    return model2vec_rs.StaticModel.from_pretrained(folder).encode(texts)


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-4), ("float16", 1e-3), ("int8", 1e-2)])
def test_its_vectors_are_those_of_infer(tmp_path, dtype, error):
    model = train(iter(PROSE), tokenizer="words")
    texts = QUERIES + PROSE[:5]
    np.testing.assert_allclose(served(model, tmp_path, texts, dtype=dtype), model.infer(texts), atol=error)


@pytest.mark.parametrize("extra", ["οδός l'école", "ΟΔΌΣ T0w0,"], ids=["lower-cased", "cased"])
def test_text_that_came_tokenised_is_spelt_as_the_keys_are(tmp_path, extra):
    model = train((f"{text} {extra}" for text in TOPICS), tokenizer="whitespace")
    texts = [*QUERIES, "T1W1 t2w2 L'E\u0301COLE"]
    np.testing.assert_allclose(served(model, tmp_path, texts), model.infer(texts), atol=1e-4)


def test_a_tokenizer_json_goes_with_it(tmp_path):
    pieces = ["[UNK]", "never", *(f"t{topic}" for topic in range(6)), "##w", *(f"##{digit}" for digit in range(10))]
    built = tokenizers.Tokenizer(tokenizers.models.WordPiece({piece: number for number, piece in enumerate(pieces)}))
    built.normalizer = tokenizers.normalizers.BertNormalizer()
    built.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    built.truncation = tokenizers.Truncation(max_length=4)
    built.save(str(tmp_path / "tokenizer.json"))
    model = train(iter(PROSE), tokenizer=str(tmp_path / "tokenizer.json"))
    assert "[UNK]" in model.wv
    texts = [*QUERIES, "never t1w1"]
    np.testing.assert_allclose(served(model, tmp_path / "out", texts), model.infer(texts), atol=1e-4)


def test_a_tokenizer_json_that_it_cannot_read_is_refused(tmp_path):
    built = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")]))
    built.save(str(tmp_path / "tokenizer.json"))
    model = train(iter(["abba", "baab"]), tokenizer=str(tmp_path / "tokenizer.json"))
    with pytest.raises(raysgns.ModelError, match="as it was published"):
        model.export(tmp_path / "out", "model2vec")


def test_a_limit_makes_the_rarer_words_unknown(tmp_path):
    model = train(iter(TOPICS))
    first, second, *_, last = model.wv
    vectors = served(model, tmp_path, [f"{first} {last} {second}"], limit=50)
    np.testing.assert_allclose(vectors, model.infer([f"{first} {second}"]), atol=1e-4)


_CHARACTERS = "aBéİiΣσяאב٣15½²'’‘\".,:;·_-׳ \n\u0301\u05b8\u200b\u200c\u200d\u00ad\ufe0f\u066b\u055a"


@pytest.mark.parametrize("boundaries", ["unicode", "letters"])
def test_its_tokenizer_cuts_words_where_ours_does(boundaries):
    texts = ["".join(row) for row in np.random.default_rng(0).choice(list(_CHARACTERS), (3_000, 9))]
    tokenizer = Tokenizer("words", boundaries)
    tokens, lengths = tokenizer.split(pa.array(texts, pa.large_string()))
    expected = np.split(np.array(tokens.to_pylist(), object), np.cumsum(lengths)[:-1])
    words = [*tokens.unique().to_pylist(), "no word"]
    content = json.dumps(word_level(tokenizer, words[:-1], words[-1], lowers=True, composes=True))
    served = model2vec_rs.StaticModel.from_arrays(content, np.zeros((len(words), 1), np.float32)).tokenizer
    ids, offsets = served.tokenize(texts, max_length=None)
    found = np.split(np.array(words, object)[ids], offsets[1:-1])
    assert [text for text, ours, its in zip(texts, expected, found, strict=True) if list(ours) != list(its)] == []


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (TOPICS, {"objective": "spherical"}, "spherical objective"),
        (TOPICS, {"max_n": 4}, "subwords"),
        (TOPICS, {"features": pa.table({"key": ["t0w0", "new"], "kind": ["a", "a"]})}, "features"),
        ([f"{text} new york" for text in TOPICS], {"phrases": 1}, "phrases"),
        ([["green tea", "milk"]], {}, "'green tea'"),
        (["今天天气很好，我们去公园散步。"] * 5, {"tokenizer": "words"}, "Chinese"),
        (aisle_sessions(50), {}, "model of items"),
    ],
)
def test_a_model_that_it_would_misrepresent_is_refused(tmp_path, rows, options, message):
    with pytest.raises(raysgns.ModelError, match=message):
        train(iter(rows), epochs=1, **options).export(tmp_path / "out", "model2vec")
    assert not list(tmp_path.iterdir())
