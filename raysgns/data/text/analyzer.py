"""The one way from texts to a model's keys, for training, inference, evaluation and queries."""

from typing import Any

import pyarrow as pa

from raysgns.data.text.phrases import Joiner
from raysgns.data.text.tokenize import Tokens, tokenize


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
