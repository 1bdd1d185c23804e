import numpy as np
import pytest

from raysgns.kernels import next_item
from raysgns.kernels.windows import Drawing
from tests import reference
from tests.kernels.support import draw, make_epoch, random_rows, random_text

WHOLE_ROWS = Drawing(1.0, 1 << 30)


def run_kernel(words, context, windows, count, shape, window, rates):
    step = next_item.Step.allocate(words, context, 1 / np.arange(1, window + 1), shape.negative)
    return next_item.train_next_item(words, context, windows, count, rates, shape, step)


@pytest.mark.parametrize("length", [0.3, 1.5])  # the first is shorter than any gradient is divided by
@pytest.mark.parametrize(
    ("size", "keys", "negative", "window", "reversed_every"),
    [(16, 5, 1, 1, 0), (102, 300, 70, 20, 4), (9, 40, 9, 3, 2)],
)
def test_next_item_matches_its_twin(size, keys, negative, window, reversed_every, length):
    words, context = (random_rows(keys, size, seed, scale=length / size**0.5) for seed in (1, 2))
    twin = [array.astype(np.float64) for rows in (words, context) for array in (rows.vectors[:, :size], rows.sums)]
    windows = draw(make_epoch(random_text([2, 1, 9, 4, 3, 200], keys), window), WHOLE_ROWS)
    shape = next_item.Shape(negative, 5.0, 4.0, 1e-6, 20.0, reversed_every)

    result = run_kernel(words, context, *windows, shape, window, (0.1, 0.03))

    assert result == pytest.approx(reference.next_item(twin, *windows, shape, window, (0.1, 0.03)), rel=1e-4)
    found = (words.vectors[:, :size], words.sums, context.vectors[:, :size], context.sums)
    for array, expected in zip(found, twin, strict=True):
        np.testing.assert_allclose(array, expected, rtol=1e-3, atol=2e-4)
    assert not words.vectors[:, size:].any() and not context.vectors[:, size:].any()


def test_a_step_is_the_numerical_gradient_of_the_softmax():
    size = 4
    shape = next_item.Shape(6, 3.0, 4.0, 1e-6, 20.0, 0)
    windows = draw(make_epoch(random_text([6, 3], keys=9), 3), WHOLE_ROWS)
    tables = random_rows(9, size, 1), random_rows(9, size, 2)
    start = np.array([table.vectors[:, :size] for table in tables], float)
    ((draws, examples),) = reference.next_item_steps(*windows, shape, 3)

    def loss(words, context):
        total = 0
        lengths = np.linalg.norm(context, axis=1)
        for history, target in examples:
            summed = sum(words[item] / k for k, item in enumerate(history, 1))
            odds = np.exp(3 * context @ summed / lengths / np.linalg.norm(summed)) * lengths**4
            total += np.log1p(20 * sum(odds[item] for item in draws if item not in (*history, target)) / odds[target])
        return total

    nudges = 1e-6 * np.eye(start.size).reshape(-1, *start.shape)
    gradient = np.array([loss(*start + nudge) - loss(*start - nudge) for nudge in nudges]).reshape(start.shape) / 2e-6
    for table in tables:
        table.sums[:] = 1e12  # so that AdaGrad is plain descent, at a millionth of the rate
    run_kernel(*tables, *windows, shape, 3, (1_000.0, 1_000.0))
    moved = (start - [table.vectors[:, :size] for table in tables]) * 1e3
    assert abs(gradient).max() > 1
    np.testing.assert_allclose(moved, gradient, rtol=0.01, atol=0.01)


def test_an_old_token_is_seldom_a_centre_but_always_in_the_history():
    recency = np.tile(np.float32([0, 0.25, 1]), 4_000)
    windows, count = draw(make_epoch([[1, 2, 3]] * 4_000, 5)._replace(recency=recency), WHOLE_ROWS)
    centres = np.bincount(windows.kept[windows.centres[:count]])
    assert centres.tolist() == [0, 0, pytest.approx(1_000, abs=90), 4_000]
    assert (windows.stops[:count] - windows.starts[:count] == 3).all()
