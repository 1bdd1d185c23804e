"""Opening one table of a stored version."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.text.analyzer import Analyzer
from raysgns.model.composed import ComposedRows, Pieces
from raysgns.model.removed import RemovedKeys, removed_keys
from raysgns.model.spelling import Speller
from raysgns.model.stored import StoredRows, SummedRows, VectorSource
from raysgns.model.vectors import KeyedVectors
from raysgns.options.config import Config
from raysgns.storage.features import stored_lines
from raysgns.storage.snapshot import Snapshot, part_name


def read_table(snapshot: Snapshot, name: str, analyzer: Analyzer) -> KeyedVectors:
    if name == "documents":
        listed = snapshot.listing("documents.parquet", ["key", "count", "row", "position"])
        listed = listed.filter(pc.greater(listed["count"], 0))
        if (np.diff(_integers(listed["position"])) < 0).any():
            listed = listed.sort_by("position")
    else:
        listed = snapshot.listing("keys.parquet", ["key", "count", "row"])
        if len(snapshot.version.catalogue) > 1:
            listed = listed.sort_by([("count", "descending"), ("row", "ascending")])
    rows = _integers(listed["row"])
    keys = listed["key"].combine_chunks()
    pieces = None
    stored: VectorSource = _read_rows(snapshot, "words" if name == "sum" else name, rows)
    if name in ("words", "sum") and "pieces" in snapshot.version.rows:
        pieces = _read_pieces(snapshot)
        stored = ComposedRows(stored, keys, pieces)
    if name == "sum":
        stored = SummedRows(stored, _read_rows(snapshot, "context", rows))
    described = pieces.described_keys if pieces else None
    speller = None if name == "documents" else Speller(analyzer, keys, described, removed_keys(snapshot))
    return KeyedVectors(keys, _integers(listed["count"]), stored, pieces, speller)


def _read_rows(snapshot: Snapshot, table: str, rows: Array) -> StoredRows:
    parts = range(snapshot.version.parts)
    return StoredRows([snapshot.array(part_name(table, part)) for part in parts], rows)


def _read_pieces(snapshot: Snapshot) -> Pieces:
    listed = snapshot.listing("pieces.parquet", ["key", "count", "row"])
    ids, counts, rows = (_integers(listed[column]) for column in ("key", "count", "row"))
    used = np.flatnonzero(counts)
    used = used[np.argsort(ids[used])]
    config = Config(**snapshot.state().settled)
    removed = RemovedKeys(removed_keys(snapshot), has_phrases=bool(config.phrases))
    return Pieces(ids[used], _read_rows(snapshot, "pieces", rows[used]), config, stored_lines(snapshot), removed)


def _integers(column: pa.ChunkedArray) -> Array:
    """Arrow's own to_numpy imports pandas, which would double the time that it takes to open a model."""
    return np.from_dlpack(column.combine_chunks())
