"""A model's side information: each key's features, and their names."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array, other_than, sums_between
from raysgns.data.columns import STRING
from raysgns.data.subsets.fingerprints import hashes_of
from raysgns.storage.snapshot import Snapshot

_LINES = "features.parquet"
_NAMES = "feature-names.parquet"
_EXPIRED = "expired-keys.parquet"
_PIECES = pa.large_list(pa.int64())


@dataclass(frozen=True)
class Features:
    lines: pa.Table  # key and pieces, as data/text/subwords.py takes them
    names: pa.Table  # column, value and the id of its piece
    expired: pa.Array  # keys that have lost their lines, and get none until they are trained again

    @classmethod
    def none(cls, key_type: pa.DataType) -> Self:
        lines = pa.schema({"key": key_type, "pieces": _PIECES}).empty_table()
        names = pa.schema({"column": STRING, "value": STRING, "piece": pa.int64()}).empty_table()
        return cls(lines, names, pa.array([], key_type))

    @classmethod
    def load(cls, snapshot: Snapshot | None) -> Self | None:
        if snapshot is None or (lines := stored_lines(snapshot)) is None:
            return None
        expired = snapshot.table(_EXPIRED) if _EXPIRED in snapshot.version.files else lines[:0]
        lines = lines.set_column(1, "pieces", lines["pieces"].cast(_PIECES))
        return cls(lines, snapshot.table(_NAMES), expired["key"].combine_chunks())

    def tables(self) -> dict[str, pa.Table]:
        tables = {_LINES: self.lines, _NAMES: self.names}
        if len(self.expired):
            tables[_EXPIRED] = pa.table({"key": self.expired})
        return tables

    def without(self, keys: pa.Array) -> Self:
        lines = self.lines.filter(pc.invert(pc.is_in(self.lines["key"], keys)))
        return replace(self, lines=lines, expired=other_than(self.expired, keys))

    def expiring(self, keys: pa.Array) -> Self:
        described = self.lines["key"].filter(pc.is_in(self.lines["key"], keys)).combine_chunks()
        if not len(described):
            return self
        return replace(self.without(described), expired=pa.concat_arrays([self.expired, described]))

    def without_unused_names(self) -> Self:
        """Their ids may be given out again, so their pieces must have no rows."""
        used = pc.list_flatten(self.lines["pieces"]).combine_chunks()
        return replace(self, names=self.names.filter(pc.is_in(self.names["piece"], used)))

    def taking(self, facts: pa.Table) -> Self:
        """With a new line for each key of `facts`, as data/features.py reads them. Their order does not matter."""
        keys = facts["key"].unique().sort()
        facts = facts.drop_null()
        names = self._with_names_of(facts)
        pairs = _places(facts["key"], keys) * len(names) + _places(_whole_names(facts), _whole_names(names))
        owners, numbers = np.divmod(np.unique(pairs), max(len(names), 1))
        offsets = owners.searchsorted(np.arange(len(keys) + 1))
        pieces = pa.LargeListArray.from_arrays(offsets, names["piece"].to_numpy()[numbers])
        others = self.without(keys)
        lines = pa.concat_tables([others.lines, pa.table([keys, pieces], schema=self.lines.schema)])
        return replace(others, lines=lines.combine_chunks(), names=names.combine_chunks())

    def _with_names_of(self, facts: pa.Table) -> pa.Table:
        found = facts.group_by(["column", "value"], use_threads=False).aggregate([]).select(["column", "value"])
        new = found.filter(pc.invert(pc.is_in(_whole_names(found), _whole_names(self.names))))
        new = new.sort_by([("column", "ascending"), ("value", "ascending")])
        pieces = self.names["piece"].to_numpy().min(initial=0) - 1 - np.arange(len(new))
        return pa.concat_tables([self.names, new.append_column("piece", pa.array(pieces))])

    def line_hashes(self) -> Array:
        """Of each key with the names of its features, so that another model's lines compare."""
        pieces = self.lines["pieces"].combine_chunks()
        names = hashes_of(_whole_names(self.names))[_places(pieces.flatten(), self.names["piece"].combine_chunks())]
        offsets = np.append(0, np.cumsum(pc.list_value_length(pieces)))
        return np.asarray(hashes_of(self.lines["key"].combine_chunks()) ^ sums_between(names, offsets))

    def changed_by(self, facts: pa.Table) -> pa.Array:
        """The keys whose features would be others after `taking`."""
        after = self.taking(facts).lines
        before = _spelt(self.lines).take(pc.index_in(after["key"], self.lines["key"].combine_chunks()))
        return after["key"].filter(pc.not_equal(_spelt(after), before.fill_null(""))).combine_chunks()


def stored_lines(snapshot: Snapshot) -> pa.Table | None:
    return snapshot.table(_LINES) if _LINES in snapshot.version.files else None


def _whole_names(table: pa.Table) -> pa.Array:
    return pc.binary_join_element_wise(table["column"], table["value"], pa.scalar("\0", STRING)).combine_chunks()


def _places(values: pa.Array, among: pa.Array) -> Array:
    return np.asarray(pc.index_in(values, among), np.int64)


def _spelt(lines: pa.Table) -> pa.ChunkedArray:
    """Arrow cannot compare lists."""
    return pc.binary_join(lines["pieces"].cast(pa.large_list(STRING)), pa.scalar(" ", STRING))
