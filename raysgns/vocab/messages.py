"""What the vocabulary sends out. A driver can receive these without importing Numba."""

from dataclasses import dataclass

import pyarrow as pa

from raysgns.arrays import Array


@dataclass(frozen=True)
class Lexicon:
    """Keys that have rows, most frequent first."""

    keys: pa.Array
    rows: Array
    keep: Array  # see keep_thresholds


@dataclass(frozen=True)
class RowChanges:
    """Rows that have a new owner, or none. Either way their old values must go."""

    started: Array
    hashes: Array  # of the started rows' keys, to seed them with
    freed: Array
    row_count: int


@dataclass(frozen=True)
class VocabularyState:
    live: pa.Table  # key, count, row, residual; most frequent first
    pending: pa.Table  # key, count, residual
    removed: pa.Table  # key
    unigram: Array
    z: float
    error: int
    row_count: int
