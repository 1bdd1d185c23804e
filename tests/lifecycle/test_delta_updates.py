"""An update takes from a Delta table only what was appended, whatever else has happened to it."""

import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from raysgns.errors import InputError
from tests.support import counts, train, update


class Lake:
    """A table whose row n is the text "n x", and a model of it."""

    def __init__(self, folder, **options):
        self.path, self.model, self.size = folder / "table", folder / "model", 0
        configuration = {"delta.logRetentionDuration": "interval 0 seconds", "delta.enableExpiredLogCleanup": "false"}
        write_deltalake(self.path, self.new_rows(), configuration=configuration, **options)
        train(self.path, self.model, epochs=1)

    @property
    def table(self):
        return DeltaTable(self.path)

    def new_rows(self, day="a", also=()):
        numbers, self.size = [*also, self.size, self.size + 1], self.size + 2
        return pa.table({"id": numbers, "text": [f"{n} x" for n in numbers], "day": [day] * len(numbers)})

    def append(self, day="a"):
        write_deltalake(self.path, self.new_rows(day), mode="append")

    def merge(self, *old):
        merging = self.table.merge(self.new_rows(also=old), "s.id = t.id", "s", "t")
        merging.when_matched_update_all().when_not_matched_insert_all().execute()

    def compact(self):
        self.table.optimize.compact()

    def vacuum(self):
        self.table.vacuum(0, dry_run=False, enforce_retention_duration=False)

    def clean_log(self):
        self.table.create_checkpoint()
        self.table.cleanup_metadata()
        assert not (self.path / f"_delta_log/{0:020}.json").exists()

    def update(self, **options):
        """Returns the rows that the model has counted, each as often as it has."""
        found = counts(update(self.model, self.path, **({"strict": True} | options)))
        return sorted(int(key) for key, count in found.items() if key.isdigit() for _ in range(count))


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)


def test_rewrites_of_trained_rows_add_nothing(lake):
    lake.append()
    assert lake.update() == [*range(4)]
    lake.compact()
    lake.table.delete("id = 1")
    lake.table.update({"text": "'2 edited'"}, predicate="id = 2")
    lake.vacuum()
    lake.merge()
    assert lake.update() == lake.update() == [*range(6)]


def test_appended_rows_are_found_behind_several_compactions(lake):
    for _ in range(2):
        lake.append()
        lake.compact()
    assert lake.update() == [*range(6)]
    lake.vacuum()
    lake.clean_log()
    lake.append()
    assert lake.update() == [*range(8)]


def test_partitions_are_followed_apart(tmp_path):
    lake = Lake(tmp_path, partition_by="day")
    lake.append("a")
    lake.update()
    lake.append("b")
    lake.append("b")
    lake.compact()
    lake.table.delete("id = 0 or id = 4")
    lake.vacuum()
    assert lake.update() == [0, 1, 2, 3, 5, 6, 7]


@pytest.mark.parametrize(
    "mix",
    [
        lambda lake: lake.merge(0),
        lambda lake: write_deltalake(lake.path, lake.new_rows(also=[0]), mode="overwrite"),
        lambda lake: (lake.append(), lake.compact(), lake.vacuum()),
        lambda lake: (lake.append(), lake.compact(), lake.table.delete("id = 2")),
    ],
    ids=["merge", "overwrite", "vacuum", "delete"],
)
def test_rows_that_cannot_be_told_apart_are_reported(lake, mix):
    mix(lake)
    lake.append()
    lake.compact()
    with pytest.raises(InputError, match="counted twice"):
        lake.update()
    assert update(lake.model, lake.path, strict=False).report.files_changed == lake.table.file_uris()
    assert lake.update(strict=False) == [0, 1, 4, 5]


def test_a_cleaned_log_is_refused_if_it_may_have_forgotten_a_rewrite(lake):
    lake.append()
    lake.append()
    lake.clean_log()
    assert lake.update() == [*range(6)]
    lake.append()
    lake.compact()
    lake.vacuum()
    lake.clean_log()
    with pytest.raises(InputError, match="no longer says whether"):
        lake.update()


def test_a_table_that_has_moved_is_still_followed(lake):
    lake.path = lake.path.rename(lake.path.with_name("moved"))
    lake.append()
    lake.compact()
    assert lake.update() == [*range(4)]


def test_a_file_that_was_read_in_part_is_finished_after_a_compaction(lake):
    train(lake.path, lake.model, overwrite=True, incremental=True, epochs=1, batch_tokens=2, on_round=lambda _: True)
    lake.append()
    lake.compact()
    assert lake.update() == [*range(4)]


def test_a_restored_file_is_not_trained_again(lake):
    lake.append()
    lake.compact()
    train(lake.path, lake.model, overwrite=True)
    lake.table.restore(1)
    assert lake.update(strict=False) == [*range(4)]


@pytest.mark.parametrize("seed", range(3))
def test_no_row_is_counted_twice_or_lost_in_silence(tmp_path, seed):
    lake, draw = Lake(tmp_path, partition_by="day"), random.Random(seed)
    steps = [
        *[lambda: lake.append(draw.choice("ab")), lake.compact] * 4,
        lambda: lake.table.delete(f"id = {draw.randrange(lake.size)}"),
        lambda: lake.table.update({"day": "'b'"}, predicate=f"id = {draw.randrange(lake.size)}"),
        lake.merge,
        lake.vacuum,
    ]
    excused = set()
    for _ in range(6):
        for step in draw.choices(steps, k=4):
            step()
        model = update(lake.model, lake.path, strict=False)
        counted = {int(key): count for key, count in counts(model).items() if key.isdigit()}
        for file in model.report.files_changed:
            excused.update(pq.ParquetFile(file).read()["id"].to_pylist())
        assert set(counted.values()) == {1}
        assert set(pa.table(lake.table.scan())["id"].to_pylist()) <= {*counted, *excused}


def test_the_same_rows_appended_again_are_new_rows(lake):
    for _ in range(2):
        lake.size = 0
        lake.append()
    assert lake.update() == lake.update() == [0, 0, 0, 1, 1, 1]
