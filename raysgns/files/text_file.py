"""A file of characters, compressed or not, as blocks of whole lines."""

import io
import lzma
import posixpath
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa

from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.location import Location, explaining

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSIONS = {
    ".gz": "gzip",
    ".gzip": "gzip",
    ".bz2": "bz2",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".lz4": "lz4",
    ".xz": "xz",
    ".lzma": "xz",
}
_DAMAGE = (OSError, EOFError, lzma.LZMAError, zstd.ZstdError)
# Enough to check a file by, and little enough to fetch from each of thousands of files.
HEAD_BYTES = 1 << 16
# A block is about this large: small enough for flat memory, large enough to hide Python's overhead.
BLOCK_BYTES = 1 << 20
_TYPICAL_COMPRESSION = 3
# In these, what a byte means depends on the bytes before it.
_STATEFUL_ENCODINGS = ("utf-16", "utf-32", "utf-7", "iso2022", "hz")


@dataclass(frozen=True)
class TextFile:
    """In a block, every line ends with a line feed, and none starts with a byte-order mark."""

    file: File
    encoding: str

    @property
    def name(self) -> str:
        return str(self.file.location)

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get(_extension(self.file.location))

    @property
    def weight(self) -> int:
        return self.file.size * (_TYPICAL_COMPRESSION if self.compression else 1)

    @property
    def is_seekable(self) -> bool:
        """Whether the start of a line can be found from any byte."""
        is_stateful = self.encoding.startswith(_STATEFUL_ENCODINGS)
        return not self.compression and not is_stateful and "\n".encode(self.encoding).endswith(b"\n")

    def check(self) -> None:
        """Refuses what decodes without an error and yet is not text, as UTF-16 may when read as UTF-8."""
        with self._explaining(), self._open(HEAD_BYTES) as text:
            head = text.read(1024)
        if head.count("\0") > max(1, len(head) // 100):  # scraped text has a stray one here and there
            raise self._not_text("it holds zero bytes")

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[str]:
        """The whole file. Its blocks are the same on every reading, so that workers can share them out."""
        with self._explaining(), self._open(size) as text:
            while block := text.read(size):
                yield _tidy(block + text.readline())

    def blocks_in(self, first_byte: int, last_byte: int) -> Iterator[str]:
        """The lines that start within a range of bytes."""
        with self._explaining(), self.file.open() as stream:
            # One byte earlier, to see whether a line starts exactly at `first_byte`.
            stream.seek(max(first_byte - 1, 0))
            content = stream.read(last_byte - stream.tell())
            if first_byte:
                content = content.partition(b"\n")[2]
            if content and not content.endswith(b"\n"):
                content += io.BufferedReader(pa.PythonFile(stream, "r"), HEAD_BYTES).readline()
            block = content.decode(self.encoding)
        if "\r" in block:
            block = block.replace("\r\n", "\n").replace("\r", "\n")
        if block:
            yield _tidy(block)

    def place_of(self, is_wanted: Callable[[str], object]) -> str:
        """Names the first line of some kind, for a message. It reads the file again, so that reading need not count."""
        with suppress(UnicodeError), self._open(BLOCK_BYTES, "surrogateescape") as text:
            for number, line in enumerate(text, 1):
                if is_wanted(_tidy(line)[:-1]):
                    return f"{self.name}, line {number}"
        return self.name

    @contextmanager
    def _open(self, read_bytes: int, errors: str = "strict") -> Iterator[IO[str]]:
        with self.file.open() as stream:
            # An empty file is no valid archive, but it plainly has no rows.
            compression = self.compression if self.file.size else None
            raw: Any = pa.input_stream(pa.PythonFile(stream, "r"), None, read_bytes)
            if compression:
                raw = _decompressing(raw, compression)
            try:
                with io.TextIOWrapper(raw, self.encoding, errors) as text:
                    yield text
            except _DAMAGE as error:
                if not compression:
                    raise
                raise InputError(
                    f"Cannot read {self.name} as a complete {compression} file: {error}. "
                    "Copy it again, or correct its extension."
                ) from None

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            place = self.place_of(re.compile("[\udc80-\udcff]").search)  # what stands for a byte that did not decode
            raise self._not_text(getattr(error, "reason", str(error)), place) from None

    def _not_text(self, reason: str, place: str | None = None) -> InputError:
        return InputError(
            f"{place or self.name} is not {self.encoding} text: {reason}. Set encoding to the file's own, such as "
            "cp1252 or utf-16. If it is compressed, end its name with .gz, .bz2, .xz, .zst or .lz4. "
            "Unpack an archive, and save a spreadsheet as CSV or another kind of table as Parquet."
        )


@contextmanager
def decompressed(location: Location) -> Iterator[IO[bytes]]:
    """A file that is read once, from the start. Unlike a corpus it may be a zip, as published vectors often are."""
    with explaining(InputError, f"read {location}"):
        location.fs.invalidate_cache()  # or the Hub would give the size that it had when it was last listed
        stored = location.fs.open(location.path, "rb")
        try:
            # An object store's file would copy a whole block for each line that it is asked for.
            with stored, io.BufferedReader(_unpacked(stored, location)) as file:
                yield file
        except (*_DAMAGE, zlib.error, zipfile.BadZipFile) as error:
            if _extension(location) not in (*COMPRESSIONS, ".zip"):
                raise
            raise InputError(f"{location} is cut off or damaged: {error}. Fetch it again.") from None


def _extension(location: Location) -> str:
    return posixpath.splitext(location.name.lower())[1]


def _unpacked(stored: IO[bytes], location: Location) -> Any:
    if (extension := _extension(location)) != ".zip":
        if extension in COMPRESSIONS:
            return _decompressing(stored, COMPRESSIONS[extension])
        return pa.PythonFile(stored, "r")  # on HDFS, the file of an older fsspec has no `readinto`
    archive = zipfile.ZipFile(stored)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise InputError(
            f"{location} is an archive of {len(names)} files ({', '.join(names[:10])}). Unpack it, and name one."
        )
    return archive.open(names[0])


def _decompressing(stream: IO[bytes], compression: str) -> Any:
    if compression == "zstd":  # Arrow refuses the window of `zstd --long=31`, in which large dumps are published
        return zstd.ZstdFile(stream, options={zstd.DecompressionParameter.window_log_max: 31})
    return lzma.LZMAFile(stream) if compression == "xz" else pa.CompressedInputStream(stream, compression)


def _tidy(block: str) -> str:
    """Files that were joined end to end have byte-order marks in the middle too."""
    block = block.removeprefix("\ufeff").replace("\n\ufeff", "\n")
    return block if block.endswith("\n") else block + "\n"
