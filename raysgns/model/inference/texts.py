"""What inference does with texts, whichever objective gives their vectors."""

import itertools
import logging
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.data.documents import read_documents
from raysgns.data.source import MemorySource
from raysgns.options.config import Config
from raysgns.parallel import map_on_threads

log = logging.getLogger("raysgns")


class Inferrer(Protocol):
    """Threads may share an inferrer, and it pickles, so that Ray's tasks can have it."""

    def infer(self, piece: MemorySource, config: Config) -> tuple[Array, Array]:
        """Each row's vector, and how many of its tokens are known."""


def vectors_of_texts(inferrer: Inferrer, texts: Any, config: Config) -> Array:
    """A row for each text or token list."""
    infer = partial(inferrer.infer, config=config)
    pieces = read_documents(texts, config)
    results = [infer(piece) for piece in itertools.islice(pieces, 1)]  # most calls have no other, and need no thread
    results += [result for _, result in map_on_threads(infer, pieces, pa.cpu_count())]
    warn_of_empty(sum(int((counts == 0).sum()) for _, counts in results))
    return np.concatenate([np.zeros((0, config.vector_size), np.float32), *(vectors for vectors, _ in results)])


def warn_of_empty(count: int) -> None:
    if count:
        log.warning("%s of the texts had no known token. Their vectors are zero.", f"{count:,}")
