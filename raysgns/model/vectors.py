"""Vectors by key, and the queries on them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.errors import UnknownKeyError

Key = str | int


class StoredRows:
    """Chosen rows of a table that is stored in parts, in a chosen order. Nothing is read until it is asked for."""

    def __init__(self, parts: Sequence[Array], rows: Array) -> None:
        self._parts, self._rows = parts, rows
        self.vector_size = int(parts[0].shape[1])

    def take(self, places: Array | slice) -> Array:
        rows = self._rows[places]
        if len(self._parts) == 1:
            return np.asarray(self._parts[0]).take(rows, axis=0)
        taken = np.empty((len(rows), self.vector_size), np.float32)
        for number, part in enumerate(self._parts):
            here = rows % len(self._parts) == number
            taken[here] = part[rows[here] // len(self._parts)]
        return taken

    def whole(self) -> Array:
        """All of them: the stored table itself if it is in this order, and otherwise a copy."""
        if len(self._parts) == 1 and np.array_equal(self._rows, np.arange(len(self._rows))):
            return self._parts[0][: len(self._rows)]
        return self.take(slice(None))


class KeyedVectors:
    """A read-only table of vectors. It follows gensim's class of the same name, but an integer is always a key."""

    def __init__(self, keys: pa.Array, counts: Array, stored: StoredRows) -> None:
        self._keys, self._stored = keys, stored
        self.counts = counts
        self.vector_size = stored.vector_size

    @cached_property
    def vectors(self) -> Array:
        vectors = self._stored.whole()
        vectors.flags.writeable = False  # norms are cached
        return vectors

    @cached_property
    def index_to_key(self) -> list[Key]:
        return self._keys.to_numpy(zero_copy_only=False).tolist()  # type: ignore[no-any-return]

    @cached_property
    def key_to_index(self) -> dict[Key, int]:
        return dict(zip(self.index_to_key, range(len(self)), strict=True))

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[Key]:
        return iter(self.index_to_key)

    def __contains__(self, key: object) -> bool:
        return key in self.key_to_index

    def __getitem__(self, key: Key | Iterable[Key]) -> Array:
        if isinstance(key, str | int | np.integer):
            return self[[key]][0]  # type: ignore[no-any-return]
        return self._stored.take(np.array([self._index(one) for one in key], np.int64))

    def most_similar(self, positive: Any = (), negative: Any = (), topn: int = 10) -> list[tuple[Key, float]]:
        unit = self.vectors / np.linalg.norm(self.vectors, axis=1, keepdims=True)
        positive = [positive] if isinstance(positive, str | int) else positive
        query = sum(unit[self._index(key)] for key in positive) - sum(unit[self._index(key)] for key in negative)
        cosines = unit @ (query / np.linalg.norm(query))
        best = [self.index_to_key[i] for i in np.argsort(-cosines)[: topn + len(positive) + len(negative)]]
        return [(key, float(cosines[self._index(key)])) for key in best if key not in (*positive, *negative)][:topn]

    def _index(self, key: Key) -> int:
        try:
            return self.key_to_index[key]
        except KeyError:
            raise UnknownKeyError(f"{key!r} is not in the model.") from None
