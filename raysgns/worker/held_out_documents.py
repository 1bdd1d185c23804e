"""Vectors for the documents that `holdout` keeps out of training: inferred, as for a new text."""

from collections.abc import Sequence

import numpy as np

from raysgns.arrays import Array
from raysgns.kernels.rows import Rows
from raysgns.model.inference.spherical import INFERENCE_EPOCHS, Texts, infer_rows
from raysgns.options.settings import Settings
from raysgns.protocol.actors import Server
from raysgns.protocol.client import Client
from raysgns.protocol.shares import read_column
from raysgns.worker.shard import Shard


def infer_first_rows(
    held_out: Shard, seeds: Array, negatives: Array, rate: float, servers: Sequence[Client[Server]], settings: Settings
) -> Array:
    """A vector for as many rows as there are `seeds`. `negatives` are rows of the model's words."""
    tokens = held_out.tokens[: held_out.offsets[len(seeds)]]
    known = np.flatnonzero(tokens)
    offsets = known.searchsorted(held_out.offsets[: len(seeds) + 1])
    rows, places = np.unique(np.concatenate([held_out.rows[1:], negatives]), return_inverse=True)
    of_keys, of_negatives = np.split(places.astype(np.int32), [len(held_out.rows) - 1])

    words = Rows.allocate(len(rows), settings.vector_size)
    words.vectors[:, : settings.vector_size] = read_column(servers, "words", "vectors", rows)
    keep = np.zeros(len(rows), np.uint32)
    keep[of_keys] = held_out.keep[1:]
    texts = Texts(of_keys[tokens[known] - 1], offsets, seeds)
    return infer_rows(words, keep, of_negatives, texts, rate, settings.replacing(epochs=INFERENCE_EPOCHS))
