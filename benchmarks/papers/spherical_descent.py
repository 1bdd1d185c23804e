"""Spherical embedding, Theorem 2: at a rate that falls as 1/t, the loss settles and its gradient's norm falls.

The corpus is small enough to sum the loss over every pair and every possible negative, so neither the loss
nor its gradient is an estimate.
"""

from typing import NamedTuple

import numpy as np

import raysgns
from benchmarks.output import panels, print_table
from benchmarks.papers.corpus import corpus_argument, pair_weights, shuffled_rows, train_on_every_token
from raysgns.arrays import Array
from raysgns.vocab.unigram import weights

WORDS, DOCUMENTS, ROW_TOKENS, DIMENSIONS = 200, 100, 200, 16
EPOCHS = (1, 4, 16, 64, 256, 1_024)
SCHEDULES = ("inverse-time", "constant")


class Hinge(NamedTuple):
    """A loss, and the Euclidean gradients of its anchors and of its words."""

    loss: float
    anchors: Array
    words: Array


def hinge(anchors: Array, words: Array, pairs: Array, noise: Array, margin: float, with_factor: bool) -> Hinge:
    """Σ pairs[a, u] noise[n] max(0, margin - cos(a, u) + cos(a, n)).

    With `with_factor`, each triplet's gradient is scaled by Equation 7's 1 + x·∇/|∇|, as the kernel scales it.
    """
    cosines = anchors @ words.T
    positive, negative = cosines[:, :, None], cosines[:, None, :]
    excess = np.maximum(margin - positive + negative, 0)
    active = pairs[:, :, None] * noise * (excess > 0)
    pulled = active * (1 - with_factor * (positive - negative) / np.sqrt(2))
    on_words = active.sum(axis=1) * (1 + with_factor * cosines) - active.sum(axis=2) * (1 - with_factor * cosines)
    return Hinge(
        float((active * excess).sum()), (pulled.sum(axis=1) - pulled.sum(axis=2)) @ words, on_words.T @ anchors
    )


def measure(model: raysgns.Model, rows: Array, with_factor: bool) -> tuple[float, float]:
    """The loss a token, and the norm of its Riemannian gradient over all three tables."""
    config, keys = model.config, np.array(model.wv.index_to_key)
    words, contexts, documents = (model.table(name).vectors.astype(float) for name in ("words", "context", "documents"))
    shares = weights(model.wv.counts, config.ns_exponent)
    noise = config.negative * shares / shares.sum() / rows.size
    pairs = pair_weights(rows, WORDS, config.window)[np.ix_(keys, keys)]
    occurrences = np.array([np.bincount(row, minlength=WORDS)[keys] for row in rows[np.array(model.dv.index_to_key)]])
    local = hinge(contexts, words, pairs, noise, config.margin, with_factor)
    topical = hinge(documents, words, config.document_weight * occurrences, noise, config.document_margin, with_factor)
    points = np.concatenate([words, contexts, documents])
    gradient = np.concatenate([local.words + topical.words, local.anchors, topical.anchors])
    tangent = gradient - (gradient * points).sum(axis=1, keepdims=True) * points
    return local.loss + topical.loss, float(np.linalg.norm(tangent))


def trace(rows: Array, schedule: str) -> list[tuple[float, ...]]:
    """Neither schedule depends on the run's length, so each run here is the start of the next."""
    points: list[tuple[float, ...]] = []
    for epochs in EPOCHS:
        model = train_on_every_token(
            rows, objective="spherical", schedule=schedule, epochs=epochs, vector_size=DIMENSIONS
        )
        points.append((model.report.curve[-1].loss, *measure(model, rows, False), measure(model, rows, True)[1]))
    return points


def main() -> None:
    rows = shuffled_rows(corpus_argument(__doc__), WORDS, ROW_TOKENS)[:DOCUMENTS]
    table = []
    with panels("spherical-descent", 2) as (left, right):
        for number, schedule in enumerate(SCHEDULES):
            points = trace(rows, schedule)
            table += [
                (schedule, epochs, f"{reported:.4f}", f"{loss:.4f}", *norms)
                for epochs, (reported, loss, *norms) in zip(EPOCHS, points, strict=True)
            ]
            _, losses, gradients, steps = np.transpose(points)
            left.semilogx(EPOCHS, losses, "o-", label=schedule)
            right.loglog(EPOCHS, gradients, "o-", color=f"C{number}", label=f"{schedule}: Riemannian gradient")
            right.loglog(EPOCHS, steps, "x--", color=f"C{number}", label=f"{schedule}: with Equation 7's factor")
        left.set(xlabel="epochs", title="Loss a token")
        right.set(xlabel="epochs", title="Norm")
    print_table(("schedule", "epochs", "loss that raysgns reports", "exact loss", "gradient", "with the factor"), table)


if __name__ == "__main__":
    main()
