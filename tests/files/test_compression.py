import bz2
import gzip
import lzma

import pytest

from raysgns.files.compression import CODECS, compressing, decompressed
from raysgns.files.location import Location

CONTENT = b"some words\n" * 1_000
INDEPENDENT = {".gz": gzip.decompress, ".bz2": bz2.decompress, ".xz": lzma.decompress}


@pytest.mark.parametrize("extension", [*CODECS, ".zip"])
def test_what_is_written_is_read(tmp_path, extension):
    path = tmp_path / f"a.txt{extension}"
    with path.open("wb") as stored:
        with compressing(stored, Location.of(path)) as file:
            file.write(CONTENT)
        assert not stored.closed  # closing an upload would publish it
    assert path.stat().st_size < len(CONTENT) / 10
    with decompressed(Location.of(path)) as file:
        assert file.read() == CONTENT
    if extension in INDEPENDENT:
        assert INDEPENDENT[extension](path.read_bytes()) == CONTENT
