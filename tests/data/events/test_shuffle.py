"""Workers divide the reading of a log, and each gets what it would have got by reading all of it."""

import itertools
import pickle
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from raysgns import Config, InputError
from raysgns.data import splits
from raysgns.data.events import reading, robots, shuffle
from raysgns.data.events.log import grouped
from raysgns.data.opening import open_paths
from raysgns.data.source import read_splits
from raysgns.files.streams import Beginning
from raysgns.protocol.client import Ref
from raysgns.threaded import Threads
from tests.data.events.logs import EVENTS, plainly_grouped, planted_log, write_parts
from tests.simulation import SimulatedCluster
from tests.support import fingerprint, train, update, write_parquet


@pytest.fixture
def small_shares(monkeypatch):
    monkeypatch.setattr(splits, "LEAST_WEIGHT_A_RUN", 1)
    monkeypatch.setattr(reading, "_EVENTS_A_STEP", 100)
    monkeypatch.setattr(shuffle, "_BYTES_A_PARCEL", 1)


@pytest.fixture
def bytes_read(monkeypatch):
    sizes = []
    read = Beginning.read

    def counted(self, size=-1):
        content = read(self, size)
        sizes.append(len(content))
        return content

    monkeypatch.setattr(Beginning, "read", counted)
    return sizes


class Lost:
    def fetch_if_kept(self):
        return None


def shuffled(folder, workers, threads=1, make_parcel=Ref):
    """The log's shards, as lists of sequences, and what grouping has counted."""
    config = Config(**EVENTS, threads=1)
    log = grouped(open_paths([folder], config), config)[0]
    cut = log.cut(0, 0, workers)
    plan = shuffle.Shuffle(log, cut, threads, None)
    assert len(plan.shares) > 1
    receipts = [shuffle.send(share, Threads(threads), make_parcel) for share in plan.shares]
    shards = [[chunk for _, chunk in read_splits([split])] for split in plan.delivered(cut, receipts)]
    tallies = sum((chunk.tallies for shard in shards for chunk in shard if chunk.tallies), Counter())
    return [[row for chunk in shard for row in chunk.texts.to_pylist()] for shard in shards], tallies


@pytest.mark.parametrize("lost", [(), (0,), (1, 2, 7), range(10_000)])
def test_ties_keep_the_order_of_the_input_whichever_parcels_are_lost(lost, tmp_path, small_shares):
    steps = np.arange(3_000)
    log = pa.table({"user": np.random.default_rng(0).integers(40, size=len(steps)), "time": steps % 3, "item": steps})
    write_parquet(tmp_path / "a.parquet", log[:2_000], row_group_size=150)
    write_parquet(tmp_path / "b.parquet", log[2_000:])
    numbers = itertools.count()

    def travel(events):
        return Lost() if next(numbers) in lost else Ref(pickle.loads(pickle.dumps(events)))

    shards, _ = shuffled(tmp_path, 3, threads=2, make_parcel=travel)
    assert all(shards)
    assert sorted(itertools.chain(*shards)) == sorted(items for _, items in plainly_grouped(log, gap=np.inf))


@pytest.mark.parametrize(("largest", "found"), [(1_200, 0), (1_201, 1)])
def test_a_robot_is_judged_by_the_whole_log(largest, found, tmp_path, small_shares, monkeypatch):
    monkeypatch.setattr(robots, "_FEWEST_EVENTS", 1)
    users = np.concatenate([np.tile(np.arange(1_500), 12), np.full(largest, -1)])
    write_parts(tmp_path, pa.table({"user": users, "time": np.arange(len(users)), "item": users}), parts=7)
    monkeypatch.setattr(reading, "_EVENTS_A_STEP", 10_000)
    assert shuffled(tmp_path, 4)[1]["robots"] == found


def test_shares_must_agree_on_their_types():
    witnesses = [
        reading.Witness(name, pa.schema({"item": kind})) for name, kind in [("a", pa.int64()), ("b", pa.large_string())]
    ]
    with pytest.raises(InputError, match="'item' has strings in b, but numbers in a"):
        reading.check_alike(witnesses, Config(**EVENTS))


@pytest.mark.parametrize(("files", "rows_a_group"), [(1, None), (1, 10_000), (20, None)])
def test_sixteen_workers_read_little_more_than_one(files, rows_a_group, tmp_path, bytes_read, monkeypatch):
    monkeypatch.setattr(splits, "LEAST_WEIGHT_A_RUN", 1 << 17)
    random = np.random.default_rng(0)
    size = 160_000 // files
    for number in range(files):
        log = {
            "user": random.integers(9_000, size=size),
            "time": random.random(size),
            "item": random.integers(50, size=size),
        }
        write_parquet(tmp_path / f"{number}.parquet", log, row_group_size=rows_a_group)
    totals = []
    for workers in (1, 16):
        bytes_read.clear()
        assert train(tmp_path, **EVENTS, num_workers=workers, epochs=1, on_round=bool).report.events_read == 160_000
        totals.append(sum(bytes_read))
    assert totals[0] > sum(path.stat().st_size for path in tmp_path.iterdir()) / 2
    assert totals[1] < 1.5 * totals[0]


def test_an_update_knows_the_rows_that_several_workers_hashed_and_replays_them(tmp_path, small_shares):
    log = planted_log()
    logs = tmp_path / "logs"
    old = write_parquet(logs / "old.parquet", log, row_group_size=500)
    train(logs, tmp_path / "model", **EVENTS, num_workers=3, epochs=1)
    write_parquet(logs / "both.parquet", pa.concat_tables([planted_log(10, seed=1, first_user=500), log]))
    old.unlink()
    report = update(tmp_path / "model", logs, num_workers=3, replay=100, epochs=1).report
    assert (report.events_read, report.tokens_replayed) == (240, len(log))


def test_a_worker_lost_while_it_sends_events_changes_no_byte(tmp_path, small_shares, monkeypatch):
    options = EVENTS | {"num_workers": 3, "epochs": 1}
    expected = fingerprint(train(write_parts(tmp_path, planted_log()), **options))

    def lose(call):
        if call.method == "send_events" and cluster.count("send_events") == 2:
            call.actor.is_dead = True

    cluster = SimulatedCluster(monkeypatch, room=2, fault=lose)
    model = train(tmp_path, **options, use_ray=True, num_servers=2)
    assert fingerprint(model) == expected
    assert (model.report.workers_lost, model.report.events_read) == (1, 2_880)
