"""A flat map of vectors that keeps neighbours together: t-SNE (van der Maaten and Hinton 2008), for few points."""

import numpy as np

from raysgns.arrays import Array

_PERPLEXITY = 12.0
_STEPS, _EXAGGERATED_STEPS, _EXAGGERATION = 400, 100, 6.0


def flatten(points: Array) -> Array:
    """Places in the unit square for unit vectors. Time and memory grow as the square of their number."""
    if len(points) < 3:
        return np.array([[0.3, 0.5], [0.7, 0.5]])[: len(points)]
    wanted = _affinities(points)
    places = np.random.default_rng(0).normal(0, 1e-2, (len(points), 2)).astype(np.float32)
    velocity, rate = np.zeros_like(places), len(points) / _EXAGGERATION
    for step in range(_STEPS):
        squares = (places**2).sum(axis=1)
        near = 1 / (1 + np.maximum(squares[:, None] + squares - 2 * places @ places.T, 0))
        np.fill_diagonal(near, 0)
        pulls = (wanted * (_EXAGGERATION if step < _EXAGGERATED_STEPS else 1) - near / near.sum()) * near
        velocity = 0.8 * velocity - rate * (pulls.sum(axis=1, keepdims=True) * places - pulls @ places)
        places += velocity
    return np.asarray((places - places.min(axis=0)) / np.maximum(np.ptp(places, axis=0), 1e-9))


def _affinities(points: Array) -> Array:
    """Gaussian weights, whose width gives every point the same effective number of neighbours."""
    others = ~np.eye(len(points), dtype=bool)
    distances = -points @ points.T
    distances = (distances - distances.min(axis=1, keepdims=True, where=others, initial=1)) * others
    entropy, log_sharpness = np.log(min(_PERPLEXITY, len(points) / 2)), np.zeros((len(points), 1), np.float32)
    for halving in range(16):
        weights = np.exp(-np.exp(log_sharpness) * distances) * others
        weights /= weights.sum(axis=1, keepdims=True)
        too_wide = -(weights * np.log(weights + 1e-30)).sum(axis=1, keepdims=True) > entropy
        log_sharpness += np.where(too_wide, 6, -6) / 2**halving
    return np.asarray((weights + weights.T) / (2 * len(points)), np.float32)
