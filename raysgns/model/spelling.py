"""Spelling what is given to a trained model as its training did.

A key that the model has is taken as it is given. Any other goes through the model's normalisation.
"""

import logging
import re
import unicodedata
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.columns import STRING, is_list
from raysgns.data.source import MemorySource, common_type
from raysgns.data.text.analyzer import Analyzer
from raysgns.data.text.phrases import Joiner
from raysgns.data.text.tokenize import Tokens, tokenize
from raysgns.data.text.words import CLAUSE, folded
from raysgns.errors import InputError
from raysgns.model.keys import Keys

log = logging.getLogger("raysgns")

# With more of its tokens in need of other splitting than this, a text was not written for splitting at spaces.
_MOST_MISCUT_SHARE = 0.05
# No rule changes such a token, or takes it for a sign of other splitting.
_PLAIN_WORD = "^[a-z0-9]+$"

Shares = list[tuple[str, float]]  # distinct tokens, each with its share of all


class Speller:
    """`keys` are those that were trained, and `described` those of the table of features. Threads may share it."""

    def __init__(
        self, analyzer: Analyzer, keys: pa.Array, described: pa.Array | None = None, removed: pa.Array | None = None
    ) -> None:
        """A key that was `removed` keeps its spelling, so that no other key answers for it."""
        self._removed = Keys(keys[:0] if removed is None else removed.cast(keys.type))
        self.analyzer = analyzer
        self.keys = Keys(keys)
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
            tokens = self._joiner.join(row).values.to_pylist()
        if tokenizer.definition is not None:
            # Many such tokenizers spell a word otherwise after a space, which is where it nearly always stands.
            for spelling in (tokens, tokenizer.split_one(f" {key}")):
                if len(spelling) == 1 and self._is_known(spelling[0]) and spelling[0] != tokenizer.unknown_token:
                    return spelling[0]
            return key
        return tokens[0] if len(tokens) == 1 else folded(key)

    def tokens_of(self, piece: MemorySource, respell: bool = True) -> Tokens:
        """The keys of rows of texts or tokens. Rows that cannot be split as the training's were are refused."""
        tokens = self._split(piece)
        if self._may_be_misspelt(piece):
            respelt = self._respelt(tokens.values.dictionary_encode(), is_list(piece.chunk.texts.type))
            tokens = replace(tokens, values=respelt.dictionary_decode()) if respell else tokens
        return self._joiner.join(tokens)

    def encoded_tokens_of(self, piece: MemorySource) -> Tokens:
        """The same, with their values as a DictionaryArray. Its dictionary may hold a key twice."""
        tokens = self.tokens_of(piece) if self.analyzer.phrases else self._split(piece)
        encoded = tokens.values.dictionary_encode()
        if self._may_be_misspelt(piece) and not self.analyzer.phrases:
            encoded = self._respelt(encoded, is_list(piece.chunk.texts.type))
        return replace(tokens, values=encoded)

    def _split(self, piece: MemorySource) -> Tokens:
        analyzer = self.analyzer
        common_type([piece], "key_type", analyzer.key_type, "key")
        return tokenize(piece.chunk.texts, analyzer.tokenizer, analyzer.key_type, piece.name, with_numba=False)

    def _may_be_misspelt(self, piece: MemorySource) -> bool:
        """What a tokenizer has cut from a text is spelt as in training."""
        is_taken_as_given = is_list(piece.chunk.texts.type) or self.analyzer.tokenizer.splits_at_spaces
        return is_taken_as_given and not pa.types.is_integer(self.analyzer.key_type)

    def _respelt(self, tokens: pa.DictionaryArray, are_lists: bool) -> pa.DictionaryArray:
        distinct = tokens.dictionary
        is_doubtful = np.ones(len(distinct), bool)
        if self.analyzer.tokenizer.definition is None and not self._words_within_keys:
            is_doubtful = ~np.asarray(pc.match_substring_regex(distinct, _PLAIN_WORD))
        others = np.flatnonzero(is_doubtful)
        others = others[~self._are_known(distinct.take(others))]
        if not len(others):
            return tokens
        spellings = pa.array([self.normalise(key) for key in distinct.take(others).to_pylist()], STRING)
        shares = np.bincount(tokens.indices)[others] / len(tokens)
        is_unknown = ~self._are_known(spellings)
        unknown = list(zip(spellings.filter(is_unknown).to_pylist(), shares[is_unknown].tolist(), strict=True))
        if not are_lists:
            self._check_was_tokenised(unknown)
        elif self.analyzer.tokenizer.name is not None:
            _check_are_tokens(unknown)
        origins = np.arange(len(distinct))
        origins[others] = len(distinct) + np.arange(len(others))
        return pa.DictionaryArray.from_arrays(tokens.indices, pa.concat_arrays([distinct, spellings]).take(origins))

    def _are_known(self, words: pa.Array) -> Array:
        return np.asarray(np.any([keys.find_all(words) >= 0 for keys in self._known], axis=0))

    def _is_known(self, word: str) -> bool:
        return any(keys.find(word) is not None for keys in self._known)

    @cached_property
    def _known(self) -> list[Keys]:
        """The keys, and the words that may occur only in phrases."""
        return [self.keys, Keys(self._joiner.words)] if self.analyzer.phrases else [self.keys]

    @cached_property
    def _joiner(self) -> Joiner:
        return Joiner(self.analyzer.phrases, lambda keys: Keys(keys).find_all)

    @cached_property
    def habits(self) -> tuple[bool, bool]:
        """Whether all the keys are in lower case, and whether all are composed."""
        described = self._described.array.to_pylist() if self._described else []
        keys = " ".join([*self._trained.to_pylist(), *described])
        return keys == keys.lower(), unicodedata.is_normalized("NFC", keys)

    def _like_the_keys(self, key: str) -> str:
        """Text that came tokenised was normalised by its maker, and only the keys show how."""
        if key.isascii() and key == key.lower():
            return key
        is_lower_cased, is_composed = self.habits
        key = key.lower() if is_lower_cased else key
        return unicodedata.normalize("NFC", key) if is_composed else key

    @cached_property
    def _words_within_keys(self) -> frozenset[str]:
        """Those of keys such as "green tea"."""
        return frozenset(" ".join(self._trained.filter(pc.match_substring(self._trained, " ")).to_pylist()).split())

    def _is_miscut(self, unknown: str) -> bool:
        if unknown in self._words_within_keys or re.search(CLAUSE, unknown):
            return True
        return not unknown.isalnum() and any(map(self._is_known, re.findall(r"\w+", unknown)))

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
