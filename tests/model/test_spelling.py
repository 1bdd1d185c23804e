"""A key that the model has is taken as it is, and any other is spelt as in training."""

import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import raysgns
from raysgns import InputError, UnknownKeyError
from raysgns.cli import program
from tests.support import train

RAW = ["The King isn't at the École, he is in New York.", "A queen left New York for the castle.", "Cats sat."] * 10
CLEAN = ["the king isn't at the école", "a queen left for the castle", "cats sat"] * 10
LISTS = [text.split() for text in CLEAN]
SPELLINGS = {"King": "king", unicodedata.normalize("NFD", "ÉCOLE"): "école"}


@pytest.mark.parametrize("subwords", [{}, {"max_n": 4}], ids=["plain", "subwords"])
@pytest.mark.parametrize("rows", [RAW, CLEAN, LISTS], ids=["words", "whitespace", "lists"])
def test_every_query_spells_its_keys(rows, subwords):
    model = train(iter(rows), **subwords)
    wv = model.wv
    for typed, key in SPELLINGS.items():
        assert (wv[typed] == wv[key]).all() and (wv[[typed]] == wv[[key]]).all()
        assert wv.most_similar(typed) == wv.most_similar(key)
        assert wv.most_similar([typed, "Queen"], ["Cats"]) == wv.most_similar([key, "queen"], ["cats"])
        assert [found for found, _ in wv.most_similar("sat", allow=[typed, "cats"], exclude=["CATS"])] == [key]
        assert (wv.get_mean_vector([typed]) == wv.get_mean_vector([key])).all()
        assert model.recommend([typed]) == model.recommend([key])
    if subwords:
        assert (wv["Kingly"] == wv["kingly"]).all()


def test_the_command_spells_too(tmp_path):
    train(iter(RAW), tmp_path, max_n=4)
    typed, plain = (CliRunner().invoke(program, ["similar", str(tmp_path), key]).stdout for key in ("King", "king"))
    assert typed == plain != ""


def test_punctuation_and_phrases_are_spelt_as_in_a_text():
    wv = train(iter(RAW), phrases=1, phrase_threshold=0.99, min_count=11).wv
    assert [wv.spell(key) for key in ("New York", "NEW_YORK", "“The”", "Isn’t")] == ["new_york"] * 2 + ["the", "isn't"]


def test_a_key_that_the_model_has_is_taken_as_it_is(tmp_path):
    train(iter(RAW), tmp_path)
    wv = raysgns.update(tmp_path, [["King", "C++"]], use_ray=False).wv
    assert [wv.spell(key) for key in ("King", "KING", "C++")] == ["King", "king", "C++"]


def test_a_model_with_capitals_folds_nothing():
    with pytest.raises(UnknownKeyError):
        train([["SKU-1", "sku-2"]]).wv["SKU-2"]
    described = train([["a", "b"]], features=pa.table({"key": ["a", "b", "A"], "kind": ["x", "y", "y"]})).wv
    assert described.spell("A") == "A"


def test_pairs_and_sequences_are_spelt(tmp_path):
    model = train(iter(RAW))
    (tmp_path / "pairs.txt").write_text("Isn’t king 3\nqueen king 9\ncats zebra 1\n")
    assert raysgns.evaluate(model, pairs=tmp_path / "pairs.txt")["pairs"][0]["covered"] == 2
    typed, plain = (raysgns.evaluate(model, sequences=[row]) for row in (["Cats", "SAT"], ["cats", "sat"]))
    assert typed == plain and typed["sequences"]["unknown_targets"] == 0


def test_infer_spells_tokens_and_refuses_what_it_cannot_split():
    model = train(iter(RAW), objective="spherical")
    expected = model.infer([["the", "king"]])
    assert expected.any() and (model.infer([["The", "KING"]]) == expected).all()
    with pytest.raises(InputError, match=r"tokens of one document.*give \[tokens\]"):
        model.infer(["the", "king"])
    with pytest.raises(InputError, match="whole texts.*need splitting"):  # noqa: RUF043
        model.infer([["The king is here."]])


@pytest.mark.parametrize(
    "raw", ["The king, at the castle.", "the king's castle", "cats drink green tea", "我们今天去北京大学"]
)
def test_a_model_of_lists_takes_only_text_that_is_tokenised(raw):
    model = train([*LISTS, ["green tea", "cats"]], objective="spherical")
    assert (model.infer(["The king at the zoo"]) == model.infer([["the", "king", "at", "the"]])).all()
    for call in (lambda: model.infer([raw]), lambda: model.tokenize(raw)):
        with pytest.raises(InputError, match="no tokenizer for raw text"):
            call()


@pytest.mark.parametrize("subwords", [{}, {"max_n": 4}], ids=["plain", "subwords"])
@pytest.mark.parametrize("rows", [RAW, LISTS], ids=["words", "lists"])
def test_a_whole_text_is_no_key(rows, subwords):
    model = train(iter(rows), **subwords)
    with pytest.raises(InputError, match=r"model\.tokenize"):
        model.wv.get_mean_vector("the king left")
    with pytest.raises(UnknownKeyError):
        model.wv.most_similar("the king left")
    assert np.any(model.wv.get_mean_vector(model.tokenize("the king left")))
