"""What inference does with texts, whichever objective gives their vectors."""

import logging
from typing import Any, Protocol

import numpy as np

from raysgns.arrays import Array
from raysgns.data.documents import read_documents
from raysgns.data.source import MemorySource
from raysgns.options.config import Config

log = logging.getLogger("raysgns")


class Inferrer(Protocol):
    """Threads may share an inferrer, and it pickles, so that Ray's tasks can have it."""

    def infer(self, piece: MemorySource, config: Config) -> tuple[Array, Array]:
        """Each row's vector, and how many of its tokens are known."""


def vectors_of_texts(inferrer: Inferrer, texts: Any, config: Config) -> Array:
    """A row for each text or token list."""
    results = [inferrer.infer(piece, config) for piece in read_documents(texts, config)]
    warn_of_empty(sum(int((counts == 0).sum()) for _, counts in results))
    return np.concatenate([np.zeros((0, config.vector_size), np.float32), *(vectors for vectors, _ in results)])


def warn_of_empty(count: int) -> None:
    if count:
        log.warning("%s of the texts had no known token. Their vectors are zero.", f"{count:,}")
