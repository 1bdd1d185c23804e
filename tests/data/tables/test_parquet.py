import os
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raysgns.data.source import read_splits
from raysgns.data.splits import cut, deal
from raysgns.errors import InputError
from raysgns.files.listing import list_files
from tests.reading import rows_of, sources_of, texts_of
from tests.support import counts, train, write_parquet

TEXTS, LISTS, COUNTS = ["a b", "b c", "b a"], [["a", "b"], ["b", "c"], ["b", "a"]], {"b": 3, "a": 2, "c": 1}


def test_markers_and_work_in_progress_are_not_data(tmp_path):
    root = tmp_path / "_data"
    write_parquet(root / "part-0", TEXTS)
    write_parquet(root / "_temporary/0/part.parquet", ["unfinished"])
    for name in ("_SUCCESS", ".part.crc", "_metadata"):
        (root / name).write_text("marker")
    model = train(root)
    assert (counts(model), model.report.files_ignored) == (COUNTS, 4)
    assert texts_of(root / "*") == texts_of(root / "**") == TEXTS


@pytest.mark.parametrize("name", ["part-1.parquet", "part-1"])
@pytest.mark.parametrize("length", [0, 2, 100])
def test_an_incomplete_part_is_named_before_reading(tmp_path, name, length):
    (tmp_path / name).write_bytes(write_parquet(tmp_path / "part-0", TEXTS).read_bytes()[:length])
    with pytest.raises(InputError, match=rf"{name} .*[Mm]ove it away"):
        sources_of(tmp_path)


def test_a_readme_among_parts_is_refused(tmp_path):
    write_parquet(tmp_path / "part-0.parquet", TEXTS)
    (tmp_path / "README.md").write_text("About this data. " * 1000)
    with pytest.raises(InputError, match=r"README\.md would be read as text.*glob"):
        sources_of(tmp_path)
    assert texts_of(tmp_path / "*.parquet") == TEXTS


def test_partitions_are_read_in_path_order(tmp_path):
    for day in ("2024-01-02", "2024-01-01"):
        write_parquet(tmp_path / f"dt={day}/part-0.parquet", {"dt": [day], "text": [f"on {day}"]})
    assert texts_of(tmp_path) == ["on 2024-01-01", "on 2024-01-02"]


def test_links_are_followed_but_not_in_circles(tmp_path):
    write_parquet(tmp_path / "in/a.parquet", ["a"])
    (tmp_path / "in/b.parquet").symlink_to(write_parquet(tmp_path / "blob", ["b"]))
    (tmp_path / "in/c").symlink_to(write_parquet(tmp_path / "elsewhere/c.parquet", ["c"]).parent)
    (tmp_path / "in/loop").symlink_to(tmp_path / "in")
    assert texts_of(tmp_path / "in") == texts_of(tmp_path / "in/**/*.parquet") == ["a", "b", "c"]
    assert texts_of(tmp_path / "in/*/*.parquet") == ["c"]


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("nowhere")])
def test_a_pipe_or_broken_link_is_named(tmp_path, make):
    write_parquet(tmp_path / "a.parquet", TEXTS)
    make(tmp_path / "b.parquet")
    with pytest.raises(InputError, match=r"b\.parquet is a broken link, a pipe"):
        list_files([tmp_path], None, None)


def test_every_layout_of_strings_gives_the_same_counts(tmp_path):
    columns = [pa.array(TEXTS, kind) for kind in (pa.string(), pa.large_string(), pa.binary())]
    if pa.cpp_version_info.major >= 21:  # the first that writes views
        columns += [pa.array(TEXTS, pa.string_view())]
    columns += [pa.array(TEXTS).dictionary_encode()]
    columns += [
        pa.array(LISTS, kind) for kind in (pa.list_(pa.string()), pa.large_list(pa.binary()), pa.list_(pa.string(), 2))
    ]
    for number, column in enumerate([*columns, pa.nulls(2)]):
        write_parquet(tmp_path / f"{number}.parquet", column)
    model = train(tmp_path)
    assert counts(model) == {key: count * len(columns) for key, count in COUNTS.items()}
    assert model.report.rows_null == 2


