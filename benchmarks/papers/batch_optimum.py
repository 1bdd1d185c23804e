"""Incremental SGNS, Theorem 5: the batch loss of the incremental solution approaches the batch optimum.

With as many dimensions as words, every pair's score t·c is free. Both optima then have a closed form,
the logarithm of a pair's positive weight over its negative weight, so no optimiser blurs the comparison.
"""

import numpy as np
from numba import njit

from benchmarks.output import panels, print_table
from benchmarks.papers.corpus import corpus_argument, pair_weights, shuffled_rows, train_on_every_token
from raysgns.arrays import Array

WORDS, WINDOW, NEGATIVES, EXPONENT = 100, 5, 5, 0.75
LENGTHS = (10_000, 30_000, 100_000, 300_000, 1_000_000, 3_000_000)
ROW_TOKENS, MINI_BATCHES = 100, 50
# A pair that never occurs would have a score of minus infinity.
SCORE_LIMIT = 8


@njit  # type: ignore[untyped-decorator]
def incremental_noise(text: Array) -> Array:
    """For each word, the mean of the noise distributions q_i at its occurrences."""
    counts, shares, noise = np.zeros(WORDS), np.zeros(WORDS), np.zeros((WORDS, WORDS))
    for word in text:
        counts[word] += 1
        shares[word] = counts[word] ** EXPONENT
        noise[word] += shares / shares.sum()
    return noise / np.maximum(counts, 1).reshape(WORDS, 1)


def best_scores(positive: Array, negative: Array) -> Array:
    return np.asarray(np.log((positive + 1e-30) / (negative + 1e-15)).clip(-SCORE_LIMIT, SCORE_LIMIT))


def trained_scores(rows: Array, incremental: bool) -> Array:
    """The score of every pair after one pass of raysgns."""
    model = train_on_every_token(
        rows,
        incremental=incremental,
        batch_tokens=rows.size // MINI_BATCHES,
        vector_size=WORDS,
        window=WINDOW,
        negative=NEGATIVES,
        ns_exponent=EXPONENT,
        epochs=1,
    )
    scores, words = np.zeros((WORDS, WORDS)), np.array(model.wv.index_to_key)
    scores[np.ix_(words, words)] = model.wv.vectors @ model.table("context").vectors.T
    return scores - model.config.score_offset


def batch_losses(rows: Array) -> list[float]:
    """The batch loss a pair: its optimum, then how far above it each of three solutions is."""
    positive = pair_weights(rows, WORDS, WINDOW)
    draws = NEGATIVES * positive.sum(axis=1, keepdims=True)
    shares = np.bincount(rows.ravel(), minlength=WORDS) ** EXPONENT
    negative = draws * shares / shares.sum()

    def loss(scores: Array) -> float:
        return float((positive * np.logaddexp(0, -scores) + negative * np.logaddexp(0, scores)).sum() / positive.sum())

    optimum = loss(best_scores(positive, negative))
    exact = best_scores(positive, draws * incremental_noise(rows.ravel()))
    return [optimum, *(loss(s) - optimum for s in (exact, trained_scores(rows, True), trained_scores(rows, False)))]


def main() -> None:
    rows = shuffled_rows(corpus_argument(__doc__), WORDS, ROW_TOKENS)
    lengths = [n for n in LENGTHS if n <= rows.size]
    losses = [batch_losses(rows[: n // ROW_TOKENS]) for n in lengths]
    names = ("exact incremental optimum", "raysgns, incremental", "raysgns, one batch epoch")
    print_table(("n", "batch optimum", *names), ((n, *row) for n, row in zip(lengths, losses, strict=True)))
    with panels("batch-optimum", 1) as axes:
        axes.loglog(lengths, np.array(losses)[:, 1:], "o-", label=names)
        axes.set(xlabel="tokens n", title="Batch loss a pair, above its optimum")


if __name__ == "__main__":
    main()
