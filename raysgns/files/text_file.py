"""Turning the bytes of a file, compressed or not, into blocks of whole lines."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import IO

import pyarrow as pa

from raysgns.errors import InputError
from raysgns.files.compression import codec_of, decompressed, decompressing
from raysgns.files.file import File
from raysgns.files.location import Location

# Enough to check a file by, and little enough to fetch from each of thousands of files.
HEAD_BYTES = 1 << 16
# A block is about this large: small enough for flat memory, large enough to hide Python's overhead.
BLOCK_BYTES = 1 << 20
# A row is held whole, and several times over while it is tokenised. The corpus text8 is one line of 95 MiB.
MOST_ROW_BYTES = 1 << 28
_TYPICAL_COMPRESSION = 3
# In these, what a byte means depends on the bytes before it.
_STATEFUL_ENCODINGS = ("utf-16", "utf-32", "utf-7", "iso2022", "hz")


class TextStream:
    """Text that is read from its start. In a block, each line ends with a line feed, and has no byte-order mark."""

    def __init__(self, location: Location, encoding: str) -> None:
        self.location = location
        self.encoding = encoding

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[str]:
        """The whole file. Its blocks are the same on every reading, so that workers can share them out."""
        with self._explaining(), self._decoded(size) as text:
            block = text.read(size)
            self._check_is_text(block[:1024])
            while block:
                rest = text.readline(MOST_ROW_BYTES + 1)
                if len(block) - block.rfind("\n") - 1 + len(rest.removesuffix("\n")) > MOST_ROW_BYTES:
                    del rest
                    raise self._too_long()
                yield _tidy(block + rest)
                block = text.read(size)

    def place_of(self, is_wanted: Callable[[str], object]) -> str:
        """Names the first line of some kind, for a message. It reads the file again, so that reading need not count."""
        with suppress(UnicodeError), self._decoded(BLOCK_BYTES, "surrogateescape") as text:
            for number, line in enumerate(iter(partial(text.readline, MOST_ROW_BYTES + 1), ""), 1):
                if is_wanted(_tidy(line)[:-1]):
                    return f"{self.location}, line {number}"
        return str(self.location)

    def _bytes(self, read_bytes: int) -> AbstractContextManager[IO[bytes]]:
        return decompressed(self.location)

    @contextmanager
    def _decoded(self, read_bytes: int, errors: str = "strict") -> Iterator[IO[str]]:
        with self._bytes(read_bytes) as content, io.TextIOWrapper(content, self.encoding, errors) as text:
            yield text

    def _check_is_text(self, head: str) -> None:
        """UTF-16 may decode as UTF-8 without an error."""
        if head.count("\0") > max(1, len(head) // 100):  # scraped text has a stray one here and there
            raise self._not_text(str(self.location), "it holds zero bytes")

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError as error:
            place = self.place_of(re.compile("[\udc80-\udcff]").search)  # what stands for a byte that did not decode
            raise self._not_text(place, getattr(error, "reason", str(error))) from None

    def _too_long(self) -> InputError:
        return row_too_long(self.place_of(lambda line: len(line) > MOST_ROW_BYTES))

    def _not_text(self, place: str, reason: str) -> InputError:
        return InputError(
            f"{place}: this is not {self.encoding} text: {reason}. Set encoding to the file's own, such as "
            "cp1252 or utf-16. If it is compressed, end its name with .gz, .bz2, .xz, .zst or .lz4. "
            "Unpack an archive, and save a spreadsheet as CSV or another kind of table as Parquet."
        )


class TextFile(TextStream):
    """The text of a listed file, which must not change between readings, and which may be read from the middle."""

    def __init__(self, file: File, encoding: str) -> None:
        super().__init__(file.location, encoding)
        self.file = file
        self._is_packed = file.is_encoded or codec_of(file.location) is not None

    @property
    def weight(self) -> int:
        return self.file.size * (_TYPICAL_COMPRESSION if self._is_packed else 1)

    @property
    def is_seekable(self) -> bool:
        """Whether the start of a line can be found from any byte."""
        is_stateful = self.encoding.startswith(_STATEFUL_ENCODINGS)
        return not self._is_packed and not is_stateful and "\n".encode(self.encoding).endswith(b"\n")

    def blocks_in(self, first_byte: int, last_byte: int) -> Iterator[str]:
        """The lines that start within a range of bytes."""
        with self._explaining(), self.file.open(finishes_line=True) as stream:
            # One byte earlier, to see whether a line starts exactly at `first_byte`.
            stream.seek(max(first_byte - 1, 0))
            content = stream.read(last_byte - stream.tell())
            if first_byte:
                content = content.partition(b"\n")[2]
            if content and not content.endswith(b"\n"):
                lines = io.BufferedReader(pa.PythonFile(stream, "r"), HEAD_BYTES)
                begun = len(content) - content.rfind(b"\n") - 1
                rest = lines.readline(max(MOST_ROW_BYTES + 1 - begun, 1))
                if begun + len(rest) > MOST_ROW_BYTES and not rest.endswith(b"\n"):
                    if b"\r" not in rest:
                        del rest
                        raise self._too_long()
                    rest += lines.readline()  # of many lines, which end in a carriage return alone
                content += rest
            block = content.decode(self.encoding)
        if "\r" in block:
            block = block.replace("\r\n", "\n").replace("\r", "\n")
        if block:
            yield _tidy(block)

    @contextmanager
    def _bytes(self, read_bytes: int) -> Iterator[IO[bytes]]:
        with self.file.open(finishes_line=self.is_seekable) as stream:
            stored = pa.input_stream(pa.PythonFile(stream, "r"), None, read_bytes)
            if not self.file.size:  # an empty file is no valid archive, but it plainly has no rows
                yield stored
                return
            with decompressing(stored, self.location, self.file.is_encoded) as content:
                yield content


def row_too_long(place: str) -> InputError:
    return InputError(
        f"{place} has a row that is longer than the limit of {MOST_ROW_BYTES >> 20} MiB. Cut it into shorter rows, "
        "as `fold -s -w 100000` does with plain text."
    )


def _tidy(block: str) -> str:
    """Files that were joined end to end have byte-order marks in the middle too."""
    block = block.removeprefix("\ufeff").replace("\n\ufeff", "\n")
    return block if block.endswith("\n") else block + "\n"
