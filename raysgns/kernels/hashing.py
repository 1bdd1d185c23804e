"""Counter-based random numbers: a draw depends on its seed and position, never on earlier draws."""

import numpy as np

from raysgns.arrays import Array
from raysgns.kernels.jit import inlined, kernel


@inlined
def scramble(seed: int | np.uint64, position: int | np.uint64) -> np.uint64:
    """SplitMix64's output number `position` of the stream `seed`."""
    bits = np.uint64(seed) + (np.uint64(position) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def below(bits: np.uint64, limit: int) -> int:
    """A uniform integer in [0, limit), from the high half of `bits`. `limit` is under 2^32."""
    return np.int64(((bits >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32))


@kernel
def draw_evenly(values: Array, seed: int, draws: Array) -> None:
    """Fills `draws` with evenly spaced `values` from a random start, shuffling them as they come."""
    count = len(draws)
    # Draw i is values[(i * len(values) + start) // count]. A division for each would take most of the time.
    stride, excess = divmod(len(values), max(count, 1))
    at, remainder = divmod(below(scramble(seed, count), len(values)), max(count, 1))
    for i in range(count):
        place = below(scramble(seed, i), i + 1)
        draws[i] = draws[place]
        draws[place] = values[at]
        carry = remainder + excess >= count
        at += stride + carry
        remainder += excess - carry * count
