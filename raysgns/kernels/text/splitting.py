"""Splitting UTF-8 at white space, as `str.split` does. Arrow's own kernel takes several times as long."""

import numpy as np
from numpy import uint64 as unsigned

from raysgns.arrays import Array
from raysgns.kernels.jit import inlined, kernel
from raysgns.kernels.simd import keep_rolled
from raysgns.kernels.text.hash_table import Strings

_LAST_SPACE = 0x3000
_IS_SPACE = np.array([chr(code).isspace() for code in range(_LAST_SPACE + 1)], np.uint8)
_IS_ASCII_SPACE = _IS_SPACE[:256] * (np.arange(256) < 0x80)
# The first bytes of the characters of two and of three bytes, as far as the last space.
_TWO_BYTES, _THREE_BYTES, _PAST_SPACES = 0xC2, 0xE0, 0xE4


@inlined
def _wide_space(data: Array, at: np.uint64) -> int:
    """The length of the character of two or three bytes at `at` if it is a space, and otherwise 0."""
    first, second = np.int64(data[at]), np.int64(data[at + unsigned(1)]) & 0x3F
    if first < _THREE_BYTES:
        return 2 * _IS_SPACE[(first & 0x1F) << 6 | second]
    code = (first & 0x0F) << 12 | second << 6 | np.int64(data[at + unsigned(2)]) & 0x3F
    return 3 * _IS_SPACE[code] if code <= _LAST_SPACE else 0


@kernel
def split_at_spaces(texts: Strings, tokens: Strings, lengths: Array) -> int:
    """Fills `tokens`, and `lengths` with their number in each text. Returns their number in all.

    The texts must be valid UTF-8. Every byte is written, and only the cursors depend on what it
    is: a branch at the end of each token would be mispredicted.
    """
    size = count = unsigned(0)
    for text in range(len(lengths)):
        at, stop = unsigned(texts.offsets[text]), unsigned(texts.offsets[text + 1])
        first, was_inside = count, unsigned(0)
        while at < stop:
            keep_rolled()
            byte = texts.data[at]
            space = _wide_space(texts.data, at) if _TWO_BYTES <= byte < _PAST_SPACES else _IS_ASCII_SPACE[byte]
            is_inside = unsigned(space == 0)
            tokens.data[size], tokens.offsets[count] = byte, size
            count += is_inside & ~was_inside
            size, at, was_inside = size + is_inside, at + unsigned(1), is_inside
            if space > 1:
                at += unsigned(space - 1)
        lengths[text] = count - first
    tokens.offsets[count] = size
    return np.int64(count)
