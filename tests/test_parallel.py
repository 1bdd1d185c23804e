import threading

import numpy as np
import pytest

from raysgns.parallel import run_on_threads
from raysgns.threaded import Threads


def test_results_come_in_order_from_as_many_threads_as_were_asked_for():
    together = threading.Barrier(3, timeout=60)

    def double(number):
        together.wait()
        return 2 * number, threading.get_ident()

    doubled, threads = zip(*run_on_threads(double, range(9), 3), strict=True)
    assert doubled == tuple(range(0, 18, 2))
    assert len(set(threads)) == 3


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_is_raised_once_every_thread_has_stopped(failing):
    together = threading.Barrier(2, timeout=60)
    ended = []

    def work(number):
        together.wait()
        if number == failing:
            raise ValueError("no good")
        threading.Event().wait(0.05)
        ended.append(number)

    with pytest.raises(ValueError, match="no good"):
        run_on_threads(work, range(2), 2)
    assert ended == [1 - failing]


@pytest.mark.parametrize("count", [0, 5, 100_003])
def test_ranges_cover_every_row_once_even_when_nested(count):
    visits = np.zeros((3, count), int)

    def visit(row):
        Threads(4).ranges(lambda part: np.add(row[part], 1, out=row[part]), count, 1_000)

    run_on_threads(visit, visits, 2)
    assert (visits == 1).all()
