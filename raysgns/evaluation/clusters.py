"""k-means, and how far its clusters agree with labels."""

import numpy as np

from raysgns.arrays import Array

_MOST_STEPS = 100


def k_means(points: Array, count: int, seed: int) -> Array:
    """The cluster of each unit vector, by Lloyd's algorithm."""
    centres = _spread_centres(points, count, np.random.default_rng(seed))
    clusters = np.full(len(points), -1)
    for _ in range(_MOST_STEPS):
        nearest = (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        if np.array_equal(nearest, clusters):
            break
        clusters = nearest
        for cluster in np.unique(clusters):  # one that is empty keeps its centre
            centres[cluster] = points[clusters == cluster].mean(axis=0)
    return clusters


def _spread_centres(points: Array, count: int, random: np.random.Generator) -> Array:
    """Greedy k-means++: each centre is the best of a few points drawn by squared distance from the others."""
    chosen, distances = [], np.full(len(points), 4.0)
    for _ in range(count):
        drawn = random.choice(len(points), 2 + int(np.log(count)), p=distances / distances.sum())
        options = np.minimum(distances, np.maximum(2 - 2 * points[drawn] @ points.T, 1e-9))
        best = options.sum(axis=1).argmin()
        chosen.append(drawn[best])
        distances = options[best]
    return points[chosen]


def contingency(first: Array, second: Array) -> Array:
    """How often each pair of small non-negative integers occurs together."""
    table = np.zeros((first.max() + 1, second.max() + 1))
    np.add.at(table, (first, second), 1)
    return table


def normalized_mutual_information(table: Array) -> float:
    """Mutual information over the arithmetic mean of the two entropies."""

    def entropy(counts: Array) -> float:
        shares = counts[counts > 0] / counts.sum()
        return float(-shares @ np.log(shares))

    apart = entropy(table.sum(axis=0)) + entropy(table.sum(axis=1))
    return 2 * (apart - entropy(table)) / apart


def adjusted_rand_index(table: Array) -> float:
    together, first, second, every = (
        float(np.sum(counts * (counts - 1)) / 2)
        for counts in (table, table.sum(axis=0), table.sum(axis=1), table.sum())
    )
    by_chance, most = first * second / every, (first + second) / 2
    return (together - by_chance) / (most - by_chance) if most > by_chance else 1.0
