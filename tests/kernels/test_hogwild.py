import numpy as np
import pytest

from raysgns.kernels.hogwild import share_changes
from raysgns.kernels.rows import Rows


def test_a_threads_change_counts_in_full_unless_others_moved_the_row_first():
    table, before = Rows.allocate(4, 1), Rows.allocate(2, 1)
    before.sums[:], table.sums[:] = 16, (20, 20, 16, 25)  # the private copies of rows 2 and 3, and those rows
    table.vectors[:, 0] = (1, 1, 0, 7)
    share_changes(table, np.array([2, 3]), 0, before, 0.5, False)
    assert table.vectors[:, 0] == pytest.approx([1, 7 + np.exp(-0.5)] * 2)
    assert table.sums.tolist() == [20, 29, 20, 29]
