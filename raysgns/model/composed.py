"""Vectors that are made of a key's own row and its pieces' rows, by the rule of data/text/subwords.py."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.data.text.subwords import Bags, bags_of
from raysgns.model.keys import Keys
from raysgns.model.removed import RemovedKeys
from raysgns.model.stored import VectorSource
from raysgns.options.config import Config

_KEYS_A_PASS = 1 << 13
# For more keys than this, hashing the whole table of features is quicker than looking each one up.
_FEW_KEYS = 1 << 10
# Composing one key by itself costs about as much as this many keys of a whole table.
_KEYS_A_LOOKUP = 100

# From pieces' ids, which are ascending: whether each has a row, and the rows of those that have.
Fetch = Callable[[Array], tuple[Array, Array]]


def piece_shares(bags: Bags, fetch: Fetch, own_rows: int) -> tuple[Array, Array]:
    """Each bag's share of a mean that has `own_rows` rows more, and whether any of its pieces has a row.

    A trained key's vector is its own row plus its share with `own_rows=1`.
    """
    sums, found = _sums(bags, fetch)
    return sums / np.maximum(bags.lengths + own_rows, 1).astype(np.float32)[:, None], found > 0


def _sums(bags: Bags, fetch: Fetch) -> tuple[Array, Array]:
    from scipy.sparse import csr_array  # slow to import

    ids, columns = np.unique(bags.ids, return_inverse=True)
    has_row, rows = fetch(ids)
    kept = has_row[columns]
    offsets = np.append(0, np.cumsum(kept))[bags.offsets]
    columns = (np.cumsum(has_row) - 1)[columns[kept]]
    members = csr_array((np.ones(len(columns), np.float32), columns, offsets), (len(offsets) - 1, len(rows)))
    return members @ rows, np.diff(offsets)


class Pieces:
    """The n-grams and features that have rows. `ids` are ascending, and `rows` are in their order."""

    def __init__(
        self, ids: Array, rows: VectorSource, config: Config, features: pa.Table | None, removed: RemovedKeys
    ) -> None:
        self.ids = ids
        self.removed = removed
        self.rows = rows
        self.config = config
        self._features = None if features is None else features.combine_chunks()
        self._described = None if features is None else Keys(features["key"].combine_chunks())

    @property
    def described_keys(self) -> pa.Array | None:
        """Those of the table of features."""
        return None if self._described is None else self._described.array

    def sums(self, bags: Bags) -> tuple[Array, Array]:
        """The sum of each bag's rows, and how many of its pieces have one."""
        return _sums(bags, self._fetch)

    def shares(self, keys: pa.Array, own_rows: int) -> tuple[Array, Array]:
        """`piece_shares` of the keys' bags, a few thousand at a time."""
        shares = np.empty((len(keys), self.rows.vector_size), np.float32)
        has_any = np.empty(len(keys), bool)
        every_bag = None if self.config.max_n else bags_of(keys, self.config, self._lines(keys))
        for start in range(0, len(keys), _KEYS_A_PASS):
            some = keys[start : start + _KEYS_A_PASS]
            places = np.arange(start, start + len(some))
            bags = every_bag.take(places) if every_bag else bags_of(some, self.config, self._lines(some))
            shares[places], has_any[places] = piece_shares(bags, self._fetch, own_rows)
        if not own_rows:  # a trained key is never a removed one
            are_removed = self.removed.cover(keys)
            shares[are_removed] = 0
            has_any[are_removed] = False
        return shares, has_any

    def _fetch(self, ids: Array) -> tuple[Array, Array]:
        places = self.ids.searchsorted(ids)
        has_row = self.ids.searchsorted(ids, "right") > places
        return has_row, self.rows.take(places[has_row])

    def _lines(self, keys: pa.Array) -> pa.Table | None:
        if self._features is None or self._described is None or len(keys) > _FEW_KEYS:
            return self._features
        places = {self._described.find(key) for key in keys.to_pylist()} - {None}
        return self._features.take(np.array(list(places), np.int64))


class ComposedRows:
    """The vectors of the keys that were trained. After many lookups, all are composed and kept."""

    def __init__(self, own: VectorSource, keys: pa.Array, pieces: Pieces) -> None:
        self._own = own
        self._keys = keys
        self._pieces = pieces
        self.vector_size = own.vector_size
        self._whole: Array | None = None
        self._lookups_left = len(keys) // _KEYS_A_LOOKUP + 1

    def take(self, places: Array | slice) -> Array:
        if not isinstance(places, slice):
            self._lookups_left -= 1 + len(places) // _KEYS_A_LOOKUP
        if self._whole is None and self._lookups_left >= 0:
            return self._compose(places)
        return self.whole()[places].copy()

    def whole(self) -> Array:
        if self._whole is None:
            self._whole = self._compose(slice(None))
        return self._whole

    def _compose(self, places: Array | slice) -> Array:
        keys = self._keys[places] if isinstance(places, slice) else self._keys.take(places)
        taken = self._own.take(places)
        taken += self._pieces.shares(keys, own_rows=1)[0]
        return taken
