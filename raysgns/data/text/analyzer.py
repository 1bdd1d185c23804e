"""The one way from texts to a model's keys, for training, inference, evaluation and queries."""

from typing import Any

import pyarrow as pa

from raysgns.data.memory import read_memory
from raysgns.data.source import MemorySource, common_type
from raysgns.data.text.phrases import Joiner
from raysgns.data.text.tokenize import Tokens, tokenize
from raysgns.options.config import Config


class Analyzer:
    """A model's tokenizer, and then its phrases. Threads may share it."""

    def __init__(self, tokenizer: str, key_type: pa.DataType, phrases: pa.Table | None = None) -> None:
        self.key_type = key_type
        self._tokenizer = tokenizer
        self._phrases = phrases
        self._joiner = Joiner(phrases)

    def __reduce__(self) -> tuple[Any, ...]:
        return Analyzer, (self._tokenizer, self.key_type, self._phrases)

    def tokens(self, column: pa.Array, name: str) -> Tokens:
        """The keys of a column of texts or token lists. `name` says in messages where the column is from."""
        return self._joiner.join(tokenize(column, self._tokenizer, self.key_type, name))

    def tokens_of(self, piece: MemorySource) -> Tokens:
        """The keys of rows that are given to a trained model. Keys of another type than the model's are refused."""
        common_type([piece], "key_type", self.key_type, "key")
        return self.tokens(piece.chunk.texts, piece.name)

    def keys_of(self, text: Any) -> list[Any]:
        """The keys of one text or token list."""
        (piece,) = read_memory([text], Config())
        return list(self.tokens_of(piece).values.to_pylist())
