"""Which columns are read: with no header, within records, in folders' names, and where some files lack one."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import raysgns
from raysgns import InputError
from raysgns.cli import program
from raysgns.data.opening import open_paths
from raysgns.data.splits import stream
from raysgns.options.config import Config
from tests.data.events.logs import grouped
from tests.reading import texts_of
from tests.support import counts, train, update, write_parquet

COLUMNS = "user,item,rating,time"
RATINGS = [("1", "20", "3", "12"), ("2", "10", "5", "11"), ("1", "30", "4", "10")]


@pytest.mark.parametrize(
    ("name", "separator", "delimiter"),
    [
        ("u.data", "\t", None),
        ("u.data", "\t", "tab"),
        ("ratings.dat", "::", "::"),
        ("ratings.csv", ",", None),
        ("ratings.csv", "||", "||"),
        ("ratings.txt", " ", " "),
        ("000000_0", "\x01", r"\001"),
        ("ratings.txt", "¦", "¦"),
    ],
)
def test_a_log_with_no_header(tmp_path, name, separator, delimiter):
    path = tmp_path / name
    for header in ([], [COLUMNS.split(",")]):
        path.write_text("".join(separator.join(row) + "\n" for row in [*header, *RATINGS]), "utf-8")
        assert grouped(path, columns=COLUMNS, delimiter=delimiter)[0] == [("1", ["30", "20"]), ("2", ["10"])]
    assert grouped(path, delimiter=separator)[0] == [("1", ["30", "20"]), ("2", ["10"])]


@pytest.mark.parametrize("name", ["u.data", "u.tsv", "u.csv", "u.txt"])
def test_a_missing_header_is_refused_with_the_remedy(tmp_path, name):
    (tmp_path / name).write_text("".join("\t".join(row) + "\n" for row in RATINGS))
    with pytest.raises(InputError, match=r"(set|needs|the option) columns"):
        grouped(tmp_path)
    with pytest.raises(InputError, match=r"line 1 has 4 field.*columns names 3"):
        grouped(tmp_path, columns="user,item,time", delimiter="tab")


def test_a_table_under_an_unknown_name_is_not_taken_for_prose(tmp_path):
    (tmp_path / "u.data").write_text("".join("\t".join(row) + "\n" for row in RATINGS))
    with pytest.raises(InputError, match=r"seems to be a table.*Set delimiter to tab"):
        texts_of(tmp_path)
    assert len(texts_of(tmp_path, input_format="text")) == 3


def forms_of(records, folder):
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    table = pa.Table.from_pylist(records)
    return [folder / "a.jsonl", write_parquet(folder / "a.parquet", table), table, records, pd.DataFrame(records)]


def test_a_path_into_a_record(tmp_path):
    properties = [{"url": "/"}] * 150 + [{"product": {"id": 5}}, None, {"product": {"id": 6}, "url": "/6"}]
    records = [{"who": {"id": 1}, "time": time, "properties": some} for time, some in enumerate(properties)]
    for data in forms_of(records, tmp_path):
        rows, tallies = grouped(data, group_by="who.id", column="properties.product.id")
        assert (rows, tallies["events_without_item"]) == ([(1, [5, 6])], 151)
    with pytest.raises(InputError, match=r"Did you mean 'properties.product.id'"):
        grouped(tmp_path / "a.parquet", group_by="who.id", column="properties.product_id")


def test_a_path_into_a_map(tmp_path):
    maps = pa.array([[("sku", "a"), ("url", "/")], [("url", "/")], [("sku", "b")]], pa.map_(pa.string(), pa.string()))
    write_parquet(tmp_path / "a.parquet", {"user": [1, 1, 1], "time": [3, 2, 1], "properties": maps})
    assert grouped(tmp_path, column="properties.sku")[0] == [(1, ["b", "a"])]


def test_a_path_through_a_list_of_records(tmp_path):
    records = [
        {"session": 1, "events": [{"aid": 7, "ts": 5, "type": "cart"}, {"aid": 8, "ts": 4, "type": "click"}]},
        {"session": 2, "events": []},
        {"session": 1, "events": [{"aid": 9, "ts": 6, "type": "click"}]},
    ]
    forms = forms_of(records, tmp_path)
    for data in forms:
        assert grouped(data, group_by="session", order_by="events.ts", column="events.aid")[0] == [(1, [8, 7, 9])]
    for path in forms[:2]:
        assert texts_of(path, 2, column="events.aid") == [[7, 8], [], [9]]


def test_a_partition_may_be_the_group_the_time_or_the_item(tmp_path):
    log = {"user": ["a/b", "a/b", "c", None], "time": [10, 9, 1, 1], "item": [1, 2, 3, 4], "other": [0.5] * 4}
    for name in ("user", "time", "item"):
        pq.write_to_dataset(pa.table(log), tmp_path / name, [name])
    pq.write_to_dataset(pa.table(log), tmp_path / "all", ["user", "time", "item"])
    for folder in tmp_path.iterdir():
        assert grouped(folder) == ([("a/b", [2, 1]), ("c", [3])], {"events_read": 4, "events_without_group": 1})


OLD = {"id": [1], "url": ["http://a"]}
NEW = {"id": [2], "url": ["http://b"], "text": ["x y"]}


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "csv"])
@pytest.mark.parametrize("column", [None, "text"])
def test_a_column_that_was_added_later_is_null_where_it_is_missing(tmp_path, kind, column):
    paths = [tmp_path / f"{name}.{kind}" for name in "ab"]
    for path, frame in zip(paths, map(pd.DataFrame, (OLD, NEW)), strict=True):
        save = {"parquet": frame.to_parquet, "csv": frame.to_csv}.get(kind)
        save(path, index=False) if save else frame.to_json(path, orient="records", lines=True)
    assert texts_of(tmp_path, column=column) == [None, "x y"]
    as_a_shell_lists_them = stream(open_paths(paths, Config(column=column)))
    assert [piece.chunk.texts.to_pylist() for piece in as_a_shell_lists_them] == [[None], ["x y"]]


def test_an_update_keeps_to_the_column_of_its_model(tmp_path):
    train(write_parquet(tmp_path / "in/a.parquet", NEW), tmp_path / "model", epochs=1)
    write_parquet(tmp_path / "in/b.parquet", OLD)
    write_parquet(tmp_path / "more/c.parquet", {"id": [3], "body": ["y z"]})
    model = update(tmp_path / "model", [tmp_path / "in", tmp_path / "more"], epochs=1)
    assert (counts(model), model.report.rows_null) == ({"x": 1, "y": 2, "z": 1}, 1)


def test_files_that_disagree_on_their_column_are_refused(tmp_path):
    write_parquet(tmp_path / "a.parquet", {"user": [1], "time": [1], "item": ["a"]})
    write_parquet(tmp_path / "b.parquet", {"user": [1], "time": [2], "sku": ["b"]})
    with pytest.raises(InputError, match=r"b.parquet has no column 'item'"):
        grouped(tmp_path)
    with pytest.raises(InputError, match=r"'item', and .* 'sku'. Set column"):
        texts_of(tmp_path)


def test_the_command_line_loses_no_flag(tmp_path):
    (tmp_path / "log.dat").write_text("1::2::5::a\n1::1::9::b\n")
    arguments = ["train", str(tmp_path / "log.dat"), "-o", str(tmp_path / "model"), "--min-count", "1", "--no-ray"]
    arguments += ["--columns", "user,day,ms,item", "--delimiter", "::", "--group-by", "user", "--threads", "1"]
    arguments += ["--order-by", "day", "--order-by", "ms", "--epochs", "1", "--epochs", "1", "--sample", "0"]
    for again in (["--epochs", "2"], ["--ray"], ["--output", str(tmp_path / "other")]):
        result = CliRunner().invoke(program, [*arguments, *again])
        assert (result.exit_code, "only once" in result.stderr) == (2, True)
    result = CliRunner().invoke(program, arguments)
    assert result.exit_code == 0, result.stderr
    assert raysgns.load(tmp_path / "model").config.order_by == ("day", "ms")
