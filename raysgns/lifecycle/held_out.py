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
from raysgns.data.events.log import grouped
from raysgns.data.source import Source, Split, read_splits
from raysgns.data.splits import cut
from raysgns.evaluation.cosines import batches
from raysgns.model.model import Model
from raysgns.options.config import Config
from raysgns.storage.history import History

Rows = tuple[pa.Array, Array]  # tokens, and their number in each row

_MOST_TOKENS, _PLACES, _PAIRS = 1_000_000, 64, 200_000
# Held-out rows are found by reading the rows around them too, so there is a limit on both.
_HELD_OUT_TOKENS, _MOST_TOKENS_READ = 100_000, 10_000_000
_FLOATS_A_BATCH = 1 << 20


@dataclass(frozen=True)
class HeldOutPairs:
    """A pair is a place among `tokens`, and one of the others in its window."""

    config: Config
    keys: pa.Array
    tokens: Array  # places among `keys`
    centres: Array
    partners: Array
    starts: Array  # of each pair's window, which includes its centre
    stops: Array
    negatives: Array  # places among `keys`, a row for each pair

    @classmethod
    def draw(cls, model: Model, config: Config, text: Rows) -> Self | None:
        """None if no row has two keys that the model knows. Subsampling and negatives follow the text's own counts."""
        from raysgns.vocab.unigram import keep_thresholds, weights  # imports Numba

        random, (values, lengths) = np.random.default_rng(config.seed), text
        known = np.asarray(pc.is_in(values, model.wv._keys))
        coded, rows = values.filter(known).dictionary_encode(), np.repeat(np.arange(len(lengths)), lengths)[known]
        tokens = coded.indices.to_numpy()
        counts = np.bincount(tokens)
        kept = random.random(len(tokens)) * 2**32 < keep_thresholds(counts, len(tokens), config.sample)[tokens]
        tokens, rows = tokens[kept], rows[kept]
        row_starts, row_stops = rows.searchsorted(rows), rows.searchsorted(rows, "right")
        if not len(paired := np.flatnonzero(row_stops - row_starts > 1)):
            return None
        centres, widths = np.sort(random.choice(paired, _PAIRS)), random.integers(1, config.window + 1, _PAIRS)
        starts = np.maximum(centres - widths, row_starts[centres])
        stops = np.minimum(centres + widths + 1, row_stops[centres])
        partners = random.integers(starts, stops - 1)
        chances = weights(counts, config.ns_exponent)
        negatives = random.choice(len(counts), (_PAIRS, min(config.negative, 5)), p=chances / chances.sum())
        return cls(
            config, coded.dictionary, tokens, centres, partners + (partners >= centres), starts, stops, negatives
        )

    def loss(self, model: Model) -> float:
        """The mean for a pair with `negative` negatives. A key that the model has lost counts as zeros."""
        words, context = (model.table(name)._vectors_of(self.keys)[0] for name in ("words", "context"))
        size = max(_FLOATS_A_BATCH // (words.shape[1] * self.negatives.shape[1]), 1)
        return sum(float(self._losses(words, context, batch).sum()) for batch in batches(_PAIRS, size)) / _PAIRS

    def _losses(self, words: Array, context: Array, batch: slice) -> Array:
        config, centres, partners = self.config, self.tokens[self.centres[batch]], self.tokens[self.partners[batch]]
        if config.objective == "spherical":
            inputs, outputs, targets = context[centres], words, partners
        elif config.objective == "cbow":
            inputs, outputs, targets = self._window_means(words, batch), context, centres
        else:
            inputs, outputs, targets = words[centres], context, partners
        true = np.einsum("pd,pd->p", inputs, outputs[targets]).astype(np.float64)
        false = np.einsum("pd,pnd->pn", inputs, outputs[self.negatives[batch]]).astype(np.float64)
        if config.objective == "spherical":
            return np.asarray(config.negative * np.maximum(config.margin - true[:, None] + false, 0).mean(axis=1))
        offset = config.score_offset or 0
        return np.asarray(
            np.logaddexp(0, offset - true) + config.negative * np.logaddexp(0, false - offset).mean(axis=1)
        )

    def _window_means(self, words: Array, batch: slice) -> Array:
        starts, stops = self.starts[batch], self.stops[batch]
        sums = -words[self.tokens[self.centres[batch]]]
        for step in range((stops - starts).max()):
            within = np.flatnonzero(starts + step < stops)
            sums[within] += words[self.tokens[starts[within] + step]]
        return np.asarray(sums / (stops - starts - 1).astype(np.float32)[:, None])


def held_out_tokens(model: Model, config: Config, validation: Sequence[Source]) -> Rows:
    """From `validation`, or else from the rows that `holdout` kept out of the model's earlier files."""
    if validation:
        return sampled_tokens(model, config, validation)
    tokens = min(_HELD_OUT_TOKENS / config.holdout, _MOST_TOKENS_READ)
    earlier = History(model._snapshot).sample(tokens, model._state.rows_read, 0, config, config.seed)
    return _joined(model, list(_tokenized(model, config, earlier.splits, config.holdout)))


def sampled_tokens(model: Model, config: Config, sources: Sequence[Source]) -> Rows:
    """All the rows of a small input, and of a large one the first rows at each of many places."""
    splits, pieces = cut(grouped(sources, config), 2), []
    order = np.random.default_rng(config.seed).permutation(len(splits))[:_PLACES]
    for number in order:
        room = _MOST_TOKENS // len(order)
        for values, lengths in _tokenized(model, config, [splits[number]], None):
            taken = lengths[: np.searchsorted(np.cumsum(lengths), room) + 1]
            pieces.append((values[: taken.sum()], taken))
            if (room := room - taken.sum()) <= 0:
                break
    return _joined(model, pieces)


def _tokenized(model: Model, config: Config, splits: Sequence[Split], holdout: float | None) -> Iterator[Rows]:
    """With `holdout`, only the rows that it keeps out."""
    from raysgns.data.holdout import held_out_rows  # these import Numba
    from raysgns.data.text.tokenize import tokenize

    for source, chunk in read_splits(splits):
        tokens = model._joiner().join(tokenize(chunk.texts, config.tokenizer, model.wv._keys.type, source.name))
        wanted = held_out_rows(tokens, holdout) if holdout else np.ones(len(tokens.lengths), bool)
        yield tokens.values.filter(np.repeat(wanted, tokens.lengths)), tokens.lengths[wanted]


def _joined(model: Model, pieces: list[Rows]) -> Rows:
    values, lengths = zip((model.wv._keys[:0], np.zeros(0, np.int64)), *pieces, strict=True)
    return pa.concat_arrays(values), np.concatenate(lengths)
