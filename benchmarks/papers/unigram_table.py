"""Incremental SGNS, Algorithm 1: the adaptive unigram table token by token, beside the batched one of raysgns."""

import time

import numpy as np
from numba import njit

from benchmarks.output import panels, print_table
from benchmarks.papers.corpus import corpus_argument, read_tokens
from raysgns import Config
from raysgns.arrays import Array
from raysgns.vocab.unigram import UnigramTable, weights

EXPONENT, BATCHES, GROUPS, STAGES = 0.75, 100, 100, 10
CAPACITIES = (Config().unigram_table_size, 1_000_000)


@njit  # type: ignore[untyped-decorator]
def algorithm_1(
    text: Array, counts: Array, table: Array, size: int, z: float, random: np.random.Generator
) -> tuple[int, float]:
    """As printed. Adding a uniform number before truncating rounds at random."""
    for word in text:
        counts[word] += 1
        gain = counts[word] ** EXPONENT - (counts[word] - 1) ** EXPONENT
        z += gain
        if size < len(table):
            if random.random() < gain:  # the gain is at most 1
                table[size] = word
                size += 1
        else:
            for _ in range(int(len(table) * gain / z + random.random())):
                table[int(random.random() * size)] = word
    return size, z


class TokenByToken:
    def __init__(self, words: int, capacity: int) -> None:
        self.counts, self._table = np.zeros(words, np.int64), np.empty(capacity, np.int32)
        self._size, self._z, self._random = 0, 0.0, np.random.default_rng(0)
        self.read(np.empty(0, np.int32))  # compiles

    @property
    def slots(self) -> Array:
        return self._table[: self._size]

    def read(self, text: Array) -> None:
        self._size, self._z = algorithm_1(text, self.counts, self._table, self._size, self._z, self._random)


class Batched:
    """Feeds the table as the vocabulary does: a word enters, with all its weight, when it reaches `min_count`."""

    def __init__(self, words: int, capacity: int, min_count: int) -> None:
        self.counts, self._seen, self._min_count = np.zeros(words, np.int64), np.zeros(words, np.int64), min_count
        self._table, self._random = UnigramTable(capacity, EXPONENT), np.random.default_rng(0)

    @property
    def slots(self) -> Array:
        return self._table.slots

    def read(self, text: Array) -> None:
        rows, gains = np.unique(text, return_counts=True)
        self._seen[rows] += gains
        rows = rows[self._seen[rows] >= self._min_count]
        before = self.counts[rows]
        self.counts[rows] = self._seen[rows]
        self._table.grow(rows, before, self.counts, self._random)


def variations(slots: Array, counts: Array) -> tuple[float, float, float]:
    """Total variation from count^0.75: by word, of as many independent draws, and by groups of words.

    The groups have equal weight, in order of first occurrence. They average sampling noise away, and so
    would show a bias towards old or new words.
    """
    wanted = weights(counts, EXPONENT)
    wanted /= wanted.sum()
    errors = np.bincount(slots, minlength=len(counts)) / len(slots) - wanted
    noise = np.random.default_rng(0).multinomial(len(slots), wanted) / len(slots) - wanted
    grouped = np.bincount((np.cumsum(wanted) * GROUPS).astype(int), errors)
    return abs(errors).sum() / 2, abs(noise).sum() / 2, abs(grouped).sum() / 2


def nanoseconds_a_token(table: TokenByToken | Batched, batches: list[Array]) -> Array:
    """Reads the batches. Returns the process's CPU time for each tenth of them."""
    costs = []
    for batch in batches:
        started = time.process_time_ns()
        table.read(batch)
        costs.append((time.process_time_ns() - started) / len(batch))
    return np.asarray(np.reshape(costs, (STAGES, -1)).mean(axis=1))


def main() -> None:
    tokens = read_tokens(corpus_argument(__doc__))
    words, batches, rows = int(tokens.max()) + 1, np.array_split(tokens, BATCHES), []
    with panels("unigram-table", 1) as axes:
        for capacity, style in zip(CAPACITIES, ("-", "--"), strict=True):
            tables: dict[str, TokenByToken | Batched] = {
                "Algorithm 1": TokenByToken(words, capacity),
                "raysgns": Batched(words, capacity, 1),
                "raysgns, min_count 5": Batched(words, capacity, 5),
            }
            for number, (name, table) in enumerate(tables.items()):
                costs = nanoseconds_a_token(table, batches)
                found = variations(table.slots, table.counts)
                rows.append((name, capacity, len(table.slots), *found, costs[0], costs[STAGES // 2], costs[-1]))
                read = np.arange(1, STAGES + 1) * len(tokens) / STAGES / 1e6
                axes.plot(read, costs, style, color=f"C{number}", label=f"{name}, τ = {capacity:,}")
        axes.set(xlabel="million tokens read", title="CPU nanoseconds a token", ylim=(0, 1.8 * axes.get_ylim()[1]))
    header = ("table", "τ", "slots", "variation", "of independent draws", "by groups")
    print_table((*header, "ns a token, first tenth", "sixth", "last"), rows)


if __name__ == "__main__":
    main()