def test_integer_widths_mix_but_not_with_strings(tmp_path):
    for kind in (pa.int32(), pa.int64()):
        write_parquet(tmp_path / f"{kind}.parquet", pa.array([[1, 2, 1]], pa.list_(kind)))
    assert counts(train(tmp_path)) == {1: 4, 2: 2}
    write_parquet(tmp_path / "words.parquet", TEXTS)
    with pytest.raises(InputError, match=r"column 'text' of .*words\.parquet has strings"):
        train(tmp_path)


def test_row_groups_with_dictionaries_of_their_own(tmp_path):
    groups = [([1, 2], ["unused", "a b", "b c"]), ([0], ["b a"])]
    tables = [pa.table({"text": pa.DictionaryArray.from_arrays(*group)}) for group in groups]
    with pq.ParquetWriter(tmp_path / "a.parquet", tables[0].schema) as writer:
        for table in tables:
            writer.write_table(table)
    assert counts(train(tmp_path)) == COUNTS


def test_large_integers_and_nulls(tmp_path):
    lists = [[2**53, 2**53 + 1], None, [], [0, None, -1]]
    path = write_parquet(tmp_path / "a.parquet", {"id": list("wxyz"), "text": lists})
    model = train(path, objective="spherical", id_column="id")
    assert counts(model) == dict.fromkeys([2**53, 2**53 + 1, 0, -1], 1)
    assert (model.report.rows_null, model.report.tokens_null) == (1, 1)
    assert sorted(model.dv.index_to_key) == ["w", "z"]


def test_whole_decimals_are_integers(tmp_path):
    kind, large = pa.decimal128(38, 0), 2**53 + 1
    items = pa.array([[Decimal(large), Decimal(-1), None]], pa.list_(kind))
    path = write_parquet(tmp_path / "a.parquet", {"id": pa.array([Decimal(large)], kind), "text": items})
    for data in (path, pq.read_table(path)):
        model = train(data, objective="spherical", id_column="id")
        assert (counts(model), model.dv.index_to_key) == ({large: 1, -1: 1}, [large])
    write_parquet(path, {"id": pa.array([Decimal(2**70)], kind), "text": items})
    assert train(path, objective="spherical", id_column="id").dv.index_to_key == [str(2**70)]


def test_missing_and_empty_row_groups(tmp_path):
    table = pa.table({"text": TEXTS})
    pq.ParquetWriter(tmp_path / "none.parquet", table.schema).close()
    with pq.ParquetWriter(tmp_path / "some.parquet", table.schema) as writer:
        for part in (table[:0], table, table[:0]):
            writer.write_table(part)
    assert counts(train(tmp_path, num_workers=5)) == COUNTS


def test_one_large_row_group_is_streamed_and_shared(tmp_path):
    rows, width = 40_000, 1_000
    letters = np.random.default_rng(0).integers(97, 123, rows * width, np.uint8)
    column = pa.FixedSizeBinaryArray.from_buffers(pa.binary(width), rows, [None, pa.py_buffer(letters)])
    path = write_parquet(tmp_path / "a.parquet", column.cast(pa.binary()), compression="none")
    assert pq.read_metadata(path).num_row_groups == 1
    before = pa.total_allocated_bytes()
    for splits in deal(cut(sources_of(path), 4), 4, seed=1):
        seen = [(len(chunk), pa.total_allocated_bytes() - before) for _, chunk in read_splits(splits)]
        assert sum(length for length, _ in seen) == pytest.approx(rows / 4, rel=0.05)
        assert max(held for _, held in seen) < rows * width / 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column": "bdy"}, "no column 'bdy'. Did you mean 'body'.*would do: 'title', 'body'"),
        ({}, "no column 'text'.*would do: 'title', 'body'"),
        ({"column": "score"}, "holds double.*would do: 'title', 'body'"),
        ({"column": "body", "id_column": "score"}, "'score' .* holds 0.5, which is no exact integer"),
    ],
)
def test_an_unusable_column_lists_the_usable(tmp_path, options, message):
    path = write_parquet(tmp_path / "a.parquet", {"title": ["a"], "body": ["b"], "score": [0.5]})
    with pytest.raises(InputError, match=message):
        sources_of(path, **options)


def test_the_only_usable_column_needs_no_name(tmp_path):
    path = write_parquet(tmp_path / "a.parquet", {"n": [7], "body": ["a b"], "unused": [None]})
    assert rows_of(path, id_column="n") == [(7, "a b")]
