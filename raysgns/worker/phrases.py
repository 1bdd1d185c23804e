"""One pass of phrase detection over one shard: exact counts of its words, and then of its pairs."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, empty
from raysgns.data.holdout import held_out_rows
from raysgns.data.source import Chunk, Source
from raysgns.data.splits import chunk_streams
from raysgns.data.text.analyzer import Analyzer
from raysgns.files.scratch import ScratchArray
from raysgns.options.settings import Settings
from raysgns.parallel import map_on_threads
from raysgns.protocol.counts import Census, Counts, Words, pack_pairs
from raysgns.protocol.messages import ShardPlan
from raysgns.threaded import Threads
from raysgns.vocab.counter import counter_capacity
from raysgns.vocab.index import hash_keys
from raysgns.worker.shard_writer import ShardWriter, Staged

# So many words, or pairs, are counted in memory before their counts go to disk.
_MOST_IN_MEMORY = 1 << 22
_MOST_RUNS_AT_ONCE = 4
_TOKENS_A_STEP = 1 << 16  # whose arrays stay in the cache


class _Runs:
    """Counts in a scratch file. Each run is sorted by hash, so any range of hashes can be read by itself."""

    def __init__(self, runs: Iterable[tuple[Array, Counts]]) -> None:
        scratch, places = ScratchArray(np.uint8), []
        for hashes, (keys, counts) in runs:
            run = pa.record_batch({"hash": hashes, "key": keys, "count": counts})
            start = len(scratch)
            scratch.append(np.frombuffer(run.serialize(), np.uint8))
            places.append((slice(start, len(scratch)), run.schema))
        mapped = scratch.mapped()
        self._runs = [pa.ipc.read_record_batch(pa.py_buffer(mapped[place]), schema) for place, schema in places]

    def __len__(self) -> int:
        return sum(map(len, self._runs))

    def part(self, number: int, parts: int) -> Counts:
        bounds = np.array([(2**64 - 1) * edge // parts for edge in (number, number + 1)], np.uint64)
        pieces = []
        for run in self._runs:
            start, stop = np.searchsorted(run["hash"].to_numpy(), bounds, "right")
            piece = run[start if number else 0 : stop]
            pieces.append(Counts(piece["key"], piece["count"].to_numpy()))
        return Counts.summed(pieces)


class Survey:
    """It follows its plan: pairs are counted once that has the words. Held-out rows are left out."""

    def __init__(self, plan: ShardPlan, settings: Settings) -> None:
        self.plan = plan
        self._settings = settings

    def census(self) -> Census:
        return Census(self._writer.token_count, len(self._runs))

    def counts(self, part: int, parts: int) -> Counts:
        return self._runs.part(part, parts)

    @property
    def _runs(self) -> _Runs:
        return self._word_runs if self.plan.words is None else self._pair_runs

    @cached_property
    def _writer(self) -> ShardWriter:
        plan = self.plan
        settings = self._settings
        threads = Threads(settings.threads)
        analyzer = Analyzer(plan.tokenizer.fetch(), plan.key_type, plan.phrases and plan.phrases.fetch())
        writer = ShardWriter(plan.key_type, counter_capacity(settings.max_vocab_size) or _MOST_IN_MEMORY, threads)

        def stage(read: tuple[Source, Chunk]) -> Staged:
            source, chunk = read
            tokens = analyzer.tokens(chunk.texts, source.name)
            if not settings.holdout:
                return writer.stage(tokens.values, tokens.lengths)
            kept = ~held_out_rows(tokens, settings.holdout)
            return writer.stage(tokens.values.filter(np.repeat(kept, tokens.lengths)), tokens.lengths[kept])

        for staged in threads.each_of_streams(stage, chunk_streams(plan.hand.splits.fetch(), threads.count)):
            writer.append(staged)
        return writer

    @cached_property
    def _word_runs(self) -> _Runs:
        def run(keys: pa.Array, counts: Array) -> tuple[Array, Counts]:
            hashes = hash_keys(keys)
            order = np.argsort(hashes)
            return hashes[order], Counts(keys, counts).take(order)

        return _Runs(run(*counted) for counted in self._writer.exact_counts())

    @cached_property
    def _pair_runs(self) -> _Runs:
        assert self.plan.words
        words = self.plan.words.fetch()
        reach = _reach(words, self._settings.phrase_threshold)
        tokens, offsets = self._writer.finish(words.keys)

        def run(start: int) -> tuple[Array, Counts]:
            steps = _pairs(tokens[: start + _MOST_IN_MEMORY + 1], start, offsets, reach)
            pairs, counts = np.unique(np.concatenate([empty(np.uint64), *steps]), return_counts=True)
            return pairs, Counts(pa.array(pairs), counts)  # a packed pair is its own hash

        starts = range(0, len(tokens) + 1, _MOST_IN_MEMORY)
        threads = min(self._settings.threads, _MOST_RUNS_AT_ONCE)
        return _Runs(counted for _, counted in map_on_threads(run, starts, threads))


def _reach(words: Words, threshold: float) -> Array:
    """For each token number, the last whose word is frequent enough to make a phrase with it.

    A pair is no more frequent than its rarer word, so its score is at most ln p(commoner) / ln p(rarer).
    """
    fewest = words.tokens * (words.counts / words.tokens) ** (1 / threshold) * (1 - 1e-9)  # less, for rounding
    return np.concatenate([[-1], np.searchsorted(-words.counts, -fewest, "right")], dtype=np.int32)


def _pairs(tokens: Array, first: int, offsets: Array, reach: Array) -> Iterator[Array]:
    """From token `first` on, the neighbours within a row that could be a phrase, packed."""
    for start in range(first, len(tokens) - 1, _TOKENS_A_STEP):
        step = tokens[start : start + _TOKENS_A_STEP + 1]
        firsts, seconds = step[:-1], step[1:]
        is_possible = np.maximum(firsts, seconds) <= reach.take(np.minimum(firsts, seconds))
        row_starts = offsets[slice(*np.searchsorted(offsets, [start + 1, start + len(step)]))]
        is_possible[row_starts - start - 1] = False
        places = np.flatnonzero(is_possible)
        yield pack_pairs(firsts.take(places), seconds.take(places))
