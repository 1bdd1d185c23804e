"""Formats 1 and 2 know a file only by its bytes. Their models go on from there."""

import gzip
import shutil
from collections import Counter
from pathlib import Path

import fsspec
import pytest

import raysgns
from raysgns import InputError
from tests.support import counts, topic_table, update

MODELS = Path(__file__).parents[1] / "storage/models"
OLD = topic_table(200)["text"].to_pylist()
NEW = [f"new{number} t0w0" for number in range(20)]


def keys(rows):
    return Counter(" ".join(rows).split())


@pytest.fixture
def counts_after(tmp_path):
    """Replaces the files of a model that has trained on OLD, as topics.txt, and updates it."""
    files = fsspec.filesystem("memory")

    def put(contents):
        for name, rows in contents.items():
            content = "\n".join(rows).encode()
            files.pipe(f"/days/{name}", gzip.compress(content) if name.endswith(".gz") else content)

    def after(contents, **options):
        files.rm("/days", recursive=True)
        put(contents)
        return counts(update(tmp_path / "m", "memory:///days", epochs=1, **options))

    put({"topics.txt": OLD})
    raysgns.resume(shutil.copytree(MODELS / "format-2-checkpoint", tmp_path / "m"))
    yield after
    files.rm("/days", recursive=True)


@pytest.mark.parametrize(
    "files",
    [
        {"renamed.txt": OLD, "new.txt": NEW},
        {"topics.txt": OLD + NEW},
        {"topics.txt.1.gz": OLD + NEW[:5], "topics.txt": NEW[5:]},
    ],
    ids=["renamed", "grown", "rotated"],
)
def test_its_rows_are_known_by_the_bytes_that_a_file_begins_with(counts_after, files):
    assert counts_after(files) == keys(OLD + NEW)


def test_a_file_that_has_been_seen_once_is_known_by_its_rows(counts_after):
    counts_after({"topics.txt": OLD})
    assert counts_after({"all.txt": sorted(OLD + NEW)}) == keys(OLD + NEW)


@pytest.mark.parametrize(("answer", "rows"), [("new", OLD + NEW), ("old", OLD)])
def test_other_content_in_its_place_may_be_anything(counts_after, answer, rows):
    with pytest.raises(InputError, match="Cannot tell"):
        counts_after({"topics.txt": NEW})
    assert counts_after({"topics.txt": NEW}, if_unsure=answer) == counts_after({"topics.txt": NEW}) == keys(rows)
