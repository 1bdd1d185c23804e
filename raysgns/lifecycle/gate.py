"""Whether an update is good enough to take the current model's place."""

import inspect
from collections.abc import Sequence
from typing import Any

from raysgns.data.source import Source
from raysgns.errors import ConfigError, InputError, did_you_mean
from raysgns.evaluation.scores import evaluate
from raysgns.files.location import Location
from raysgns.lifecycle.held_out import HeldOutPairs, held_out_tokens, sampled_tokens
from raysgns.model.model import Model
from raysgns.options.config import Config
from raysgns.storage.figures import Check
from raysgns.storage.manifest import Version

# For each kind of test, the one score that is held to the limit.
_SCORES = {"pairs": "spearman", "analogies": "3cosadd", "documents": "knn_accuracy", "sequences": "hit_rate"}


class Gate:
    """It measures the current model at once, the new rows before they are trained, and then the written update."""

    def __init__(self, folder: Location, config: Config, validation: Sequence[Source]) -> None:
        model = Model(folder)
        current = self._current = model.pinned()
        self._config = config
        self._pairs = None
        if config.max_loss_rise is not None or config.max_surprise is not None:
            self._pairs = HeldOutPairs.draw(current, config, held_out_tokens(current, config, validation))
            if self._pairs is None:
                where = "of validation" if validation else "that holdout keeps out of the model's earlier files"
                raise InputError(
                    f"The gate has no held-out loss: no row {where} has two keys that the model knows. "
                    "Set validation to rows like those that the model is for."
                )
        self._loss = self._pairs.loss(current) if self._pairs else 0
        scores = self._score(model)
        self._scores = {name: score for name, score in scores.items() if score is not None}
        for name in scores.keys() - self._scores.keys():
            raise InputError(f"The current model has no {name}, since it covers too little. Mend score_tests.")

    def check_input(self, sources: Sequence[Source]) -> list[Check]:
        """One bad day does a large model little more harm than a good one, but its rows are plainly unlike the rest."""
        config = self._config
        if config.max_surprise is None or not len((text := sampled_tokens(self._current, config, sources))[0]):
            return []
        pairs = HeldOutPairs.draw(self._current, config, text)
        limit = self._loss * (1 + config.max_surprise)
        loss = pairs.loss(self._current) if pairs else None
        passed = loss is not None and loss <= limit
        return [Check(name="loss from held-out to new rows", before=self._loss, after=loss, limit=limit, passed=passed)]

    def check_result(self, folder: Location, version: Version) -> list[Check]:
        new = Model(folder, version=version)
        config = self._config
        checks = []
        if self._pairs and config.max_loss_rise is not None:
            loss = self._pairs.loss(new.pinned())
            limit = self._loss * (1 + config.max_loss_rise)
            checks.append(Check(name="held-out loss", before=self._loss, after=loss, limit=limit, passed=loss <= limit))
        if config.max_drift is not None and new.report.drift:
            # A vector's cosine with itself is 1 only to within rounding.
            drift = round(max(1 - new.report.drift.mean_cosine, 0), 6)
            limit = config.max_drift
            checks.append(Check(name="drift", before=0, after=drift, limit=limit, passed=drift <= limit))
        scores = self._score(new)
        for name, before in self._scores.items():
            after = scores[name]
            limit = before - config.max_score_drop
            passed = after is not None and after >= limit
            checks.append(Check(name=name, before=before, after=after, limit=limit, passed=passed))
        return checks

    def _score(self, model: Model) -> dict[str, float | None]:
        if not self._config.score_tests:
            return {}
        keywords: dict[str, Any] = {"storage_options": self._config.storage_options} | self._config.score_tests
        if keywords.get("sequences"):
            keywords.setdefault("trained_on", [])  # the baselines are of no use here
        scores = evaluate(model, **keywords)
        return {
            f"{score} on {test.get('file', kind)}": test[score]
            for kind, score in _SCORES.items()
            for test in (scores[kind] if isinstance(scores.get(kind), list) else [scores.get(kind)])
            if test
        }


def check_score_tests(config: Config) -> None:
    """A first run only stores them, but it should not leave a mistake for the second night to find."""
    known = inspect.signature(evaluate).parameters.keys() - {"model", "storage_options"}
    for name in sorted((config.score_tests or {}).keys() - known):
        raise ConfigError(f"score_tests takes the keywords of evaluate, and not {name!r}.{did_you_mean(name, known)}")
