"""Folders that belong to a table format."""

import sys
import uuid

import fsspec
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake

from raysgns.errors import InputError
from raysgns.files.listing import list_files
from tests.delta_log import hide_rows
from tests.reading import sources_of, texts_of
from tests.support import counts, train, write_parquet


def rows(*numbers, day="a b/é"):
    return pa.table({"id": numbers, "text": [f"w{n} x" for n in numbers], "day": [day] * len(numbers)})


def numbers_in(*inputs):
    files = [file for group in list_files(inputs, None, None).groups for file in group]
    return sorted(n for file in files for n in pq.ParquetFile(file.location.path).read()["id"].to_pylist())


@pytest.fixture
def table(tmp_path):
    """Rows 2 and 3 are live, in a partition each."""
    path = tmp_path / "lake/posts"
    write_deltalake(path, pa.concat_tables([rows(1, 2), rows(3, 4, day="z")]), partition_by="day")
    DeltaTable(path).delete("id = 1 or id = 4")
    return path


def test_only_live_rows_are_trained(table):
    write_parquet(table / "day=z/never-committed.parquet", rows(9))
    assert counts(train(table)) == {"x": 2, "w2": 1, "w3": 1}


def test_every_way_into_a_delta_table_finds_the_live_rows(table):
    for way in (table.parent, table.parent / "*", table / "*", table / "*/*.parquet", table.parent / "**/*.parquet"):
        assert numbers_in(way) == [2, 3]
    assert numbers_in(*table.iterdir()) == numbers_in(*table.glob("day=*/*")) == [2, 3]  # as a shell expands a glob
    assert numbers_in(table / "day=z") == numbers_in(table / "day=z*") == [3]
    write_parquet(table.parent / "plain/a.parquet", rows(7))
    assert numbers_in(table.parent) == [2, 3, 7]


def test_a_table_on_a_file_system_that_deltalake_lacks(table):
    for number in (5, 6, 7):
        write_deltalake(table, rows(number), mode="append")
        DeltaTable(table).create_checkpoint()
    url = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").put(str(table), url, recursive=True)
    assert sorted(texts_of(url)) == sorted(texts_of(f"{url}/*/*.parquet")) == [f"w{n} x" for n in (2, 3, 5, 6, 7)]


def test_damage_to_a_table_is_named(table):
    (lost,) = list_files([table / "day=z"], None, None).groups[0]
    lost.location.fs.rm(lost.location.path)
    with pytest.raises(InputError, match=f"{lost.location.name} is missing"):
        sources_of(table)
    (table / f"_delta_log/{2:020}.json").write_text("{")
    with pytest.raises(InputError, match="deltalake cannot read the Delta table"):
        sources_of(table)


def test_a_missing_extra_is_named(table, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"is a Delta table.*extra `delta`"):
        sources_of(table)


@pytest.mark.parametrize("is_inline", [True, False])
@pytest.mark.parametrize("deleted", [[0], [59], [3, 4, *range(10, 20), 21, 40], list(range(60))])
def test_rows_that_a_deletion_vector_hides_are_not_read(tmp_path, deleted, is_inline):
    path = tmp_path / "a lake"
    options = {"partition_by": "day", "writer_properties": WriterProperties(max_row_group_size=10)}
    write_deltalake(path, rows(*range(60)), configuration={"delta.enableDeletionVectors": "true"}, **options)
    hide_rows(path, deleted, is_inline)
    live = [number for number in range(60) if number not in deleted]
    assert sorted(pa.table(DeltaTable(path).scan())["id"].to_pylist()) == live
    url = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").put(str(path), url, recursive=True)
    assert texts_of(path) == texts_of(path, workers=3) == texts_of(url) == [f"w{number} x" for number in live]

    (source,) = sources_of(path)
    assert (source.file.deleted.tolist(), source.row_count) == (deleted, len(live))


def test_a_table_with_a_deletion_vector_is_trained(tmp_path):
    write_deltalake(tmp_path, rows(1, 2), configuration={"delta.enableDeletionVectors": "true"})
    hide_rows(tmp_path, [0])
    assert counts(train(tmp_path)) == {"w2": 1, "x": 1}


def test_mapped_columns_are_refused_with_a_way_round(tmp_path):
    write_deltalake(tmp_path, rows(1), configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(InputError, match=r"maps its columns.*DeltaTable\(path\)\.scan\(\)"):
        train(tmp_path)
    assert counts(train(DeltaTable(tmp_path).scan())) == {"w1": 1, "x": 1}


def test_a_partition_is_a_column(table, tmp_path):
    options, plain = {"objective": "spherical", "id_column": "day"}, tmp_path / "plain"
    write_parquet(plain / "day=z/a.parquet", ["a b"])
    assert sorted(train(table, **options).dv.index_to_key) == ["a b/é", "z"]
    assert train(plain, **options).dv.index_to_key == ["z"]
    assert sorted(train(DeltaTable(table).scan(), **options).dv.index_to_key) == ["a b/é", "z"]
    assert train(pyarrow.dataset.dataset(plain, partitioning="hive"), **options).dv.index_to_key == ["z"]


@pytest.mark.parametrize(
    ("name", "mark", "part"),
    [
        ("Iceberg", "metadata/00001-a.metadata.json", "data/day=1/00000-0-a.parquet"),
        ("Hudi", ".hoodie/hoodie.properties", "2024/01/02/a-0_1-2-3_2024.parquet"),
        ("Hudi", "asia/india/.hoodie_partition_metadata", "asia/india/a-0_1-2-3_2024.parquet"),
        ("Paimon", "schema/schema-0", "day=1/bucket-0/data-a-0.parquet"),
        ("Lance", "_versions/1.manifest", "data/a.lance"),
        ("Hive", "base_0000001/_orc_acid_version", "delta_0000002_0000002_0000/bucket_00000"),
        ("DuckLake", "_SUCCESS", f"ducklake-{uuid.UUID(int=0)}.parquet"),
        ("Spark stream", "_spark_metadata/0", "day=1/part-00000-a.c000.json"),
        ("Hugging Face", "state.json", "data-00000-of-00001.arrow"),
    ],
)
def test_other_formats_are_refused_however_they_are_reached(tmp_path, name, mark, part):
    folder = tmp_path / "lake/posts"
    write_parquet(folder / mark, ["metadata"])
    file = write_parquet(folder / part, ["a b"])
    for way in (folder, folder.parent, file, file.parent, file.parent / "*", tmp_path / f"**/{file.name}"):
        with pytest.raises(InputError, match=f"{name}.*plain Parquet"):
            list_files([way], None, None)


def test_everyday_names_make_no_table(tmp_path):
    for folder in ("data", "metadata", "schema", "delta_20240101", "base_1"):
        write_parquet(tmp_path / folder / "a.parquet", [folder])
    assert len(texts_of(tmp_path)) == 5
