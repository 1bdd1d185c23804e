"""How two spaces of vectors lie to each other: the keys that they share, and the map from one to the other."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from threadpoolctl import threadpool_limits

from raysgns.arrays import Array


def unit(vectors: Array) -> Array:
    """Rows scaled to length 1. A row of zeros stays as it is."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.asarray(vectors / np.where(norms > 0, norms, np.float32(1)))


def places_among(keys: pa.Array, others: pa.Array) -> Array:
    """Each key's place among the others, or -1."""
    return np.asarray(pc.index_in(keys, others.cast(keys.type)).fill_null(-1))


def frequent_in_both(places: Array, limit: int) -> Array:
    """Those keys of `places_among` that are shared and whose worse rank is best. Both lists are most frequent first."""
    shared = np.flatnonzero(places >= 0)
    ranks = np.maximum(np.arange(len(shared)), places[shared].argsort().argsort())
    return shared[np.argsort(ranks, kind="stable")[:limit]]


def orthogonal_map(source: Array, target: Array) -> Array:
    """The rotation or reflection M under which the rows of source @ M have the highest mean cosine with target's.

    If the target has more columns, M has too, and still keeps every length and angle.
    """
    with threadpool_limits(1):  # BLAS's result varies with its number of threads
        left, _, right = np.linalg.svd(unit(source).astype(np.float64).T @ unit(target), full_matrices=False)
        return np.asarray(left @ right)


def paired_cosines(first: Array, second: Array) -> Array:
    return np.asarray(np.clip((unit(first) * unit(second)).sum(axis=1, dtype=np.float64), -1, 1))
