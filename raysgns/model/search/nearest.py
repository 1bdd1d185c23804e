"""Exact nearest neighbours."""

import math
from collections.abc import Iterator

import numpy as np

from raysgns.arrays import Array

# Queries share a pass over the table until their scores fill this many floats.
SCORES_AT_ONCE = 1 << 25


def inverse_norms(vectors: Array) -> Array:
    """One over each row's length; 0 for a zero row, so that its cosine with anything is 0."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)  # type: ignore[no-any-return]


def unit(vector: Array) -> Array:
    """The vector at length 1, unless it is zero."""
    return vector / (math.sqrt(vector.dot(vector)) or 1)


def products(queries: Array, vectors: Array) -> Iterator[Array]:
    """For each query, its inner products with the vectors."""
    step = max(1, SCORES_AT_ONCE // max(len(vectors), 1))
    for start in range(0, len(queries), step):
        yield from queries[start : start + step] @ vectors.T


def cosines(queries: Array, vectors: Array, scales: Array) -> Iterator[Array]:
    """For each unit query, its cosines with the vectors, whose inverse norms are `scales`."""
    return (np.multiply(row, scales, out=row) for row in products(queries, vectors))


def highest(scores: Array, count: int) -> Array:
    """The places of the `count` highest scores, best first. Of equal scores, the earlier comes first."""
    # The count-th highest of a sample is a floor that rules out most scores, far faster than a partition of all.
    # This stride makes the sample about as large as what is left to sort.
    sample = scores[:: math.isqrt(len(scores) // count) or 1].copy()
    if count <= len(sample):
        sample.partition(-count)
        places = (scores >= sample[-count]).nonzero()[0]
    else:
        places = np.arange(len(scores))
    return places[(-scores[places]).argsort(kind="stable")[:count]]  # type: ignore[no-any-return]
