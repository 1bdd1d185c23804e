"""From events in every form to sequences."""

import datetime
import decimal
import gzip
import json
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pytest

from raysgns import Config, ConfigError, InputError
from raysgns.data.events import reading, sorting
from tests.data.events.logs import EVENTS, START, grouped, plainly_grouped, planted_log, read_sequences, write_parts
from tests.support import write_parquet

HALF_AN_HOUR = datetime.timedelta(minutes=30)
LOG = planted_log(20).set_column(0, "user", planted_log(20)["user"].cast(pa.string()))


def _lines(folder):
    text = "".join(json.dumps(event, default=datetime.datetime.isoformat) + "\n" for event in LOG.to_pylist())
    (folder / "log.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    return folder


def _delimited(path, delimiter):
    LOG.to_pandas().to_csv(path, sep=delimiter, index=False)
    return path


FORMS = {
    "parquet": lambda folder: write_parts(folder, LOG),
    "jsonl": _lines,
    "csv": lambda folder: _delimited(folder / "log.csv", ","),
    "tsv": lambda folder: _delimited(folder / "log.tsv", "\t"),
    "arrow": lambda _: LOG,
    "pandas": lambda _: LOG.to_pandas().astype({"item": "category"}).set_index(["user", "time"]),
    "polars": lambda _: pl.from_arrow(LOG).lazy().cast({"user": pl.Categorical, "item": pl.Categorical}),
    "dicts": lambda _: iter(LOG.to_pylist()),
    "named tuples": lambda _: LOG.to_pandas().itertuples(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_plain_sessions(form, tmp_path):
    rows, tallies = grouped(FORMS[form](tmp_path), session_gap="30m")
    assert rows == plainly_grouped(LOG, HALF_AN_HOUR)
    assert len(rows) == 60
    assert tallies == {"events_read": len(LOG)}


def test_groups_stay_whole_across_batches(monkeypatch):
    monkeypatch.setattr(sorting, "ROWS_A_BATCH", 7)
    monkeypatch.setattr(reading, "_EVENTS_A_STEP", 100)
    assert grouped(pa.Table.from_batches(LOG.to_batches(50)))[0] == plainly_grouped(LOG)


# Each is three times in order, with exactly the gap after the first and more than it after the second.
SECONDS = np.array([0, 1_800, 3_601]) + START
TIMES = {
    "nanoseconds": (
        pa.array(np.array([1, 1_800 * 10**9 + 1, 3_600 * 10**9 + 2]) + START * 10**9, pa.timestamp("ns")),
        "30m",
    ),
    "zoned": (pa.array(SECONDS * 1_000, pa.timestamp("ms", "Asia/Tokyo")), HALF_AN_HOUR),
    "dates": ([datetime.date(1, 1, 1), datetime.date(1, 1, 2), datetime.date(9999, 1, 1)], "1 day"),
    "seconds": (SECONDS, "0.5h"),
    "large integers": ([2**62, 2**62 + 1, 2**62 + 3], 1),
    "floats": ([-0.1, 0.2, 0.51], 0.3),
    "decimals": ([decimal.Decimal(text) for text in ("1.25", "1.50", "2.00")], "250ms"),
    "numbers as text": (["9", "10", "100.5"], "1"),
    "mixed zones": (["2024-01-01T09:00:00+09:00", "2024-01-01 00:30:00", "2023-12-31T20:00:00.5-0500"], "30min"),
    "other spellings": (["2024-01-01", "2024-01-01 00:30:00 UTC", "20240101T010001Z"], "1800"),
    "distant text": (["0001-01-01T00:00", "0001-01-01T00:30", "9999-12-31 00:00:00 +01:00"], "30m"),
    "categories": (pa.array(["2024-01-01", "2024-01-08", "2024-01-16"]).dictionary_encode(), "1w"),
}


@pytest.mark.parametrize("kind", TIMES)
def test_times_order_events_and_end_sessions(kind):
    times, gap = TIMES[kind]
    log = pa.table({"user": [1, 1, 1], "time": times, "item": [30, 20, 10]}).take([2, 0, 1])
    assert grouped(log, session_gap=gap)[0] == [(1, [30, 20]), (1, [10])]


def test_a_split_time_is_on_the_scale_of_the_sequences():
    log = pa.table({"user": [1], "time": pa.array([START * 1_000 + 20], pa.timestamp("ms")), "item": [5]})
    sequences = read_sequences(log, Config(**EVENTS))
    (batch,) = sequences
    moment = datetime.datetime.fromtimestamp(START + 0.02, datetime.timezone(datetime.timedelta(hours=2)))
    for value in (moment, pd.Timestamp(moment), "2023-11-14T22:13:20.02", START + 0.02):
        assert batch["times"].to_pylist() == [[sequences.moment(value)]]
    with pytest.raises(InputError, match="ISO 8601"):
        sequences.moment("yesterday")


def test_json_times_may_mix_integers_and_fractions(tmp_path):
    for times in ([2, 1.5, None, 3], [1.5, 1, float("nan"), 3]):
        lines = (json.dumps({"user": 1, "time": time, "item": item}) for item, time in enumerate(times))
        (tmp_path / "log.jsonl").write_text("\n".join(lines))
        assert grouped(tmp_path)[0] == [(1, [1, 0, 3])]


def test_ties_keep_the_order_of_files_and_rows(tmp_path):
    write_parquet(tmp_path / "a.parquet", {"user": [1, 1, 1], "time": [7, 7, 6], "item": ["phone", "case", "z"]})
    write_parquet(tmp_path / "b.parquet", {"user": [1], "time": [7], "item": ["bag"]})
    rows, tallies = grouped(tmp_path)
    assert (rows, tallies["events_tied"]) == ([(1, ["z", "phone", "case", "bag"])], 2)


def test_without_order_by_events_keep_the_order_of_files_and_rows(tmp_path):
    write_parquet(tmp_path / "a.parquet", {"user": [2, 1, 2], "item": ["red shoe", "x", "a"]})
    write_parquet(tmp_path / "b.parquet", {"user": [1, 2], "item": ["b", "c"]})
    assert grouped(tmp_path, order_by=None, column=None)[0] == [(1, ["x", "b"]), (2, ["red shoe", "a", "c"])]


def test_several_columns_make_distinct_ids_whatever_their_names():
    odd = 'a"; DROP TABLE events; --'
    log = pa.table({odd: ["a/b", "a", "a"], "order": ["c", "b/c", "d"], "time": [1, 2, 3], "item": [1, 2, 3]})
    assert grouped(log, group_by=[odd, "Order"])[0] == [("a/b%2Fc", [2]), ("a/d", [3]), ("a%2Fb/c", [1])]
    assert grouped(log, group_by=[odd, "order"], id_column=odd)[0] == [("a", [2]), ("a", [3]), ("a/b", [1])]


def test_events_that_lack_something_are_counted_once_each(tmp_path):
    frame = pd.DataFrame(
        {
            "user": [1, None, None, 1, 1, 1, 1, 1],
            "time": [1, 2, None, None, 5, 6, 7, 8],
            "item": [1, 2, 3, 4, *[None] * 3, 8],
        }
    )
    tallies = {"events_read": 8, "events_without_group": 2, "events_without_time": 1, "events_without_item": 3}
    assert grouped(frame) == ([(1, [1, 8])], tallies)
    frame.astype("Int64").to_csv(tmp_path / "log.csv")
    assert grouped(tmp_path) == ([("1", ["1", "8"])], tallies)


@pytest.mark.parametrize("batch_rows", [3_000, 1 << 17])
def test_a_robot_keeps_only_its_last_events(batch_rows, monkeypatch):
    monkeypatch.setattr(sorting, "ROWS_A_BATCH", batch_rows)
    sizes = [3, 25_000, 10_000, 2, 2, 2, 10_001]
    steps = np.concatenate([np.arange(size) for size in sizes])
    rows, tallies = grouped(pa.table({"user": np.repeat(np.arange(7), sizes), "time": steps, "item": steps}))
    assert rows == [(user, list(range(size))[-100 if size > 10_000 else 0 :]) for user, size in enumerate(sizes)]
    assert (tallies["robots"], tallies["events_of_robots"]) == (2, 24_900 + 9_901)


def test_large_groups_are_no_robots_where_all_are_large():
    steps = np.arange(45_000)
    rows, _ = grouped(pa.table({"user": steps % 3, "time": steps, "item": steps}))
    assert [len(items) for _, items in rows] == [15_000] * 3


def test_long_items_are_sorted_in_little_memory(monkeypatch):
    monkeypatch.setattr(sorting, "_BYTES_A_THREAD", 48 << 20)
    steps = np.random.default_rng(0).permutation(150_000)
    items = pa.array([f"{number:01000}" for number in range(100)]).take(steps % 100)
    log = pa.table({"user": steps // 10, "time": steps, "item": items})
    batches = read_sequences(log, Config(**EVENTS, threads=2))
    found = np.concatenate(
        [pc.utf8_slice_codeunits(batch["items"].flatten(), 990).cast(pa.int64()) for batch in batches]
    )
    assert np.array_equal(found, np.arange(len(steps)) % 100)


def test_a_sort_spills_and_clears_what_a_killed_one_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(sorting, "_BYTES_A_THREAD", 24 << 20)
    (tmp_path / "raysgns-sort-killed" / "spilled").mkdir(parents=True)
    steps = np.random.default_rng(0).permutation(1_500_000)
    log = pa.table({"user": steps // 10, "time": steps, "item": steps})
    batches = iter(read_sequences(log, Config(**EVENTS, threads=1)))
    first = next(batches)
    assert grouped(LOG)[0]  # which must leave a running sort alone
    assert len(list(tmp_path.iterdir())) == 1
    assert list(tmp_path.glob("*/spilled/*"))
    items = np.concatenate([batch["items"].flatten() for batch in (first, *batches)])
    assert np.array_equal(items, np.arange(len(steps)))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("columns", "options", "error", "message"),
    [
        ({}, {"group_by": "usr"}, InputError, "no column 'usr'. Did you mean 'user'"),
        ({}, {"group_by": "user,time"}, InputError, "repeat the flag"),
        ({"page": ["a"]}, {"column": None}, InputError, "Set column to one that would do: 'item', 'page'"),
        ({}, {"group_by": "item"}, ConfigError, "both the items and in group_by"),
        ({}, {"id_column": "time"}, ConfigError, "Add 'time' to group_by"),
        ({}, {"order_by": None, "session_gap": "1h"}, ConfigError, "Set order_by"),
        ({}, {"session_gap": "soon"}, ConfigError, "such as 30m"),
        ({"item": [[1, 2]]}, {}, InputError, "not one item a row"),
        ({"item": [1.5]}, {}, InputError, "1.5, which is no exact integer"),
        ({"user": [2.0**60]}, {}, InputError, "no exact integer"),
        ({"time": ["01/02/2024"]}, {}, InputError, "'time' .*'01/02/2024'.* '%m/%d/%Y' or '%d/%m/%Y'"),
    ],
)
def test_what_cannot_be_grouped_is_refused(columns, options, error, message):
    with pytest.raises(error, match=message):
        grouped(pa.table({"user": [1], "time": [1], "item": [1]} | columns), **options)


def test_files_must_agree_on_what_their_times_are(tmp_path):
    write_parquet(tmp_path / "a.parquet", {"user": [1], "time": [17], "item": [1]})
    write_parquet(tmp_path / "b.parquet", {"user": [1], "time": ["2024-01-01"], "item": [1]})
    with pytest.raises(InputError, match=r"'time' of .*a.parquet holds 17, but there are times in .*b.parquet"):
        grouped(tmp_path)
