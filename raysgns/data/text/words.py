"""The tokenizer `words`: lower-cased words, cut at Unicode's word boundaries (UAX #29).

The rules for scripts that put spaces between words are few, and are applied to whole arrays of characters: they need no
extra, and are several times as fast as asking ICU word by word. tests/data/text/ holds them to ICU's results. The
other scripts need dictionaries, so they go through ICU itself.
"""

import functools
import logging
import re
import sys
import unicodedata
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.columns import STRING
from raysgns.errors import ConfigError

log = logging.getLogger("raysgns")

INSTALL_EXTRA = "on every machine that reads the text: pip install 'raysgns[text]'"

# The scripts with no space between words: Thai, Lao, Myanmar, Khmer and their neighbours; Han, kana and theirs.
UNSPACED_ALPHABETS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\ua9e0-\ua9ff\uaa60-\uaadf"
IDEOGRAPHS = (
    "\u3005-\u3007\u3021-\u3029\u3031-\u303c\u3041-\u30ff\u31f0-\u31ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    "\uff66-\uff9f\U00016fe0-\U0001b2ff\U00020000-\U000323af"
)
# Longer than all but a few words of those scripts.
CLAUSE = f"[{IDEOGRAPHS}]{{7}}|[{UNSPACED_ALPHABETS}]{{15}}"
# Up to this share of a text's letters, they are quotations and names, and no reason to ask for the extra.
_STRAY_SHARE = 0.02
_BLOCK_CHARACTERS = 1 << 19
_SURE_END = re.compile(r"[\s。]")
_SPACE = np.uint8(ord(" "))

# The kinds of characters. Those from _NUMERAL on are kept wherever they stand, and those from _LETTER on are letters.
(
    _UNSEEN,
    _OTHER,
    _INVISIBLE,
    _MARK,
    _CONNECTOR,
    _BETWEEN_LETTERS,
    _BETWEEN_DIGITS,
    _BETWEEN_EITHER,
    _APOSTROPHE,
    _QUOTE,
    _ROW_END,
    _NUMERAL,
    _DIGIT,
    _LETTER,
    _HEBREW,
    _UNSPACED,
) = range(16)
_LISTED = {
    _ROW_END: "\n",
    _APOSTROPHE: "'",
    _QUOTE: '"',
    _BETWEEN_LETTERS: ":\u00b7\u055f\u05f4\u2027\ufe13\ufe55\uff1a",
    _BETWEEN_DIGITS: ",;\u0589\u060c\u060d\u066c\u07f8\u2044\ufe50\ufe54\uff0c\uff1b",
    _BETWEEN_EITHER: ".\u2024\ufe52\uff07\uff0e",
    _MARK: "\u200c\u200d",  # the non-joiner and the joiner are part of the spelling in Persian and in Indic scripts
    _OTHER: "\u200b",  # a zero-width space ends a word
    _DIGIT: "\u066b",
    _LETTER: "\u055a\u055b\u055c\u055e\u058a\u05f3",
}
# By code point. It is filled as characters are met, since asking Python about all of them would take a second.
_KINDS = np.zeros(sys.maxunicode + 1, np.uint8)


def _kind_of(character: str) -> int:
    for kind, members in _LISTED.items():
        if character in members:
            return kind
    category = unicodedata.category(character)
    # Soft hyphens, direction marks and variation selectors neither end a word nor change it.
    if category == "Cf" or "VARIATION SELECTOR" in unicodedata.name(character, ""):
        return _INVISIBLE
    if category[0] == "L" or category == "Nl":
        if re.match(f"[{UNSPACED_ALPHABETS}{IDEOGRAPHS}]", character):
            return _UNSPACED
        return _HEBREW if unicodedata.name(character, "").startswith("HEBREW") else _LETTER
    if category[0] == "M":
        return _MARK
    return {"Nd": _DIGIT, "No": _NUMERAL, "Pc": _CONNECTOR}.get(category, _OTHER)


def _classified(text: str) -> tuple[Array, Array]:
    """The code points, and their kinds."""
    if text.isascii():
        codes = np.frombuffer(text.encode(), np.uint8)
    else:
        codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    kinds = _KINDS.take(codes)
    if not kinds.all():
        for code in np.unique(codes[kinds == _UNSEEN]).tolist():
            _KINDS[code] = _kind_of(chr(code))
        kinds = _KINDS.take(codes)
    return codes, kinds


def _as_text(codes: Array) -> str:
    return str(codes.data, "ascii" if codes.itemsize == 1 else "utf-32-le", "surrogatepass")


def folded(text: str) -> str:
    """In lower case and normal form C."""
    lowered = unicodedata.normalize("NFC", text).lower()
    # Python lowers İ to an i with a second dot. Some letters compose only in lower case.
    return unicodedata.normalize("NFC", lowered.replace("i\u0307", "i"))


def spaced_words(rows: str) -> str:
    """The words of each line, with nothing but spaces between them."""
    text = " " + folded(rows).replace("’", "'").replace("‘", "'") + " "
    codes, kinds = _classified(text)
    if (is_invisible := kinds == _INVISIBLE).any():
        return spaced_words(_as_text(codes[~is_invisible]))
    if kinds.max() == _UNSPACED:
        codes, kinds = _classified(_segmented(text, kinds))
    if (is_mark := kinds == _MARK).any():  # a mark shares the fate of the character before it
        is_kept = _is_in_word(kinds[~is_mark])[np.cumsum(~is_mark) - 1]
    else:
        is_kept = _is_in_word(kinds)
    codes = np.maximum(codes * is_kept, _SPACE)
    codes[kinds == _ROW_END] = ord("\n")
    if len(numerals := np.flatnonzero(kinds == _NUMERAL)):  # such as ½, which is a word by itself
        bases = np.flatnonzero(~is_mark)
        codes = np.insert(codes, np.append(numerals, bases[bases.searchsorted(numerals, "right")]), _SPACE)
    text = _as_text(codes)
    return re.sub("\u200c+(?=[ \n])", "", text) if "\u200c" in text else text  # at a word's end it does nothing


