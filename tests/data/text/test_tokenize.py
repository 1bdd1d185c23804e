import sys
import unicodedata

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from icu4py.breakers import WordBreaker

from raysgns import ConfigError, InputError
from raysgns.data.text.tokenize import MOST_TOKEN_BYTES, Tokenizer, tokenize


def split(texts, name, boundaries="unicode"):
    tokens = tokenize(pa.array(texts, pa.string()), Tokenizer(name, boundaries), pa.large_string(), "the test")
    served, lengths = Tokenizer(name, boundaries).split(pa.array(texts, pa.large_string()), with_numba=False)
    assert (served, lengths.tolist()) == (tokens.values, tokens.lengths.tolist())
    values = iter(tokens.values.to_pylist())
    return [[next(values) for _ in range(length)] for length in tokens.lengths]


@pytest.mark.parametrize("boundaries", ["unicode", "letters"])
@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize(
    ("text", "words"),
    [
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
def test_words_of_each_script(text, words, form, boundaries):
    expected = unicodedata.normalize("NFC", words).split()
    assert split([unicodedata.normalize(form, text)], "words", boundaries) == [expected]
    assert Tokenizer("words", boundaries).split_one(unicodedata.normalize(form, text)) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don't pay 3.5, or 1,000.25!", "don't pay 3.5 or 1,000.25"),
        ("‘Isn’t it the dogs’ o'clock?’", "isn't it the dogs o'clock"),
        ("Сім'я, сім’я і сімʼя.", "сім'я сім'я і сімʼя"),
        ("La col·lecció.", "la col·lecció"),
        ("""ג'ירפה, ג׳ירפה, צה"ל, צה״ל וכו' """, """ג'ירפה ג׳ירפה צה"ל צה״ל וכו'"""),
        ("R2_D2 was _very_ well-known in the U.S.A.", "r2_d2 was very well known in the u.s.a"),
        ("5 m² and ½", "5 m ² and ½"),
    ],
)
def test_a_word_with_punctuation_inside_is_whole(text, words):
    assert split([text], "words") == [words.split()]


def test_boundaries_at_letters_cut_at_all_punctuation():
    assert split(["It's 3.5, R2_D2! 東京都に行く"], "words", "letters") == [
        ["it", "s", "3", "5", "r2", "d2", "東京都に行く"]
    ]


def by_icu(text):
    return [word for word in WordBreaker(text, "") if any(map(str.isalnum, word)) or "׳" in word]


@given(st.lists(st.text("abéя12٣אב׳״'\".,;:·-!  \u0301\u05b8कि²", max_size=12), max_size=4))
@settings(max_examples=300)
def test_words_end_where_icu_says(texts):
    texts = [unicodedata.normalize("NFC", text) for text in texts]
    assert split(texts, "words") == list(map(by_icu, texts))


UNSPACED = [
    "我们今天去北京大学参观，然后吃了3.5个包子。",
    "",
    "東京都に住んでいる学生は、コンピューターを買いました。",
    "a line between",
    "ภาษาไทยเป็นภาษาที่มีระดับเสียงของคำแน่นอน เช่นเดียวกับภาษาจีน",
    "ພາສາລາວເປັນພາສາທາງການ ភាសាខ្មែរគឺជាភាសាកំណើត မြန်မာဘာသာစကား",
    "he bought an iphone手机 in 𠮷野家",
]


def test_scripts_without_spaces_are_cut_by_icu():
    assert split(UNSPACED, "words") == list(map(by_icu, UNSPACED))
    assert split(UNSPACED, "words")[0][:3] == ["我们", "今天", "去"]


def test_a_long_row_gives_the_same_words_in_blocks(monkeypatch):
    texts = ["It's 3.5, isn't it? " * 9, "", "no", UNSPACED[0].replace("，", "。") * 3, "a.b" * 20]
    expected = split(texts, "words")
    monkeypatch.setattr("raysgns.data.text.words._BLOCK_CHARACTERS", 4)
    assert split(texts, "words") == expected


def test_without_icu_such_text_is_refused_but_a_quoted_name_is_not(monkeypatch):
    monkeypatch.setitem(sys.modules, "icu4py.breakers", None)
    for text in UNSPACED[::2]:
        with pytest.raises(ConfigError, match=r"pip install 'raysgns\[text\]'"):
            split([text], "words")
    assert split(["The capital of Japan. " * 10 + "It's 東京."], "words")[0][-2:] == ["it's", "東京"]


@pytest.mark.parametrize("as_row", [str, lambda token: ["a", token]], ids=["text", "list"])
def test_a_token_has_a_limit(as_row):
    def read(size):
        return tokenize(pa.array([as_row("x" * size)]), Tokenizer(), pa.large_string(), "the test")

    assert read(MOST_TOKEN_BYTES).values[-1].as_py() == "x" * MOST_TOKEN_BYTES
    with pytest.raises(InputError, match=r"^the test has a token of 1,048,577 bytes, which starts with 'x{20}'\."):
        read(MOST_TOKEN_BYTES + 1)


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
    tokens, _ = Tokenizer("whitespace").split(pa.array([text], pa.large_string()))
    assert tokens.to_pylist() == text.split()


@pytest.mark.parametrize("bad", [b"a\xff b", b"cut \xe2"])
def test_a_string_that_is_not_utf8_is_refused(bad):
    with pytest.raises(InputError, match=r"the test.*UTF-8"):
        tokenize(pa.array([bad]).view(pa.string()), Tokenizer(), pa.large_string(), "the test")


def test_lists_are_taken_as_they_are():
    tokens = tokenize(pa.array([["New York", "", None], None]), Tokenizer("words"), pa.large_string(), "the test")
    assert (tokens.values.to_pylist(), tokens.lengths.tolist()) == (["New York", ""], [2, 0])
    assert (tokens.null_rows, tokens.null_tokens) == (1, 1)
