"""A model's tokenizer, written as a Hugging Face tokenizer.json for other programs to run."""

import json
import re
from typing import Any

from raysgns.data.text.tokenize import MOST_TOKEN_BYTES, Tokenizer

Json = dict[str, Any]

# These say in a regular expression what words.py does with arrays. tests/model/test_model2vec.py holds them together.
_MARKS = "[\\p{M}\u200c\u200d]*"
_LETTER = "[\\p{L}\\p{Nl}\u055a-\u055c\u055e\u058a\u05f3]"
_HEBREW = "[\u05d0-\u05ea\u05ef-\u05f2\ufb1d\ufb1f-\ufb28\ufb2a-\ufb4f]"
_DIGIT = "[\\p{Nd}\u066b]"
_BETWEEN_LETTERS = "['.\u2024\ufe52\uff07\uff0e:\u00b7\u055f\u05f4\u2027\ufe13\ufe55\uff1a]"
_BETWEEN_DIGITS = "['.\u2024\ufe52\uff07\uff0e,;\u0589\u060c\u060d\u066c\u07f8\u2044\ufe50\ufe54\uff0c\uff1b]"
_CONNECTORS = f"(?:\\p{{Pc}}{_MARKS})+(?={_LETTER}|{_DIGIT})"
_STEPS = (
    f"{_HEBREW}{_MARKS}(?:'{_MARKS}|\"{_MARKS}(?={_HEBREW}))",
    f"{_LETTER}{_MARKS}(?:{_BETWEEN_LETTERS}{_MARKS}(?={_LETTER})|{_CONNECTORS})?",
    f"{_DIGIT}{_MARKS}(?:{_BETWEEN_DIGITS}{_MARKS}(?={_DIGIT})|{_CONNECTORS})?",
)
_WORD = {
    "unicode": f"(?:(?:{'|'.join(_STEPS)})+|\\p{{No}}{_MARKS})(?<!\u200c)",
    "letters": "[\\p{L}\\p{N}][\\p{L}\\p{M}\\p{N}\u200c\u200d]*(?<!\u200c)",
}
_INVISIBLE = {
    "unicode": "[^\\P{Cf}\u200b-\u200d]|[\u180b-\u180d\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]",
    "letters": "[^\\P{Cf}\u200b-\u200d]|[\ufe00-\ufe0f]",
}
_FINAL_SIGMA = {
    "unicode": r"\p{Cased}\p{Case_Ignorable}*\KΣ(?!\p{Case_Ignorable}*\p{Cased})",
    "letters": r"\p{L}\p{M}*\KΣ(?![\p{L}\p{M}])",
}
_PARTS = ("added_tokens", "normalizer", "pre_tokenizer", "model")
_COMPOSE = {"type": "NFC"}


def word_level(tokenizer: Tokenizer, words: list[str], unknown: str, lowers: bool, composes: bool) -> Json:
    """A word's id is its place, and `unknown` has the next. `lowers` and `composes` apply to `whitespace` alone."""
    boundaries = "unicode" if tokenizer.splits_at_spaces else tokenizer.word_boundaries
    # The library lowers letter by letter, so it does not know that a sigma has another form at the end of a word.
    has_sigma = any(map(re.compile("[σς]").search, words))
    lower = [_replacing(_FINAL_SIGMA[boundaries], "ς")] * has_sigma + [{"type": "Lowercase"}]
    splitter: Json
    if tokenizer.splits_at_spaces:
        steps = [_replacing("[\x1c-\x1f]", " "), *lower * lowers, *[_COMPOSE] * composes]  # spaces to Python alone
        splitter = {"type": "WhitespaceSplit"}
    else:
        steps = [_replacing(_INVISIBLE[boundaries], ""), _COMPOSE, *lower, _replacing("i\u0307", "i"), _COMPOSE]
        steps.append(_replacing("[’‘]", "'"))
        splitter = {"type": "Split", "pattern": {"Regex": _WORD[boundaries]}, "behavior": "Removed", "invert": True}
    vocabulary = {word: place for place, word in enumerate([*words, unknown])}
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": splitter,
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": unknown},
    }


def in_first_format(definition: bytes) -> Json | None:
    """A tokenizer.json as libraries before tokenizers 1.0 read it, or None if they lack a way to say it.

    What it says of padding, truncation and tokens such as [CLS] is meant for a transformer's input, and is left out.
    """
    content = json.loads(definition)
    model = content["model"]
    model.pop("dropout", None)
    if content.get("version", "1.0") != "1.0":
        if content.get("piece_normalizer") or model["type"] not in ("WordPiece", "WordLevel"):
            return None
        if model["type"] == "WordPiece" and model.get("max_input_chars_per_word") is None:
            model["max_input_chars_per_word"] = MOST_TOKEN_BYTES
    return {"version": "1.0"} | {name: content[name] for name in _PARTS if name in content}


def _replacing(pattern: str, content: str) -> Json:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}
