"""The direction of a history predicts the next item. A new model's rows come from skip-gram."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from raysgns import kernels
from raysgns.arrays import Array
from raysgns.objectives.base import KEY_TABLES, MAIN_STAGE, Objective, Pairs, Stepper, Tables
from raysgns.objectives.sgns import Bowl, SkipGram
from raysgns.options.config import Config

if TYPE_CHECKING:
    from raysgns.kernels.rows import Rows

# A context row's direction says which histories it follows, and its length how often. Counts alone would be stale.
_LENGTH_WEIGHT = 4.0
_LEAST_LENGTH = 1e-6
# The draws are a small sample of all that could have come next, so each stands for many items.
_NEGATIVE_WEIGHT = 20.0
# Under half_life few events count, and a quarter of them are worth predicting from what came after.
_REVERSED_EVERY = 4
_CURVATURE = 0.2  # for each unit of rate and distance
_FEATURES_WEIGHT = 0.5
_ROWS_A_PASS = 1 << 12

_START = "start"
_START_OPTIONS = {
    "window": 5,
    "backward_weight": 0.5,
    "negative": 30,
    "score_offset": float(np.log(30)),
    "shared_windows": 4,
    "learning_rate": 1.0,
    "schedule": "linear",
    "half_life": None,
}
_START_EPOCHS = 10
_START_EPOCHS_WITH_HALF_LIFE = 4  # most of what it learns then is of the past
_CATCHING_UP = "catching up"
_CATCHING_UP_OPTIONS = {"epochs": 1, "negative": 64, "schedule": "constant", "half_life": None}


def history_weights(length: int) -> Array:
    """The newest item's comes first."""
    return 1 / np.arange(1, length + 1)


def length_scores(context: Array) -> Array:
    """What the lengths of context rows add to their scores."""
    return np.asarray(_LENGTH_WEIGHT * np.log(np.linalg.norm(context, axis=-1) + _LEAST_LENGTH))


def _unit(rows: Array) -> Array:
    return np.asarray(rows / (np.linalg.norm(rows, axis=-1, keepdims=True) + _LEAST_LENGTH))


class NextItem(SkipGram):
    """Its rows start as skip-gram's do, and have AdaGrad's sums too."""

    damping = (0.3 * _CURVATURE, 0.0)

    def stages(self) -> dict[str, Objective]:
        settings = self.settings
        start = _START_OPTIONS | {"epochs": _START_EPOCHS_WITH_HALF_LIFE if settings.half_life else _START_EPOCHS}
        if settings.incremental:  # whose length may not be known
            start["schedule"] = "constant"
        return {
            _START: _Start(settings.model_copy(update=start)),
            _CATCHING_UP: _CatchingUp(settings.model_copy(update=_CATCHING_UP_OPTIONS)),
            MAIN_STAGE: self,
        }

    def course(self, is_new: bool) -> tuple[str, ...]:
        if is_new and not self.settings.freeze:
            return _START, MAIN_STAGE
        return (_CATCHING_UP, MAIN_STAGE) if self.settings.half_life else (MAIN_STAGE,)

    @property
    def drawing(self) -> kernels.windows.Drawing:
        # No sequence is as long as this span, so every window has all that `window` reaches.
        return kernels.windows.Drawing(self.settings.negative / kernels.next_item.HISTORIES, span=1 << 30)

    @property
    def untrained_loss(self) -> float:
        settings = self.settings
        # Random rows give cosines a variance of 1 / vector_size.
        noise = min(settings.concentration**2 / (2 * settings.vector_size), settings.concentration)
        own = 1.1 * (np.log1p(_NEGATIVE_WEIGHT * settings.negative) + noise)
        return float(max(own, self.stages()[_START].untrained_loss))

    @classmethod
    def losses(cls, config: Config, words: Array, context: Array, pairs: Pairs) -> Array:
        """The part of the window before the centre is its history. Where there is none, the part after it is."""
        ways = np.where(pairs.starts < pairs.centres, -1, 1)
        lengths = np.where(ways < 0, pairs.centres - pairs.starts, pairs.stops - pairs.centres - 1)
        sums = np.zeros((len(ways), words.shape[1]), np.float32)
        for distance, weight in enumerate(history_weights(lengths.max()).tolist(), 1):
            within = np.flatnonzero(distance <= lengths)
            sums[within] += weight * words[pairs.tokens[pairs.centres[within] + distance * ways[within]]]
        rows = context[np.column_stack([pairs.tokens[pairs.centres], pairs.negatives])]
        scores = config.concentration * np.einsum("pd,pnd->pn", _unit(sums), _unit(rows)) + length_scores(rows)
        odds = np.exp(scores[:, 1:] - scores[:, :1], dtype=np.float64)
        odds[pairs.negatives == pairs.tokens[pairs.centres, None]] = 0
        return np.asarray(np.log1p(_NEGATIVE_WEIGHT * config.negative * odds.mean(axis=1)))

    def stepper(self, tables: Tables) -> Stepper:
        settings = self.settings
        shape = kernels.next_item.Shape(
            negative=settings.negative,
            concentration=float(settings.concentration),
            length_weight=_LENGTH_WEIGHT,
            least_length=_LEAST_LENGTH,
            negative_weight=_NEGATIVE_WEIGHT,
            reversed_every=_REVERSED_EVERY if settings.half_life else 0,
        )
        trained = tables["words"], tables["context"]
        step = kernels.next_item.Step.allocate(*trained, history_weights(settings.window), settings.negative)
        return Stepper(kernels.next_item.train_next_item, trained, (shape, step))

    def curvature(self, tables: Tables, gains: Mapping[str, Array]) -> dict[str, Any]:
        """Rows are scored by their directions, so the loss curves alike in all of them, whatever the other table."""
        return {}

    def merge(self, rows: Rows, folded: kernels.merge.Folded, count: int, curvature: Any, rate: float) -> None:
        bowl = Bowl(np.array([_CURVATURE / 2]), np.zeros((0, self.settings.vector_size), np.float32))
        super().merge(rows, folded, count, bowl, rate)


class _Start(SkipGram):
    def end_stage(self, tables: Tables, sample: Mapping[str, Array]) -> None:
        """Both of a key's rows become the direction between them, without what all keys have in common."""
        words = tables["words"].vectors
        context = tables["context"].vectors
        word_mean = sample["words"].mean(axis=0)
        context_mean = sample["context"].mean(axis=0)
        for start in range(0, len(words), _ROWS_A_PASS):
            some = slice(start, start + _ROWS_A_PASS)
            between = _unit(_unit(words[some] - word_mean) + _unit(context[some] - context_mean))
            words[some] = context[some] = between * words[some].any(axis=1, keepdims=True)  # a free row stays empty
        _restart_sums(tables)
        if "pieces" in tables:
            # Features that went on learning would draw their items together, where this objective tells them apart.
            tables["pieces"].vectors[:] *= _FEATURES_WEIGHT / np.linalg.norm(sample["words"], axis=1).mean()
            tables["pieces"].sums[:] = kernels.rows.FROZEN


class _CatchingUp(NextItem):
    """An update's events before they fade. Otherwise an item that came and went since the last run learns nothing."""

    def end_stage(self, tables: Tables, sample: Mapping[str, Array]) -> None:
        """What a row has learnt in the past must not keep it from following the present."""
        _restart_sums(tables)


def _restart_sums(tables: Tables) -> None:
    for name in KEY_TABLES:
        tables[name].sums[:] = NextItem.first_sum
