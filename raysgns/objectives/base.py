"""What an objective must provide: its tables, a kernel, a loss, and ways to start and to merge rows."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from raysgns.arrays import Array
from raysgns.options.config import Config
from raysgns.options.settings import Settings

if TYPE_CHECKING:
    from raysgns.kernels.merge import Folded
    from raysgns.kernels.rows import Rows
    from raysgns.kernels.windows import Drawing

KEY_TABLES = ("words", "context")
MAIN_STAGE = "main"

Tables = Mapping[str, "Rows"]


class Stepper(NamedTuple):
    """A kernel that trains on some windows, at a rate that goes from one value to another.

    Threads call it from compiled code: `kernel(*tables, windows, count, rates, *others)` returns the loss and its
    terms, as two floats.
    """

    kernel: Callable[..., tuple[float, float]]
    tables: tuple[Rows, ...]
    others: tuple[Any, ...]


class Pairs(NamedTuple):
    """What a loss is measured on. A pair is a place among `tokens`, and one of the others in its window."""

    tokens: Array  # the row of each token's vectors
    centres: Array
    partners: Array
    starts: Array  # of each pair's window, which includes its centre
    stops: Array
    negatives: Array  # rows of vectors, several for each pair

    def some(self, run: slice) -> Pairs:
        return Pairs(self.tokens, *(column[run] for column in self[1:]))

    def scores(self, inputs: Array, outputs: Array, targets: Array) -> tuple[Array, Array]:
        """The product of each pair's input with the output of the token at `targets`, and with its negatives'."""
        true = np.einsum("pd,pd->p", inputs, outputs[self.tokens[targets]])
        false = np.einsum("pd,pnd->pn", inputs, outputs[self.negatives])
        return true.astype(np.float64), false.astype(np.float64)


class Objective(ABC):
    tables: tuple[str, ...] = KEY_TABLES
    negatives_table: ClassVar[str]  # whose rows the negatives are
    on_sphere: ClassVar[bool]
    is_adagrad: ClassVar[bool]  # or else a row's sum is the length of its steps
    first_sum: ClassVar[float]
    # The curvature, for each unit of distance, that threads assume of the rows that they share: a fixed part, and a
    # multiple of the rate times the largest eigenvalue of the other table's second moment.
    damping: ClassVar[tuple[float, float]]

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        if settings.id_space == "pieces":
            self.tables += ("pieces",)

    @property
    @abstractmethod
    def drawing(self) -> Drawing: ...

    @property
    @abstractmethod
    def untrained_loss(self) -> float:
        """A mean loss that a model which knows nothing stays under, whatever the input."""

    @classmethod
    @abstractmethod
    def losses(cls, config: Config, words: Array, context: Array, pairs: Pairs) -> Array:
        """Each pair's loss, as if it had `config.negative` negatives. It needs no run, and no Numba."""

    @abstractmethod
    def start_rows(self, table: str, rows: Rows, slots: Array, hashes: Array) -> None:
        """Gives first values to rows that are zero. They depend on the seed and each key's hash alone."""

    @abstractmethod
    def stepper(self, tables: Tables) -> Stepper:
        """The kernel, with scratch space for one thread."""

    @abstractmethod
    def merge(self, rows: Rows, folded: Folded, count: int, curvature: Any, rate: float) -> None: ...

    def curvature(self, tables: Tables, gains: Mapping[str, Array]) -> dict[str, Any]:
        """What `merge` needs for each table, from a block's trained rows and what each has gained."""
        return {}

    def for_keys(self, coincidence: float) -> Objective:
        """As it trains a shard where two negatives are the same key with this chance. It draws no more than before."""
        return self

    def stages(self) -> dict[str, Objective]:
        """By name, all that may train this objective's tables. Each has settings of its own, such as its epochs."""
        return {MAIN_STAGE: self}

    def course(self, is_new: bool) -> tuple[str, ...]:
        """The stages that a batch goes through, in order. `is_new` is whether nothing has been trained before it."""
        return (MAIN_STAGE,)

    def end_stage(self, tables: Tables, sample: Mapping[str, Array]) -> None:  # noqa: B027
        """Turns one server's rows into what the next stage goes on from. All get the same `sample` of each table."""

    def conform(self, vectors: Array) -> Array:
        """The nearest vectors that this objective can hold."""
        return vectors

    def document_rate(self) -> float:
        """The rate at which inference starts, where there are documents."""
        return 0
