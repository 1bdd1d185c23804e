import gzip
import json
import os
import zlib

import numpy as np
import pytest

from raysgns.data.source import Span, Split, read_splits
from raysgns.data.splits import cut
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.location import Location
from tests.reading import sources_of
from tests.support import write_parquet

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
