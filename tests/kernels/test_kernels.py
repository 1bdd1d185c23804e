import os
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysgns import Config
from raysgns.kernels import sgns, spherical
from raysgns.kernels.hogwild import share_changes
from raysgns.kernels.rows import FROZEN, Rows
from raysgns.kernels.windows import Epoch, Sharing, Slots, Windows, draw_windows, mark_ids, shuffle
from raysgns.objectives.base import Bowl, make_objective
from raysgns.protocol.messages import Push, RowValues
from raysgns.server.table import Table
from raysgns.worker.threads import places
from tests import reference

ALWAYS = 2**32 - 1
UNSHARED, USUAL = Sharing(windows=1, draws=1), Sharing(windows=3, draws=5)


def make_epoch(rows, window, keep=ALWAYS, seed=3):
    tokens = np.array([token for row in rows for token in row], np.int32)
    offsets = np.cumsum([0, *map(len, rows)])
    order, ends = np.zeros((2, len(rows)), np.int64)
    shuffle(offsets, order, ends, seed)
    thresholds = np.full(tokens.max(initial=0) + 1, keep, np.uint32)
    thresholds[0] = 0
    return Epoch(tokens, offsets, order, ends, thresholds, window, seed)


def draw(epoch, sharing, start=0, stop=None, with_documents=False):
    stop = len(epoch.tokens) if stop is None else stop
    ids = np.arange(len(epoch.keep), dtype=np.int32)
    pool = np.random.default_rng(0).choice(ids, 500)
    slots = Slots(ids, pool, epoch.order.astype(np.int32)[: len(epoch.order) * with_documents], 0, 0)
    windows = Windows.allocate(stop - start, epoch.window, sharing)
    return windows, draw_windows(epoch, slots, places(epoch, start, stop), start, stop, sharing, 0, windows)


def pairs(epoch, start=0, stop=None):
    listed = reference.list_windows(*draw(epoch, UNSHARED, start, stop), UNSHARED)
    return Counter((centre, other) for centre, others, _, _ in listed for other in others)


def random_rows(count, size, seed, scale=None):
    """Of unit length, unless there is a scale."""
    rows, values = Rows.allocate(count, size), np.random.default_rng(seed).normal(size=(count, size))
    rows.vectors[:, :size] = values * scale if scale else values / np.linalg.norm(values, axis=1, keepdims=True)
    rows.sums[:] = 10
    return rows


def random_text(lengths, keys=12):
    random = np.random.default_rng(1)
    return [random.integers(1, keys, length).tolist() for length in lengths]


def run_skip_gram(words, context, epoch, size, sharing, rates):
    windows, count = draw(epoch, sharing)
    scratch = sgns.Scratch.allocate(epoch.window, sharing)
    shape = (size, epoch.window, sharing, *sgns.tiles(sharing))
    result = sgns.train_skip_gram(words, context, windows, count, rates, *shape, scratch)
    return result, (windows, count, sharing)


def test_two_tokens_make_two_pairs_and_windows_never_cross_rows():
    assert pairs(make_epoch([[1, 2], [3], [4, 5]], window=1)) == Counter([(1, 2), (2, 1), (4, 5), (5, 4)])


def test_windows_are_symmetric_with_a_uniform_width():
    windows, count = draw(make_epoch([list(range(1, 9001))], window=3), UNSHARED)
    left, right = (
        (windows.centres - windows.starts)[3 : count - 3],
        (windows.stops - windows.centres - 1)[3 : count - 3],
    )
    assert np.array_equal(left, right)
    assert np.bincount(left) / len(left) == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3], abs=0.02)


