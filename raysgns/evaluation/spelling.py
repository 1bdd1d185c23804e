"""Finding the words of a test among a table's keys."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from raysgns.arrays import Array
from raysgns.model.vectors import Key


class Spellings:
    """Keys by their text. Of keys that differ only in letter case, the first stands for all, as in gensim."""

    def __init__(self, keys: Sequence[Key], case_sensitive: bool) -> None:
        self._case_sensitive = case_sensitive
        self._rows: dict[str, int] = {}
        # For each key, the row that stands for it.
        self.representatives = np.array(
            [self._rows.setdefault(self._folded(str(key)), row) for row, key in enumerate(keys)], np.int64
        )

    def rows(self, questions: Sequence[Sequence[str]]) -> tuple[Array, Array]:
        """The rows of the questions whose words are all known, and a mask that says which those are."""
        rows = np.array([[self._rows.get(self._folded(word), -1) for word in words] for words in questions])
        known = np.asarray(rows.min(axis=1) >= 0)
        return rows[known], known

    def _folded(self, word: str) -> str:
        return word if self._case_sensitive else unicodedata.normalize("NFC", word.upper())
