"""What every score is built from: unit vectors, a block at a time, and the share of a test that was covered."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from raysgns.arrays import Array

Scores = dict[str, Any]

# Candidates are scored this many at a time, so that memory does not grow with the table.
_BLOCK_ROWS = 2_048


def unit(vectors: Array) -> Array:
    """Rows scaled to length 1. A row of zeros stays as it is."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(norms > 0, norms, np.float32(1)))


def unit_blocks(vectors: Array) -> Iterator[tuple[int, Array]]:
    """Each block of unit rows, after the number of its first row."""
    for start in range(0, len(vectors), _BLOCK_ROWS):
        yield start, unit(vectors[start : start + _BLOCK_ROWS])


def batches(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))


def share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def coverage(covered: int, total: int) -> Scores:
    return {"covered": covered, "total": total, "coverage": share(covered, total)}
