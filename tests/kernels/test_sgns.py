import numpy as np
import pytest

from raysgns.kernels import sgns
from raysgns.kernels.rows import FROZEN, Rows
from raysgns.kernels.windows import Sharing, Windows
from tests import reference
from tests.kernels.support import USUAL, draw, make_epoch, random_rows, random_text


def run_skip_gram(words, context, epoch, size, sharing, rates):
    windows, count = draw(epoch, sharing)
    scratch = sgns.Scratch.allocate(epoch.window, sharing)
    shape = (size, epoch.window, sharing, *sgns.tiles(sharing))
    result = sgns.train_skip_gram(words, context, windows, count, rates, *shape, scratch)
    return result, (windows, count, sharing)


@pytest.mark.parametrize(
    ("size", "group", "negative", "window"),
    [(1, 3, 5, 1), (7, 3, 1, 2), (16, 1, 5, 5), (102, 3, 5, 5), (33, 3, 10, 3), (300, 2, 22, 4), (9, 3, 5, 90)],
)
def test_skip_gram_matches_its_twin(size, group, negative, window):
    words, context = (random_rows(12, size, seed, scale=1.5 / size**0.5) for seed in (1, 2))
    twin = [array.astype(np.float64) for rows in (words, context) for array in (rows.vectors[:, :size], rows.sums)]
    epoch = make_epoch(random_text([2, 1, 9, 30 + window]), window)
    sharing, rates = Sharing(group, negative), (0.3, 0.1)
    (loss, pair_count), windows = run_skip_gram(words, context, epoch, size, sharing, rates)

    expected_loss = reference.skip_gram(twin, *windows, len(sgns.tiles(sharing)[0]), rates)
    assert pair_count == sum(len(others) for _, others, _, _ in reference.list_windows(*windows))
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    for found, expected in zip(
        (words.vectors[:, :size], words.sums, context.vectors[:, :size], context.sums), twin, strict=True
    ):
        np.testing.assert_allclose(found, expected, rtol=2e-4, atol=2e-4)
    assert not words.vectors[:, size:].any()


def test_the_loss_is_exact_for_extreme_scores():
    words, context = random_rows(12, 4, 1, scale=8), random_rows(12, 4, 2, scale=8)
    (loss, _), windows = run_skip_gram(words, context, make_epoch(random_text([50]), 2), 4, USUAL, (0.0, 0.0))
    signs = np.array([-1, 1, 1, 1, 1, 1])
    scores = [
        words.vectors[others] @ context.vectors[[centre, *negatives]].T
        for centre, others, negatives, _ in reference.list_windows(*windows)
    ]
    assert np.abs(np.concatenate(scores)).max() > 200
    assert loss == pytest.approx(np.logaddexp(0, np.concatenate(scores) * signs).sum(), rel=1e-5)


def test_a_sum_of_a_billion_still_grows_and_a_frozen_row_stays():
    words, context = random_rows(3, 8, 1), Rows.allocate(3, 8)
    words.sums[:], context.sums[:] = 1e9, FROZEN
    run_skip_gram(words, context, make_epoch([[1, 2]], 1), 8, USUAL, (1.0, 1.0))
    assert words.sums - 1e9 == pytest.approx([0, 6 * 0.25, 6 * 0.25])
    assert abs(context.vectors).max() < 1e-12


def test_a_row_past_element_two_to_the_31_is_the_one_trained():
    far = 2**31 // 16 + 5
    words, context = Rows.allocate(far + 1, 16), random_rows(2, 16, 1)  # pages that are not touched cost nothing
    words.sums[[1, far]] = 10
    windows = Windows.allocate(4, 1, USUAL)
    windows.kept[:2], windows.stops[: USUAL.windows] = (1, far), 1
    windows.stops[0] = 2
    windows.outputs[0] = 1
    sgns.train_skip_gram(
        words, context, windows, 1, (1.0, 1.0), 16, 1, USUAL, *sgns.tiles(USUAL), sgns.Scratch.allocate(1, USUAL)
    )
    assert words.vectors[far].all()
    assert not words.vectors[:100].any()
