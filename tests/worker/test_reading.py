"""Reading and counting on threads give what one thread gives, and what plain Python does."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from raysgns.data import splits
from raysgns.data.subsets.fingerprints import hashes_of
from raysgns.threaded import Threads
from raysgns.vocab.index import KeyIndex
from raysgns.worker.shard_writer import ShardWriter
from raysgns.worker.worker import ShardWorker
from tests.support import counts, topic_table, train, write_parquet


def zipf(size, keys=150_000):
    return (keys ** np.random.default_rng(0).random(size)).astype(np.int64) * 7


def test_threads_that_share_an_index_give_each_key_one_number():
    chunks = [pa.array(chunk).cast(pa.large_string()) for chunk in np.split(zipf(200_000) * 10**9, 100)]
    index = KeyIndex(pa.large_string())
    numbers = np.concatenate(Threads(4).each(index.add, chunks))
    assert index.keys.take(numbers).equals(pa.concat_arrays(chunks))
    assert len(index) == len(pa.concat_arrays(chunks).unique())


@pytest.mark.parametrize("kind", [pa.int64(), pa.large_string()])
def test_an_index_that_starts_with_distinct_keys_goes_on_as_any_other(kind):
    keys = pa.array(np.arange(150_000) ** 3).cast(kind)
    index = KeyIndex(kind)
    index.start_with(keys[5:140_000], Threads(3))
    assert np.array_equal(index.add(keys[5:]), np.arange(len(keys) - 5))
    assert index.keys.equals(keys[5:])


@pytest.mark.parametrize("capacity", [None, 20_000])
def test_a_shard_has_its_rows_in_order_however_they_were_staged(capacity):
    tokens = zipf(1_200_000)
    threads = Threads(4)
    writer = ShardWriter(pa.int64(), capacity, threads)
    chunks = np.split(tokens, 40)[::-1]
    for staged in threads.each(lambda chunk: writer.stage(pa.array(chunk), np.full(300, 100)), chunks)[::-1]:
        writer.append(staged)

    keys, expected = np.unique(tokens, return_counts=True)
    found = np.zeros_like(expected)
    for some, their_counts in writer.exact_counts():
        found[keys.searchsorted(some.to_numpy())] += their_counts
    assert np.array_equal(found, expected)
    lexicon = np.append(keys[::2], -1)
    numbers, offsets = writer.finish(pa.array(lexicon))
    assert np.array_equal(np.append(0, lexicon)[numbers], np.where(np.isin(tokens, lexicon), tokens, 0))
    assert np.array_equal(offsets, np.arange(0, len(tokens) + 1, 100))


def test_many_keys_are_counted_and_ranked_on_threads(tmp_path):
    tokens = np.concatenate([np.arange(140_000), zipf(60_000)])
    write_parquet(tmp_path / "a.parquet", pa.ListArray.from_arrays(np.arange(0, 200_001, 50), tokens))
    model = train(tmp_path, threads=3, epochs=1, window=1)
    assert counts(model) == Counter(tokens.tolist())
    assert (np.diff(model.wv.counts) <= 0).all()


@pytest.mark.parametrize("workers", [1, 3])
def test_any_number_of_threads_builds_the_same_shards(workers, tmp_path, monkeypatch):
    monkeypatch.setattr(splits, "LEAST_WEIGHT_A_RUN", 1)
    table = topic_table()
    write_parquet(tmp_path / "a.parquet", table[:400], row_group_size=30)
    write_parquet(tmp_path / "b.parquet", table[400:], row_group_size=70)
    built = []
    bind = ShardWorker.bind

    def noting(self, assignment, is_new):
        report = bind(self, assignment, is_new)
        ingest = self._ingest(assignment)
        for shard in (ingest.bind(None), ingest.held_out):
            built[-1] += [values.tolist() for values in (shard.tokens, shard.offsets, shard.rows, shard.keep)]
        built[-1].append(ingest.held_places().tolist())
        return report

    monkeypatch.setattr(ShardWorker, "bind", noting)
    for threads in (1, 4):
        built.append([])
        model = train(
            tmp_path, objective="spherical", id_column="id", holdout=0.2, num_workers=workers, threads=threads, epochs=1
        )
        built[-1].append(model.dv.index_to_key)
    assert built[0] == built[1]
    assert len(built[0]) == 9 * workers + 1


@pytest.mark.parametrize("kind", [pa.int8(), pa.int64(), pa.uint16(), pa.large_string()])
def test_the_hash_of_a_list_is_the_sum_of_its_items_hashes_by_powers(kind):
    rows = [[3, 1, 2], [], [100], [7, 7, 7, 7]] + [[-5, 4]] * pa.types.is_signed_integer(kind)
    lists = pa.array([[9], *rows]).cast(pa.list_(kind))[1:]
    base = 0x9E3779B97F4A7C15
    sums = [sum(int(bits) * base**i for i, bits in enumerate(hashes_of(row.values))) % 2**64 for row in lists]
    assert np.array_equal(hashes_of(lists), hashes_of(pa.array(np.array(sums, np.uint64).view(np.int64))))
