"""Finding a new model's phrases. Every count is exact, so it does not matter how the batch is divided."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.driver.dispatcher import Dispatcher, Job
from raysgns.options.settings import Settings
from raysgns.protocol.actors import Reader, Worker
from raysgns.protocol.client import Client
from raysgns.protocol.counts import Census, Counts, Words, unpack_pairs
from raysgns.protocol.messages import Assignment, ShardPlan

log = logging.getLogger("raysgns")

# Whatever min_count is. Two words that occur once, side by side, would have the highest score.
_FEWEST_OCCURRENCES = 5
# These bound the driver's memory: the counts that it sums at a time, and the words and phrases that a pass keeps.
_ENTRIES_A_PART, _MOST_KEPT = 1 << 21, 1 << 22


@dataclass
class PhraseFinder:
    settings: Settings
    dispatcher: Dispatcher
    reader: Client[Reader]

    def find(self, plans: Sequence[ShardPlan]) -> pa.Table:
        """The content of phrases.parquet. Each pass reads the batch, with the phrases of those before it joined."""
        passes = [self._run_pass(1, plans)]
        while len(passes) < self.settings.phrases and len(passes[-1]):
            earlier = self.reader.ask(Reader.share, pa.concat_tables(passes))
            passes.append(self._run_pass(len(passes) + 1, [replace(plan, phrases=earlier) for plan in plans]))
        phrases = pa.concat_tables(passes)
        if len(phrases):
            log.info("Found %s phrases.", f"{len(phrases):,}")
        else:
            more = "raise batch_tokens" if self.settings.incremental else "add text"
            log.warning("No phrase was found, and none will be added later. Lower phrase_threshold, or %s.", more)
        return phrases

    def _run_pass(self, number: int, plans: Sequence[ShardPlan]) -> pa.Table:
        self.dispatcher.begin_batch(plans)
        tokens, parts = self._count(Worker.count_words, plans)
        frequent, fewest = self._most_frequent(parts, max(self.settings.min_count, _FEWEST_OCCURRENCES))
        words = Words(*frequent.take(np.argsort(-frequent.counts, kind="stable")), tokens)

        shared = self.reader.ask(Reader.share, words)
        self.dispatcher.revise([replace(plan, words=shared) for plan in plans])
        _, parts = self._count(Worker.count_pairs, plans)
        common = (part.take(np.flatnonzero(part.counts >= fewest)) for part in parts)
        good = (part.take(np.flatnonzero(_scores(part, words) >= self.settings.phrase_threshold)) for part in common)
        pairs, _ = self._most_frequent(good, fewest)

        first, second = (words.keys.take(numbers - 1) for numbers in unpack_pairs(pairs.keys.to_numpy()))
        columns = {"first": first, "second": second, "count": pairs.counts, "score": _scores(pairs, words)}
        table = pa.table({"pass": np.full(len(first), number, np.int8)} | columns)
        return table.sort_by([("count", "descending"), ("first", "ascending"), ("second", "ascending")])

    def _count(
        self, method: Callable[[Worker, Assignment], Census], plans: Sequence[ShardPlan]
    ) -> tuple[int, Iterator[Counts]]:
        """The batch's tokens, and its counts for one range of hashes after another."""
        jobs = {shard: Job((), plan.hand.weight) for shard, plan in enumerate(plans)}
        tokens, entries = map(sum, zip(*self.dispatcher.run(method, jobs), strict=True))
        parts = math.ceil(entries / _ENTRIES_A_PART) or 1
        asked = ({shard: Job((part, parts)) for shard in jobs} for part in range(parts))
        return tokens, (Counts.summed(self.dispatcher.run(Worker.counted, jobs)) for jobs in asked)

    def _most_frequent(self, parts: Iterable[Counts], fewest: int) -> tuple[Counts, int]:
        """Those that occur `fewest` times, which is raised as far as it takes for them to fit. Also returns that."""
        room, kept = min(self.settings.max_vocab_size or _MOST_KEPT, _MOST_KEPT), list[Counts]()
        for part in parts:
            both = Counts.joined([*kept, part])
            if len(both.counts) > room:
                fewest = max(fewest, int(np.partition(both.counts, -room - 1)[-room - 1]) + 1)
            kept = [both.take(np.flatnonzero(both.counts >= fewest))]
        return kept[0], fewest


def _scores(pairs: Counts, words: Words) -> Array:
    """Normalised pointwise mutual information, in a form that is exactly 1 for words that never part."""
    first, second = (words.counts[numbers - 1] for numbers in unpack_pairs(pairs.keys.to_numpy()))
    apart = np.log(words.tokens / first) + np.log(words.tokens / second)
    return np.asarray(apart / np.log(words.tokens / pairs.counts) - 1)
