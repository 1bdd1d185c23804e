"""Whether new rows are like those of the model's recent nights.

One bad day does a large model little more harm than a good one, so it hardly shows in the result. Its rows show it.
They get a few figures, each of which is lower for worse rows, and each is held to what is usual for this model.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import median
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.source import Source
from raysgns.lifecycle.held_out import TokenLists, held_out_tokens, sampled_tokens
from raysgns.model.version import ModelVersion
from raysgns.options.config import Config
from raysgns.storage.figures import Check, Figure, Night

RECENT_NIGHTS = 28

_NAMES = {
    "known": "share of known tokens",
    "paired": "share of tokens that follow another",
    "fit": "fit of neighbours to the model",
    "variety": "share of distinct neighbours",
}
_TOKENS_A_NIGHT = 200_000
_FEWEST_TOKENS_A_FILE = 5_000
_FEWEST_TO_BE_USUAL = 100  # tokens or pairs behind a figure that others are held to
# A larger sample repeats itself more, so variety is compared only between samples of one size. The largest is first.
_VARIETY_SIZES = (6_400, 1_600, 400, 100)
_FIT_PAIRS = 20_000
_FIT_SWAPS = 8
# An ordinary night is within so many deviations of the usual one, and never lacks more than this share of it.
_DEVIATIONS = 4
_WIDEST_SHORTFALL = 0.75
# On news, a model that has missed a night knows about the cube of the share that it would have known.
_AGEING = 3
_LEAST_STALE_FIT = 0.4


class Verdict(NamedTuple):
    checks: list[Check]  # the failed ones of each rejected file, and then all those of the rest together
    rejected: set[int]  # places among the sources
    night: Night | None  # of the rest, if they passed


class _Sample(NamedTuple):
    figures: Night
    known: float  # with the keys of the night's earlier files, which the model would know had it been updated between
    weight: float


class Surprise:
    """`missed_nights` are those that were rejected since the model's last update."""

    def __init__(
        self, model: ModelVersion, config: Config, validation: Sequence[Source], missed_nights: int, tolerance: float
    ) -> None:
        self._model = model
        self._config = config
        self._validation = validation
        self._missed_nights = missed_nights
        self._tolerance = tolerance
        self._nights = model.state.recent_nights

    def judge(self, sources: Sequence[Source], urls: Sequence[str]) -> Verdict:
        """Judges each file, and then those that passed together. Input from memory has no `urls`, and is one whole."""
        samples: dict[int, _Sample] = {}
        failures: list[Check] = []
        if len(urls) > 1:
            samples, failures = self._judge_each(sources, urls)
        rest = list(samples) if len(urls) > 1 else list(range(len(sources)))
        checks, night = self._judge_together(sources, rest, samples)
        if samples and not _all_passed(checks):
            # A file has more leeway than a night. Without that, the one which spoils this night may stand out.
            for number in list(samples):
                if failed := self._failures(samples[number], sources[number], urls[number], has_leeway=False):
                    failures += failed
                    del samples[number]
            if len(samples) < len(rest):
                rest = list(samples)
                checks, night = self._judge_together(sources, rest, samples)
        passed = set(rest) if _all_passed(checks) else set()
        return Verdict(failures + checks, set(range(len(sources))) - passed, night if passed else None)

    def _judge_each(self, sources: Sequence[Source], urls: Sequence[str]) -> tuple[dict[int, _Sample], list[Check]]:
        """Returns the samples of the files that pass, and the checks that the others fail."""
        tokens = max(_TOKENS_A_NIGHT // len(sources), _FEWEST_TOKENS_A_FILE)
        earlier_keys = self._model.table("words").key_array[:0]
        samples = {}
        failures = []
        for number, (source, url) in enumerate(zip(sources, urls, strict=True)):
            values, lengths = sampled_tokens(self._model, self._config, [source], tokens)
            is_known = self._are_known(values)
            unknown = values.filter(~is_known)
            strange = len(unknown) - np.count_nonzero(pc.is_in(unknown, earlier_keys))
            figures = self._measure((values, lengths), is_known)
            sample = _Sample(figures, 1 - strange / max(len(values), 1), source.weight if len(values) else 0)
            if failed := self._failures(sample, source, url, has_leeway=True):
                failures += failed
            else:
                samples[number] = sample
                earlier_keys = pa.concat_arrays([earlier_keys, unknown]).unique()
        return samples, failures

    def _failures(self, sample: _Sample, source: Source, url: str, has_leeway: bool) -> list[Check]:
        # The other events of a session may be in other files.
        figures = {name: each for name, each in sample.figures.items() if name != "paired" or not source.has_events}
        checks = self._checks(figures, sample.known, has_leeway)
        return [check.model_copy(update={"file": url}) for check in checks if not check.passed]

    def _judge_together(
        self, sources: Sequence[Source], numbers: list[int], samples: dict[int, _Sample]
    ) -> tuple[list[Check], Night]:
        text = sampled_tokens(self._model, self._config, [sources[number] for number in numbers], _TOKENS_A_NIGHT)
        if not (night := self._measure(text, self._are_known(text[0]))):
            return [], night
        known = night["known"].value
        if weight := sum(sample.weight for sample in samples.values()):
            known = max(known, sum(sample.known * sample.weight for sample in samples.values()) / weight)
        return list(self._checks(night, known, has_leeway=True)), night

    def _are_known(self, tokens: pa.Array) -> Array:
        coded = tokens.dictionary_encode()
        # This way round, no table of all the model's keys is built for each file.
        keys = self._model.table("words").key_array
        found = keys.filter(pc.is_in(keys, coded.dictionary))
        return np.asarray(pc.is_in(coded.dictionary, found).take(coded.indices))

    def _measure(self, text: TokenLists, is_known: Array) -> Night:
        values, lengths = text
        if not len(values):
            return {}
        random = np.random.default_rng(self._config.seed)
        coded = values.dictionary_encode()
        tokens = coded.indices.to_numpy().astype(np.int64)
        rows = np.repeat(np.arange(len(lengths)), lengths)
        pairs = random.permutation(_neighbours(tokens, rows))
        night = {
            "known": Figure(float(is_known.mean()), len(tokens)),
            "paired": Figure(len(pairs) / len(tokens), len(tokens)),
        }
        for size in _VARIETY_SIZES:
            if size <= len(pairs):
                night[f"variety of {size}"] = Figure(len(np.unique(pairs[:size], axis=0)) / size, size)
        known_pairs = random.permutation(_neighbours(tokens[is_known], rows[is_known]))[:_FIT_PAIRS]
        if len(known_pairs) > 1:
            night["fit"] = Figure(max(_fit(self._model, coded.dictionary, known_pairs), 0), len(known_pairs))
        return night

    def _checks(self, night: Night, known: float, has_leeway: bool) -> Iterator[Check]:
        """With leeway, rows may differ from the usual night by more, the fewer they are."""
        if not night:
            return
        usual_known = self._usual("known")
        leeway = 1.0
        if has_leeway and self._nights:
            usual_tokens = median(each["known"].observations for each in self._nights)
            leeway = math.sqrt(max(usual_tokens / night["known"].observations, 1))
        varieties = (name for name in night if name.startswith("variety") and self._usual(name))
        for name in ("known", "paired", "fit", next(varieties, "")):
            if name not in night or not (usual := self._usual(name)):
                continue
            value, count = night[name]
            limit = self._lowest_ordinary(name, usual, leeway) * (1 - self._tolerance)
            if name == "known":
                value = known
                # Otherwise one rejected night would make the next more surprising, and so on for ever.
                limit *= usual ** (_AGEING * self._missed_nights) if self._recorded(name) else 1
            elif name == "fit" and usual_known:
                # Where the keys have moved on, those that are left are used otherwise too.
                limit *= min(max(night["known"].value / usual_known, _LEAST_STALE_FIT), 1)
            limit = max(limit - _chance_error(name, usual, count), 0)
            yield Check(name=_NAMES[name.split()[0]], before=usual, after=value, limit=limit, passed=value >= limit)

    def _lowest_ordinary(self, name: str, usual: float, leeway: float) -> float:
        """The widest shortfall counts as one more night, so that the limit starts loose and tightens with evidence."""
        widest = _WIDEST_SHORTFALL * usual
        shortfalls = [widest, *(_DEVIATIONS * (value - usual) for value in self._recorded(name))]
        return usual - min(leeway * math.hypot(*shortfalls) / math.sqrt(len(shortfalls)), widest)

    def _usual(self, name: str) -> float | None:
        values = self._recorded(name) or _values(name, [self._before_any_night])
        return median(values) if values else None

    def _recorded(self, name: str) -> list[float]:
        return _values(name, self._nights)

    @cached_property
    def _before_any_night(self) -> Night:
        """Held-out rows stand in for a night. Trained rows flatter the model, so they are the second choice."""
        config = self._config
        text = held_out_tokens(self._model, config, self._validation)
        if len(text[0]) < 4 * _FEWEST_TO_BE_USUAL and (self._validation or config.holdout):
            text = held_out_tokens(self._model, config.replacing(holdout=0), [])
        if len(text[0]) < _FEWEST_TO_BE_USUAL:  # the model was trained from memory, or its files have gone
            return {"known": Figure(1, _FEWEST_TO_BE_USUAL), "fit": Figure(0.5, _FEWEST_TO_BE_USUAL)}
        return self._measure(text, self._are_known(text[0]))


def _values(name: str, nights: Sequence[Night]) -> list[float]:
    return [night[name].value for night in nights if name in night and night[name].observations >= _FEWEST_TO_BE_USUAL]


def _all_passed(checks: Sequence[Check]) -> bool:
    return all(check.passed for check in checks)


def _neighbours(tokens: Array, rows: Array) -> Array:
    """A line for each token and the next one in its row."""
    return np.column_stack([tokens[:-1], tokens[1:]]).compress(rows[:-1] == rows[1:], axis=0)


def _fit(model: ModelVersion, keys: pa.Array, pairs: Array) -> float:
    """How much more often two pairs score above the same two with their partners swapped than below, from -1 to 1.

    A key's popularity counts on both sides, so shuffled tokens get 0 from any model, whatever its objective.
    """
    used, places = np.unique(pairs, return_inverse=True)
    firsts, seconds = places.reshape(pairs.shape).T
    words = model.table("words").vectors_of(keys.take(used))[0][firsts]
    context = model.table("context").vectors_of(keys.take(used))[0][seconds]
    wins = []
    for shift in range(1, min(_FIT_SWAPS + 1, len(pairs))):
        others = np.roll(np.arange(len(pairs)), shift)
        gains = np.einsum("pd,pd->p", words - words[others], context - context[others])
        # A key beside itself is no evidence: a column of users would be nothing else.
        has_twin = np.any([one == other for one in (firsts, firsts[others]) for other in (seconds, seconds[others])], 0)
        wins.append(np.sign(gains) * ~has_twin)
    return float(np.mean(wins))


def _chance_error(name: str, usual: float, count: int) -> float:
    """About three standard errors, so that a small file is rejected only for what cannot be chance."""
    if name == "fit":
        return 2 / math.sqrt(count)
    return 0 if name.startswith("variety") else 3 * math.sqrt(max(usual * (1 - usual), 0.01) / count)
