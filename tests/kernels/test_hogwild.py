import numpy as np
import pytest

from raysgns.kernels.rows import Rows
from raysgns.kernels.threads.hogwild import Copies, Sharing, share_changes

ADAGRAD = Sharing(on_sphere=False, is_adagrad=True)


def test_a_threads_change_counts_in_full_unless_others_moved_the_row_first():
    table, before = Rows.allocate(4, 1), Rows.allocate(2, 1)
    before.sums[:], table.sums[:] = 16, (20, 20, 16, 25)  # the private copies of rows 2 and 3, and those rows
    table.vectors[:, 0] = (1, 1, 0, 7)
    share_changes(table, np.array([2, 3]), Copies(0, before, np.zeros_like(before.vectors)), 0.5, ADAGRAD)
    assert table.vectors[:, 0] == pytest.approx([1, 7 + np.exp(-0.5)] * 2)
    assert table.sums.tolist() == [20, 29, 20, 29]


def test_sharing_takes_a_step_of_the_power_method():
    table, before, random = Rows.allocate(600, 21), Rows.allocate(300, 21), np.random.default_rng(0)
    table.vectors[300:, :21] = random.normal(size=(300, 21))
    steepest = np.zeros_like(table.vectors[:2])
    steepest[0, :21] = random.normal(size=21)
    share_changes(table, np.arange(300, 600), Copies(0, before, steepest), 0.5, ADAGRAD)
    weights, rows = 0.5 / np.sqrt(301 * np.arange(1, 301)), table.vectors[300:]
    assert weights.sum() == pytest.approx(1, abs=0.05)
    np.testing.assert_allclose(steepest[1], (rows.T * weights) @ rows @ steepest[0], atol=1e-4)
