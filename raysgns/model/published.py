"""Reading vectors that other programs wrote: word2vec text and binary, fastText's .vec, and GloVe."""

import codecs
import io
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.corpus.decoding import decompressed
from raysgns.errors import InputError
from raysgns.locations import Location

_FLOATS_A_PIECE = 1 << 20
# More than any first record, so that it tells text from binary.
_SAMPLE_BYTES = 1 << 18
_HEADER = re.compile(rb"\s*(\d{1,18})[ \t]+(\d{1,18})\s*")
_NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_NOT_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1f\x7f-\xff]")

# Where it is in the file, such as "line 3"; its key; its numbers.
Record = tuple[str, bytes, Array]

log = logging.getLogger("raysgns")


def read_published(
    location: Location, key_type: pa.DataType, vector_size: int, warn: Callable[[str], None] = log.warning
) -> Iterator[tuple[pa.Array, Array]]:
    """Keys and float32 vectors, in pieces. The content tells the format, and the name the compression."""
    with decompressed(location) as file:
        records = _Reader(file, str(location), vector_size, warn).records()
        while piece := list(itertools.islice(records, max(1, _FLOATS_A_PIECE // vector_size))):
            yield _checked(piece, key_type, str(location))


def _checked(piece: list[Record], key_type: pa.DataType, name: str) -> tuple[pa.Array, Array]:
    with np.errstate(over="ignore"):
        vectors = np.array([numbers for _, _, numbers in piece], np.float32)
    if len(bad := np.flatnonzero(~np.isfinite(vectors).all(axis=1))):
        raise InputError(f"{name}, {piece[bad[0]][0]}: the vector holds NaN or infinity. Take it out of the file.")
    keys: list[str | np.int64] = []
    are_integers = pa.types.is_integer(key_type)
    for where, key, _ in piece:
        try:
            keys.append(np.int64(int(key)) if are_integers else key.decode())
        except (ValueError, OverflowError):
            wanted = "a 64-bit integer, as the input's keys are" if are_integers else "UTF-8. Save the file as UTF-8"
            raise InputError(f"{name}, {where}: the key {_shown(key)} is not {wanted}.") from None
    return pa.array(keys, key_type), vectors


def _shown(field: bytes) -> str:
    return repr(field[:40].decode(errors="replace"))


class _Reader:
    def __init__(self, file: IO[bytes], name: str, vector_size: int, warn: Callable[[str], None]) -> None:
        self._file, self._name, self._size, self._warn = file, name, vector_size, warn

    def records(self) -> Iterator[Record]:
        lines = enumerate(self._file, 1)
        filled = ((number, line.removeprefix(codecs.BOM_UTF8)) for number, line in lines)
        number, first = next(((number, line) for number, line in filled if line.strip()), (0, b""))
        header = _HEADER.fullmatch(first)
        promised = int(header[1]) if header else None
        if header is None:
            records = self._text(itertools.chain([(number, first)], lines))
        elif int(header[2]) != self._size:
            raise self._other_size(f"line {number}", int(header[2]))
        else:
            sample = self._file.read(_SAMPLE_BYTES)
            if self._is_binary(sample):
                records = self._binary(sample)
            else:
                rest = itertools.chain(io.BytesIO(sample + self._file.readline()), self._file)
                records = self._text(enumerate(rest, number + 1))
        count, where = 0, f"line {number}"
        for count, record in enumerate(records, 1):
            where = record[0]
            if promised is not None and count > promised:
                raise self._error(where, f"the header promises only {promised:,} vectors. Correct the header.")
            yield record
        if promised is not None and count < promised:
            raise self._error(where, f"the file is cut off after {count:,} of {promised:,} vectors. Fetch it again.")
        if not count:
            raise InputError(f"{self._name} holds no vectors.")

    def _is_binary(self, sample: bytes) -> bool:
        """Whether the first key is followed by raw floats. Those can hold a line break, and look like anything."""
        fields = sample.lstrip().partition(b"\n")[0].split()
        if len(fields) > self._size and all(map(_NUMBER.fullmatch, fields[-self._size :])):
            return False
        return bool(_NOT_TEXT.search(sample.lstrip().partition(b" ")[2][: 4 * self._size]))

    def _text(self, lines: Iterable[tuple[int, bytes]]) -> Iterator[Record]:
        for number, line in lines:
            if not line.strip():
                continue
            where = f"line {number}"
            yield where, *self._parse(line, where)
            if not line[-1:].isspace():
                self._warn(f"{self._name} ends with no line break. If it is cut off, its last number is wrong.")

    def _parse(self, line: bytes, where: str) -> tuple[bytes, Array]:
        if b"\0" in line:
            raise self._error(where, "this is neither UTF-8 text nor word2vec's binary format.")
        if b"\r" in line.strip():
            raise self._error(where, "lines end with a carriage return alone. Save the file with LF or CRLF.")
        key, *numbers = line.strip().rsplit(None, self._size)
        # Some of GloVe's keys hold spaces. A number among their words means that the vector is longer.
        surplus = sum(1 for field in key.split()[1:] if _NUMBER.fullmatch(field))
        try:
            vector = np.array(list(map(float, numbers)))
        except ValueError:
            wrong = next(field for field in numbers if not _NUMBER.fullmatch(field))
            raise self._error(
                where, f"{_shown(wrong)} is not a number. A line must be a key and {self._size} numbers."
            ) from None
        if not numbers:
            raise self._error(where, f"a line must be a key and {self._size} numbers, with spaces between them.")
        if surplus or len(numbers) != self._size:
            raise self._other_size(where, len(numbers) + surplus)
        return key, vector

    def _binary(self, content: bytes) -> Iterator[Record]:
        start = 0
        for number in itertools.count(1):
            where = f"vector {number}"
            while (space := content.find(b" ", start)) < 0 or len(content) <= space + 4 * self._size:
                if not (more := self._file.read(_SAMPLE_BYTES)):
                    if content[start:].strip():
                        raise self._error(where, "the file is cut off inside this vector. Fetch it again.")
                    return
                content, start = content[start:] + more, 0
            # The original program ends each record with a line break, and gensim does not.
            yield where, content[start:space].lstrip(b"\n"), np.frombuffer(content, "<f4", self._size, space + 1)
            start = space + 1 + 4 * self._size

    def _other_size(self, where: str, size: int) -> InputError:
        return self._error(
            where,
            f"the vector size is {size}, but vector_size is {self._size}. "
            f"If the file is whole and all its vectors are like this, set vector_size to {size}.",
        )

    def _error(self, where: str, problem: str) -> InputError:
        return InputError(f"{self._name}, {where}: {problem}")
