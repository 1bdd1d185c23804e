"""The loss of two models on the very same pairs and negatives, so that a small difference is not lost in noise.

A run's own held-out loss will not do: its pairs follow the vocabulary, and with `holdout` its rows are the new day's,
which an update on spam fits all the better.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.events.log import Log, grouped
from raysgns.data.source import Source, Split, read_splits
from raysgns.data.splits import cut
from raysgns.evaluation.figures import batches
from raysgns.lifecycle.replay import draw_replay
from raysgns.model.version import ModelVersion
from raysgns.objectives import OBJECTIVES
from raysgns.objectives.base import Pairs
from raysgns.options.config import Config
from raysgns.storage.history.history import History
from raysgns.storage.history.rereading import Rereader

TokenLists = tuple[pa.Array, Array]  # tokens, and their number in each row

_MOST_TOKENS = 1_000_000
_PLACES = 64
_TOKENS_A_PLACE = 1_000
_READ_FOR_EACH_KEPT = 50
_PAIRS = 200_000
# Held-out rows are found by reading the rows around them too, so there is a limit on both.
_HELD_OUT_TOKENS = 100_000
_MOST_TOKENS_READ = 10_000_000
_FLOATS_A_BATCH = 1 << 20


@dataclass(frozen=True)
class HeldOutPairs:
    """Pairs and negatives that are drawn once. Their tokens are places among `keys`."""

    config: Config
    keys: pa.Array
    pairs: Pairs

    @classmethod
    def draw(cls, model: ModelVersion, config: Config, text: TokenLists) -> Self | None:
        """None if no row has two keys that the model knows. Subsampling and negatives follow the text's own counts."""
        from raysgns.vocab.unigram import keep_thresholds, weights  # imports Numba

        random = np.random.default_rng(config.seed)
        values, lengths = text
        known = np.asarray(pc.is_in(values, model.table("words").key_array))
        coded = values.filter(known).dictionary_encode()
        rows = np.repeat(np.arange(len(lengths)), lengths)[known]
        tokens = coded.indices.to_numpy()
        counts = np.bincount(tokens)
        kept = random.random(len(tokens)) * 2**32 < keep_thresholds(counts, len(tokens), config.sample)[tokens]
        tokens = tokens[kept]
        rows = rows[kept]
        row_starts = rows.searchsorted(rows)
        row_stops = rows.searchsorted(rows, "right")
        if not len(paired := np.flatnonzero(row_stops - row_starts > 1)):
            return None
        centres = np.sort(random.choice(paired, _PAIRS))
        widths = random.integers(1, config.window + 1, _PAIRS)
        starts = np.maximum(centres - widths, row_starts[centres])
        stops = np.minimum(centres + widths + 1, row_stops[centres])
        partners = random.integers(starts, stops - 1)
        chances = weights(counts, config.ns_exponent)
        negatives = random.choice(len(counts), (_PAIRS, min(config.negative, 5)), p=chances / chances.sum())
        partners += partners >= centres
        return cls(config, coded.dictionary, Pairs(tokens, centres, partners, starts, stops, negatives))

    def loss(self, model: ModelVersion) -> float:
        """The mean for a pair with `negative` negatives. A key that the model has lost counts as zeros."""
        words, _ = model.table("words").vectors_of(self.keys)
        context, _ = model.table("context").vectors_of(self.keys)
        objective = OBJECTIVES[self.config.objective]
        size = max(_FLOATS_A_BATCH // (words.shape[1] * self.pairs.negatives.shape[1]), 1)
        losses = (objective.losses(self.config, words, context, self.pairs.some(run)) for run in batches(_PAIRS, size))
        return sum(float(batch.sum()) for batch in losses) / _PAIRS


def held_out_tokens(model: ModelVersion, config: Config, validation: Sequence[Source]) -> TokenLists:
    """From `validation`, or else from the rows that `holdout` kept out of the model's earlier files, or from any."""
    if validation:
        return sampled_tokens(model, config, validation)
    tokens = min(_HELD_OUT_TOKENS / (config.holdout or 1), _MOST_TOKENS_READ)
    earlier = draw_replay(Rereader(History(model.snapshot), config), tokens, 0, config, config.seed)
    return _joined(model, list(_tokenized(model, earlier, config.holdout)))


def sampled_tokens(
    model: ModelVersion, config: Config, sources: Sequence[Source], tokens: int = _MOST_TOKENS, holdout: float = 0
) -> TokenLists:
    """Whole rows at random, of about so many tokens. With `holdout`, only the rows that it keeps out.

    Of a large input it reads the beginnings of many places, and far more than it keeps: a compressed file is one place.
    """
    random = np.random.default_rng(config.seed)
    most_read = min(tokens * _READ_FOR_EACH_KEPT, _MOST_TOKENS_READ)
    share = min(most_read / max(_most_tokens_in(sources), 1), 1)
    sources = [each.sample(share, 0) if isinstance(each, Log) else each for each in grouped(sources, config)]
    if _most_tokens_in(sources) <= most_read + 1:
        pieces = list(_tokenized(model, cut(sources, 1), holdout))
    else:
        splits = cut(sources, 2)
        places = random.permutation(len(splits))[: min(max(tokens // _TOKENS_A_PLACE, 1), _PLACES)]
        pieces = []
        for place in places:
            room = most_read // len(places)
            for values, lengths in _tokenized(model, [splits[place]], holdout):
                pieces.append((values, lengths))
                if (room := room - len(values)) <= 0:
                    break
    values, lengths = _joined(model, pieces)
    order = random.permutation(len(lengths))
    is_kept = np.zeros(len(lengths), bool)
    is_kept[order[: np.cumsum(lengths[order]).searchsorted(tokens) + 1]] = True
    return values.filter(np.repeat(is_kept, lengths)), lengths[is_kept]


def _most_tokens_in(sources: Sequence[Source]) -> float:
    """A token takes at least four units of weight."""
    return sum(source.weight for source in sources) / 4


def _tokenized(model: ModelVersion, splits: Sequence[Split], holdout: float) -> Iterator[TokenLists]:
    """With `holdout`, only the rows that it keeps out."""
    from raysgns.data.holdout import held_out_rows  # imports Numba

    for source, chunk in read_splits(splits):
        tokens = model.analyzer.tokens(chunk.texts, source.name)
        wanted = held_out_rows(tokens, holdout) if holdout else np.ones(len(tokens.lengths), bool)
        yield tokens.values.filter(np.repeat(wanted, tokens.lengths)), tokens.lengths[wanted]


def _joined(model: ModelVersion, pieces: list[TokenLists]) -> TokenLists:
    values, lengths = zip((model.table("words").key_array[:0], np.zeros(0, np.int64)), *pieces, strict=True)
    return pa.concat_arrays(values), np.concatenate(lengths)
