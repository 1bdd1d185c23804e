import numpy as np
import pytest

from raysgns.kernels import cbow, sgns
from tests import reference
from tests.kernels.support import OWN_WIDTHS, draw, make_epoch, random_rows, random_text


def run_kernel(words, context, windows, count, shape, rates):
    scratch = sgns.Step.allocate(shape), cbow.Means.allocate(shape)
    return cbow.train_cbow(words, context, windows, count, rates, shape, *sgns.tiles(shape.vector_size), *scratch)


@pytest.mark.parametrize("length", [1.5, 6])  # rows of the second length stiffen the brake
@pytest.mark.parametrize(("size", "shared", "negative", "window"), [(16, 8, 5, 1), (102, 3, 5, 5), (9, 1, 2, 40)])
def test_cbow_matches_its_twin(size, shared, negative, window, length):
    words, context = (random_rows(12, size, seed, scale=length / size**0.5) for seed in (1, 2))
    twin = [array.astype(np.float64) for rows in (words, context) for array in (rows.vectors[:, :size], rows.sums)]
    windows = draw(make_epoch(random_text([2, 1, 9, 4, 3, 30 + window]), window), OWN_WIDTHS)
    shape, rates = sgns.Shape(size, window, negative, shared, np.log(negative).item()), (0.3, 0.1)

    loss, terms = run_kernel(words, context, *windows, shape, rates)

    assert (loss, terms) == pytest.approx((reference.cbow(twin, *windows, shape, rates), windows[1]), rel=1e-4)
    found = (words.vectors[:, :size], words.sums, context.vectors[:, :size], context.sums)
    for array, expected in zip(found, twin, strict=True):
        np.testing.assert_allclose(array, expected, rtol=2e-4, atol=2e-4)


def test_a_step_is_the_numerical_gradient_of_the_loss_of_the_means():
    """A gradient that was not divided by the window's length would be several times as large."""
    size, shape = 4, sgns.Shape(4, 3, 5, 8, 1.0)
    windows, count = draw(make_epoch(random_text([8], keys=6), 3), OWN_WIDTHS)
    tables = random_rows(6, size, 1), random_rows(6, size, 2)
    start = np.array([table.vectors[:, :size] for table in tables], float)

    def loss(words, context):
        means = [(centre, words[others].mean(axis=0)) for centre, others, *_ in reference.list_windows(windows, count)]
        negatives = context[windows.negatives[:5]]
        return sum(np.logaddexp(0, [1 - h @ context[centre], *(negatives @ h - 1)]).sum() for centre, h in means)

    nudges = 1e-6 * np.eye(start.size).reshape(-1, *start.shape)
    gradient = np.array([loss(*start + nudge) - loss(*start - nudge) for nudge in nudges]).reshape(start.shape) / 2e-6
    for table in tables:
        table.sums[:] = 1e12  # so that AdaGrad is plain descent, at a millionth of the rate
    run_kernel(*tables, windows, count, shape, (100.0, 100.0))
    np.testing.assert_allclose(
        (start - [table.vectors[:, :size] for table in tables]) * 1e4, gradient, rtol=0.01, atol=0.01
    )
