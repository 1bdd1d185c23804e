"""An export of what has changed from one version to another, for whoever holds a copy of the first."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.errors import ModelError
from raysgns.files.location import Location
from raysgns.model.formats.export import Exported, arrow_schema, arrow_table, write_parquet

_GONE_KEYS_A_PIECE = 1 << 13


def export_changes(new: Exported, old: Exported, erased: pa.Array | None, target: Location) -> None:
    """`erased` are keys that `remove` has taken out of `old`, and that a copy of it may still hold."""
    size = new.stored.vector_size
    if (old.keys.type, old.stored.vector_size) != (new.keys.type, size):
        raise ModelError("The two versions differ in their type of key or their vector_size. Export the whole table.")
    schema = arrow_schema(new.keys.type, size).append(pa.field("gone", pa.bool_()))
    write_parquet(target, schema, _changes(new, old, erased))


def _changes(new: Exported, old: Exported, erased: pa.Array | None) -> Iterator[pa.Table]:
    places, stop = np.asarray(pc.index_in(new.keys, old.keys).fill_null(-1), np.int64), 0
    for keys, counts, vectors in new.pieces():
        start, stop = stop, stop + len(keys)
        changed = places[start:stop] < 0
        changed[~changed] = (vectors[~changed] != old.stored.take(places[start:stop][~changed])).any(axis=1)
        yield _rows(keys.filter(changed), counts[changed], vectors[changed], gone=False)
    held = old.keys if erased is None else pa.concat_arrays([old.keys, erased.cast(old.keys.type)]).unique()
    gone = held.filter(pc.invert(pc.is_in(held, new.keys)))
    for start in range(0, len(gone), _GONE_KEYS_A_PIECE):
        keys = gone[start : start + _GONE_KEYS_A_PIECE]
        # Zeros, since many readers of Parquet cannot take a null for a list of a fixed size.
        zeros = np.zeros((len(keys), new.stored.vector_size), np.float32)
        yield _rows(keys, np.zeros(len(keys), np.int64), zeros, gone=True)


def _rows(keys: pa.Array, counts: Array, vectors: Array, gone: bool) -> pa.Table:
    return arrow_table(keys, counts, vectors).append_column("gone", pa.array(np.full(len(keys), gone)))
