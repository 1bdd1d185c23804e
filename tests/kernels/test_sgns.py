import itertools

import numpy as np
import pytest

from raysgns.kernels import sgns
from raysgns.kernels.rows import FROZEN, Rows
from raysgns.kernels.windows import Drawing, Windows
from tests import reference
from tests.kernels.support import SPANS, draw, make_epoch, random_rows, random_text


def run_kernel(words, context, windows, count, shape, rates):
    scratch = sgns.Step.allocate(shape)
    return sgns.train_skip_gram(words, context, windows, count, rates, shape, *sgns.tiles(shape.vector_size), scratch)


def run_skip_gram(words, context, epoch, shape, rates):
    windows = draw(epoch, Drawing(1.0, (shape.window // 8 + 1) * 8))
    return run_kernel(words, context, *windows, shape, rates), windows


# Rows of length 6 stiffen the brake.
@pytest.mark.parametrize(("length", "backward"), [(1.5, 1.0), (6, 1.0), (1.5, 0.5), (1.5, 0.0)])
@pytest.mark.parametrize(
    ("size", "shared", "negative", "window"),
    [(1, 3, 5, 1), (7, 3, 1, 2), (16, 1, 5, 5), (102, 5, 5, 5), (33, 3, 10, 7), (300, 2, 22, 4), (9, 16, 5, 90)],
)
def test_skip_gram_matches_its_twin(size, shared, negative, window, length, backward):
    words, context = (random_rows(12, size, seed, scale=length / size**0.5) for seed in (1, 2))
    twin = [array.astype(np.float64) for rows in (words, context) for array in (rows.vectors[:, :size], rows.sums)]
    epoch = make_epoch(random_text([2, 1, 9, 4, 3, 30 + window]), window)
    shape, rates = sgns.Shape(size, window, negative, shared, np.log(negative).item(), backward), (0.3, 0.1)
    (loss, pair_count), windows = run_skip_gram(words, context, epoch, shape, rates)

    expected_loss, expected_pairs = reference.skip_gram(twin, *windows, shape, rates)
    assert pair_count == pytest.approx(expected_pairs, rel=1e-6)
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    for found, expected in zip(
        (words.vectors[:, :size], words.sums, context.vectors[:, :size], context.sums), twin, strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=2e-4, atol=2e-4)
    assert not words.vectors[:, size:].any()


def test_the_loss_is_exact_for_extreme_scores():
    words, context = random_rows(12, 4, 1, scale=8), random_rows(12, 4, 2, scale=8)
    shape = sgns.Shape(4, 2, 5, 3, 0.0)
    (loss, _), windows = run_skip_gram(words, context, make_epoch(random_text([50]), 2), shape, (0.0, 0.0))
    steps = [
        (words.vectors[inputs] @ context.vectors[outputs].T * np.where(labels, -1, 1), weights)
        for _, inputs, outputs, labels, weights in reference.skip_gram_steps(*windows, shape)
    ]
    assert max(abs(scores[weights > 0]).max() for scores, weights in steps) > 200
    assert loss == pytest.approx(sum((weights * np.logaddexp(0, scores)).sum() for scores, weights in steps), rel=1e-5)


def test_the_mean_step_is_the_gradient_of_the_plain_loss():
    """Spans, shared negatives and running means change the noise alone. Huge sums make the steps plain descent."""
    size, window, negative, rate, seeds = 4, 3, 5, 1000.0, 200
    text, shape = random_text([3, 5, *[40] * 30], keys=6), sgns.Shape(size, window, negative, 5, 1.0)
    t, c = (random_rows(6, size, seed).vectors[:, :size].astype(float) for seed in (1, 2))
    pairs = np.zeros((6, 6))
    for row in text:
        for i, j in itertools.permutations(range(len(row)), 2):
            pairs[row[i], row[j]] += max(window + 1 - abs(i - j), 0) / window
    chances = 1 / (1 + np.exp(1.0 - t @ c.T))
    errors = pairs * (1 - chances) - negative * pairs.sum(axis=1, keepdims=True) / 6 * chances

    moves = np.zeros((2, 6, size))
    for seed in range(seeds):
        tables, (windows, count) = (
            (random_rows(6, size, 1), random_rows(6, size, 2)),
            draw(make_epoch(text, window, seed=seed), SPANS),
        )
        windows.negatives[:] = np.random.default_rng(seed).integers(6, size=len(windows.negatives))
        for table in tables:
            table.sums[:] = 1e16
        run_kernel(*tables, windows, count, shape, (rate, rate))
        moves += [table.vectors[:, :size] - start for table, start in zip(tables, (t, c), strict=True)]
    expected = np.array([errors @ c, errors.T @ t])
    np.testing.assert_allclose(moves * 1e8 / rate / seeds, expected, atol=0.02 * abs(expected).max())


def test_a_sum_of_a_billion_still_grows_and_a_frozen_row_stays():
    words, context = random_rows(3, 8, 1), Rows.allocate(3, 8)
    words.sums[:], context.sums[:] = 1e9, FROZEN
    run_skip_gram(words, context, make_epoch([[1, 2]], 1), sgns.Shape(8, 1, 5, 3, 0.0), (1.0, 1.0))
    assert words.sums - 1e9 == pytest.approx([0, 6 * 0.25, 6 * 0.25])
    assert abs(context.vectors).max() < 1e-12


def test_a_row_past_element_two_to_the_31_is_the_one_trained():
    far = 2**31 // 16 + 5
    words, context = Rows.allocate(far + 1, 16), Rows.allocate(far + 1, 16)  # pages that are not touched cost nothing
    words.sums[[1, far]] = 10
    context.sums[[0, 1, far]], context.vectors[1] = 10, 0.25
    windows = Windows.allocate(4, 1, SPANS)
    windows.kept[:2], windows.stops[0], windows.draw_count[0] = (far, 1), 2, 1
    run_kernel(words, context, windows, 1, sgns.Shape(16, 1, 5, 3, 0.0), (1.0, 1.0))
    assert words.vectors[far].all()
    assert not words.vectors[:100].any()
