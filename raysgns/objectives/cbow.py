"""CBOW with negative sampling. Its rows start, and are merged, as skip-gram's."""

from __future__ import annotations

from raysgns import kernels
from raysgns.objectives.base import Stepper, Tables
from raysgns.objectives.sgns import SkipGram


class Cbow(SkipGram):
    @property
    def drawing(self) -> kernels.windows.Drawing:
        # A step of eight windows rounds its number of negatives up.
        return kernels.windows.Drawing(self.settings.negative / self.settings.shared_windows + 1 / kernels.sgns.INPUTS)

    def stepper(self, tables: Tables) -> Stepper:
        sgns, cbow = kernels.sgns, kernels.cbow
        shape = sgns.Shape(*(getattr(self.settings, name) for name in sgns.Shape._fields))
        (tile, last_tile), step, means = (
            sgns.tiles(shape.vector_size),
            sgns.Step.allocate(shape),
            cbow.Means.allocate(shape),
        )
        return lambda windows, count, rates: cbow.train_cbow(
            tables["words"], tables["context"], windows, count, rates, shape, tile, last_tile, step, means
        )
