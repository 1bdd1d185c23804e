"""Which part of the catalogue has a key or a document's id. Each part takes an equal range of hashes."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.threaded import ALONE, Threads
from raysgns.vocab.index import hash_keys

Places = Array | slice
Values = TypeVar("Values", bound=Any)


def deal_keys(keys: pa.Array, parts: int, ranges: Sequence[range], threads: Threads = ALONE) -> list[Places]:
    """For each range of parts, the places of the keys that belong there."""
    if len(ranges[0]) == parts:
        return [slice(None)]
    owners = np.full(parts, len(ranges))
    for number, held in enumerate(ranges):
        owners[held.start : held.stop] = number

    def owners_of(at: slice) -> Array:
        # The high bits, because a hash table takes the low ones. Keys in order of hash are then in order of part too.
        return np.asarray(owners[(hash_keys(keys[at]) >> np.uint64(32)) * np.uint64(parts) >> np.uint64(32)])

    return [*threads.piles(owners_of, len(keys), len(ranges) + 1)[:-1]]


def one_by_one(parts: range) -> list[range]:
    return [range(part, part + 1) for part in parts]


def pick(values: Values, places: Places) -> Values:
    """From an array of NumPy or of Arrow, or from a table."""
    return values[places] if isinstance(places, slice) else values.take(places)  # type: ignore[no-any-return]
