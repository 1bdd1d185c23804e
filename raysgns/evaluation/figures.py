"""What the results of all tests have in common: shares, and how much of a test was covered."""

from collections.abc import Iterator
from typing import Any

Scores = dict[str, Any]


def batches(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))


def share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def coverage(covered: int, total: int) -> Scores:
    return {"covered": covered, "total": total, "coverage": share(covered, total)}
