"""What a sample of the input shows: whether it is raw prose, or has been tokenised already."""

import itertools
import logging
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.data.columns import STRING, as_keys, is_list
from raysgns.data.source import Source
from raysgns.data.splits import read_whole
from raysgns.data.text.words import CLAUSE, IDEOGRAPHS, UNSPACED_ALPHABETS
from raysgns.errors import InputError

log = logging.getLogger("raysgns")

# The sample is of rows from all over the first chunk of sources from all over the input.
_SOURCES = 4
_MOST_SOURCES_TRIED = 200
_CHARACTERS_A_SOURCE = 30_000
_CHARACTERS_A_ROW = 2_000
_TOKENS_A_SOURCE = 2_000

_WORD = r"\pL[\pL\pM\pN]*(['’-][\pL\pM]+)*"
_STOPS = ",.;:!?…،؛؟।॥։።፣۔"
# What a piece between spaces may be. It is of the first kind that it matches.
_KINDS = {
    "unspaced": f"[{IDEOGRAPHS}{UNSPACED_ALPHABETS}]",
    "punctuation": r"^\pP+$",
    "listed": r"[\pL\pN][,;][\pL\pN]|.\|.+\|.",
    "abbreviation": r"^(\pL{1,2}\.){2,}$",
    "punctuated": rf"""^[\pP]*{_WORD}[\pP]*[{_STOPS}"”“»«)][\pP]*$""",
    "code": r"[\pL\pN][_/:=@#+\\][\pL\pN]|\pL.*[-.].*\pN|\pN.*[-.].*\pL.*[-.\pN]",
}
# Prose has punctuation attached to one word in ten or so. Tokenised text has a few abbreviations.
_PROSE = 0.02
_NOT_PROSE = 0.005
_FEW = 0.05
_MANY = 0.15

_ASK = "Set tokenizer to words for lower-cased words without punctuation, or to whitespace to keep the text as it is."


class Sample(NamedTuple):
    texts: list[str]
    lists: list[list[str]]  # of strings


