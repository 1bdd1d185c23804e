"""The codecs of compressed files, for reading and for writing. A file's name says which one it has."""

import io
import lzma
import posixpath
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import IO, Any, NamedTuple

import pyarrow as pa

from raysgns.errors import ConfigError, InputError
from raysgns.files.file import File
from raysgns.files.location import Location, explaining, why_unreadable

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_DAMAGE = (OSError, EOFError, lzma.LZMAError, zstd.ZstdError, zlib.error, zipfile.BadZipFile)
_OTHER_PACKINGS = (".7z", ".lz", ".lzo", ".rar", ".snappy", ".sz", ".tar", ".tgz", ".z")
# What rotation puts after a name, or between it and its codec: ".1", "-20240101", ".2024-01-01T10:00:00Z", ".old".
_ROTATION = re.compile(r"(?:[._-]\d+(?:T\d+)?(?::\d+)*Z?|\.old|\.backup)+$")


class Codec(NamedTuple):
    name: str
    reader: Callable[[IO[bytes]], Any]
    writer: Callable[[IO[bytes]], Any]  # closing it leaves the file under it open


class _Unclosed(io.RawIOBase):
    """Arrow closes the stream that it compresses into, which would publish an upload that has failed."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, content: Any) -> int:
        self._file.write(content)
        return len(content)

    def writable(self) -> bool:
        return True


def _of_arrow(name: str) -> Codec:
    return Codec(
        name,
        lambda stored: pa.CompressedInputStream(stored, name),
        lambda stored: pa.CompressedOutputStream(pa.PythonFile(_Unclosed(stored), "w"), name),
    )


def _read_zstd(stored: IO[bytes]) -> Any:
    """Arrow refuses the window of `zstd --long=31`, in which large dumps are published."""
    return zstd.ZstdFile(stored, options={zstd.DecompressionParameter.window_log_max: 31})


_GZIP = _of_arrow("gzip")
_ZSTD = _of_arrow("zstd")._replace(reader=_read_zstd)
_XZ = Codec("xz", lzma.LZMAFile, partial(lzma.LZMAFile, mode="w"))
CODECS = {
    ".gz": _GZIP,
    ".gzip": _GZIP,
    ".bz2": _of_arrow("bz2"),
    ".zst": _ZSTD,
    ".zstd": _ZSTD,
    ".lz4": _of_arrow("lz4"),
    ".br": _of_arrow("brotli"),
    ".xz": _XZ,
    ".lzma": _XZ,
}


def extensions_of(name: str) -> tuple[str, str]:
    """Those of a file's format and of its codec, in lower case. Either may be empty."""
    stem, extension = posixpath.splitext(_ROTATION.sub("", name).lower())
    if extension not in CODECS:
        return extension, ""
    return posixpath.splitext(_ROTATION.sub("", name[: len(stem)]).lower())[1], extension


def codec_of(location: Location, is_encoded: bool = False) -> Codec | None:
    """The gzip of a file that `is_encoded` has been undone on the way."""
    codec = CODECS.get(extensions_of(location.name)[1])
    return None if is_encoded and codec is _GZIP else codec


def compressing(stored: IO[bytes], target: Location) -> AbstractContextManager[IO[bytes]]:
    """A stream into the open file `stored`. Other programs go by the name, and would fail on plain text in a .gz."""
    extension = _extension(target)
    if extension in _OTHER_PACKINGS:
        raise ConfigError(f"Cannot write {target} as {extension}. End its name with .gz, .bz2, .xz, .zst or .lz4.")
    if extension == ".zip":
        return _zipping(stored, target)
    codec = codec_of(target)
    return codec.writer(stored) if codec else nullcontext(stored)


@contextmanager
def decompressing(stored: IO[bytes], location: Location, is_encoded: bool = False) -> Iterator[Any]:
    """The content of the open file `stored`."""
    if (codec := codec_of(location, is_encoded)) is None:
        yield stored
        return
    with _naming_damage(location, codec.name):
        yield codec.reader(stored)


@contextmanager
def decompressed(location: Location) -> Iterator[io.BufferedReader]:
    """A file that is read once, from the start. Unlike a corpus it may be a zip, as published vectors often are."""
    with explaining(InputError, f"read {location}"):
        location.fs.invalidate_cache()  # or the Hub would give the size that it had when it was last listed
        listed = File.at(location) if location.speaks("gcs", "abfs") else None
        is_encoded = listed is not None and listed.is_encoded
        opened = listed.open() if listed and is_encoded else location.fs.open(location.path, "rb")
        unpacking = _unzipping if _extension(location) == ".zip" else partial(decompressing, is_encoded=is_encoded)
        with opened as stored, unpacking(stored, location) as content:
            # On HDFS, the file of an older fsspec has no `readinto`.
            raw = pa.PythonFile(stored, "r") if content is stored else content
            # An object store's file would copy a whole block for each line that it is asked for.
            with io.BufferedReader(raw) as file:
                yield file


@contextmanager
def _zipping(stored: IO[bytes], target: Location) -> Iterator[IO[bytes]]:
    with (
        zipfile.ZipFile(_Unclosed(stored), "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open(posixpath.splitext(target.name)[0], "w", force_zip64=True) as file,
    ):
        yield file


@contextmanager
def _unzipping(stored: IO[bytes], location: Location) -> Iterator[Any]:
    with _naming_damage(location, "zip"):
        archive = zipfile.ZipFile(stored)
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
        if len(names) != 1:
            raise InputError(
                f"{location} is an archive of {len(names)} files ({', '.join(names[:10])}). Unpack it, and name one."
            )
        yield archive.open(names[0])


@contextmanager
def _naming_damage(location: Location, packing: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if why_unreadable(error):
            raise
        raise InputError(
            f"{location} is cut off or damaged, or is no {packing} file: {error}. "
            "Fetch it again, or correct its extension."
        ) from None


def _extension(location: Location) -> str:
    return posixpath.splitext(_ROTATION.sub("", location.name).lower())[1]
