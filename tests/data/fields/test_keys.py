"""Ids as programs write them give the keys that clean ones give."""

import datetime
import decimal
import json
import uuid

import pandas as pd
import pyarrow as pa
import pytest

from raysgns import InputError
from tests.data.events.logs import EVENTS, grouped
from tests.reading import rows_of, texts_of
from tests.support import counts, train, update, write_parquet


def log_of(path, items, users=None):
    lines = [f"{user},{time},{item}\n" for time, (user, item) in enumerate(zip(users or "1" * 99, items, strict=False))]
    path.write_text("user,time,item\n" + "".join(lines))
    return path


def items_of(data, **options):
    return [item for _, items in grouped(data, **options)[0] for item in items]


@pytest.mark.parametrize(
    ("written", "key"),
    [
        ("17.0", "17"),
        ("17.00", "17"),
        ('"17,0"', "17"),
        ("1e+05", "100000"),
        ("1.2345678E7", "12345678"),
        ("007", "007"),
    ],
)
def test_integers_that_were_written_as_floats(tmp_path, written, key):
    log_of(tmp_path / "a.csv", ["17", "4"])
    log_of(tmp_path / "b.csv", [written, "", "4.0"], ["2.0", "2.0", "2"])
    assert grouped(tmp_path)[0] == [("1", ["17", "4"]), ("2", [key, "4"])]


@pytest.mark.parametrize("written", ["1.23457E+11", "1.2345678901234568e+16", "9007199254740992.0"])
def test_an_id_that_has_lost_digits_is_refused_with_its_line(tmp_path, written):
    with pytest.raises(InputError, match=r"'item' of .*a.csv, line 3, holds .* lost its last digits") as caught:
        grouped(log_of(tmp_path / "a.csv", ["17", written]))
    assert written in str(caught.value)


@pytest.mark.parametrize("missing", ["NA", "NULL", "NaN", "nan", "None", "#N/A", "<NA>", r"\N"])
@pytest.mark.parametrize("user", ["1", str(uuid.UUID(int=7))])
def test_missing_ids_among_numbers_and_hashes_are_left_out_and_counted(tmp_path, missing, user):
    rows, tallies = grouped(log_of(tmp_path / "a.csv", ["5", missing, "6", "7"], [user, user, missing, user]))
    assert rows == [(user, ["5", "7"])]
    assert tallies == {"events_read": 4, "events_without_group": 1, "events_without_item": 1}


def test_names_stay_as_they_are_in_every_file(tmp_path):
    log_of(tmp_path / "a.csv", ["abba", "queen", r"\N", "blur"])
    log_of(tmp_path / "b.csv", ["nan", "2.0", "311"], "222")
    assert items_of(tmp_path) == ["abba", "queen", "blur", "nan", "2.0", "311"]
    assert items_of(log_of(tmp_path / "versions.csv", ["1.0", "1.1", "2.0"])) == ["1.0", "1.1", "2.0"]


@pytest.mark.parametrize(
    ("first", "expected"), [(["abba", "2"], {"abba": 1, "2": 1, "2.0": 2, "nan": 1}), (["1", "2"], {"1": 1, "2": 3})]
)
def test_an_update_reads_keys_as_its_model_did(tmp_path, first, expected):
    train(log_of(tmp_path / "a.csv", first), tmp_path / "model", epochs=1, **EVENTS)
    assert counts(update(tmp_path / "model", log_of(tmp_path / "b.csv", ["2.0", "nan", "2.0"]), epochs=1)) == expected


def test_integers_and_text_of_integers_agree_across_files_and_runs(tmp_path):
    typed = write_parquet(tmp_path / "a.parquet", {"user": [1, 1], "time": [-2, -1], "item": [5, 6]})
    text = log_of(tmp_path / "b.csv", ["6.0", "7", "NA"])
    assert grouped([typed, text])[0] == [("1", ["5", "6", "6", "7"])]
    for first, second, kind in ((typed, text, int), (text, typed, str)):
        train(first, tmp_path / kind.__name__, epochs=1, **EVENTS)
        model = update(tmp_path / kind.__name__, second, epochs=1, replay=1)
        assert counts(model) == {kind(5): 1, kind(6): 2, kind(7): 1}
    with pytest.raises(InputError, match="has strings, but the model has integers"):
        update(tmp_path / "int", log_of(tmp_path / "c.csv", ["hat", "sock"]))


LARGE = [2**63 + 1, 2**63 + 2, 5]
UUIDS = [uuid.UUID(int=number) for number in LARGE]
IDS = {
    "uint64": (pa.array(LARGE, pa.uint64()), LARGE),
    "decimal": (pa.array(map(decimal.Decimal, LARGE), pa.decimal128(38, 0)), LARGE),
    "uuid": (pa.array([one.bytes for one in UUIDS], pa.uuid()), UUIDS),
    "16 bytes": (pa.array([one.bytes for one in UUIDS], pa.binary(16)), UUIDS),
}


