"""From a column of texts or lists to tokens."""

import unicodedata
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.columns import STRING, as_keys, is_list
from raysgns.kernels.hash_table import Strings
from raysgns.kernels.splitting import split_at_spaces
from raysgns.vocab.index import as_strings

# The zero-width non-joiner and joiner are part of a word's spelling in Persian and in Indic scripts.
_JOINERS = r"\x{200C}\x{200D}"
# Soft hyphens, direction marks and variation selectors neither end a word nor change it. A zero-width space ends one.
_INVISIBLE = rf"[^\P{{Cf}}\x{{200B}}{_JOINERS}]|[\x{{FE00}}-\x{{FE0F}}]"


@dataclass(frozen=True)
class Tokens:
    values: pa.Array  # every row's tokens, end to end, without nulls
    lengths: Array  # int64 for each row
    null_rows: int
    null_tokens: int
    unjoined: "Tokens | None" = None  # as they were before phrases were joined


def _composed(texts: pa.Array) -> pa.Array:
    """Unicode's form NFC, which Arrow gets wrong before version 26. Python takes all the rows as one string."""
    lines = pa.LargeListArray.from_arrays([0, len(texts)], pc.replace_substring(texts.fill_null(""), "\n", " "))
    whole = pc.binary_join(lines, pa.scalar("\n", STRING))[0].as_py()
    return pc.split_pattern(pa.scalar(unicodedata.normalize("NFC", whole), STRING), "\n").values


def _only_words(texts: pa.Array) -> pa.Array:
    """Lower-cased, composed words with nothing but spaces between them."""
    replace = pc.replace_substring_regex
    if not pc.string_is_ascii(texts).false_count:
        return replace(pc.ascii_lower(texts), "[^a-z0-9 ]+", " ")
    texts = _composed(replace(texts, _INVISIBLE, ""))
    # Arrow lowers letter by letter, so it does not know that a sigma has another form at the end of a word.
    texts = pc.utf8_lower(replace(texts, r"(\pL\pM*)Σ($|[^\pL\pM])", r"\1ς\2"))
    # Arrow lowers İ to i, where other programs leave a second dot. Some letters compose only in lower case.
    texts = _composed(pc.replace_substring(texts, "i\u0307", "i"))
    texts = replace(texts, rf"[^\pL\pM\pN{_JOINERS} ]+", " ")
    # No word starts with a mark or a joiner: those belonged to a symbol. A non-joiner at its end does nothing.
    return replace(replace(texts, rf"(^| )[\pM{_JOINERS}]+", " "), r"\x{200C}+( |$)", " ")


def _split(texts: pa.Array) -> tuple[pa.Array, Array]:
    """Returns the tokens, and their number in each text."""
    strings, lengths = as_strings(texts.fill_null("")), np.empty(len(texts), np.int64)
    size = int(strings.offsets[-1] - strings.offsets[0])
    tokens = Strings(np.empty(size + 1, np.uint8), np.empty((size + len(texts)) // 2 + 1, np.int64))
    count = split_at_spaces(strings, tokens, lengths)
    return pa.Array.from_buffers(STRING, count, [None, *map(pa.py_buffer, (tokens.offsets, tokens.data))]), lengths


def tokenize(column: pa.Array, tokenizer: str, key_type: pa.DataType, name: str) -> Tokens:
    """Splits text into tokens. Lists are taken as they are."""
    if not is_list(column.type):
        texts = as_keys(column, STRING, name)
        values, lengths = _split(_only_words(texts) if tokenizer == "words" else texts)
        return Tokens(values.cast(key_type), lengths, column.null_count, 0)
    values = as_keys(column.flatten(), key_type, name)
    lengths = pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)
    if values.null_count:
        nulls = np.flatnonzero(values.is_null().to_numpy(zero_copy_only=False))
        lengths -= np.bincount(np.searchsorted(np.cumsum(lengths), nulls, "right"), minlength=len(lengths))
    return Tokens(values.drop_null(), lengths, column.null_count, values.null_count)
