"""Noticing lists that were printed into a column of text, whose brackets and commas would become parts of keys."""

import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.columns import STRING, as_keys, scalar_key_type
from raysgns.errors import InputError

_SAMPLE_ROWS = 200
_QUOTED = r"""[ub]?['"].*['"],?"""
_NUMBERS = r"-?\d[\d.]*([\s,\[\]]+(-?\d[\d.]*|\.\.\.))+"
_FORMS = (
    rf"\[[\[\s]*({_QUOTED}|{_NUMBERS})[\]\s]*\]",  # Python, JSON and NumPy
    r"\[[^\[\]]*,[^\[\]]*\]",  # Spark, Java and Trino
    r"\{[^{}:]*,[^{}:]*\}",  # PostgreSQL, and Python's sets
    rf"c?\(({_QUOTED}|{_NUMBERS})\)",  # tuples, and R
    r"(array\(\[|(WrappedArray|ArraySeq|List)\().*\)",
)
_LIST = rf"(?s)^\s*({'|'.join(_FORMS)})\s*$"
# Such as "[Music]", which may as well be a list of one.
_TELLS_NOTHING = r"^\s*([\[{][^\s,'\"]*[\]}])?\s*$"


def check_lines_not_printed(lines: pa.Array, tokenizer: str | None, name: str) -> None:
    """For plain text. NumPy wraps a long list, and indents the rest of it."""
    unwrapped = "\n".join(lines.to_pylist()).replace("\n ", " ")
    check_not_printed(pa.array(unwrapped.split("\n"), STRING), tokenizer, name)


def check_not_printed(column: pa.Array, tokenizer: str | None, name: str) -> None:
    """Looks at the first rows of an input. Prose has such a row now and then, so most of them must be lists."""
    if tokenizer == "words" or scalar_key_type(column.type) != STRING:  # `words` drops the punctuation
        return
    texts = as_keys(column[:_SAMPLE_ROWS], STRING, name)
    texts = texts.filter(pc.invert(pc.match_substring_regex(texts, _TELLS_NOTHING)))
    lists = texts.filter(pc.match_substring_regex(texts, _LIST))
    if len(lists) > len(texts) / 2:
        raise InputError(
            f"{name} holds printed lists, such as {' '.join(lists[0].as_py().split()):.40}. Join the tokens with "
            "spaces, or keep them as real lists, in Parquet or JSON Lines. If it is prose, set tokenizer to words."
        )
