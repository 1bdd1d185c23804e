"""Skip-gram with negative sampling, trained by AdaGrad with one sum a row."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from raysgns import kernels
from raysgns.arrays import Array, aligned_rows, thread_scratch
from raysgns.objectives.base import Objective, Pairs, Stepper, Tables
from raysgns.options.config import Config

if TYPE_CHECKING:
    from raysgns.kernels.rows import Rows

_BOWL_ROWS = 3_000
_BOWL_DIRECTIONS = 8


class Bowl(NamedTuple):
    eigenvalues: Array  # one for all the lesser ones, then one for each direction
    directions: Array


class SkipGram(Objective):
    negatives_table = "context"
    on_sphere = False
    is_adagrad = True
    first_sum = 10.0
    # A quarter of the steepest curvature is just enough for late changes not to oscillate. This is half.
    damping = (0.0, 1.0)

    @property
    def untrained_loss(self) -> float:
        negative, offset = self.settings.negative, self.settings.score_offset
        at_start = np.logaddexp(0, offset) + negative * np.logaddexp(0, -offset)
        # With the offset, the start is the optimum for input that has no structure, and steps add a little noise.
        return float(1.1 * at_start)

    @property
    def drawing(self) -> kernels.windows.Drawing:
        settings, inputs = self.settings, kernels.sgns.INPUTS
        steps = settings.window // inputs + 1  # that a centre is in. Each rounds its number of negatives up.
        draws = (settings.window + 1) * settings.negative / settings.shared_windows + steps
        return kernels.windows.Drawing(draws / inputs, steps * inputs)

    @classmethod
    def losses(cls, config: Config, words: Array, context: Array, pairs: Pairs) -> Array:
        inputs, targets = cls._inputs_and_targets(words, pairs)
        true, false = pairs.scores(inputs, context, targets)
        offset = config.score_offset or 0
        of_negatives = np.logaddexp(0, false - offset).mean(axis=1)
        return np.asarray(np.logaddexp(0, offset - true) + config.negative * of_negatives)

    @staticmethod
    def _inputs_and_targets(words: Array, pairs: Pairs) -> tuple[Array, Array]:
        """The centre predicts its partner."""
        return words[pairs.tokens[pairs.centres]], pairs.partners

    def start_rows(self, table: str, rows: Rows, slots: Array, hashes: Array) -> None:
        if table == "pieces":  # they start at zero, so that giving one a row changes no key's vector
            return
        size, seed, norm = self.settings.vector_size, self.settings.seed, self.settings.initial_norm
        # A word learns from its first pair only if context rows have a length. Noise of its own would stay with it.
        if limit := 1 / size if table == "words" else norm * (3 / size) ** 0.5:
            salted = hashes + np.uint64(self.tables.index(table))  # or a key's rows would start alike
            kernels.rows.randomise(rows.vectors, slots, salted, seed, size, limit, False)

    def stepper(self, tables: Tables) -> Stepper:
        sgns = kernels.sgns
        shape = sgns.Shape(*(getattr(self.settings, name) for name in sgns.Shape._fields))
        others = (shape, *sgns.tiles(shape.vector_size), sgns.Step.allocate(shape))
        return Stepper(sgns.train_skip_gram, (tables["words"], tables["context"]), others)

    def curvature(self, tables: Tables, gains: Mapping[str, Array]) -> dict[str, Any]:
        # A row's loss curves as the second moment of the rows that it is scored against.
        for_words = self._bowl(tables["context"], gains["context"])
        return {"words": for_words, "pieces": for_words, "context": self._bowl(tables["words"], gains["words"])}

    def merge(self, rows: Rows, folded: kernels.merge.Folded, count: int, curvature: Bowl, rate: float) -> None:
        steepness = 2 * rate * curvature.eigenvalues
        size = self.settings.vector_size
        directions = aligned_rows(len(curvature.directions), size)
        directions[:, :size] = curvature.directions
        shares = thread_scratch(len(steepness), np.float64)
        kernels.merge.merge_in_bowl(rows, folded, count, steepness, directions, aligned_rows(1, size), shares)

    def _bowl(self, rows: Rows, gains: Array) -> Bowl:
        # A frozen row shows no gain, but rows come most frequent first, so Zipf's law can stand in.
        weights = np.where(rows.sums >= kernels.rows.FROZEN, gains.sum() + 1, 0) / np.arange(1, len(gains) + 1) + gains
        busiest = np.argpartition(-weights, min(_BOWL_ROWS, len(weights) - 1))[:_BOWL_ROWS]
        weights = weights[busiest] + 1e-12
        vectors = rows.vectors[busiest, : self.settings.vector_size]
        vectors *= np.sqrt(weights / weights.sum(), dtype=np.float32)[:, None]
        with _thread_pools().limit(limits=1):  # BLAS's result varies with its number of threads
            eigenvalues, eigenvectors = np.linalg.eigh((vectors.T @ vectors).astype(np.float64))
        lesser = max(len(eigenvalues) - _BOWL_DIRECTIONS, 0)
        rest = eigenvalues[: max(lesser, 1)]
        # A direction that is more than twice as steep as it is taken to be would oscillate.
        eigenvalues = np.abs([max(rest.mean(), 0.6 * rest[-1]), *eigenvalues[lesser:]])
        return Bowl(eigenvalues, np.ascontiguousarray(eigenvectors[:, lesser:].T, np.float32))


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
