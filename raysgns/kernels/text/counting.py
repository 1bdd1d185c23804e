"""The loops of counting that NumPy would run slowly, or with the GIL held."""

import numpy as np
from numpy import uint64 as unsigned

from raysgns.arrays import Array
from raysgns.kernels.hashing import scramble
from raysgns.kernels.jit import kernel
from raysgns.kernels.simd import keep_rolled, prefetch_item, prefetch_item_to_write
from raysgns.kernels.threads.intrinsics import fetch_and_add

_AHEAD = 16


@kernel
def count_numbers(numbers: Array, own: Array, shared: Array, rare: Array) -> None:
    """Counts each number in `own` if it is less than that array's last place, and otherwise in `shared`.

    Low numbers are the frequent ones, for which threads would fight. `rare` is scratch space, as long as `numbers`.
    """
    limit = len(own) - 1
    count = 0
    for number in numbers:  # a branch here would be mispredicted
        keep_rolled()
        own[unsigned(min(number, limit))] += 1
        rare[unsigned(count)] = number
        count += number >= limit
    for i in range(count):
        prefetch_item_to_write(shared, rare[unsigned(min(i + _AHEAD, count - 1))])
        fetch_and_add(shared, np.int64(rare[i]), 1)


@kernel
def renumber(numbers: Array, new_numbers: Array) -> None:
    last = len(numbers) - 1
    for i in range(len(numbers)):
        prefetch_item(new_numbers, numbers[unsigned(min(i + 2 * _AHEAD, last))])
        numbers[i] = new_numbers[np.uint32(numbers[i])]


@kernel
def fill_runs(values: Array, start: int, ends: Array, runs: Array) -> None:
    """From `start` on, `runs` gets each value up to that value's end."""
    for i in range(len(values)):
        for at in range(start, ends[i]):
            runs[unsigned(at)] = values[i]
        start = ends[i]


@kernel
def sum_with_powers(values: Array, scrambles: bool, lengths: Array, base: np.uint64, sums: Array) -> None:
    """For consecutive lists of `values`, the sum of value[i] * base ** i. It `scrambles` the values first if asked."""
    at = unsigned(0)
    for row in range(len(lengths)):
        total = unsigned(0)
        power = unsigned(1)
        for _ in range(lengths[row]):
            keep_rolled()
            total += (scramble(values[at], 0) if scrambles else values[at]) * power
            power *= base
            at += unsigned(1)
        sums[row] = total