def _is_in_word(kinds: Array) -> Array:
    """The first and the last character must be spaces."""
    is_kept = kinds >= _NUMERAL
    places = np.flatnonzero((kinds >= _BETWEEN_LETTERS) & (kinds <= _QUOTE))
    before = kinds[places - 1]
    own = kinds[places]
    after = kinds[places + 1]
    is_either = (own == _BETWEEN_EITHER) | (own == _APOSTROPHE)
    joins_letters = (is_either | (own == _BETWEEN_LETTERS)) & (before >= _LETTER) & (after >= _LETTER)
    joins_digits = (is_either | (own == _BETWEEN_DIGITS)) & (before == _DIGIT) & (after == _DIGIT)
    is_geresh = (before == _HEBREW) & ((own == _APOSTROPHE) | ((own == _QUOTE) & (after == _HEBREW)))
    is_kept[places] = joins_letters | joins_digits | is_geresh

    # Unicode keeps underscores at a word's ends too, but there plain text uses them for italics.
    if len(places := np.flatnonzero(kinds == _CONNECTOR)):
        firsts = places[kinds[places - 1] != _CONNECTOR]
        lasts = places[kinds[places + 1] != _CONNECTOR]
        is_inside = (kinds[firsts - 1] >= _DIGIT) & (kinds[lasts + 1] >= _DIGIT)
        is_kept[places] = np.repeat(is_inside, lasts + 1 - firsts)
    return np.asarray(is_kept)


def _segmented(text: str, kinds: Array) -> str:
    """With a space at each of ICU's boundaries, in the lines that need its dictionaries."""
    is_unspaced = kinds == _UNSPACED
    try:
        from icu4py.breakers import WordBreaker
    except ImportError:
        if np.count_nonzero(is_unspaced) > _STRAY_SHARE * np.count_nonzero(kinds >= _LETTER):
            example = text[is_unspaced.argmax() :][:12].split()[0]
            raise ConfigError(
                f"Text with no spaces between its words, such as {example!r}, needs ICU. Install it {INSTALL_EXTRA}"
            ) from None
        _warn_of_strays()
        return text
    lines = np.array(text.split("\n"), object)
    are_wanted = np.logical_or.reduceat(is_unspaced, np.append(0, np.flatnonzero(kinds == _ROW_END)))
    # All at once, since making a breaker takes longer than cutting a line.
    lines[are_wanted] = " ".join(WordBreaker("\n".join(lines[are_wanted]), "")).split("\n")
    return "\n".join(lines)


@functools.cache
def _warn_of_strays() -> None:
    log.warning("A few passages in Chinese, Thai or the like stay whole. To cut them, install ICU %s", INSTALL_EXTRA)


def unicode_words(texts: pa.Array) -> pa.Array:
    """`spaced_words` of each text."""
    return _as_lines("".join(map(spaced_words, _in_blocks(_as_one_string(texts)))))[: len(texts)]


def _in_blocks(text: str) -> Iterator[str]:
    """The arrays take some twenty bytes a character, so a huge row is cut where a word is sure to end."""
    start = 0
    while start < len(text):
        stop = text.find("\n", start + _BLOCK_CHARACTERS, start + 2 * _BLOCK_CHARACTERS) + 1
        if not stop:
            end = _SURE_END.search(text, start + 2 * _BLOCK_CHARACTERS)
            stop = end.end() if end else len(text)
        yield text[start:stop]
        start = stop


def _as_one_string(texts: pa.Array) -> str:
    """A line for each text, so that Python takes all the rows in one call."""
    lines = pa.LargeListArray.from_arrays([0, len(texts)], pc.replace_substring(texts.fill_null(""), "\n", " "))
    return str(pc.binary_join(lines, pa.scalar("\n", STRING))[0].as_py())


def _as_lines(text: str) -> pa.Array:
    return pc.split_pattern(pa.scalar(text, STRING), "\n").values


def runs_of_letters(texts: pa.Array) -> pa.Array:
    """With `word_boundaries="letters"`, every run of letters, marks and digits is a word."""
    replace = pc.replace_substring_regex
    joiners = r"\x{200C}\x{200D}"
    if not pc.string_is_ascii(texts).false_count:
        return replace(pc.ascii_lower(texts), "[^a-z0-9 ]+", " ")
    texts = _composed(replace(texts, rf"[^\P{{Cf}}\x{{200B}}{joiners}]|[\x{{FE00}}-\x{{FE0F}}]", ""))
    # Arrow lowers letter by letter, so it does not know that a sigma has another form at the end of a word.
    texts = pc.utf8_lower(replace(texts, r"(\pL\pM*)Σ($|[^\pL\pM])", r"\1ς\2"))
    texts = _composed(pc.replace_substring(texts, "i\u0307", "i"))
    texts = replace(texts, rf"[^\pL\pM\pN{joiners} ]+", " ")
    # No word starts with a mark or a joiner: those belonged to a symbol. A non-joiner at its end does nothing.
    return replace(replace(texts, rf"(^| )[\pM{joiners}]+", " "), r"\x{200C}+( |$)", " ")


def _composed(texts: pa.Array) -> pa.Array:
    """Unicode's form NFC, which Arrow gets wrong before version 26."""
    return _as_lines(unicodedata.normalize("NFC", _as_one_string(texts)))
