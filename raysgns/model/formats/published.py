"""Reading vectors that other programs wrote: word2vec text and binary, fastText's .vec, and GloVe."""

import codecs
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, TypeVar

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.errors import InputError

_FLOATS_A_PIECE = 1 << 20
# More than any first record, so that it tells text from binary.
_SAMPLE_BYTES = 1 << 18
_HEADER = re.compile(rb"\s*(\d{1,18})[ \t]+(\d{1,18})\s*")
_NUMBER = re.compile(rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_FLOAT = re.compile(_NUMBER.pattern + rb"|[-+]?(nan|inf)", re.IGNORECASE)
_INTEGER = re.compile(rb"[-+]?\d{1,30}")
_WORD = re.compile(rb"[^\x00-\x20]{0,200} ")
_LOOKAHEAD_BYTES = 4_096
_NOT_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1f\x7f-\xff]")

# Where it is in the file, such as "line 3"; its key; its numbers.
Record = tuple[str, bytes, Array]
Value = TypeVar("Value")


def read_word2vec(
    file: IO[bytes],
    name: str,
    key_type: pa.DataType,
    vector_size: int | None,
    warn: Callable[[str], None],
    binary: bool | None,
    no_header: bool,
    limit: int | None,
) -> tuple[int, Iterator[tuple[pa.Array, Array]]]:
    """The vector size, and the keys and float32 vectors in pieces. Only the first record is read at once."""
    records = _Reader(file, name, vector_size, warn).records(binary, no_header)
    first = next(records)
    limited = itertools.islice(itertools.chain([first], records), limit)
    return len(first[2]), _pieces(usable_keys(limited, key_type, name, warn), key_type, name)


