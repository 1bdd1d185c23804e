"""What `remove` has taken out of a version."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, other_than
from raysgns.errors import ModelError
from raysgns.storage.snapshot import Snapshot

_MOST_WORDS = 64  # in a part of a phrase, so that a huge query stays cheap


def removed_keys(snapshot: Snapshot) -> pa.Array:
    return snapshot.listing("removed.parquet", ["key"])["key"].combine_chunks()


def removed_documents(snapshot: Snapshot) -> pa.Array:
    if snapshot.version.id_type is None:
        return pa.array([], pa.int64())
    listed = snapshot.listing("documents.parquet", ["key", "removed"])
    return listed["key"].filter(listed["removed"]).combine_chunks()


def check_stay_out(replaced: Snapshot, newcomer: Snapshot) -> None:
    """For a copy of a model into a folder that holds another."""
    for read in (removed_keys, removed_documents):
        if read is removed_documents and newcomer.version.id_type is None:
            continue
        if count := len(other_than(read(replaced).cast(pa.large_string()), read(newcomer))):
            raise ModelError(
                f"{count:,} key(s) or document(s) were removed from {replaced.model_folder}, and not from this model. "
                "Remove them from it too, restore them there, or choose another output."
            )


class RemovedKeys:
    """Keys that may have no vector, not even one of subwords. In a model with phrases, nor may a phrase of one."""

    def __init__(self, keys: pa.Array, has_phrases: bool) -> None:
        self._array = keys
        self._has_phrases = has_phrases

    @cached_property
    def _keys(self) -> frozenset[Any]:
        return frozenset(self._array.to_pylist())

    def cover(self, keys: pa.Array) -> Array:
        if not self._keys:
            return np.zeros(len(keys), bool)
        return np.array([key in self._keys or self.is_within(key) for key in keys.to_pylist()], bool)

    def is_within(self, phrase: Any) -> bool:
        """Whether one of the keys is a part of the phrase, and not all of it."""
        return self._has_phrases and not self._keys.isdisjoint(_parts_of(phrase))


def _parts_of(phrase: str) -> Iterable[str]:
    words = phrase.split("_")
    for length in range(1, min(len(words), _MOST_WORDS)):
        for start in range(len(words) - length + 1):
            yield "_".join(words[start : start + length])
