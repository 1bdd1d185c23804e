import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysgns.kernels.windows import Drawing, count_ids
from raysgns.worker.threads import places
from tests import reference
from tests.kernels.support import ALWAYS, OWN_WIDTHS, SPANS, draw, make_epoch


def pairs(epoch, start=0, stop=None):
    listed = reference.list_windows(*draw(epoch, OWN_WIDTHS, start, stop))
    return Counter((centre, other) for centre, others, _ in listed for other in others)


def test_two_tokens_make_two_pairs_and_windows_never_cross_rows():
    assert pairs(make_epoch([[1, 2], [3], [4, 5]], window=1)) == Counter([(1, 2), (2, 1), (4, 5), (5, 4)])


def test_windows_are_symmetric_with_a_uniform_width():
    windows, count = draw(make_epoch([list(range(1, 9001))], window=3), OWN_WIDTHS)
    left, right = (
        (windows.centres - windows.starts)[3 : count - 3],
        (windows.stops - windows.centres - 1)[3 : count - 3],
    )
    assert np.array_equal(left, right)
    assert np.bincount(left) / len(left) == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3], abs=0.02)


def test_unknown_and_subsampled_tokens_are_removed_before_windows_are_formed():
    assert pairs(make_epoch([[1, 0, 0, 0, 2]], window=1)) == Counter([(1, 2), (2, 1)])
    _, count = draw(make_epoch([[1] * 20_000], window=1, keep=ALWAYS // 4), OWN_WIDTHS)
    assert count == pytest.approx(5_000, rel=0.05)


@given(
    st.lists(st.integers(0, 40), min_size=1, max_size=6), st.integers(1, 6), st.sets(st.integers(1, 200), max_size=8)
)
def test_an_epoch_cut_anywhere_has_the_same_pairs_and_marks_their_ids(lengths, window, cuts):
    numbers = iter(range(1, 1000))
    epoch = make_epoch([[next(numbers) for _ in range(length)] for length in [*lengths, 1]], window, keep=ALWAYS // 2)
    edges = [0, *sorted(cut for cut in cuts if cut < len(epoch.tokens)), len(epoch.tokens)]
    together = Counter()
    for start, stop in itertools.pairwise(edges):
        used, found = np.zeros(len(epoch.keep), np.int32), pairs(epoch, start, stop)
        count_ids(epoch, places(epoch, start, stop), start, stop, used, 2**31 - 1)
        assert all(used[centre] and used[other] for centre, other in found)
        together += found
    assert together == pairs(epoch)


def weighted_pairs(epoch, drawing, start=0, stop=None):
    (windows, count), found = draw(epoch, drawing, start, stop), Counter()
    for w in range(count):
        for at in range(windows.starts[w], windows.stops[w]):
            pair = windows.kept[windows.centres[w]], windows.kept[at]
            found[pair] += reference.pair_weight(windows, w, at, epoch.window)
    return +found


def test_a_row_that_fits_a_span_is_never_cut():
    found = weighted_pairs(make_epoch([[1, 2, 3], [4], [5, 6]], window=2), SPANS)
    assert found == {(1, 2): 1, (2, 1): 1, (2, 3): 1, (3, 2): 1, (1, 3): 0.5, (3, 1): 0.5, (5, 6): 1, (6, 5): 1}


@pytest.mark.parametrize(("window", "span"), [(1, 8), (5, 8), (7, 8), (10, 16)])
@pytest.mark.parametrize("edges", [(0, 30), (0, 13, 14, 30)])
def test_spans_give_each_pair_word2vecs_weight_on_average_wherever_an_epoch_is_cut(window, span, edges):
    found, seeds = Counter(), 600
    for seed in range(seeds):
        epoch = make_epoch([list(range(1, 31))], window, seed=seed)
        for start, stop in itertools.pairwise(edges):
            found += weighted_pairs(epoch, Drawing(1.0, span), start, stop)
    expected = {
        (a, b): (window + 1 - abs(a - b)) / window
        for a, b in itertools.permutations(range(1, 31), 2)
        if abs(a - b) <= window
    }
    assert {pair: weight / seeds for pair, weight in found.items()} == pytest.approx(expected, abs=0.08)
