"""A file that changes, or cannot be read, after it has been listed."""

import gzip
import json
import os
import zlib
from dataclasses import replace

import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFile, MemoryFileSystem

import raysgns
from raysgns.data.opening import open_sources
from raysgns.data.source import Span, Split, read_splits
from raysgns.data.splits import cut
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.location import Location, why_unreadable
from raysgns.options.config import Config
from tests.reading import sources_of
from tests.stores import stopped
from tests.support import counts, train, update, write_parquet
from tests.web import web_server

ROWS = 30_000  # several chunks


def write(path, seed=0):
    """Any seed gives a file of the same size, unless it is compressed."""
    texts = [f"{number} " * 30 for number in np.random.default_rng(seed).integers(10**9, 10**10, ROWS)]
    if path.suffix == ".parquet":
        return write_parquet(path, texts, row_group_size=ROWS // 3, compression="none", use_dictionary=False)
    lines = [json.dumps({"text": text}) for text in texts] if path.suffix == ".jsonl" else ["text", *texts]
    content = "\n".join(lines).encode()
    path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)
    return path


def planned(path):
    (source,) = sources_of(path)
    assert source.file.digest
    return source


@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.jsonl", "a.txt.gz", "a.parquet"])
@pytest.mark.parametrize("change", [lambda path: os.truncate(path, path.stat().st_size // 2), lambda p: write(p, 1)])
def test_a_file_that_is_cut_or_rewritten_while_it_is_read_is_an_error(tmp_path, name, change):
    chunks = read_splits(cut([planned(write(tmp_path / name))], 1))
    assert len(next(chunks)[1]) < ROWS
    change(tmp_path / name)
    with pytest.raises(InputError, match=f"{name} changed during the run"):
        list(chunks)


def test_a_change_is_seen_when_only_a_part_is_read(tmp_path):
    chunks = read_splits([Split(planned(write(tmp_path / "a.csv")), Span(0, 0, 0, ROWS * 2 // 3))])
    next(chunks)
    write(tmp_path / "a.csv", 1)
    with pytest.raises(InputError, match="changed during the run"):
        list(chunks)


def append(path, content):
    with path.open("ab") as file:
        file.write(gzip.compress(content) if path.suffix == ".gz" else content)


def texts_in(chunks):
    return [text for _, chunk in chunks for text in chunk.texts.to_pylist()]


@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.jsonl", "a.txt.gz"])
def test_a_file_that_grows_while_it_is_read_is_read_as_it_was_listed(tmp_path, name):
    source = planned(path := write(tmp_path / name))
    listed = texts_in(read_splits(cut([source], 1)))
    chunks = []
    for chunk in read_splits(cut([source], 1)):
        chunks.append(chunk)
        append(path, b'\n{"text": "late"}')
    assert len(chunks) > 1
    assert texts_in(chunks) == texts_in(read_splits(cut([source], 1))) == listed


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
@pytest.mark.parametrize(("listed", "added"), [("a b\nc ca", "t\nlate\n"), ("a b\nc cat\n", "late\n")])
def test_the_line_that_was_being_written_is_read_to_its_end(tmp_path, name, listed, added):
    (path := tmp_path / name).write_text("text\n" + listed)
    source = planned(path)
    append(path, added.encode())
    assert texts_in(read_splits(cut([source], 1)))[-2:] == ["a b", "c cat"]


@pytest.mark.parametrize("protocol", ["file", "memory"])
def test_a_smaller_size_stands_for_exactly_the_first_bytes(tmp_path, protocol):
    location = Location.of(f"{protocol}://{tmp_path}/a.txt")
    location.fs.pipe_file(location.path, b"a b\nc cat\nlate\n")
    sources = open_sources([replace(File.at(location), size=8)], Config())
    assert texts_in(read_splits(cut(sources, 1))) == ["a b", "c ca"]


def test_a_file_that_is_written_again_and_longer_has_not_grown(tmp_path):
    (path := tmp_path / "a.txt").write_text("a b\n")
    (source,) = sources_of(path)
    path.write_text("c d\ne f\n")
    with pytest.raises(InputError, match="changed during the run"):
        list(read_splits(cut([source], 1)))


def test_a_run_is_resumed_on_a_file_that_has_grown(tmp_path):
    (path := tmp_path / "app.log").write_text("a b\n" * 50)
    stopped(path, tmp_path / "m", epochs=3)
    append(path, b"late row\n")
    assert counts(raysgns.resume(tmp_path / "m")) == {"a": 50, "b": 50}


def test_an_update_ends_well_though_its_file_grows_in_every_epoch(tmp_path):
    train([["a", "b"]], tmp_path / "m")
    (path := tmp_path / "app.log").write_text("a b\n")
    model = update(tmp_path / "m", path, replay=1, epochs=3, on_epoch=lambda _: append(path, b"late row\n"))
    assert counts(model) == {"a": 2, "b": 2}


def test_a_store_that_sends_more_than_it_was_asked_for_is_refused(monkeypatch):
    files = MemoryFileSystem()
    files.pipe_file("/generous/a.txt", b"a b\n")
    monkeypatch.setattr(MemoryFile, "read", lambda *_: b"a b\n" * 1_000_000)
    with pytest.raises(InputError, match="more bytes than it lists"):
        sources_of("memory:///generous/a.txt")
    files.rm("/generous/a.txt")


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz", "a.parquet"])
@pytest.mark.parametrize(("code", "reason"), [("InvalidObjectState", "is archived"), ("AccessDenied", None)])
def test_an_archived_object_is_told_from_wrong_credentials(name, code, reason):
    with web_server(code, is_archive=True) as web:
        web.files[f"/bucket/{name}"] = b"some content"
        options = {"anon": True, "endpoint_url": web.url}
        with pytest.raises(InputError, match=reason or "Check the credentials") as caught:
            open_sources([File.at(Location.of(f"s3://bucket/{name}", options))], Config())
    assert why_unreadable(caught.value) == reason


def test_a_file_that_is_gone_is_told_from_one_that_is_damaged(tmp_path):
    source = planned(path := write(tmp_path / "a.txt.gz"))
    path.write_bytes(b"no gzip")
    with pytest.raises(InputError, match="damaged") as damaged:
        sources_of(path)
    path.unlink()
    with pytest.raises(InputError) as gone:
        list(read_splits(cut([source], 1)))
    assert (why_unreadable(damaged.value), why_unreadable(gone.value)) == (None, "is gone")


def test_the_checksum_sees_a_change_between_the_ends(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(content := bytes(300_000))
    file = File.at(Location.of(path))
    assert (file.checksum, file.digest) == (f"{zlib.crc32(content):08x}", file.digest_of_first(300_000))
    path.write_bytes(content[:150_000] + b"x" + content[150_001:])
    os.utime(path, (1, 1))
    with pytest.raises(InputError, match="changed during the run"):
        file.check()


@pytest.mark.parametrize("size", [0, 10, 70_000, 200_000])
def test_the_digest_of_a_beginning_is_that_of_the_file_cut_there(tmp_path, size):
    (tmp_path / "whole").write_bytes(content := np.random.default_rng(0).bytes(300_000))
    (tmp_path / "cut").write_bytes(content[:size])
    whole, cut_short = (File.at(Location.of(tmp_path / name)) for name in ("whole", "cut"))
    assert whole.digest_of_first(size) == cut_short.digest