def test_unknown_and_subsampled_tokens_are_removed_before_windows_are_formed():
    assert pairs(make_epoch([[1, 0, 0, 0, 2]], window=1)) == Counter([(1, 2), (2, 1)])
    _, count = draw(make_epoch([[1] * 20_000], window=1, keep=ALWAYS // 4), UNSHARED)
    assert count == pytest.approx(5_000, rel=0.05)


@given(
    st.lists(st.integers(0, 40), min_size=1, max_size=6), st.integers(1, 6), st.sets(st.integers(1, 200), max_size=8)
)
def test_an_epoch_cut_anywhere_has_the_same_pairs_and_marks_their_ids(lengths, window, cuts):
    numbers = iter(range(1, 1000))
    epoch = make_epoch([[next(numbers) for _ in range(length)] for length in [*lengths, 1]], window, keep=ALWAYS // 2)
    edges = [0, *sorted(cut for cut in cuts if cut < len(epoch.tokens)), len(epoch.tokens)]
    together = Counter()
    for start, stop in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        used, found = np.zeros(len(epoch.keep), bool), pairs(epoch, start, stop)
        mark_ids(epoch, places(epoch, start, stop), start, stop, used)
        assert all(used[centre] and used[other] for centre, other in found)
        together += found
    assert together == pairs(epoch)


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
    sharing = Sharing(1, spherical.draws(negative))
    windows, count = draw(make_epoch(random_text([2, 1, 9, 25]), window), sharing, with_documents=True)
    scratch = spherical.Scratch.allocate(window, negative, size)
    loss, _ = spherical.train_spherical(
        *tables, windows, count, (0.02, 0.02), (0.15, 0.4), 1.5, size, window, negative, scratch
    )

    expected_loss, weight = 0, 1.5
    for centre, others, negatives, document in reference.list_windows(windows, count, sharing):
        shared, own = negatives[: 2 * negative], negatives[2 * negative :]
        expected_loss += reference.spherical_step(words, context, centre, others, shared, 0.15, 0.01, 0.01) / 2
        margin, rate = 0.4, 0.02 * weight
        expected_loss += weight * reference.spherical_step(
            words, documents, document, [centre], own, margin, rate, rate
        )
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    for rows, expected in zip(tables, (words, context, documents), strict=True):
        np.testing.assert_allclose(rows.vectors[:, :size], expected, atol=1e-4)


def test_sixteen_lanes_match_the_twins_too():
    """LLVM lowers AVX-512's width on any CPU, so the code for it can be checked anywhere."""
    arguments = [sys.executable, "-m", "pytest", "-q", __file__, "-k", "matches_its_twin and 102"]
    result = subprocess.run(
        arguments, env=os.environ | {"RAYSGNS_LANES": "16"}, capture_output=True, text=True, check=False
    )
    assert "2 passed" in result.stdout, result.stdout


def merged(objective, start, before, changes, gains, curvature, rate):
    size = len(start)
    table = Table("words", make_objective(Config(objective=objective, vector_size=size)), margin=0)
    table.resize(2)
    table.column("vectors")[1], table.column("sums")[1] = start, before
    for change, gain in zip(changes, gains, strict=True):
        table.fold(Push(np.array([1]), RowValues(change[None].astype(np.float32), np.array([gain]))))
    table.merge(curvature, rate)
    assert not table.column("vectors")[0].any()
    assert table.column("sums")[1] == pytest.approx(before + sum(gains))
    return table.column("vectors")[1]


@pytest.mark.parametrize("gains", [[3.0], [1e-3, 2e-3], [5.0, 80.0, 0.1], [1e4] * 20])
def test_the_curvature_merge_matches_its_formula(gains):
    random = np.random.default_rng(0)
    basis, eigenvalues = np.linalg.qr(random.normal(size=(13, 13)))[0], np.array([0.05] * 10 + [0.3, 1, 4])
    start, changes = random.normal(size=13), random.normal(size=(len(gains), 13))
    bowl = Bowl(eigenvalues[9:], np.ascontiguousarray(basis.T[10:], np.float32))
    expected = reference.curvature_merge(start, 10, changes, np.array(gains), (basis * eigenvalues) @ basis.T, 0.7)
    np.testing.assert_allclose(merged("sgns", start, 10, changes, gains, bowl, 0.7), expected, atol=1e-5)
    if len(gains) == 1:
        np.testing.assert_allclose(expected, start + changes[0])


def test_the_merge_on_the_sphere_matches_its_formula():
    start, changes = random_rows(1, 9, 0).vectors[0, :9], np.random.default_rng(1).normal(size=(3, 9)) / 10
    gains = np.array([0.5, 4, 9])
    moved = start + changes.sum(axis=0) * reference.phi(0.3 * gains.sum()) / reference.phi(
        0.3 * (gains**2).sum() / gains.sum()
    )
    np.testing.assert_allclose(
        merged("spherical", start, 0, changes, gains, None, 0.04), moved / np.linalg.norm(moved), atol=1e-6
    )


def test_a_threads_change_counts_in_full_unless_others_moved_the_row_first():
    table, before = Rows.allocate(4, 1), Rows.allocate(2, 1)
    before.sums[:], table.sums[:] = 16, (20, 20, 16, 25)  # the private copies of rows 2 and 3, and those rows
    table.vectors[:, 0] = (1, 1, 0, 7)
    share_changes(table, np.array([2, 3]), 0, before, 0.5, False)
    assert table.vectors[:, 0] == pytest.approx([1, 7 + np.exp(-0.5)] * 2)
    assert table.sums.tolist() == [20, 29, 20, 29]
