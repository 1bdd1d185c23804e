"""Seeded lives of a folder and of a Delta table, against a plain account of their rows.

RAYSGNS_HISTORIES sets how many of each kind are lived.
"""

import itertools
import os
import random
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import raysgns
from tests.support import QUICK, counts

HISTORIES = int(os.environ.get("RAYSGNS_HISTORIES", "3"))
NIGHTS = 6
COMMON = ["ok ok", "ok ok", "milk bread", "milk eggs", "tea milk"]


class Life:
    """A row is a number with a text. Two rows may have one text, and only this account can tell them apart."""

    def __init__(self, folder, seed):
        self.random = random.Random(seed)
        self.path = folder / "input"
        self.model = folder / "model"
        self.texts = []
        self.versions = [set()]  # the rows that each has counted
        self.rejected = set()
        self.steps = []

    def new_rows(self):
        """A day's own rows, which may all be alike, among rows that come every day."""
        day = len(self.texts)
        if self.random.random() < 0.2:
            texts = [f"day{day} all"] * 40
        else:
            texts = [f"row{day + line} all" for line in range(self.random.randint(5, 30))]
        texts += self.random.choices(COMMON, k=self.random.randint(0, 8))
        self.random.shuffle(texts)
        self.texts += texts
        return list(range(day, len(self.texts)))

    def live(self, steps):
        for _ in range(NIGHTS):
            for step in self.random.choices(steps, k=self.random.randint(1, 3)):
                self.steps.append(step.__name__)
                step()
            self.refresh()

    def refresh(self):
        self.steps.append("refresh")
        before = self.versions[-1]
        new = self.present() - before - self.rejected
        model = raysgns.refresh(self.model, self.path, **QUICK | {"epochs": 1, "keep_versions": 9, "replay": 1_000})
        if new:
            self.versions.append(before | new)
            replayable = self.keys(before & self.present()).total()
            assert abs(model.report.tokens_replayed - replayable) <= self.keys(self.mistakable(before)).total(), (
                self.steps
            )
        assert counts(model) == self.keys(self.versions[-1]), self.steps

    def mistakable(self, counted):
        return set()

    def keys(self, rows):
        return Counter(key for row in rows for key in self.texts[row].split())

    def roll_back(self):
        if len(self.versions) > 2:
            raysgns.rollback(self.model)
            self.rejected |= self.versions.pop() - self.versions[-1]


class Folder(Life):
    def __init__(self, folder, seed):
        super().__init__(folder, seed)
        self.path.mkdir()
        self.files = {}
        self.last_night = {}
        self.shuffled = set()
        self.serials = itertools.count()
        self.add()

    def mistakable(self, counted):
        """Of a counted and a rejected row with one text, nothing shows which has gone after they were shuffled."""
        left = {(self.texts[row], row in counted) for row in self.shuffled & self.present() & (counted | self.rejected)}
        gone = (self.shuffled - self.present()) & (counted | self.rejected)
        return {row for row in gone if (self.texts[row], row not in counted) in left}

    def refresh(self):
        super().refresh()
        self.last_night = dict(self.files)

    def present(self):
        return set().union(*self.files.values())

    def write(self, rows, name=None):
        name = name or f"{self.random.randrange(10)}-{next(self.serials)}.parquet"
        pq.write_table(pa.table({"text": [self.texts[row] for row in rows]}), self.path / name, row_group_size=16)
        self.files[name] = rows

    def take_away(self, most=1):
        names = self.random.sample(sorted(self.files), min(most, len(self.files)))
        for name in names:
            (self.path / name).unlink()
        return names, [row for name in names for row in self.files.pop(name)]

    def add(self):
        self.write(self.new_rows())

    def append(self):
        (name,), rows = self.take_away()
        self.write(rows + self.new_rows(), name)

    def rename(self):
        self.write(self.take_away()[1])

    def compact(self):
        rows = self.take_away(self.random.randint(2, 4))[1]
        self.write(rows + self.new_rows() * (self.random.random() < 0.5))

    def shuffle(self):
        """As a job does that sorts or repartitions."""
        rows = self.take_away(self.random.randint(1, 4))[1]
        self.random.shuffle(rows)
        self.shuffled.update(rows)
        parts = self.random.randint(1, 3)
        job = next(self.serials)
        for part in range(parts):
            self.write(rows[part::parts], f"part-{part:05}-{job}.parquet")

    def expire(self):
        """Not a file of tonight. What is left of a file that was shuffled and cut in one night is like a new one."""
        if len(self.files) > 1 and (
            old := [name for name, rows in self.files.items() if self.last_night.get(name) == rows]
        ):
            name = self.random.choice(old)
            (self.path / name).unlink()
            del self.files[name]


class Table(Life):
    def __init__(self, folder, seed):
        super().__init__(folder, seed)
        self.partition_by = self.random.choice([None, "day"])
        configuration = {"delta.logRetentionDuration": "interval 0 seconds", "delta.enableExpiredLogCleanup": "false"}
        write_deltalake(
            self.path, self.frame(self.new_rows()), partition_by=self.partition_by, configuration=configuration
        )

    def present(self):
        return set(pa.table(DeltaTable(self.path).scan())["id"].to_pylist())

    def frame(self, rows):
        days = [self.random.choice("ab")] * len(rows)
        return pa.table({"id": rows, "text": [self.texts[row] for row in rows], "day": days, "likes": [0] * len(rows)})

    def some_rows(self, count):
        return self.random.sample(sorted(self.present()), count)

    def append(self):
        write_deltalake(self.path, self.frame(self.new_rows()), mode="append")

    def merge(self):
        merging = DeltaTable(self.path).merge(self.frame(self.some_rows(1) + self.new_rows()), "s.id = t.id", "s", "t")
        merging.when_matched_update({"likes": "t.likes + 1"}).when_not_matched_insert_all().execute()

    def delete(self):
        """Only a row with a text of its own. Nothing shows a deleted row whose like is added on the same night."""
        if rows := [row for row in self.some_rows(3) if self.texts[row].startswith("row")][:1]:
            DeltaTable(self.path).delete(f"id = {rows[0]}")

    def move(self):
        DeltaTable(self.path).update({"day": "'b'"}, predicate=f"id = {self.some_rows(1)[0]}")

    def optimise(self):
        table = DeltaTable(self.path)
        table.optimize.compact() if self.random.random() < 0.5 else table.optimize.z_order(["text"])

    def vacuum(self):
        DeltaTable(self.path).vacuum(0, dry_run=False, enforce_retention_duration=False)

    def clean_log(self):
        DeltaTable(self.path).create_checkpoint()
        DeltaTable(self.path).cleanup_metadata()


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_a_folder_of_parquet_files(tmp_path, seed):
    life = Folder(tmp_path, seed)
    life.live([life.add, life.add, life.append, life.rename, life.compact, life.shuffle, life.expire, life.roll_back])


@pytest.mark.parametrize("seed", range(HISTORIES))
def test_a_delta_table(tmp_path, seed):
    life = Table(tmp_path, seed)
    upkeep = [life.delete, life.move, life.optimise, life.optimise, life.vacuum, life.clean_log, life.roll_back]
    life.live([life.append, life.append, life.append, life.merge, *upkeep])
