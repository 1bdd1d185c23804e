"""The tables "queries" and "candidates", whose inner product is the model's score of one key after another.

Negative sampling learns the odds of a pair against the noise, which draws by count ** ns_exponent.
So a candidate has one number more than its context row, which puts the noise back, and a query has a 1 there.
"""

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.model.new_items import new_items
from raysgns.model.stored import Rows
from raysgns.model.vectors import KeyedVectors
from raysgns.objectives import OBJECTIVES
from raysgns.options.config import Config

# On the sphere a product is a cosine and no log odds. Without a scale, popularity would outweigh it.
_SPHERE_SCALE = 20


class _WidenedRows:
    """The rows of the trained keys and then of the others, each with one more number."""

    def __init__(self, trained: Rows, others: Array, last_column: Array, scale: float) -> None:
        self._trained, self._others, self._last_column, self._scale = trained, others, last_column, scale
        self.vector_size = trained.vector_size + 1

    def take(self, places: Array | slice) -> Array:
        wanted = np.arange(*places.indices(len(self._last_column))) if isinstance(places, slice) else places
        first_other = len(self._last_column) - len(self._others)
        taken, is_trained = np.empty((len(wanted), self.vector_size), np.float32), wanted < first_other
        taken[is_trained, :-1] = self._trained.take(wanted[is_trained])
        taken[~is_trained, :-1] = self._others[wanted[~is_trained] - first_other]
        taken[:, -1] = self._last_column[wanted]
        taken[:, :-1] *= self._scale
        return taken

    def whole(self) -> Array:
        return self.take(slice(None))


def scoring_tables(words: KeyedVectors, context: KeyedVectors, config: Config) -> dict[str, KeyedVectors]:
    """Both have the trained keys, and then those that are known by their features alone."""
    popularity = (config.ns_exponent * np.log(np.maximum(words.counts, 1))).astype(np.float32)
    new = new_items(words, context, popularity)
    keys, counts = pa.concat_arrays([words._keys, new.keys]), np.pad(words.counts, (0, len(new.keys)))
    scale = _SPHERE_SCALE if OBJECTIVES[config.objective].on_sphere else 1
    popularity = np.pad(popularity, (0, len(new.keys)), constant_values=new.popularity)
    rows = {
        "queries": _WidenedRows(words._stored, new.words, np.ones(len(keys), np.float32), scale),
        "candidates": _WidenedRows(context._stored, new.context, popularity, 1),
    }
    return {name: KeyedVectors(keys, counts, stored) for name, stored in rows.items()}
