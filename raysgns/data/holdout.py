"""Which rows the `holdout` option keeps out of training."""

import numpy as np

from raysgns.arrays import Array, sums_between
from raysgns.data.text.tokenize import Tokens
from raysgns.vocab.index import hash_keys


def held_out_rows(tokens: Tokens, share: float) -> Array:
    """That depends on a row's tokens alone, so no later run or replay trains on it."""
    tokens = tokens.unjoined or tokens  # phrases are found without the held-out rows, so they have no say in this
    sums = sums_between(hash_keys(tokens.values), np.concatenate([[0], np.cumsum(tokens.lengths)]))
    return np.asarray((sums < np.uint64(share * 2**64)) & (tokens.lengths > 0))
