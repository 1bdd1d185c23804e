"""Reading fastText's .bin, whose layout model/formats/fasttext.py writes. It is read once, from the start."""

import io
import re
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.data.text.subwords import bags_of
from raysgns.errors import InputError
from raysgns.model.formats.published import usable_keys
from raysgns.model.moving_in.source import Outline, Published, Source, runs_of
from raysgns.options.config import Config

_MAGIC = struct.pack("<i", 793_712_314)
# The first releases began with their options, of which the seventh is the loss and the eighth the kind of model.
_WITHOUT_MAGIC = re.compile(rb".{24}[\1-\3]\0\0\0[\1-\3]\0\0\0", re.DOTALL)

_VERSIONS = (11, 12)
_NEGATIVE_SAMPLING = 2
_OBJECTIVES = {1: "cbow", 2: "sgns"}  # a classifier is 3, and its output rows are those of its labels
_LARGEST_SIZE = 1 << 16
_LONGEST_NGRAM = 32
_END_OF_LINE = "</s>"


def is_fasttext(start: bytes) -> bool:
    return start.startswith(_MAGIC) or (start[2:4] == b"\0\0" and bool(_WITHOUT_MAGIC.match(start)))


def read_fasttext(
    file: io.BufferedReader, name: str, key_type: pa.DataType, warn: Callable[[str], None], limit: int | None
) -> Source:
    reader = _Reader(file, name)
    return Source(reader.outline, reader.parts(key_type, warn, limit))


class _Reader:
    def __init__(self, file: io.BufferedReader, name: str) -> None:
        self._file = file
        self._name = name
        magic, version = self._unpack("<4si")
        if magic != _MAGIC or version not in _VERSIONS:
            layout = f"version {version}" if magic == _MAGIC else "the first layout"
            raise InputError(f"{name} is a fastText file of {layout}, not of version 11 or 12. Give its .vec file.")
        size, _, _, _, negative, _, loss, kind, self._buckets, min_n, max_n, _, _ = self._unpack("<12id")
        self._entries, self._words, _, _, self._pruned = self._unpack("<3i2q")
        is_sound = 0 < size <= _LARGEST_SIZE and self._words <= self._entries and self._buckets >= 0
        if not is_sound or max_n > _LONGEST_NGRAM:
            raise self._damaged("its header is not one that fastText writes")
        if self._words <= 0:
            raise InputError(f"{name} holds no vectors.")
        min_n = max(min_n, 1)
        # fastText ignores the n-grams of a classifier of version 11.
        has_ngrams = self._buckets and min_n <= max_n and (kind in _OBJECTIVES or version > 11)
        ngrams = {"min_n": min_n, "max_n": max_n, "bucket": self._buckets} if has_ngrams else {}
        objective = _OBJECTIVES.get(kind) if loss == _NEGATIVE_SAMPLING and negative > 0 else None
        self.outline = Outline(size, ngrams, objective, negative)

    def parts(self, key_type: pa.DataType, warn: Callable[[str], None], limit: int | None) -> Iterator[Published]:
        entries = [(self._word(), self._unpack("<qx")[0]) for _ in range(self._entries)][: self._words][:limit]
        records = ((f"word {place + 1}", word, place) for place, (word, _) in enumerate(entries))
        usable = [(key, place) for _, key, place in usable_keys(records, key_type, self._name, warn)]
        keys = pa.array([key for key, _ in usable], key_type)
        places = np.array([place for _, place in usable], np.int64)
        counts = np.array([count for _, count in entries], np.int64)[places]
        if (counts < 0).any():
            raise self._damaged("a word's count is below zero")
        del entries, usable  # they would stay while the tables are read
        if self._pruned >= 0 or self._unpack("<?")[0]:
            raise InputError(
                f"{self._name} is quantised, as a .ftz file is, and has lost its vectors' digits. "
                "Give the .bin that it was made from, or its .vec file."
            )
        self._check_shape(self._words + self._buckets)
        yield from self._input_rows(keys, places, counts)
        if self.outline.objective:
            self._unpack("<?")
            self._check_shape(self._words)
            for some, rows in self._word_rows(places):
                yield Published("context", keys[some], rows)

    def _input_rows(self, keys: pa.Array, places: Array, counts: Array) -> Iterator[Published]:
        """fastText takes the mean of a word's row and its n-grams' rows, but gives `</s>` no n-grams."""
        if not self.outline.ngrams:
            for some, rows in self._word_rows(places):
                yield Published("keys", keys[some], rows, counts[some])
            for _ in self._rows(self._buckets):  # those of a classifier's runs of words
                pass
            return
        config = Config(**self.outline.ngrams)
        end_of_line = pa.array([_END_OF_LINE], keys.type)
        its_pieces = bags_of(end_of_line, config, None).ids
        its_row = None
        for some, rows in self._word_rows(places):
            if (place := keys[some].index(_END_OF_LINE).as_py()) >= 0:
                its_row = rows[place : place + 1].copy()
            members = bags_of(keys[some], config, None).lengths + 1
            yield Published("keys", keys[some], rows / members[:, None].astype(np.float32), counts[some])
        for run, rows in self._rows(self._buckets):
            if its_row is not None:
                here = its_pieces[(run.start <= its_pieces) & (its_pieces < run.stop)]
                its_row -= rows[here - run.start].sum(axis=0) / (len(its_pieces) + 1)
            yield Published("pieces", pa.array(np.arange(run.start, run.stop)), rows)
        if its_row is not None:
            yield Published("words", end_of_line, its_row)

    def _word_rows(self, places: Array) -> Iterator[tuple[slice, Array]]:
        """Reads a row for every word. Gives runs of `places`, with their rows."""
        for run, rows in self._rows(self._words):
            start, stop = places.searchsorted([run.start, run.stop])
            if start < stop:
                yield slice(start, stop), rows[places[start:stop] - run.start]

    def _rows(self, count: int) -> Iterator[tuple[slice, Array]]:
        size = self.outline.vector_size
        for run in runs_of(count, size):
            rows = np.frombuffer(self._read(4 * size * (run.stop - run.start)), "<f4").reshape(-1, size)
            if not np.isfinite(rows).all():
                raise InputError(f"{self._name} holds NaN or infinity. It is damaged, or its training diverged.")
            yield run, rows

    def _check_shape(self, rows: int) -> None:
        if self._unpack("<2q") != (rows, self.outline.vector_size):
            raise self._damaged("a table is not of the size that its header gives")

    def _word(self) -> bytes:
        word = bytearray()
        while (end := (ahead := self._file.peek()).find(0)) < 0:
            word += self._read(len(ahead) or 1)
        return bytes(word) + self._read(end + 1)[:-1]

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self._read(struct.calcsize(layout)))

    def _read(self, length: int) -> bytes:
        if len(content := self._file.read(length)) < length:
            raise InputError(f"{self._name} is cut off: it ends before fastText's tables do. Fetch it again.")
        return content

    def _damaged(self, sign: str) -> InputError:
        return InputError(f"{self._name} is damaged: {sign}. Fetch it again, as binary and not as text.")
