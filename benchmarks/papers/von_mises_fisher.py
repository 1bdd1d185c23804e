"""Spherical embedding, Theorem 1: a softmax over many uniform unit vectors approaches the von Mises-Fisher density.

Each of V words stands for 1/V of the sphere's area A, so the softmax is the density exp(cos) / Z_V with
Z_V = A · mean(exp(cos)). At every point it is off the theorem's by the one factor Z / Z_V.
"""

import math

import numpy as np
from scipy.special import iv  # type: ignore[import-untyped]

from benchmarks.output import panels, print_table
from raysgns.arrays import Array
from raysgns.evaluation.spaces import unit

DIMENSIONS, VOCABULARIES, REPEATS = (3, 10, 100), (10, 100, 1_000, 10_000, 100_000), 20


def area(p: int) -> float:
    """Of the unit sphere in p dimensions."""
    return float(2 * math.pi ** (p / 2) / math.gamma(p / 2))


def normaliser(p: int) -> float:
    return float((2 * math.pi) ** (p / 2) * iv(p / 2 - 1, 1))


def random_cosines(p: int, words: int, random: np.random.Generator) -> Array:
    """Between one uniform unit vector and `words` others."""
    vectors = unit(random.standard_normal((words + 1, p), np.float32))
    return np.asarray(vectors[1:] @ vectors[0], np.float64)


def main() -> None:
    random, rows = np.random.default_rng(0), []
    with panels("von-mises-fisher", 2) as (shape, convergence):
        for number, p in enumerate(DIMENSIONS):
            sums = np.array(
                [[np.exp(random_cosines(p, words, random)).mean() for _ in range(REPEATS)] for words in VOCABULARIES]
            )
            errors = np.sqrt(((normaliser(p) / (area(p) * sums) - 1) ** 2).mean(axis=1))
            slope = np.polyfit(np.log(VOCABULARIES), np.log(errors), 1)[0]
            rows.append((p, f"{normaliser(p):.5g}", f"{area(p) * sums[-1].mean():.5g}", *errors, slope))
            convergence.loglog(VOCABULARIES, errors, "o-", label=f"p = {p}")

            cosines = random_cosines(p, VOCABULARIES[-1], random)
            heights, edges = np.histogram(cosines, 50, (-1, 1), weights=np.exp(cosines), density=True)
            t = np.linspace(-1, 1, 400)
            shape.plot((edges[1:] + edges[:-1]) / 2, heights, ".", color=f"C{number}", label=f"p = {p}")
            shape.plot(t, np.exp(t) / normaliser(p) * area(p - 1) * (1 - t**2) ** ((p - 3) / 2), color=f"C{number}")
        shape.set(xlabel="cosine", title="Softmax mass (dots) and the theorem (lines)")
        convergence.set(xlabel="words", title="Relative error of the density")
    at_sizes = [f"error at {words:,}" for words in VOCABULARIES]
    print_table(("p", "Z", f"measured at {VOCABULARIES[-1]:,}", *at_sizes, "slope"), rows)


if __name__ == "__main__":
    main()
