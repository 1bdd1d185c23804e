"""A model's side information: each key's features, and their names."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.columns import STRING
from raysgns.storage.snapshot import Snapshot

_LINES, _NAMES = "features.parquet", "feature-names.parquet"
_PIECES = pa.large_list(pa.int64())


@dataclass(frozen=True)
class Features:
    lines: pa.Table  # key and pieces, as data/text/subwords.py takes them
    names: pa.Table  # column and value. Line i names the piece -1 - i, so none is ever taken out

    @classmethod
    def none(cls, key_type: pa.DataType) -> Self:
        schemas = {"key": key_type, "pieces": _PIECES}, {"column": STRING, "value": STRING}
        return cls(*(pa.schema(schema).empty_table() for schema in schemas))

    @classmethod
    def load(cls, snapshot: Snapshot | None) -> Self | None:
        if snapshot is None or (lines := stored_lines(snapshot)) is None:
            return None
        return cls(lines.set_column(1, "pieces", lines["pieces"].cast(_PIECES)), snapshot.table(_NAMES))

    def tables(self) -> dict[str, pa.Table]:
        return {_LINES: self.lines, _NAMES: self.names}

    def without(self, keys: pa.Array) -> Self:
        return replace(self, lines=self.lines.filter(pc.invert(pc.is_in(self.lines["key"], keys))))

    def taking(self, facts: pa.Table) -> Self:
        """With a new line for each key of `facts`, as data/features.py reads them. Their order does not matter."""
        keys, facts = facts["key"].unique().sort(), facts.drop_null()
        found = facts.group_by(["column", "value"], use_threads=False).aggregate([]).select(["column", "value"])
        new = found.filter(pc.invert(pc.is_in(_whole_names(found), _whole_names(self.names))))
        names = pa.concat_tables([self.names, new.sort_by([("column", "ascending"), ("value", "ascending")])])
        pairs = _places(facts["key"], keys) * len(names) + _places(_whole_names(facts), _whole_names(names))
        owners, numbers = np.divmod(np.unique(pairs), max(len(names), 1))
        pieces = pa.LargeListArray.from_arrays(owners.searchsorted(np.arange(len(keys) + 1)), -1 - numbers)
        lines = pa.concat_tables([self.without(keys).lines, pa.table([keys, pieces], schema=self.lines.schema)])
        return replace(self, lines=lines.combine_chunks(), names=names.combine_chunks())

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
