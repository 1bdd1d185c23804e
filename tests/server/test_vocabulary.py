from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raysgns import Config
from raysgns.server.vocabulary import Vocabulary
from raysgns.vocab.counter import KeyCounter, Tally
from raysgns.vocab.index import KeyIndex
from raysgns.vocab.unigram import UnigramTable, keep_thresholds


def tally(tokens):
    keys, counts = np.unique(tokens, return_counts=True)
    return Tally(pa.array(keys, pa.int64()), counts, counts)


def zipf(size, keys, seed):
    shares = 1 / np.arange(1, keys + 1)
    return np.random.default_rng(seed).choice(keys, size, p=shares / shares.sum())


def total_variation(vocabulary, exponent=0.75):
    live = vocabulary.tables()["keys"]
    rows, wanted = live["row"].to_numpy(), live["count"].to_numpy() ** exponent
    slots = np.bincount(vocabulary.unigram.slots, minlength=vocabulary.row_count)
    assert slots[rows].sum() == slots.sum()  # no slot names a free row
    assert vocabulary.unigram.z == pytest.approx(wanted.sum())
    return abs(slots[rows] / slots.sum() - wanted / wanted.sum()).sum() / 2


@given(st.lists(st.lists(st.text(alphabet="ab\0é", max_size=20), max_size=300), max_size=4))
def test_the_index_numbers_strings_as_a_dictionary_does(batches):
    index, expected = KeyIndex(pa.large_string()), {}
    for batch in batches:
        keys = pa.array(["padding", *batch], pa.large_string())[1:]
        assert index.find(keys).tolist() == [expected.get(key, -1) for key in batch]
        assert index.add(keys).tolist() == [expected.setdefault(key, len(expected)) for key in batch]
    assert index.keys.to_pylist() == list(expected)


def test_the_index_grows_and_keeps_extreme_integers_apart():
    keys = pa.array([2**53, 2**53 + 1, -(2**63), 2**63 - 1, *range(-1, 50_000)])
    index = KeyIndex.of(keys)
    assert index.keys.equals(keys)
    assert np.array_equal(index.find(keys[3:]), np.arange(3, len(keys)))


@given(st.integers(1, 30), st.integers(1, 6), st.integers(0, 1000))
def test_merged_summaries_keep_the_stated_bound(capacity, shards, seed):
    parts, merged = np.array_split(zipf(3000, 200, seed), shards), KeyCounter(pa.int64())
    for part in parts:
        summary = KeyCounter(pa.int64())
        for piece in np.array_split(part, 5):
            summary.add(tally(piece))
            summary.keep(summary.prune(capacity))
        merged.add(summary.tally())
        merged.keep(merged.prune(capacity))
    found = dict(zip(merged.index.keys.to_pylist(), merged.counts, strict=True))
    assert len(found) <= capacity
    assert merged.error <= 3000 / (capacity + 1)
    for key, count in Counter(np.concatenate(parts).tolist()).items():
        assert found.get(key, 0) <= count <= found.get(key, 0) + merged.error


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        (20_000, {}),
        (20_000, {"max_vocab_size": 3_000}),
        (40, {"unigram_table_size": 50_000}),  # full early on, and a reservoir from there
        (60, {"unigram_table_size": 50_000, "max_vocab_size": 40}),
        (2_000, {"ns_exponent": -0.5}),
        (2_000, {"ns_exponent": 0}),
    ],
)
def test_the_unigram_table_follows_the_counts_over_a_hundred_batches(keys, options):
    config = Config(**options)
    vocabulary = Vocabulary(config, pa.int64())
    for batch in range(100):
        vocabulary.observe(tally((zipf(20_000, keys, batch) + batch // 50 * 7) % keys))  # the ranks shift halfway
        vocabulary.admit(batch)
    assert len(vocabulary.unigram.slots) == config.unigram_table_size or "unigram_table_size" not in options
    assert total_variation(vocabulary, config.ns_exponent) < 0.02


@pytest.mark.parametrize("size", [1_000, 10**8])
def test_a_removed_key_is_never_a_negative(size):
    vocabulary = Vocabulary(Config(unigram_table_size=size), pa.int64())
    vocabulary.observe(tally(zipf(100_000, 10, 0)))
    vocabulary.admit(0)
    (row,) = vocabulary.remove(pa.array([0])).freed
    assert row not in vocabulary.unigram.draw(50_000, seed=1)
    assert total_variation(vocabulary) < 0.02


def test_a_count_of_five_billion_is_sampled_rightly():
    counts = np.array([5_000_000_000, 50_000_000])
    vocabulary = Vocabulary(Config(unigram_table_size=100_000), pa.int64())
    vocabulary.observe(Tally(pa.array([7, 8]), counts, counts))
    vocabulary.admit(0)
    assert vocabulary.tables()["keys"]["count"].to_pylist() == counts.tolist()
    assert vocabulary.unigram.draw(200_000, 1).mean() == pytest.approx(1 / (1 + 100**0.75), rel=0.05)
    ratio = 1e-3 * counts.sum() / counts
    keep = keep_thresholds(vocabulary.lexicon(None).counts, vocabulary.weight.tokens, 1e-3)
    assert keep / 2**32 == pytest.approx(np.sqrt(ratio) + ratio)


def test_rare_keys_and_a_sample_of_zero_are_always_kept():
    assert keep_thresholds(np.array([0, 1]), 10**6, 1e-3).tolist() == [2**32 - 1] * 2
    assert keep_thresholds(np.array([10**6]), 10**6, 0).tolist() == [2**32 - 1]


def test_one_batch_that_overfills_the_table_gets_every_slot_in_proportion():
    table, counts = UnigramTable(1_000, 1.0), np.array([6_000, 3_000, 1_000])
    table.grow(np.arange(3), np.zeros(3, np.int64), counts, np.random.default_rng(0))
    assert np.bincount(table.slots).tolist() == [600, 300, 100]


@pytest.mark.parametrize("count", [500, 32_000])
def test_a_pool_of_negatives_has_each_row_within_one_draw_of_its_share_in_random_order(count):
    table = UnigramTable(10_000, 1.0)
    table.rebuild(np.arange(1, 101))
    pool = table.draw(count, seed=1)
    assert np.abs(np.bincount(pool, minlength=100) - np.bincount(table.slots) * count / len(table.slots)).max() <= 1
    assert abs(np.corrcoef(pool, np.arange(count))[0, 1]) < 0.15
