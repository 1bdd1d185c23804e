"""The one way from texts to a model's keys, for training, inference, evaluation and queries."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from raysgns.data.text.phrases import Joiner
from raysgns.data.text.tokenize import Tokenizer, Tokens, tokenize


@dataclass(frozen=True)
class Analyzer:
    """A model's tokenizer, and then its phrases. Threads may share it."""

    tokenizer: Tokenizer
    key_type: pa.DataType
    phrases: pa.Table | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Analyzer, (self.tokenizer, self.key_type, self.phrases)

    def tokens(self, column: pa.Array, name: str) -> Tokens:
        """The keys of a column of texts or token lists. `name` says in messages where the column is from."""
        tokens = tokenize(column, self.tokenizer, self.key_type, name)
        return self._joiner.join(tokens) if self.phrases else tokens

    @cached_property
    def _joiner(self) -> Joiner:
        from raysgns.vocab.index import KeyIndex  # imports Numba

        return Joiner(self.phrases, lambda keys: KeyIndex.of(keys).find)
