"""Finding the words of a test among a table's keys."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.model.vectors import Key, KeyedVectors


class Spellings:
    """Keys by their text. Of keys that differ only in letter case, the first stands for all, as in gensim."""

    def __init__(self, keys: Sequence[Key], case_sensitive: bool) -> None:
        self._keys = keys
        self._case_sensitive = case_sensitive
        self._further: Array | None = None  # the vectors of the rows after those of the keys
        self._rows: dict[str, int] = {}
        # For each key, the row that stands for it.
        self.representatives = np.array(
            [self._rows.setdefault(self._folded(str(key)), row) for row, key in enumerate(keys)], np.int64
        )

    def admit(self, words: Iterable[str], table: KeyedVectors) -> None:
        """Finds the words that are not among the keys: by the model's spelling of them, or else by their pieces."""
        missing = {self._folded(word): word for word in words if self._folded(word) not in self._rows}
        keys: dict[str, Key]
        if pa.types.is_integer(table.key_array.type):
            keys = {name: int(word) for name, word in missing.items() if re.fullmatch("-?[0-9]{1,18}", word)}
        elif self._case_sensitive:
            keys = dict(missing)
        else:
            keys = {name: table.spell(word) for name, word in missing.items()}
        rows = {name: self._rows.get(self._folded(str(key))) for name, key in keys.items()}
        self._rows |= {name: row for name, row in rows.items() if row is not None}
        if table.pieces:
            others = [name for name, row in rows.items() if row is None]
            vectors, known = table.vectors_of(pa.array([keys[name] for name in others], table.key_array.type))
            self._rows |= {name: row for row, name in enumerate(itertools.compress(others, known), len(self._keys))}
            self._further = vectors[known]

    def take(self, vectors: Array, rows: Array) -> Array:
        """The vectors of some rows, where `vectors` are those of the keys."""
        taken = np.asarray(vectors).take(rows, axis=0, mode="clip")
        is_further = rows >= len(self._keys)
        if self._further is not None:
            taken[is_further] = self._further[rows[is_further] - len(self._keys)]
        return taken

    def rows(self, questions: Sequence[Sequence[str]]) -> tuple[Array, Array]:
        """The rows of the questions whose words are all known, and a mask that says which those are."""
        rows = np.array([[self._rows.get(self._folded(word), -1) for word in words] for words in questions])
        known = np.asarray(rows.min(axis=1) >= 0)
        return rows[known], known

    def _folded(self, word: str) -> str:
        return word if self._case_sensitive else unicodedata.normalize("NFC", word.upper())
