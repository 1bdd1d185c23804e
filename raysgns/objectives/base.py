"""What an objective must provide: its tables, its defaults, a kernel, and ways to start and to merge rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from raysgns.arrays import Array
from raysgns.options.settings import Settings

if TYPE_CHECKING:
    from raysgns.kernels.merge import Folded
    from raysgns.kernels.rows import Rows
    from raysgns.kernels.windows import Drawing, Windows

KEY_TABLES = ("words", "context")

Tables = Mapping[str, "Rows"]
# Trains on some windows at a rate that goes from one value to another. Returns (loss, its terms).
Stepper = Callable[["Windows", int, tuple[float, float]], tuple[float, float]]


class Objective(ABC):
    tables: tuple[str, ...] = KEY_TABLES
    negatives_table: ClassVar[str]  # whose rows the negatives are
    on_sphere: ClassVar[bool]
    first_sum: ClassVar[float]

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.tables += ("pieces",) * (settings.id_table == "pieces")

    @property
    @abstractmethod
    def drawing(self) -> Drawing: ...

    @property
    @abstractmethod
    def untrained_loss(self) -> float:
        """A mean loss that a model which knows nothing stays under, whatever the input."""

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
    def damping(self, rate: float, eigenvalue: float) -> float:
        """The curvature, for each unit of distance, that threads assume of the rows that they share.

        `eigenvalue` is the largest of the other table's second moment.
        """

    @abstractmethod
    def merge(self, rows: Rows, folded: Folded, count: int, curvature: Any, rate: float) -> None: ...

    def curvature(self, tables: Tables, gains: Mapping[str, Array], chances: Array) -> dict[str, Any]:
        """What `merge` needs for each table, from a block's trained rows and the keys' chances as negatives."""
        return {}

    def conform(self, vectors: Array) -> Array:
        """The nearest vectors that this objective can hold."""
        return vectors

    def document_rate(self) -> float:
        """The rate at which inference starts, where there are documents."""
        return 0
