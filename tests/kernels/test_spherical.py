import itertools

import numpy as np
import pytest

from raysgns.arrays import aligned_rows
from raysgns.kernels import spherical
from raysgns.kernels.rows import FROZEN
from raysgns.kernels.windows import Drawing
from tests import reference
from tests.kernels.support import ALWAYS, draw, make_epoch, random_rows, random_text

DRAWS = 0.6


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


def arguments(shape):
    draws = DRAWS * shape.negative
    return shape, draws, *spherical.allocate(shape, draws)


def run_spherical(tables, epoch, shape, rate, with_documents=True):
    windows, count = draw(epoch, Drawing(1.0, shape.span), with_documents=with_documents)
    loss, _ = spherical.train_spherical(*tables, windows, count, (rate, rate), *arguments(shape))
    return loss, (windows, count)


def random_tables(size, keys=12, documents=4):
    return [random_rows(count, size, seed) for seed, count in enumerate((keys, keys, documents))]


def as_plain(tables, size):
    names = ("words", "context", "documents")
    return {name: rows.vectors[:, :size].astype(np.float64) for name, rows in zip(names, tables, strict=True)}


@pytest.mark.parametrize("with_documents", [True, False])
@pytest.mark.parametrize(("size", "negative", "window"), [(3, 1, 1), (16, 2, 10), (102, 2, 5), (50, 7, 3), (20, 2, 40)])
def test_spherical_matches_its_twin(size, negative, window, with_documents):
    tables = random_tables(size)
    twin = as_plain(tables, size)
    shape = spherical.Shape(size, window, negative, 0.15, 0.4, 1.5)
    loss, windows = run_spherical(tables, make_epoch(random_text([2, 1, 9, 25]), window), shape, 0.02, with_documents)

    assert loss == pytest.approx(reference.spherical(twin, *windows, shape, DRAWS * negative, 0.02), rel=1e-4)
    for rows, expected in zip(tables, twin.values(), strict=True):
        np.testing.assert_allclose(rows.vectors[:, :size], expected, atol=1e-4)
        assert not rows.vectors[:, size:].any()


def test_the_mean_loss_is_that_of_the_papers_windows_and_draws():
    """Spans and shared negatives change the noise alone."""
    size, window, negative, seeds = 4, 10, 2, 100
    text = random_text([3, 5, *[40] * 10], keys=6)
    shape = spherical.Shape(size, window, negative, 0.15, 0.4, 1.5)
    words, context, documents = as_plain(random_tables(size, 6, len(text)), size).values()

    def hinge(anchor, word, margin):
        return negative * np.mean([reference.triplet_loss(anchor, words[word], other, margin) for other in words])

    expected = 0
    for document, row in zip(documents, text, strict=True):
        expected += 1.5 * sum(hinge(document, word, 0.4) for word in row)
        for i, j in itertools.permutations(range(len(row)), 2):
            expected += max(window + 1 - abs(i - j), 0) / window * hinge(context[row[i]], row[j], 0.15)

    found = 0
    for seed in range(seeds):
        windows, count = draw(make_epoch(text, window, seed=seed), Drawing(1.0, shape.span), with_documents=True)
        windows.negatives[:] = np.random.default_rng(seed).integers(6, size=len(windows.negatives))
        tables = random_tables(size, 6, len(text))
        found += spherical.train_spherical(*tables, windows, count, (0.0, 0.0), *arguments(shape))[0]
    assert found / seeds == pytest.approx(expected, rel=0.01)


def test_frozen_rows_keep_their_bits():
    tables = random_tables(20)
    before = [rows.vectors.copy() for rows in tables]
    for rows in tables:
        rows.sums[::2] = FROZEN
    run_spherical(tables, make_epoch(random_text([30] * 4), 5), spherical.Shape(20, 5, 2, 0.5, 0.5, 1.0), 0.02)
    for rows, vectors in zip(tables, before, strict=True):
        assert np.array_equal(rows.vectors[::2], vectors[::2])
        assert (rows.vectors[1::2] != vectors[1::2]).any(axis=1).all()


@pytest.mark.parametrize("size", [3, 102])
def test_inference_matches_its_twin(size):
    tables = random_tables(size, documents=1)
    twin = as_plain(tables, size)
    text = np.array([3, 1, 4, 1, 5])
    keep = np.full(12, ALWAYS, np.uint32)
    shape = spherical.Shape(size, 1, 2, 0.15, 0.4, 1.5)
    rows = (tables[0].vectors, tables[2].vectors)
    texts = (text, np.array([0, 5]), np.ones(1, np.uint64))
    spherical.infer_documents(*rows, *texts, keep, np.array([7], np.int32), 2, 0.1, shape, aligned_rows(1, size))

    for step, word in enumerate([*text, *text]):
        triplets = [(1, 0.4, "documents", 0, word, 7)] * 2
        reference.spherical_step(twin | {"words": twin["words"].copy()}, triplets, 0.1 * (1 - step / 10))
    np.testing.assert_allclose(tables[2].vectors[:, :size], twin["documents"], atol=1e-5)
