"""Incremental SGNS, Theorems 1 to 3: the first two moments of the gap between the batch and incremental losses."""

from typing import NamedTuple

import numpy as np
from numba import njit

from benchmarks.output import panels, print_table
from benchmarks.papers.corpus import by_rank, corpus_argument, read_tokens
from raysgns.arrays import Array
from raysgns.vocab.unigram import weights

WORDS, DIMENSIONS, WINDOW, NEGATIVES = 1_000, 100, 5, 5  # the paper's appendix E.1
SAMPLES_BY_LENGTH = {100: 5_000, 1_000: 1_000, 10_000: 300, 100_000: 50, 1_000_000: 10}


class Setting(NamedTuple):
    name: str
    exponent: float
    batch: int


SETTINGS = (Setting("plain", 1, 1), Setting("smoothed", 0.75, 1), Setting("mini-batches of 50", 1, 50))


@njit(fastmath=True)  # type: ignore[untyped-decorator]
def weighted_sum(first: Array, second: Array) -> np.float32:
    total = np.float32(0)
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@njit  # type: ignore[untyped-decorator]
def loss_gap(text: Array, psi: Array, weight_by_count: Array, batch: int) -> float:
    """2ck/n · Σ_i Σ_v (q_i(v) - q_n(v)) ψ(w_i, v), where q_i has counted the whole of token i's mini-batch."""
    counts, shares = np.zeros(WORDS, np.int64), np.zeros(WORDS, np.float32)
    z = gap = 0.0
    for start in range(0, len(text), batch):
        for word in text[start : start + batch]:
            counts[word] += 1
            z += weight_by_count[counts[word]] - weight_by_count[counts[word] - 1]
            shares[word] = weight_by_count[counts[word]]
        for word in text[start : start + batch]:
            gap += weighted_sum(psi[word], shares) / z
    for word in np.flatnonzero(counts):
        gap -= counts[word] * weighted_sum(psi[word], shares) / z
    return 2 * WINDOW * NEGATIVES * gap / len(text)


def counted_so_far(length: int, batch: int) -> Array:
    """For each token, how many have been counted when it is trained."""
    return np.minimum((np.arange(length) // batch + 1) * batch, length)


def sensitivities(mu: Array, psi: Array, exponent: float) -> Array:
    """How the mean ψ of a negative changes with each word's share of the text, to first order."""
    noise, by_negative = mu**exponent / (mu**exponent).sum(), mu @ psi
    return np.asarray(exponent * noise / mu * (by_negative - noise @ by_negative))


def control(effects: Array, counted: Array) -> float:
    """The part of the gap that is linear in the words' shares: most of its noise, with a mean of exactly 0.

    Every prefix of a text has the same expected shares. So taking this off the gap leaves its mean as it is.
    """
    running = np.cumsum(effects)[counted - 1] / counted
    return float(2 * WINDOW * NEGATIVES * (running.mean() - running[-1]))


def predicted_mean(counted: Array, mu: Array, psi: Array) -> float:
    """Theorem 1, and appendix D's form of it for mini-batches. With a batch of 1 the sum is H_n."""
    rho = np.diag(mu) - np.outer(mu, mu)
    return float(2 * WINDOW * NEGATIVES * ((1 / counted).sum() - 1) / len(counted) * (rho * psi).sum())


def main() -> None:
    tokens = np.minimum(by_rank(read_tokens(corpus_argument(__doc__))), WORDS - 1)  # rare words become one
    mu, random = np.bincount(tokens, minlength=WORDS) / len(tokens), np.random.default_rng(0)
    targets, contexts = random.uniform(-0.5, 0.5, (2, WORDS, DIMENSIONS))
    psi = -np.logaddexp(0, targets @ contexts.T).astype(np.float32)
    lengths, rows = np.array(list(SAMPLES_BY_LENGTH)), []

    with panels("loss-gap", 2) as (first, second):
        for number, (name, exponent, batch) in enumerate(SETTINGS):
            weight_by_count, moments = weights(np.arange(lengths.max() + 1), exponent), []
            effects = sensitivities(mu, psi, exponent)
            for n, samples in SAMPLES_BY_LENGTH.items():
                counted = counted_so_far(n, batch)
                # Tokens drawn from anywhere in the corpus are independent, and follow mu.
                texts = (tokens[random.integers(len(tokens), size=n)] for _ in range(samples))
                gaps, controls = np.transpose(
                    [(loss_gap(text, psi, weight_by_count, batch), control(effects[text], counted)) for text in texts]
                )
                steadier = gaps - controls
                mean, error, square = steadier.mean(), steadier.std(ddof=1) / np.sqrt(samples), (gaps**2).mean()
                theory = predicted_mean(counted, mu, psi) if exponent == 1 else np.nan
                moments.append((mean, error, square, theory))
                per_rate = n / np.log(n)
                scaled = f"{mean * per_rate:.2f} ± {error * per_rate:.2f}"
                rows.append((name, n, samples, mean, error, theory, (mean - theory) / error, scaled, square * per_rate))
            means, errors, squares, theories = np.transpose(moments)
            first.errorbar(lengths, abs(means), errors, fmt="o", color=f"C{number}", label=name)
            first.loglog(lengths, abs(theories), color=f"C{number}", linewidth=1)
            second.loglog(lengths, squares, "o-", label=name)
        rate = np.log(lengths) / lengths
        second.loglog(lengths, rate * second.lines[0].get_ydata()[0] / rate[0], "k:", label="∝ log n / n")
        first.set(xlabel="tokens n", title="Size of the mean gap (lines: the theorem)")
        second.set(xlabel="tokens n", title="Mean square of the gap")
    header = ("setting", "n", "samples", "mean", "standard error", "theorem", "errors off")
    print_table((*header, "mean · n / ln n", "mean square · n / ln n"), rows)


if __name__ == "__main__":
    main()
