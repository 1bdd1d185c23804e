import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysgns import InputError
from raysgns.data.text.tokenize import tokenize


def split(texts, tokenizer):
    tokens = tokenize(pa.array(texts, pa.string()), tokenizer, pa.large_string(), "the test")
    values = iter(tokens.values.to_pylist())
    return [[next(values) for _ in range(length)] for length in tokens.lengths]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It's 3.5, R2_D2!", "it s 3 5 r2 d2"),
        ("Café — ÉCOLE, Straße", "café école straße"),
        ("Tiếng VIỆT", "tiếng việt"),
        ("Ещё ЙОД.", "ещё йод"),
        ("ΟΔΌΣ, οδός ΣΟΦΌΣ Σ ΩΣ", "οδός οδός σοφός σ ως"),
        ("İstanbul İZMİR ılık", "istanbul izmir ılık"),
        ("हिन्दी भाषा। क्\u200dष १२", "हिन्दी भाषा क्\u200dष १२"),
        ("தமிழ் மொழி, അവന്\u200d", "தமிழ் மொழி അവന്\u200d"),
        ("می\u200cخواهم، کتاب\u200c \u200cها", "می\u200cخواهم کتاب ها"),
        ("\u200fשָׁלוֹם, كَتَبَ؟", "שָׁלוֹם كَتَبَ"),
        ("한국어 문장.", "한국어 문장"),
        ("ሰላም፡ዓለም።", "ሰላም ዓለም"),
        ("co\u00adop a\u200bb", "coop a b"),
        ("a ❤\ufe0f b 👨\u200d👩\u200d👧 c≠d \u0301", "a b c d"),
    ],
)
def test_words_of_each_script(text, words, form):
    assert split([unicodedata.normalize(form, text)], "words") == [unicodedata.normalize("NFC", words).split()]


@given(st.text("aIiİJΣσΑά \u0301\u0307\u0323\u030c\u0345\u093cक.=\u0338\u200c"))
def test_words_are_the_same_in_both_normal_forms(text):
    composed, decomposed = split([unicodedata.normalize(form, text) for form in ("NFC", "NFD")], "words")
    assert composed == decomposed


@given(st.text(st.characters(max_codepoint=127)))
def test_words_of_a_row_do_not_depend_on_its_neighbours(text):
    assert split([text], "words")[0] == split([text, "é"], "words")[0]


@given(st.lists(st.none() | st.text("aB.é \t\r\n\x85\xa0\u2028\u3000")))
def test_whitespace_splits_as_python_does(texts):
    assert split(texts, "whitespace") == [(text or "").split() for text in texts]


def test_every_character_is_a_space_if_python_says_so():
    text = "".join(f"a{chr(code)}" for code in range(0x110000) if not 0xD800 <= code < 0xE000)
    assert split([text], "whitespace") == [text.split()]


@pytest.mark.parametrize("bad", [b"a\xff b", b"cut \xe2"])
def test_a_string_that_is_not_utf8_is_refused(bad):
    with pytest.raises(InputError, match=r"the test.*UTF-8"):
        tokenize(pa.array([bad]).view(pa.string()), "whitespace", pa.large_string(), "the test")


def test_lists_are_taken_as_they_are():
    tokens = tokenize(pa.array([["New York", "", None], None]), "words", pa.large_string(), "the test")
    assert (tokens.values.to_pylist(), tokens.lengths.tolist()) == (["New York", ""], [2, 0])
    assert (tokens.null_rows, tokens.null_tokens) == (1, 1)
