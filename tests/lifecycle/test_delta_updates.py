"""An update takes from a Delta table only the rows that are new, whatever else has happened to it."""

import json
import shutil

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.delta_log import added_by, commit, hide_rows, removal_of
from tests.support import counts, train, update, write_parquet


class Lake:
    """A table whose row n is the text "n x", and a model of it."""

    def __init__(self, folder, settings=None, **options):
        self.path, self.model, self.size = folder / "table", folder / "model", 0
        configuration = {"delta.logRetentionDuration": "interval 0 seconds", "delta.enableExpiredLogCleanup": "false"}
        write_deltalake(self.path, self.new_rows(), configuration=configuration | (settings or {}), **options)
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
    lake.table.update({"day": "'b'"}, predicate="id = 2")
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
    ("mix", "unseen"),
    [
        (lambda lake: lake.merge(0), []),
        (lambda lake: write_deltalake(lake.path, lake.new_rows(also=[0, 1]), mode="overwrite"), []),
        (lambda lake: (lake.append(), lake.compact(), lake.vacuum()), []),
        (lambda lake: (lake.append(), lake.compact(), lake.table.delete("id = 2")), [2]),
        (lambda lake: (lake.append(), lake.compact(), lake.vacuum(), lake.clean_log()), []),
        (lambda lake: (shutil.rmtree(lake.path), write_deltalake(lake.path, lake.new_rows(also=[0, 1]))), []),
    ],
    ids=["merge", "overwrite", "vacuum", "delete", "cleaned log", "made again"],
)
def test_old_rows_are_told_from_the_new_ones_in_their_file(lake, mix, unseen):
    mix(lake)
    lake.append()
    lake.compact()
    assert lake.update() == lake.update() == [number for number in range(6) if number not in unseen]


def test_a_row_whose_text_was_edited_is_a_new_row(lake):
    lake.table.update({"text": "'7 x'"}, predicate="id = 1")
    assert lake.update() == [0, 1, 7]


def test_replay_draws_rows_from_the_files_that_they_were_copied_to(lake):
    lake.append()
    lake.update()
    lake.append()
    lake.compact()
    lake.vacuum()
    assert update(lake.model, lake.path, replay=9).report.tokens_replayed == 8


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


def test_the_same_rows_appended_again_are_new_rows(lake):
    for _ in range(2):
        lake.size = 0
        lake.append()
    assert lake.update() == lake.update() == [0, 0, 0, 1, 1, 1]


def test_deletion_vectors_on_old_and_new_files_and_a_purge(tmp_path):
    lake = Lake(tmp_path, {"delta.enableDeletionVectors": "true"})

    def write(name, numbers):
        rows = pa.table({"id": numbers, "text": [f"{n} x" for n in numbers], "day": ["a"] * len(numbers)})
        size = write_parquet(lake.path / name, rows).stat().st_size
        facts = {"size": size, "stats": json.dumps({"numRecords": len(rows)}), "modificationTime": 1}
        return {"add": {"path": name, "partitionValues": {}, "dataChange": True} | facts}

    commit(lake.path, "WRITE", [write("new.parquet", [2, 3, 4])])
    hide_rows(lake.path, [1], version=1)
    hide_rows(lake.path, [0], version=0)
    model = update(lake.model, lake.path, replay=9)
    assert (lake.update(), model.report.tokens_replayed) == ([0, 1, 2, 4], 2)

    hide_rows(lake.path, [1, 2], version=2, also=[write("merged.parquet", [4, 5])])
    assert lake.update() == [0, 1, 2, 4, 5]
    hidden = [added_by(lake.path, 3), added_by(lake.path, 4)]
    commit(lake.path, "REORG", [*map(removal_of, hidden), write("purged.parquet", [2, 1])])
    assert lake.update() == [0, 1, 2, 4, 5]
