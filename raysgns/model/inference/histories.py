"""The vectors of histories that are read from files."""

from typing import NamedTuple

import numpy as np

from raysgns.arrays import Array
from raysgns.data.source import MemorySource
from raysgns.model.recommending.histories import histories_of
from raysgns.model.version import ModelVersion
from raysgns.options.config import Config


class HistoryInferrer(NamedTuple):
    version: ModelVersion

    def infer(self, piece: MemorySource, config: Config) -> tuple[Array, Array]:
        histories = histories_of(piece, self.version.table("candidates"))
        return self.version.scoring.queries.vectors(histories.unpacked()), np.diff(histories.offsets)
