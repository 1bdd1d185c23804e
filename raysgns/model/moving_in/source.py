"""What any source of published vectors gives: an outline, and then its rows in parts of a few megabytes."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import pyarrow as pa

from raysgns.arrays import Array

_FLOATS_A_PART = 1 << 20

Kind = Literal["keys", "pieces", "context", "words"]


class Outline(NamedTuple):
    vector_size: int
    ngrams: dict[str, int]  # min_n, max_n and bucket, or nothing if it has no subwords
    objective: str | None = None  # that trained its context rows, if it has any
    negative: int = 0  # the samples for each pair that they were trained with


class Published(NamedTuple):
    """Rows of one table. A key's own row and its pieces make its vector as data/text/subwords.py says.

    All "keys" come first, each with its own row. Then come the "pieces" by ascending id, and the "context" rows.
    "words" are own rows again, which replace those that came with the keys.
    """

    kind: Kind
    keys: pa.Array
    vectors: Array
    counts: Array | None = None  # of "keys", where they are known

    def take(self, places: Array | slice) -> "Published":
        keys = self.keys[places] if isinstance(places, slice) else self.keys.take(places)
        return Published(self.kind, keys, self.vectors[places], None if self.counts is None else self.counts[places])


class Source(NamedTuple):
    outline: Outline
    parts: Iterator[Published]


def runs_of(rows: int, vector_size: int) -> Iterator[slice]:
    """The rows of each part."""
    step = max(1, _FLOATS_A_PART // vector_size)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))
