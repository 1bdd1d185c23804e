"""Which of a folder's files are data, and how their names say to read them."""

import gzip
import json
import uuid

import fsspec
import pyarrow as pa
import pytest

import raysgns
from raysgns.errors import InputError
from raysgns.files.compression import extensions_of
from raysgns.files.listing import list_files
from tests.reading import texts_of
from tests.support import QUICK, counts

UNFINISHED = [
    *(f"2.txt{suffix}" for suffix in ("._COPYING_", ".tmp", ".TMP", ".part", ".crdownload", ".inprogress", "#1")),
    "2.txt.8f3a91c2.partial",
    "2.txt.inprogress.5c1e",
    "2.txt.tmp4711",
    "2.txt.6eAb31fC",
    "2.txt_.gstmp",
    "2.tmp.txt",
    "day=2.tmp/2.txt",
    "~$2.txt",
]
FINISHED = ["part-00000", "a.part1.txt", "a.partial.txt", "air.temp.txt", "a.tmpl", "tmp", "a.log.20240101", "a#1.txt"]


def names_in(*inputs):
    return sorted(file.location.name for group in list_files(inputs, None, None).groups for file in group)


@pytest.fixture(params=["local", "memory"])
def folder(request, tmp_path):
    return str(tmp_path) if request.param == "local" else f"memory:///{uuid.uuid4().hex}"


def put(folder, name, content=b"a b\n"):
    with fsspec.open(f"{folder}/{name}", "wb") as file:
        file.write(content)


def test_files_that_are_being_written_are_left_out_unless_they_are_asked_for(folder, caplog):
    for name in UNFINISHED + FINISHED:
        put(folder, name)
    assert names_in(folder) == names_in(f"{folder}/*") == sorted(FINISHED)
    assert f"Leaving out {len(UNFINISHED)} file(s)" in caplog.text
    assert names_in(f"{folder}/2.txt.part") == names_in(f"{folder}/*.part") == ["2.txt.part"]


def test_a_folder_of_unfinished_files_says_so(folder):
    put(folder, "a.txt.part")
    with pytest.raises(InputError, match=r"no files.*unfinished ones, such as a\.txt\.part"):
        names_in(folder)


def test_a_file_that_is_finished_by_the_next_night_counts_once(tmp_path):
    put(tmp_path / "logs", "1.txt", b"one x\n" * 5)
    put(tmp_path / "logs", "2.txt._COPYING_", b"two x\n" * 3)
    assert counts(raysgns.refresh(tmp_path / "m", tmp_path / "logs", **QUICK)) == {"one": 5, "x": 5}
    (tmp_path / "logs/2.txt._COPYING_").rename(tmp_path / "logs/2.txt").write_text("two x\n" * 5)
    assert counts(raysgns.refresh(tmp_path / "m", tmp_path / "logs", **QUICK)) == {"one": 5, "two": 5, "x": 10}


def part(job, attempt=1):
    return f"part-00000-tid-{job}-{uuid.UUID(int=job)}-{attempt}-1-c000.txt"


@pytest.mark.parametrize("partition", ["", "day=1/"])
def test_only_the_committed_parts_of_a_databricks_folder_are_read(folder, partition):
    vacuumed, replaced, committed, failed, unlisted = range(1, 6)
    for name in [*map(part, range(1, 6)), part(committed, attempt=2), "plain.txt"]:
        put(folder, partition + name)
    for job in (replaced, committed, failed, unlisted):
        put(folder, f"{partition}_started_{job}", b"")
    for job, removed in ((replaced, []), (committed, [part(replaced)])):
        put(folder, f"{partition}_committed_{job}", json.dumps({"added": [part(job)], "removed": removed}).encode())
    put(folder, f"{partition}_committed_{unlisted}", b"")
    expected = [part(vacuumed), part(committed), part(unlisted)]
    assert names_in(folder) == [*expected, "plain.txt"]
    assert names_in(f"{folder}/{partition}part-*") == expected
    assert names_in(*(f"{folder}/{partition}{part(job)}" for job in range(1, 6))) == expected  # as a shell expands it


@pytest.mark.parametrize(
    ("name", "extensions"),
    [
        ("day.csv.1", (".csv", "")),
        ("DAY.CSV.12.GZ", (".csv", ".gz")),
        ("day.csv.gz.1", (".csv", ".gz")),
        ("day.1.csv.bz2", (".csv", ".bz2")),
        ("app.jsonl-20240101.gz", (".jsonl", ".gz")),
        ("app.jsonl-2024010103-1704078000.lz4", (".jsonl", ".lz4")),
        ("app.jsonl.2024-01-01_13", (".jsonl", "")),
        ("app.jsonl.2024-01-01T10:00:00Z.xz", (".jsonl", ".xz")),
        ("app.log.2.zst", (".log", ".zst")),
        ("app.tsv.old", (".tsv", "")),
        ("texts.7z", (".7z", "")),
        ("part-00000", ("", "")),
        ("2024.gz", ("", ".gz")),
    ],
)
def test_a_rotated_name_keeps_its_format_and_its_codec(name, extensions):
    assert extensions_of(name) == extensions


def test_rotated_files_are_read_beside_the_live_one(tmp_path):
    put(tmp_path, "day.csv", b"")
    put(tmp_path, "day.csv.1", b"id,text\n1,one\n")
    put(tmp_path, "day.csv.2.gz", gzip.compress(b"id,text\n2,two\n"))
    put(tmp_path, "day.csv-20240101.zst", pa.compress(b"id,text\n3,three\n", "zstd", asbytes=True))
    assert sorted(texts_of(tmp_path)) == ["one", "three", "two"]
