"""Exact nearest neighbours by cosine."""

from collections.abc import Iterator

import numpy as np

from raysgns.arrays import Array

# Queries share a pass over the table until their cosines fill this many floats.
_COSINES_AT_ONCE = 1 << 25
_SAMPLE_STRIDE = 61


def inverse_norms(vectors: Array) -> Array:
    """One over each row's length; 0 for a zero row, so that its cosine with anything is 0."""
    norms = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return np.divide(1, norms, out=np.zeros_like(norms), where=norms > 0)  # type: ignore[no-any-return]


def unit(vectors: Array) -> Array:
    return vectors * inverse_norms(vectors)[..., None]  # type: ignore[no-any-return]


def cosines(queries: Array, vectors: Array, scales: Array) -> Iterator[Array]:
    """For each unit query, its cosines with the vectors, whose inverse norms are `scales`."""
    step = max(1, _COSINES_AT_ONCE // max(len(vectors), 1))
    for start in range(0, len(queries), step):
        products = queries[start : start + step] @ vectors.T
        products *= scales
        yield from products


def highest(scores: Array, count: int) -> Array:
    """The places of the `count` highest scores, best first. Of equal scores, the earlier comes first."""
    # The count-th highest of a sample is a floor that rules out most scores, far faster than a partition of all.
    places = np.flatnonzero(scores >= _floor(scores[::_SAMPLE_STRIDE], count))
    kept = scores[places]
    places = places[kept >= _floor(kept, count)]
    return places[np.argsort(-scores[places], kind="stable")[:count]]


def _floor(scores: Array, count: int) -> float:
    return float(np.partition(scores, -count)[-count]) if count <= len(scores) else -np.inf