def _pieces(
    records: Iterator[tuple[str, str | int, Array]], key_type: pa.DataType, name: str
) -> Iterator[tuple[pa.Array, Array]]:
    for first in records:
        others = itertools.islice(records, max(1, _FLOATS_A_PIECE // len(first[2])) - 1)
        places, keys, numbers = zip(first, *others, strict=True)
        with np.errstate(over="ignore"):
            vectors = np.array(numbers, np.float32)
        if len(bad := np.flatnonzero(~np.isfinite(vectors).all(axis=1))):
            raise InputError(f"{name}, {places[bad[0]]}: the vector holds NaN or infinity. Take it out of the file.")
        yield pa.array(keys, key_type), vectors


def usable_keys(
    records: Iterable[tuple[str, bytes, Value]], key_type: pa.DataType, name: str, warn: Callable[[str], None]
) -> Iterator[tuple[str, str | int, Value]]:
    """Published files have the odd key that no input could hold, such as `</s>` among ids."""
    are_integers = pa.types.is_integer(key_type)
    total = skipped = 0
    first = ""
    for where, spelling, value in records:
        total += 1
        if (key := _key(spelling, are_integers)) is None:
            skipped += 1
            first = first or f"{_shown(spelling)}, {where}"
        else:
            yield where, key, value
    fault = "not 64-bit integers, as the input's keys are" if are_integers else "blank or not UTF-8"
    finding = f"In {name}, {skipped:,} of {total:,} keys are {fault}. The first is {first}."
    if 2 * skipped > total:
        remedy = "Give vectors of the same items." if are_integers else "Save the file as UTF-8."
        raise InputError(f"{finding} {remedy}")
    if skipped:
        warn(f"{finding} They are skipped.")


def _key(spelling: bytes, is_integer: bool) -> str | int | None:
    if is_integer:
        return int(spelling) if _INTEGER.fullmatch(spelling) and -(2**63) <= int(spelling) < 2**63 else None
    try:
        return spelling.decode() if spelling.strip() else None
    except UnicodeError:
        return None


def _shown(field: bytes) -> str:
    return repr(field[:40].decode(errors="replace"))


class _Reader:
    def __init__(self, file: IO[bytes], name: str, vector_size: int | None, warn: Callable[[str], None]) -> None:
        self._file = file
        self._name = name
        self._size = vector_size or 0
        self._warn = warn
        self._is_size_given = vector_size is not None

    def records(self, binary: bool | None, no_header: bool) -> Iterator[Record]:
        lines = enumerate(self._file, 1)
        filled = ((number, line.removeprefix(codecs.BOM_UTF8)) for number, line in lines)
        number, first = next(((number, line) for number, line in filled if line.strip()), (0, b""))
        header = None if no_header else _HEADER.fullmatch(first)
        promised = int(header[1]) if header else None
        is_binary = False
        if first and not self._is_size_given:
            numbers = itertools.takewhile(_FLOAT.fullmatch, first.split()[:0:-1])
            self._size = int(header[2]) if header else len(list(numbers))
            if not self._size:
                raise self._error(f"line {number}", "this is neither word2vec's header nor a key and its numbers.")
        if header is None:
            records = self._text(itertools.chain([(number, first)], lines))
        elif int(header[2]) != self._size:
            raise self._other_size(f"line {number}", int(header[2]))
        else:
            sample = self._file.read(_SAMPLE_BYTES)
            if is_binary := self._is_binary(sample):
                records = self._binary(sample)
            else:
                rest = itertools.chain(io.BytesIO(sample + self._file.readline()), self._file)
                records = self._text(enumerate(rest, number + 1))
        if first and binary not in (None, is_binary):
            raise InputError(f"{self._name} is {'binary' if is_binary else 'text'}. Leave binary={binary} out.")
        count = 0
        where = f"line {number}"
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
        if len(fields) >= self._size and all(map(_NUMBER.fullmatch, fields[-self._size :])):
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
        if line[:1].isspace() and len(numbers) == self._size - 1 and _NUMBER.fullmatch(key):
            numbers = [key, *numbers]
            key = b""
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
            spaced = f" If the key is {_shown(key)}, write underscores for its spaces." if 0 < surplus < 4 else ""
            raise self._other_size(where, len(numbers) + surplus, spaced)
        return key, vector

    def _binary(self, content: bytes) -> Iterator[Record]:
        start = 0
        more = content
        for number in itertools.count(1):
            where = f"vector {number}"
            while (space := content.find(b" ", start)) < 0 or len(content) <= space + 4 * self._size + _LOOKAHEAD_BYTES:
                if not (more := more and self._file.read(_SAMPLE_BYTES)):
                    break
                content = content[start:] + more
                start = 0
            if space < 0 or len(content) <= space + 4 * self._size:
                if content[start:].strip():
                    raise self._error(where, "the file is cut off inside this vector. Fetch it again.")
                return
            first = self._start_of_vector(content, space + 1)
            # The original program ends each record with a line break, and gensim does not.
            yield where, content[start : first - 1].lstrip(b"\n"), np.frombuffer(content, "<f4", self._size, first)
            start = first + 4 * self._size

    def _start_of_vector(self, content: bytes, first: int) -> int:
        """The format does not say which space ends a key such as "vitamin c", and floats can look like words."""
        starts = [first]
        while (word := _WORD.match(content, starts[-1])) and word.end() + 4 * self._size <= len(content):
            starts.append(word.end())
        return first if len(starts) == 1 else min(starts, key=lambda start: self._oddness(content, start))

    def _oddness(self, content: bytes, start: int) -> tuple[int, bool]:
        """Read from the wrong byte, floats have wild exponents, and the next key begins with a piece of one."""
        with np.errstate(invalid="ignore"):
            sizes = np.abs(np.frombuffer(content, "<f4", self._size, start))
            wild = np.count_nonzero((sizes != 0) & ~((sizes > 1e-12) & (sizes < 1e6)))
        end = start + 4 * self._size
        after = content[end : end + _LOOKAHEAD_BYTES].lstrip(b"\n")
        word = _WORD.match(after)
        return int(wild), bool(after) and not (word and _key(word[0], is_integer=False))

    def _other_size(self, where: str, size: int, hint: str = "") -> InputError:
        if not self._is_size_given:
            return self._error(where, f"the vector size is {size}, but the first line's is {self._size}.{hint}")
        return self._error(
            where,
            f"the vector size is {size}, but vector_size is {self._size}. "
            f"If the file is whole and all its vectors are like this, leave vector_size out or set it to {size}.{hint}",
        )

    def _error(self, where: str, problem: str) -> InputError:
        return InputError(f"{self._name}, {where}: {problem}")
