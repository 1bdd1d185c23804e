from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from gensim.models.fasttext import ft_ngram_hashes

from raysgns.data.text.subwords import bags_of
from raysgns.kernels.bags import Pieces
from raysgns.kernels.windows import Slots
from raysgns.options.config import Config
from raysgns.protocol.messages import Block
from raysgns.worker.composed_keys import train_in_laps
from raysgns.worker.threads import Leg, Supply, Trained
from tests.kernels.support import make_epoch, random_rows


@pytest.mark.parametrize(("min_n", "max_n"), [(3, 6), (1, 3), (2, 2)])
def test_the_ngrams_are_fasttexts(min_n, max_n):
    words = ["skipped", "a", "", "größe", "日本語😀x", "king"]
    bags = bags_of(pa.array(words, pa.large_string())[1:], Config(min_n=min_n, max_n=max_n, bucket=1_000_003), None)
    for word, ids in zip(words[1:], np.split(bags.ids, bags.offsets[1:-1]), strict=True):
        assert sorted(ids) == sorted(ft_ngram_hashes(word, min_n, max_n, 1_000_003))


@pytest.mark.parametrize("length", [0.1, 1.5])  # of the context rows
def test_a_lap_matches_its_twin(length):
    """Key 1 has a piece twice and one with no row, key 3 has no piece, and key 4 is not moved."""
    size, rate, bags, lengths = 102, 0.8, [[], [0, 1, 1], [1, 2], [], [2]], np.array([0, 4, 2, 0, 1])
    words, table = random_rows(5, size, 1), random_rows(3, size, 2)
    own, rows = words.vectors.astype(float), table.vectors.astype(float)
    changes, gains = random_rows(5, size, 3).vectors, np.array([0, 2.0, 50.0, 1.0, 0])
    changes[gains == 0] = 0
    members = np.array([np.bincount(bag, minlength=3) for bag in bags])
    pieces = Pieces(
        np.cumsum([0, *map(len, bags)]), np.array([0, 1, 1, 1, 2, 2], np.int32), 1 / np.float32(lengths + 1)
    )

    def train(*_):
        np.testing.assert_allclose(words.vectors, own + members @ rows / (lengths[:, None] + 1), atol=1e-6)
        words.vectors[:] += changes
        words.sums[:] += gains
        context.sums[:] += gains
        return Trained(3.0, 4.0)

    epoch, block = make_epoch([[1, 2, 3, 4]], 2), Block(0, 4, 0, 0, (rate, rate))
    context = random_rows(5, size, 4)
    context.vectors[:] *= length
    tables = {"words": words, "context": context, "pieces": table}
    slots = Slots(np.arange(5, dtype=np.int32), None, None, 0, 0)
    crew = SimpleNamespace(train=train, threads=1)
    assert train_in_laps(crew, tables, pieces, epoch, slots, [Leg(block, slice(0))], Supply())[:2] == (3, 4)

    roots = np.sqrt(10 + gains)
    moment = (context.vectors.T * gains / gains.sum()) @ context.vectors
    brakes = np.minimum(rate * max(np.linalg.eigvalsh(moment)[-1], 0.5) * (roots - np.sqrt(10)), 1) * roots @ members
    shares = members * roots[:, None] / (np.sqrt(10 + gains @ members) + brakes)
    np.testing.assert_allclose(table.sums, 10 + gains @ members)
    np.testing.assert_allclose(table.vectors, rows + shares.T @ changes, atol=1e-6)
    np.testing.assert_allclose(words.vectors, own + changes / (lengths[:, None] + 1), atol=1e-6)
