import numpy as np
import pytest

from raysgns.kernels import spherical
from raysgns.kernels.windows import Drawing
from tests import reference
from tests.kernels.support import draw, make_epoch, random_rows, random_text


def test_the_twins_gradients_are_those_of_the_margin_loss():
    vectors = list(random_rows(3, 7, 5).vectors[:, :7].astype(np.float64))
    assert reference.triplet_loss(*vectors, margin=2) > 0
    for which, gradient in enumerate(reference.triplet_gradients(*vectors)):

        def loss_at(x, which=which):
            return reference.triplet_loss(*vectors[:which], x, *vectors[which + 1 :], margin=2)

        x, steps = vectors[which], 1e-6 * np.eye(7)
        np.testing.assert_allclose(gradient, [(loss_at(x + h) - loss_at(x - h)) / 2e-6 for h in steps], atol=1e-6)
        along_sphere = [
            (loss_at((x + h) / np.linalg.norm(x + h)) - loss_at((x - h) / np.linalg.norm(x - h))) / 2e-6 for h in steps
        ]
        factor = 1 + x @ gradient / np.linalg.norm(gradient)
        descent = reference.riemannian_descent(x, gradient, np.linalg.norm(gradient))
        np.testing.assert_allclose(descent, -factor * np.array(along_sphere), atol=1e-5)


@pytest.mark.parametrize(("size", "negative", "window"), [(3, 1, 1), (16, 2, 10), (102, 2, 5), (50, 7, 3), (20, 2, 40)])
def test_spherical_matches_its_twin(size, negative, window):
    tables = [random_rows(count, size, seed) for seed, count in enumerate((12, 12, 4))]
    words, context, documents = (rows.vectors[:, :size].astype(np.float64) for rows in tables)
    drawing = Drawing(3.0 * negative)
    windows, count = draw(make_epoch(random_text([2, 1, 9, 25]), window), drawing, with_documents=True)
    scratch = spherical.Scratch.allocate(window, negative, size)
    loss, _ = spherical.train_spherical(
        *tables, windows, count, (0.02, 0.02), (0.15, 0.4), 1.5, size, window, negative, scratch
    )

    expected_loss, weight = 0, 1.5
    for centre, others, negatives, document in reference.list_windows(windows, count, 3 * negative):
        shared, own = negatives[: 2 * negative], negatives[2 * negative :]
        expected_loss += reference.spherical_step(words, context, centre, others, shared, 0.15, 0.01, 0.01) / 2
        margin, rate = 0.4, 0.02 * weight
        expected_loss += weight * reference.spherical_step(
            words, documents, document, [centre], own, margin, rate, rate
        )
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    for rows, expected in zip(tables, (words, context, documents), strict=True):
        np.testing.assert_allclose(rows.vectors[:, :size], expected, atol=1e-4)
