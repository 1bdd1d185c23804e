"""Whether an update is good enough to take the current model's place."""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from raysgns.data.source import Source
from raysgns.errors import ConfigError, InputError, did_you_mean
from raysgns.evaluation.scores import evaluate
from raysgns.files.location import Location
from raysgns.lifecycle.held_out import HeldOutPairs, held_out_tokens, sampled_tokens
from raysgns.lifecycle.surprise import Surprise, Verdict
from raysgns.model.model import Model
from raysgns.options.config import Config
from raysgns.storage.figures import Check
from raysgns.storage.manifest import Version

# For each kind of test, the one score that is held to the limit.
_SCORES = {"pairs": "spearman", "analogies": "3cosadd", "documents": "knn_accuracy", "sequences": "hit_rate"}
_ON_FILE_OF_SEQUENCES = "hit_rate on sequences"
_NEWEST_TOKENS = 50_000
_MOST_NEWEST_SEQUENCES = 5_000
# For a run without max_surprise, whose rows are looked at only to explain a result that has failed.
_ADVISED_SURPRISE = 0.1


class Gate:
    """It measures the current model at once, the new rows before they are trained, and then the written update."""

    def __init__(self, folder: Location, config: Config, validation: Sequence[Source], missed_nights: int) -> None:
        self._model = Model(folder)
        self._current = self._model.pinned()
        self._config = config
        tolerance = _ADVISED_SURPRISE if config.max_surprise is None else config.max_surprise
        self._surprise = Surprise(self._current, config, validation, missed_nights, tolerance)
        self._pairs = None
        if config.max_loss_rise is not None:
            self._pairs = HeldOutPairs.draw(self._current, config, held_out_tokens(self._current, config, validation))
            if self._pairs is None:
                where = "of validation" if validation else "that holdout keeps out of the model's earlier files"
                raise InputError(
                    f"The gate has no held-out loss: no row {where} has two keys that the model knows. "
                    "Set validation to rows like those that the model is for."
                )
        scores = self._score(self._model)
        self._scores = {name: score for name, score in scores.items() if score is not None}
        for name in scores.keys() - self._scores.keys():
            raise InputError(f"The current model has no {name}, since it covers too little. Mend score_tests.")

    def check_input(self, sources: Sequence[Source], urls: Sequence[str]) -> Verdict:
        return self._surprise.judge(sources, urls)

    def check_result(self, folder: Location, version: Version, sources: Sequence[Source]) -> list[Check]:
        new = Model(folder, version=version)
        config = self._config
        checks = []
        if self._pairs and config.max_loss_rise is not None:
            before = self._pairs.loss(self._current)
            loss = self._pairs.loss(new.pinned())
            limit = before * (1 + config.max_loss_rise)
            checks.append(Check(name="held-out loss", before=before, after=loss, limit=limit, passed=loss <= limit))
        if config.max_drift is not None and new.report.drift:
            # A vector's cosine with itself is 1 only to within rounding.
            drift = round(max(1 - new.report.drift.mean_cosine, 0), 6)
            limit = config.max_drift
            checks.append(Check(name="drift", before=0, after=drift, limit=limit, passed=drift <= limit))
        return checks + self._check_scores(new, sources)

    def _check_scores(self, new: Model, sources: Sequence[Source]) -> list[Check]:
        config = self._config
        scores = self._score(new)
        checks = {name: self._check_score(name, before, scores[name]) for name, before in self._scores.items()}
        if (config.score_tests or {}).get("sequences") and (config.holdout or config.order_by):
            # A file of sequences ages, and each good update then does worse on it. It counts only against odd rows,
            # whose own sequences an update on them would predict all the better.
            on_file = checks.pop(_ON_FILE_OF_SEQUENCES, None)
            may_be_odd = config.max_surprise is None
            if on_file and not on_file.passed and may_be_odd and self.check_input(sources, []).rejected:
                return [*checks.values(), on_file]
            if newest := self._check_newest(new, sources):
                return [*checks.values(), newest]
        return list(checks.values())

    def _check_newest(self, new: Model, sources: Sequence[Source]) -> Check | None:
        """None if the update has no sequence to score."""
        config = self._config
        items, lengths = sampled_tokens(self._current, config, sources, _NEWEST_TOKENS, config.holdout)
        sequences = pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths)), items).filter(lengths > 1)
        if not len(sequences):
            return None
        random = np.random.default_rng(config.seed)
        sequences = sequences.take(random.permutation(len(sequences))[:_MOST_NEWEST_SEQUENCES])
        kept = {name: value for name, value in (config.score_tests or {}).items() if name in ("table", "topn")}
        keywords: dict[str, Any] = kept | {"sequences": pa.table({"items": sequences}), "column": "items"}
        before, after = (
            evaluate(model, trained_on=[], **keywords)["sequences"]["hit_rate"] for model in (self._model, new)
        )
        name = f"hit_rate on the newest {'held-out ' if config.holdout else ''}sequences"
        # They are new each night and may be few, so a fall within two standard errors is no fall.
        return self._check_score(name, before, after, chance=1 / math.sqrt(len(sequences)))

    def _check_score(self, name: str, before: float, after: float | None, chance: float = 0) -> Check:
        limit = before - self._config.max_score_drop - chance
        return Check(name=name, before=before, after=after, limit=limit, passed=after is not None and after >= limit)

    def _score(self, model: Model) -> dict[str, float | None]:
        """On the tests that are files."""
        keywords: dict[str, Any] = dict(self._config.score_tests or {})
        if keywords.get("sequences") is True:
            del keywords["sequences"]
            if not any(keywords.get(test) for test in ("pairs", "analogies", "labels")):
                return {}
        if not keywords:
            return {}
        if keywords.get("sequences"):
            keywords["trained_on"] = []  # the baselines are of no use here
        keywords.setdefault("storage_options", self._config.storage_options)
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
