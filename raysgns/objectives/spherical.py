"""Word and document vectors on the unit sphere (Meng et al. 2019)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from raysgns import kernels
from raysgns.arrays import Array
from raysgns.objectives.base import KEY_TABLES, Objective, Pairs, Stepper, Tables
from raysgns.options.config import Config
from raysgns.options.objective_defaults import DEFAULTS
from raysgns.options.settings import Settings

if TYPE_CHECKING:
    from raysgns.kernels.rows import Rows

_CURVATURE = 0.3
_MOST_CURVATURE = 1.5
# Among fewer keys than this, a row's few partners all move when it does, and the merge would overshoot.
_MANY_KEYS = 750
# A centre's draws, as a multiple of `negative`. Among few keys, a negative is often of its anchors' own kind. Their
# pushes then add up, and it takes more draws to average that noise out.
_FEWEST_DRAWS = 0.5
_MOST_DRAWS = 3.0
_MANY_WORKERS = 32  # whose merge adds noise of its own, so that they draw at least twice the fewest


class Spherical(Objective):
    tables = (*KEY_TABLES, "documents")
    negatives_table = "words"
    on_sphere = True
    is_adagrad = False
    first_sum = 0.0
    damping = (_CURVATURE, 0.0)

    def __init__(self, settings: Settings, coincidence: float = 1) -> None:
        super().__init__(settings)
        self._crowding = _MANY_KEYS * coincidence
        fewest = _FEWEST_DRAWS * (2 if settings.num_workers >= _MANY_WORKERS else 1)
        self._draws = settings.negative * min(max(self._crowding, fewest), _MOST_DRAWS)

    def for_keys(self, coincidence: float) -> Spherical:
        return Spherical(self.settings, coincidence)

    @property
    def drawing(self) -> kernels.windows.Drawing:
        return kernels.windows.Drawing(self._draws, self._shape.span)

    @property
    def _shape(self) -> kernels.spherical.Shape:
        return kernels.spherical.Shape.of(self.settings)

    @property
    def untrained_loss(self) -> float:
        # Random rows leave a hinge its margin, and the mean positive part of a difference of two cosines.
        settings, spread = self.settings, (1 / (np.pi * self.settings.vector_size)) ** 0.5
        words = (settings.window + 1) * (settings.margin + spread)
        return float(settings.negative * (words + settings.document_weight * (settings.document_margin + spread)))

    @classmethod
    def losses(cls, config: Config, words: Array, context: Array, pairs: Pairs) -> Array:
        """The words' part alone: a row that was never trained has no document vector."""
        true, false = pairs.scores(context[pairs.tokens[pairs.centres]], words, pairs.partners)
        return np.asarray(config.negative * np.maximum(config.margin - true[:, None] + false, 0).mean(axis=1))

    def start_rows(self, table: str, rows: Rows, slots: Array, hashes: Array) -> None:
        salted = hashes + np.uint64(self.tables.index(table))  # or a key's rows would all start alike
        kernels.rows.randomise(rows.vectors, slots, salted, self.settings.seed, self.settings.vector_size, 1.0, True)

    def stepper(self, tables: Tables) -> Stepper:
        others = (self._shape, self._draws, *kernels.spherical.allocate(self._shape, self._draws))
        return Stepper(kernels.spherical.train_spherical, tuple(tables[name] for name in self.tables), others)

    def curvature(self, tables: Tables, gains: Mapping[str, Array]) -> dict[str, Any]:
        return dict.fromkeys(KEY_TABLES, min(_CURVATURE * max(self._crowding, 1), _MOST_CURVATURE))

    def merge(self, rows: Rows, folded: kernels.merge.Folded, count: int, curvature: float | None, rate: float) -> None:
        kernels.merge.merge_on_sphere(rows, folded, count, curvature or _CURVATURE)

    def conform(self, vectors: Array) -> Array:
        # Racing threads can leave a row slightly off the sphere. The others must keep their very bits.
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / np.where((abs(norms - 1) > 2e-6) & (norms > 0), norms, np.float32(1))

    def document_rate(self) -> float:
        rate = (
            DEFAULTS["spherical"].by_kind["train"].learning_rate
            if self.settings.incremental
            else self.settings.learning_rate
        )
        return self.settings.document_weight * rate
