"""Spelling what is given to a trained model as its training did.

A key that the model has is taken as it is given. Any other goes through the model's normalisation.
"""

import logging
import re
import unicodedata
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.columns import STRING, is_list
from raysgns.data.source import MemorySource, common_type
from raysgns.data.text.analyzer import Analyzer
from raysgns.data.text.tokenize import Tokens, tokenize
from raysgns.data.text.words import CLAUSE, folded
from raysgns.errors import InputError
from raysgns.model.keys import Keys

if TYPE_CHECKING:
    from raysgns.vocab.index import KeyIndex

log = logging.getLogger("raysgns")

# With more of its tokens in need of other splitting than this, a text was not written for splitting at spaces.
_MOST_MISCUT_SHARE = 0.05

Shares = list[tuple[str, float]]  # distinct tokens, each with its share of all


class Speller:
    """`keys` are those that were trained, and `described` those of the table of features. Threads may share it."""

    def __init__(
        self, analyzer: Analyzer, keys: pa.Array, described: pa.Array | None = None, removed: pa.Array | None = None
    ) -> None:
        """A key that was `removed` keeps its spelling, so that no other key answers for it."""
        self._removed = Keys(keys[:0] if removed is None else removed.cast(keys.type))
        self.analyzer = analyzer
        self._trained = keys
        self._has_warned = False
        self._described = None if described is None else Keys(described.cast(keys.type))

    def __reduce__(self) -> tuple[Any, ...]:
        return Speller, (self.analyzer, self._trained, self._described and self._described.array, self._removed.array)

    def is_text(self, key: str) -> bool:
        """Whether it is several words, in a model whose keys are single ones."""
        if pa.types.is_integer(self._trained.type):
            return False
        is_several = len(key.split()) > 1 or bool(re.search(CLAUSE, key) and self.analyzer.tokenizer.name == "words")
        return is_several and not self._words_within_keys and not self._describes(key)

    def _describes(self, key: str) -> bool:
        return self._described is not None and self._described.find(key) is not None

    def normalise(self, key: str) -> str:
        """The spelling of a key that was not trained as it is given."""
        tokenizer = self.analyzer.tokenizer
        if pa.types.is_integer(self._trained.type) or self._describes(key) or self._removed.find(key) is not None:
            return key
        if tokenizer.splits_at_spaces:
            return self._like_the_keys(key)
        if tokenizer.name == "words" and key.isascii() and key.isalnum():
            return key.lower()
        if key != key.encode(errors="replace").decode():  # no text holds a lone surrogate
            return key
        tokens = tokenizer.split_one(key)
        if len(tokens) > 1 and self.analyzer.phrases:
            row = Tokens(pa.array(tokens, STRING), np.array([len(tokens)]), 0, 0)
            tokens = self.analyzer.joined(row).values.to_pylist()
        if tokenizer.definition is not None:
            # Many such tokenizers spell a word otherwise after a space, which is where it nearly always stands.
            for spelling in (tokens, tokenizer.split_one(f" {key}")):
                if len(spelling) == 1 and self._are_known(spelling)[0] and spelling[0] != tokenizer.unknown_token:
                    return spelling[0]
            return key
        return tokens[0] if len(tokens) == 1 else folded(key)

    def tokens_of(self, piece: MemorySource, respell: bool = True) -> Tokens:
        """The keys of rows of texts or tokens. Rows that cannot be split as the training's were are refused."""
        analyzer = self.analyzer
        common_type([piece], "key_type", analyzer.key_type, "key")
        tokens = tokenize(piece.chunk.texts, analyzer.tokenizer, analyzer.key_type, piece.name)
        are_lists = is_list(piece.chunk.texts.type)
        if pa.types.is_integer(analyzer.key_type) or not (are_lists or analyzer.tokenizer.splits_at_spaces):
            return analyzer.joined(tokens)
        others = np.flatnonzero(~self._are_known(tokens.values))
        if not len(others):
            return analyzer.joined(tokens)
        encoded = tokens.values.take(others).dictionary_encode()
        spellings = [self.normalise(key) for key in encoded.dictionary.to_pylist()]
        shares = np.bincount(encoded.indices) / len(tokens.values)
        unknown = [(spellings[place], shares[place]) for place in np.flatnonzero(~self._are_known(spellings))]
        if not are_lists:
            self._check_was_tokenised(unknown)
        elif analyzer.tokenizer.name is not None:
            _check_are_tokens(unknown)
        if not respell:
            return analyzer.joined(tokens)
        origins = np.arange(len(tokens.values))
        origins[others] = len(origins) + encoded.indices.to_numpy()
        values = pa.concat_arrays([tokens.values, pa.array(spellings, STRING)]).take(origins)
        return replace(analyzer.joined(replace(tokens, values=values)), unjoined=tokens)

    def _are_known(self, words: pa.Array | list[str]) -> Array:
        return np.asarray(self._known.find(pa.array(words, STRING) if isinstance(words, list) else words) >= 0)

    @cached_property
    def _known(self) -> "KeyIndex":
        """The keys, and the words that may occur only in phrases."""
        from raysgns.vocab.index import KeyIndex  # imports Numba

        known = KeyIndex.of(self._trained)
        for name in ("first", "second") if self.analyzer.phrases else ():
            known.add(self.analyzer.phrases[name].cast(STRING).combine_chunks())  # type: ignore[index]
        return known

    @cached_property
    def _habits(self) -> tuple[bool, bool]:
        """Whether all the keys are in lower case, and whether all are composed."""
        described = self._described.array.to_pylist() if self._described else []
        keys = " ".join([*self._trained.to_pylist(), *described])
        return keys == keys.lower(), unicodedata.is_normalized("NFC", keys)

    def _like_the_keys(self, key: str) -> str:
        """Text that came tokenised was normalised by its maker, and only the keys show how."""
        if key.isascii() and key == key.lower():
            return key
        is_lower_cased, is_composed = self._habits
        key = key.lower() if is_lower_cased else key
        return unicodedata.normalize("NFC", key) if is_composed else key

    @cached_property
    def _words_within_keys(self) -> frozenset[str]:
        """Those of keys such as "green tea"."""
        return frozenset(" ".join(self._trained.filter(pc.match_substring(self._trained, " ")).to_pylist()).split())

    def _is_miscut(self, unknown: str) -> bool:
        if unknown in self._words_within_keys or re.search(CLAUSE, unknown):
            return True
        return not unknown.isalnum() and bool(self._are_known(re.findall(r"\w+", unknown)).any())

    def _check_was_tokenised(self, unknown: Shares) -> None:
        """Splitting at spaces will do only for text whose tokens stand apart."""
        miscut = [(token, share) for token, share in unknown if self._is_miscut(token)]
        if sum(share for _, share in miscut) <= _MOST_MISCUT_SHARE:
            return
        finding = f"splitting at spaces gives unknown tokens such as {miscut[0][0][:40]!r}"
        if self.analyzer.tokenizer.name is None:
            raise InputError(
                f"This model was trained on lists of tokens, so it has no tokenizer for raw text, and {finding}. "
                "Tokenise the text as for training, and give a list of tokens for each text."
            )
        if not self._has_warned:
            self._has_warned = True
            log.warning("This model's text came tokenised, and %s. Tokenise new text in the same way.", finding)


def _check_are_tokens(unknown: Shares) -> None:
    texts = [(token, share) for token, share in unknown if len(token.split()) > 2]
    if sum(share for _, share in texts) > 1 / 2:
        raise InputError(
            f"These lists hold whole texts, such as {texts[0][0][:40]!r}, which need splitting into tokens. "
            "Give each text as a string, not in a list of its own."
        )


def check_not_one_text(texts: Any) -> None:
    """For a call that gives a vector for each text."""
    if isinstance(texts, str):
        raise InputError("infer takes a list of texts or of token lists. Put a single text in a list.")
    if not isinstance(texts, list | tuple) or len(texts) < 2:
        return
    if all(isinstance(text, str) and len(text.split()) == 1 and not re.search(CLAUSE, text) for text in texts):
        raise InputError(
            "Each of these texts is one word, so they may be the tokens of one document. For that document's vector, "
            "give [tokens]. For a vector for each word, give [[word] for word in words]."
        )
