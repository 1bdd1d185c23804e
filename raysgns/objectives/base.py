"""All that differs between the objectives: a kernel, a way to start rows and a way to merge them."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from raysgns.arrays import Array
from raysgns.config import Config
from raysgns.kernels import merge, sgns, spherical
from raysgns.kernels.rows import FROZEN, Rows, randomise
from raysgns.kernels.windows import Sharing, Windows
from raysgns.settings import TABLES

Tables = Mapping[str, Rows]
# Trains on some windows at a rate that goes from one value to another. Returns (loss, its terms).
Stepper = Callable[[Windows, int, tuple[float, float]], tuple[float, int]]


class Objective(ABC):
    negatives_table: str  # whose rows the negatives are
    sharing: Sharing
    on_sphere: bool
    first_sum: float

    def __init__(self, config: Config) -> None:
        self.config, self.tables = config, TABLES[config.objective]

    @abstractmethod
    def start_rows(self, table: str, rows: Rows, slots: Array, hashes: Array) -> None:
        """Gives first values to rows that are zero. They depend on the seed and each key's hash alone."""

    @abstractmethod
    def stepper(self, tables: Tables) -> Stepper:
        """The kernel, with scratch space for one thread."""

    @abstractmethod
    def distances(self, sums: Array, gains: Array) -> Array:
        """How far steps that added `gains` to rows' sums have carried them."""

    @abstractmethod
    def damping(self, rate: float) -> float:
        """The curvature, for each unit of distance, that threads assume of the rows that they share."""

    @abstractmethod
    def merge(self, rows: Rows, folded: merge.Folded, count: int, curvature: Any, rate: float) -> None: ...

    def curvature(self, tables: Tables, gains: Mapping[str, Array]) -> dict[str, Any]:
        """What `merge` needs for each table, from one block's rows as it left them."""
        return {}

    def conform(self, vectors: Array) -> Array:
        """The nearest vectors that this objective can hold."""
        return vectors


class Bowl(NamedTuple):
    eigenvalues: Array  # the mean of the lesser ones, then one for each direction
    directions: Array


class SkipGram(Objective):
    negatives_table, on_sphere, first_sum = "context", False, 10.0
    _BOWL_ROWS, _BOWL_DIRECTIONS = 3_000, 8

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.sharing = Sharing(config.shared_windows or 1, config.negative)

    def start_rows(self, table: str, rows: Rows, slots: Array, hashes: Array) -> None:
        size = self.config.vector_size
        if table == "words":
            randomise(rows.vectors, slots, hashes, self.config.seed, size, 1 / size, False)

    def stepper(self, tables: Tables) -> Stepper:
        size, window, sharing = self.config.vector_size, self.config.window, self.sharing
        (tile, last_tile), scratch = sgns.tiles(sharing), sgns.Scratch.allocate(window, sharing)
        return lambda windows, count, rates: sgns.train_skip_gram(
            tables["words"], tables["context"], windows, count, rates, size, window, sharing, tile, last_tile, scratch
        )

    def distances(self, sums: Array, gains: Array) -> Array:
        return gains / (np.sqrt(sums + gains) + np.sqrt(sums))  # type: ignore[no-any-return]

    def damping(self, rate: float) -> float:
        return 0.5 * rate

    def curvature(self, tables: Tables, gains: Mapping[str, Array]) -> dict[str, Any]:
        # A row's loss curves as the second moment of the rows that it is scored against.
        return {
            "words": self._bowl(tables["context"], gains["context"]),
            "context": self._bowl(tables["words"], gains["words"]),
        }

    def merge(self, rows: Rows, folded: merge.Folded, count: int, curvature: Bowl, rate: float) -> None:
        merge.merge_in_bowl(rows, folded, count, 2 * rate * curvature.eigenvalues, np.array(curvature.directions))

    def _bowl(self, rows: Rows, gains: Array) -> Bowl:
        # A frozen row shows no gain, but rows come most frequent first, so Zipf's law can stand in.
        weights = np.where(rows.sums >= FROZEN, gains.sum() + 1, 0) / np.arange(1, len(gains) + 1) + gains
        busiest = np.argpartition(-weights, min(self._BOWL_ROWS, len(weights) - 1))[: self._BOWL_ROWS]
        vectors, weights = rows.vectors[busiest, : self.config.vector_size].astype(np.float64), weights[busiest] + 1e-12
        with _thread_pools().limit(limits=1):  # BLAS's result varies with its number of threads
            eigenvalues, eigenvectors = np.linalg.eigh((vectors.T * (weights / weights.sum())) @ vectors)
        lesser = max(len(eigenvalues) - self._BOWL_DIRECTIONS, 0)
        eigenvalues = np.abs([eigenvalues[: max(lesser, 1)].mean(), *eigenvalues[lesser:]])
        return Bowl(eigenvalues, np.ascontiguousarray(eigenvectors[:, lesser:].T, np.float32))


class Spherical(Objective):
    negatives_table, on_sphere, first_sum = "words", True, 0.0
    _CURVATURE = 0.3

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.sharing = Sharing(1, spherical.draws(config.negative))

    def start_rows(self, table: str, rows: Rows, slots: Array, hashes: Array) -> None:
        salted = hashes + np.uint64(self.tables.index(table))  # or a key's rows would all start alike
        randomise(rows.vectors, slots, salted, self.config.seed, self.config.vector_size, 1.0, True)

    def stepper(self, tables: Tables) -> Stepper:
        size, window, negative = self.config.vector_size, self.config.window, self.config.negative
        margins, weight = (self.config.margin, self.config.document_margin), float(self.config.document_weight)
        words, context, documents = (tables[name] for name in self.tables)
        scratch = spherical.Scratch.allocate(window, negative, size)
        return lambda windows, count, rates: spherical.train_spherical(
            words, context, documents, windows, count, rates, margins, weight, size, window, negative, scratch
        )

    def distances(self, sums: Array, gains: Array) -> Array:
        return gains

    def damping(self, rate: float) -> float:
        return self._CURVATURE

    def merge(self, rows: Rows, folded: merge.Folded, count: int, curvature: None, rate: float) -> None:
        merge.merge_on_sphere(rows, folded, count, self._CURVATURE)

    def conform(self, vectors: Array) -> Array:
        # Racing threads can leave a row slightly off the sphere. The others must keep their very bits.
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / np.where((abs(norms - 1) > 2e-6) & (norms > 0), norms, np.float32(1))


def make_objective(config: Config) -> Objective:
    return Spherical(config) if config.objective == "spherical" else SkipGram(config)


@functools.cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