@pytest.mark.parametrize("kind", IDS)
def test_ids_beyond_int64_become_strings(tmp_path, kind):
    column, values = IDS[kind]
    keys = list(map(str, values))
    lists = pa.ListArray.from_arrays([0, 1, 2, 3], column)
    table = pa.table({"user": column, "time": [1, 2, 3], "item": column, "text": lists})
    for row in (2, 0, 1):  # the first file alone would fit
        write_parquet(tmp_path / f"{2 - row}.parquet", table.slice(row, 1))
    records = [{"user": value, "time": 1, "item": value} for value in values]
    for data in (tmp_path, table, records, pd.DataFrame(records)):
        assert sorted(grouped(data)[0]) == sorted((key, [key]) for key in keys)
    for data in (tmp_path, table):
        model = train(data, objective="spherical", id_column="user", epochs=1)
        assert counts(model) == dict.fromkeys(keys, 1)


def test_one_large_id_is_found_however_late_it_comes(tmp_path):
    items = pa.array([1] * 70_000 + [2**64 - 1], pa.uint64())
    table = pa.table({"user": range(len(items)), "item": items})
    for data in (table, write_parquet(tmp_path / "a.parquet", table)):
        assert items_of(data, order_by=None)[-2:] == ["1", str(2**64 - 1)]


@pytest.mark.parametrize(
    ("items", "keys"),
    [
        ([1.0, 2**53, 2**53 + 1], [1, 2**53, 2**53 + 1]),
        ([2**53 + 1, 1.0, 2**53], [2**53 + 1, 1, 2**53]),
        ([1, "2", 3.0], ["1", "2", "3"]),
        ([2**64 - 1, 2**64 - 2], [str(2**64 - 1), str(2**64 - 2)]),
    ],
)
def test_ids_in_json_and_in_dicts_stay_apart(tmp_path, items, keys):
    records = [{"user": 1, "time": time, "item": item, "text": "a"} for time, item in enumerate(items)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert items_of(tmp_path) == items_of(records) == keys
    assert [key for key, _ in rows_of(tmp_path, id_column="item")] == keys


def test_the_ids_of_documents_are_read_alike(tmp_path):
    frame = pd.DataFrame({"id": [1, None, 3], "text": ["NA", "b", "c"]})
    frame.to_csv(tmp_path / "a.csv", na_rep="NA")
    frame.to_parquet(tmp_path / "a.parquet")
    assert rows_of(tmp_path / "a.csv", id_column="id") == [("1", "NA"), (None, "b"), ("3", "c")]
    assert rows_of(tmp_path / "a.parquet", id_column="id") == [(1, "NA"), (None, "b"), (3, "c")]


def test_a_day_is_one_group_whatever_its_unit_zone_or_spelling(tmp_path):
    day = datetime.datetime(2024, 1, 31)
    kinds = [
        pa.timestamp("us"),
        pa.timestamp("ns", "UTC"),
        pa.timestamp("ms", "+00:00"),
        pa.timestamp("s", "Etc/GMT-9"),
    ]
    days = [*(pa.array([day], kind) for kind in kinds), [day.date()], ["2024-01-31T00:00:00Z"], ["2024-01-31"]]
    for number, column in enumerate(days):
        write_parquet(tmp_path / f"{number}.parquet", {"user": column, "time": [number], "item": [number]})
    write_parquet(tmp_path / "z.parquet", {"user": [day.replace(second=10, microsecond=500)], "time": [1], "item": [9]})
    assert grouped(tmp_path)[0] == [("2024-01-31", list(range(7))), ("2024-01-31 00:00:10.0005", [9])]


def test_list_separator_parts_the_keys_of_a_line_or_field(tmp_path):
    (tmp_path / "a.txt").write_text('milk,green tea\n bread , ,milk,,\n"salt, coarse",7" pie\n')
    expected = [["milk", "green tea"], ["bread", "milk"], ["salt, coarse", '7" pie']]
    assert texts_of(tmp_path / "a.txt", list_separator=",") == expected
    model = train(pa.table({"basket": ["a b::c", None, "c::d"]}), list_separator="::", epochs=1)
    assert counts(model) == {"a b": 1, "c": 2, "d": 1}
    assert items_of(log_of(tmp_path / "a.csv", ["1|2", "", "3"]), list_separator="|") == ["1", "2", "3"]


def test_a_huge_key_is_refused_briefly(tmp_path):
    with pytest.raises(InputError, match=r"line 3, holds 'xxx.* limit of 1 MiB") as caught:
        grouped(log_of(tmp_path / "a.csv", ["a", "x" * 2**21]))
    assert len(str(caught.value)) < 400
