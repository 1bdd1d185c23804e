"""A first training has no earlier rows to look for. So its files are read once, and workers hash them on the way."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from raysgns.arrays import Array, empty
from raysgns.data.subsets.fingerprints import Piece, Summary, blocks_of
from raysgns.files.file import File
from raysgns.storage.history.history import History
from raysgns.storage.history.records import InputFile, KnownFile


def to_hash_first(files: Sequence[File]) -> list[File]:
    """Those of which the run may have to leave rows out: files with the same ends, and logs with their rotations."""
    with ThreadPoolExecutor(16) as pool:  # an object store's latency would add up
        digests = Counter(pool.map(lambda file: file.digest, files))
    urls = sorted(str(file.location) for file in files)
    rotated = set()
    for url in urls:
        for mark in ".-":
            if later := urls[bisect_left(urls, url + mark) : bisect_left(urls, url + chr(ord(mark) + 1))]:
                rotated |= {url, *later}
    return [
        file for file in files if digests[file.digest] > 1 or file.deleted is not None or str(file.location) in rotated
    ]


class WorkersHashes:
    """Completes the records of a run's files with what the workers have found."""

    def __init__(self, history: History, files: dict[int, InputFile]) -> None:
        """`files` are those that were not hashed before the run, by their numbers as sources."""
        self._history = history
        self._files = {number: file for number, file in files.items() if self._has_no_gap(history.files[file.name])}
        self._pieces = defaultdict[int, list[Piece]](list)

    def __bool__(self) -> bool:
        return bool(self._files)

    def add(self, pieces: Sequence[Piece]) -> None:
        for piece in sorted(pieces, key=lambda piece: piece.span):
            if piece.span.source in self._files:
                self._pieces[piece.span.source].append(piece)

    def enter(self, finished: int) -> None:
        """Of a file that is only begun, the record describes the beginning. It has no stamp, and is read again."""
        lists = {}
        for number in [number for number in self._files if number < finished or number in self._pieces]:
            file = self._files.pop(number) if number < finished else self._files[number]
            record = self._history.files[file.name]
            hashes = None
            if number in self._pieces or not record.summary:
                record, hashes = self._extended(record, self._pieces.pop(number, []))
            self._history.files[file.name] = replace(record, stamp=file.stamp if number < finished else "")
            if hashes is not None and len(hashes):
                lists[record.hashes] = hashes
        self._history.lists.write(lists)

    def _has_no_gap(self, record: KnownFile) -> bool:
        """A run of an earlier format has counted rows that nobody hashed."""
        return bool(self._history.counted.count_within(record.first_id, record.stop_id) == record.rows)

    def _extended(self, record: KnownFile, pieces: list[Piece]) -> tuple[KnownFile, Array | None]:
        parts = [(piece.summary, piece.span.rows) for piece in pieces]
        hashes = [piece.hashes for piece in pieces]
        if record.rows:
            parts.insert(0, (Summary.from_text(record.summary), record.rows))
            hashes.insert(0, self._history.lists.read(record.hashes))
        rows = sum(count for _, count in parts)
        summary = Summary.joined(parts) if parts else Summary.of(empty(np.uint64))
        blocks = record.blocks + blocks_of((piece.span, piece.size) for piece in pieces)
        record = replace(record, rows=rows, stop_id=record.first_id + rows, summary=summary.text(), blocks=blocks)
        kept = [part for part in hashes if part is not None]
        return record, np.concatenate(kept) if 0 < len(kept) == len(hashes) else None
