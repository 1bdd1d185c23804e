"""CBOW with negative sampling. Its rows start, and are merged, as skip-gram's."""

from __future__ import annotations

import numpy as np

from raysgns import kernels
from raysgns.arrays import Array
from raysgns.objectives.base import Pairs, Stepper, Tables
from raysgns.objectives.sgns import SkipGram


class Cbow(SkipGram):
    @property
    def drawing(self) -> kernels.windows.Drawing:
        # A step of eight windows rounds its number of negatives up.
        return kernels.windows.Drawing(self.settings.negative / self.settings.shared_windows + 1 / kernels.sgns.INPUTS)

    @staticmethod
    def _inputs_and_targets(words: Array, pairs: Pairs) -> tuple[Array, Array]:
        """The mean of the rest of the window predicts the centre."""
        lengths = pairs.stops - pairs.starts
        sums = -words[pairs.tokens[pairs.centres]]
        for step in range(lengths.max()):
            within = np.flatnonzero(step < lengths)
            sums[within] += words[pairs.tokens[pairs.starts[within] + step]]
        return sums / (lengths - 1).astype(np.float32)[:, None], pairs.centres

    def stepper(self, tables: Tables) -> Stepper:
        sgns, cbow = kernels.sgns, kernels.cbow
        shape = sgns.Shape(*(getattr(self.settings, name) for name in sgns.Shape._fields))
        others = (shape, *sgns.tiles(shape.vector_size), sgns.Step.allocate(shape), cbow.Means.allocate(shape))
        return Stepper(cbow.train_cbow, (tables["words"], tables["context"]), others)
