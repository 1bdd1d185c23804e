import threading

import numpy as np
import pyarrow as pa
import pytest

from raysgns.files.scratch import ScratchArray
from raysgns.threaded import ITEMS_A_RANGE, Threads

LENGTHS = [0, 1, 1_000, 4 * ITEMS_A_RANGE + 7]


@pytest.mark.parametrize("length", LENGTHS)
def test_steps_over_arrays_equal_numpys(length):
    threads = Threads(3)
    random = np.random.default_rng(0)
    values = random.integers(1_000, size=length)
    places = random.permutation(length)
    assert np.array_equal(threads.map(np.add, values, places), values + places)
    assert np.array_equal(threads.take(values, places), values[places])
    assert threads.take(pa.array(values), places).equals(pa.array(values[places]))
    assert np.array_equal(threads.where(np.less, values, places), np.flatnonzero(values < places))
    assert np.array_equal(threads.filter(lambda some: some < 10, values), values[values < 10])
    piles = threads.piles(lambda at: values[at] % 5, length, 6)
    assert [pile.tolist() for pile in piles] == [np.flatnonzero(values % 5 == label).tolist() for label in range(6)]
    target = np.zeros_like(values)
    threads.put(target, places, values)
    assert np.array_equal(target[places], values)


@pytest.mark.parametrize("length", LENGTHS)
def test_a_ranking_is_by_count_and_then_by_all_bits_of_the_ties(length):
    random = np.random.default_rng(0)
    counts = random.choice([0, 1, 1, 1, 2, 2**32 - 2, 2**32, 2**40, 2**40 + 1], length)
    hashes = random.integers(2**64, size=length, dtype=np.uint64)
    for ties in (hashes, hashes >> np.uint64(22), random.permutation(length).astype(np.int32)):
        assert np.array_equal(Threads(3).ranking(counts, ties), np.lexsort((ties, -counts)))


@pytest.mark.parametrize("streams", [1, 2, 7])
def test_all_threads_work_on_streams_and_results_keep_their_order(streams):
    together = threading.Barrier(3, timeout=60)
    seen = set()

    def double(item):
        if threading.get_ident() not in seen:
            seen.add(threading.get_ident())
            together.wait()
        return 2 * item

    items = [iter(range(10 * stream, 10 * stream + 10)) for stream in range(streams)]
    assert Threads(3).each_of_streams(double, items) == list(range(0, 20 * streams, 2))


def test_an_error_in_one_stream_stops_the_others():
    def failing():
        yield 1
        raise ValueError("no good")

    with pytest.raises(ValueError, match="no good"):
        Threads(2).each_of_streams(str, [iter(int, 1), failing()])


@pytest.mark.parametrize("length", [10, 50_000])
def test_threads_share_a_scratch_array_in_memory_and_on_disk(length):
    appended, written = ScratchArray(np.int32), ScratchArray(np.int32)
    pieces = np.arange(40 * length).reshape(40, length)
    places = Threads(4).each(appended.append, pieces)
    Threads(4).each(lambda number: written.write(number * length, appended.read(places[number])), range(40)[::-1])
    assert np.array_equal(written.mapped(), pieces.ravel())
