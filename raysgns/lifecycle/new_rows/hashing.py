"""Reading files for their rows' hashes, before a run trains any."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.data.inputs import writing_scratch
from raysgns.data.source import Source, Span
from raysgns.data.subsets.fingerprints import Summary, blocks_of, read_hashes, tasks_for
from raysgns.files.file import File
from raysgns.files.scratch import ScratchArray
from raysgns.options.config import Config
from raysgns.parallel import map_on_threads

MapInOrder = Callable[[Callable[..., Any], Iterable[Any], Config], Iterator[tuple[Any, Any]]]
# Less than this is read by the driver sooner than Ray starts its tasks.
_MOST_DRIVER_BYTES = 4 << 30


@dataclass(frozen=True)
class Hashed:
    all_hashes: Array
    blocks: list[int]  # as a record has them
    deleted: Array | None

    @cached_property
    def hashes(self) -> Array:
        """Of the rows that are not deleted."""
        return self.all_hashes if self.deleted is None else np.delete(self.all_hashes, self.deleted)

    @cached_property
    def summary(self) -> str:
        return Summary.of(self.hashes).text()


def deletions_of(file: File) -> str:
    return "" if file.deleted is None else hashlib.sha256(file.deleted.astype("<i8").data).hexdigest()[:32]


@dataclass(frozen=True)
class Hasher:
    config: Config
    map_in_order: MapInOrder

    def read(self, sources: Sequence[Source], deleted: Sequence[Array | None] = ()) -> list[Hashed]:
        """The hashes wait on disk, so that memory does not grow with the input."""
        scratch = ScratchArray(np.uint64)
        rows = [0] * len(sources)
        spans: list[list[tuple[Span, int]]] = [[] for _ in sources]
        for task, read in self._map(sources):
            for span, size, hashes in read:
                with writing_scratch():
                    scratch.append(hashes)
                rows[task.number] += len(hashes)
                spans[task.number].append((span, size))
        with writing_scratch():
            parts = np.split(scratch.mapped(), np.cumsum(rows[:-1], dtype=np.int64))
        return list(map(Hashed, parts, map(blocks_of, spans), deleted or [None] * len(sources)))

    def _map(self, sources: Sequence[Source]) -> Iterator[tuple[Any, Any]]:
        is_large = sum(source.weight for source in sources) > _MOST_DRIVER_BYTES
        if (
            self.config.use_ray
            and is_large
            and all(source.file and source.file.location.is_shared for source in sources)
        ):
            return self.map_in_order(read_hashes, tasks_for(sources), self.config)
        return map_on_threads(read_hashes, tasks_for(sources), self.config.threads or pa.cpu_count())
