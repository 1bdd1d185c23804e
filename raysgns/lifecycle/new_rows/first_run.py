"""A first training has no earlier rows to look for. So its files are read once, and workers hash them on the way."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from raysgns.arrays import Array, empty
from raysgns.data.source import Source
from raysgns.data.subsets.fingerprints import Piece, Summary, blocks_of
from raysgns.files.file import File
from raysgns.files.listing import Listing
from raysgns.lifecycle.new_rows.matching import Matching
from raysgns.lifecycle.new_rows.pool import NewFile
from raysgns.storage.history.history import History
from raysgns.storage.history.records import InputFile, KnownFile


class SharedRowsError(Exception):
    """Some files have rows of others. Nothing has been counted yet, and the run has to leave those out."""

    def __init__(self, urls: set[str]) -> None:
        self.urls = urls


def to_hash_first(files: Sequence[File], listing: Listing) -> list[File]:
    """Files with deleted rows, and with them those that are in no Delta table, since those are compared at once."""
    if all(file.deleted is None for file in files):
        return []
    return [file for file in files if file.deleted is not None or not listing.table_of(str(file.location))]


def check_distinct(files: Sequence[InputFile], sources: Sequence[Source], pieces: Sequence[Piece]) -> None:
    """Files whose hashes have not all been kept are left out."""
    by_number = defaultdict(list)
    for piece in sorted(pieces, key=lambda piece: piece.span):
        by_number[piece.span.source].append(piece)
    compared = [
        _as_new(files[number], sources[number], own)
        for number, own in by_number.items()
        if not files[number].table and all(piece.hashes is not None for piece in own)
    ]
    Matching(compared, [], [], lambda *_: False).run()
    if urls := {file.url for file in compared if file.accounted or file.carried}:
        raise SharedRowsError(urls)


def _as_new(file: InputFile, source: Source, pieces: Sequence[Piece]) -> NewFile:
    rows = sum(piece.span.rows for piece in pieces)
    first_id = file.taken[0][0]
    return NewFile(
        url=file.url,
        rows=rows,
        summary_text=Summary.joined([(piece.summary, piece.span.rows) for piece in pieces]).text(),
        digest=file.digest,
        table="",
        load_hashes=partial(np.concatenate, [piece.hashes for piece in pieces]),
        load_ids=partial(np.arange, first_id, first_id + rows),
        is_text=not source.row_count,
    )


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