def draw_sample(sources: Sequence[Source]) -> Sample:
    sample = Sample([], [])
    worded = [source for source in sources if source.key_type == STRING and not source.has_events]
    found = 0
    # A source with nothing in it makes way for its neighbour.
    step = -(-len(worded) // _SOURCES)
    for source in itertools.islice((one for start in range(step) for one in worded[start::step]), _MOST_SOURCES_TRIED):
        found += any(_add_rows(sample, piece.chunk.texts, source.name) for piece in read_whole(source, 0))
        if found == _SOURCES:
            break
    return sample


def _add_rows(sample: Sample, column: pa.Array, name: str) -> bool:
    """Returns whether there were any."""
    if is_list(column.type):
        taken = _spread(column, pc.list_value_length(column), _TOKENS_A_SOURCE)
        tokens = iter(as_keys(taken.flatten(), STRING, name).to_pylist())
        rows = (list(itertools.islice(tokens, length)) for length in pc.list_value_length(taken).to_pylist())
        sample.lists.extend([token for token in row if token] for row in rows)
    else:
        texts = as_keys(column, STRING, name)
        longest = max(_CHARACTERS_A_ROW, _CHARACTERS_A_SOURCE // len(texts))
        taken = _spread(
            texts, pc.min_element_wise(pc.binary_length(texts.fill_null("")), longest), _CHARACTERS_A_SOURCE
        )
        sample.texts.extend(pc.utf8_slice_codeunits(taken, 0, longest).to_pylist())
    return bool(len(taken))


def _spread(rows: pa.Array, sizes: pa.Array, total: int) -> pa.Array:
    """Some rows that are not empty, of about that total size. They are drawn at random, since rows may alternate."""
    lengths = np.asarray(sizes.fill_null(0))
    order = np.random.default_rng(0).permutation(np.flatnonzero(lengths))
    return rows.take(order[: np.cumsum(lengths[order]).searchsorted(total) + 1])


def choose_tokenizer(texts: Sequence[str]) -> str | None:
    """None if the texts have no tokens to tell by. It asks if they could be either kind."""
    rows = [row for row in map(str.split, texts) if row]
    if not rows:
        return None
    pieces = _by_kind([piece for row in rows for piece in row])
    total = sum(map(len, rows))
    if _needs_segmenting(pieces["unspaced"], rows):
        return "words"
    if len(pieces["listed"]) > _MANY * total:
        raise _unsplit_lists(pieces["listed"][0])
    punctuated = pieces["punctuated"]
    # A tokenizer that keeps punctuation sets it apart. French prose does so too, but never with commas and full stops.
    apart = sum(piece in ",." for piece in pieces["punctuation"])
    if len(punctuated) < _NOT_PROSE * total or len(punctuated) < apart:
        return "whitespace"
    example = Counter(punctuated).most_common(1)[0][0]
    if len(punctuated) > 2 * _MANY * total and all(piece[-1] in ",;" for piece in punctuated):
        raise _unsplit_lists(next(text for text in texts if example in text))
    if len(punctuated) < _PROSE * total:
        raise _undecided(
            f"only {len(punctuated) / total:.1%} of its words have punctuation attached, as {example!r} has"
        )
    if len(pieces["code"]) > _MANY * total:
        raise _undecided(f"it has punctuated words such as {example!r}, and codes such as {pieces['code'][0]!r:.40}")
    return "words"


def _by_kind(pieces: list[str]) -> dict[str, list[str]]:
    rest = pa.array([piece for piece in pieces if not (piece.isascii() and piece.isalnum())], STRING)
    found: dict[str, list[str]] = {kind: [] for kind in _KINDS}
    for kind, pattern in _KINDS.items():
        if not len(rest):  # a pattern takes longer to compile than to run
            break
        matches = pc.match_substring_regex(rest, pattern)
        found[kind] = rest.filter(matches).to_pylist()
        rest = rest.filter(pc.invert(matches))
    return found


def _needs_segmenting(unspaced: list[str], rows: list[list[str]]) -> bool:
    """Segmented Chinese or Thai has short pieces. Raw text has clauses, or whole rows, with no space in them."""
    size = sum(map(len, unspaced))
    if size < _FEW * sum(len(piece) for row in rows for piece in row):
        return False
    alone = {row[0] for row in rows if len(row) == 1}
    raw = [
        piece
        for piece in unspaced
        if piece in alone or re.search(rf"{CLAUSE}|\w[，。！？、；：]|[，。！？、]\w", piece)
    ]
    share = sum(map(len, raw)) / size
    if _MANY < share <= 1 / 2:
        raise _undecided(f"some of it has spaces between its words, and some has none, as in {raw[0][:20]!r}")
    return share > 1 / 2


def _undecided(finding: str) -> InputError:
    return InputError(f"A sample of the text does not show whether it is raw prose: {finding}. {_ASK}")


def _unsplit_lists(example: str) -> InputError:
    return InputError(
        f"The text looks like lists with a separator, as in {example[:40]!r}. If so, set list_separator. {_ASK}"
    )


def check_are_tokens(lists: Sequence[Sequence[str]]) -> None:
    """Lists of sentences are refused. Items' titles may be as long, but they recur, and come several to a row."""
    tokens = [token for row in lists for token in row]
    texts = [token for token in tokens if len(token.split()) > 2 or re.search(CLAUSE, token)]
    if len(texts) <= len(tokens) / 2:
        return
    are_punctuated = sum(text.rstrip("\"'”’ \n")[-1:] in tuple(".!?。！？।؟") for text in texts) > len(texts) / 2
    are_long = statistics.median(len(text.split()) for text in texts) >= 8
    never_recur = len(set(tokens)) > 0.98 * len(tokens)
    finding = (
        f"The lists hold whole sentences, such as {texts[0][:60]!r}, and each would be one key. They need splitting "
        "into tokens: give texts in place of the lists, or split each sentence and give the lists of its tokens."
    )
    if max(map(len, lists)) == 1 or (never_recur and (are_punctuated or are_long)):
        raise InputError(finding)
    if are_punctuated or never_recur:
        log.warning("%s If they are the names of items, all is well.", finding)
