"""Bringing a history up to date with a listing, so that every listed file has a record."""

import itertools
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from raysgns.arrays import Array
from raysgns.data.fields.paths import partition_of
from raysgns.data.opening import as_it_was_read
from raysgns.data.source import Source
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.listing import Listing
from raysgns.files.text_file import TextFile
from raysgns.lifecycle.new_rows import by_bytes
from raysgns.lifecycle.new_rows.hashing import Hashed, Hasher, deletions_of
from raysgns.lifecycle.new_rows.matching import Doubt, Matching
from raysgns.lifecycle.new_rows.numbering import give_ids, stand_in_starts, with_ids
from raysgns.lifecycle.new_rows.pool import FileRows, NewFile
from raysgns.storage.history import finding
from raysgns.storage.history.history import History
from raysgns.storage.history.records import DELETED, Changes, KnownFile

_NAMED_FILES = 5


class Recognition:
    """It changes `history` as it goes, and keeps those `changes` and the new `lists` for the caller to store."""

    def __init__(self, listing: Listing, history: History, hasher: Hasher) -> None:
        self._listing = listing
        self._history = history
        self._hasher = hasher
        self._config = hasher.config
        self._options = finding.reading_options(hasher.config)
        self._tables = {table.id for table in listing.tables.values()}
        self._files: dict[str, File] = {}
        self._earlier: dict[FileRows, KnownFile] = {}
        self._half_lines: dict[NewFile, int] = {}
        self.records: dict[str, KnownFile] = {}  # of the listed files, by URL
        self.sources: dict[str, Source] = {}  # of those that had to be read
        self.edited: list[str] = []  # URLs at which rows that were counted have given way to others
        self.read_letters: dict[int, int] = {}  # by the id of a row whose beginning was trained as a row
        self.changes = Changes()
        self.lists: dict[str, Array] = {}

    def run(self, files: Sequence[File]) -> None:
        self._files = {str(file.location): file for file in files}
        self._find_untouched()
        self._forget_misread()
        if old := [record for record in self._history.files.values() if not record.summary]:
            others = [
                file for url, file in self._files.items() if not (url in self.records and self.records[url].summary)
            ]
            for record, hashes in by_bytes.with_hashes(old, self._listing, others, self._hasher):
                self._enter(record)
                self.lists[record.hashes] = hashes
            self._find_untouched()
        with ThreadPoolExecutor(16) as pool:  # an object store's latency would add up
            list(pool.map(lambda file: file.digest, self._touched()))
        if self._touched():
            self._find_renamed()
            self._forget_misread()
        if touched := self._touched():
            self._match(touched)

    def _touched(self) -> list[File]:
        return [file for url, file in self._files.items() if url not in self.records]

    def _enter(self, record: KnownFile) -> KnownFile:
        self._history.files[record.name] = self.changes.files[record.name] = record
        return record

    def _forget(self, record: KnownFile) -> None:
        del self._history.files[record.name]
        self.changes.files[record.name] = None

    def _find_untouched(self) -> None:
        for record in list(self._history.files.values()):
            file = self._files.get(record.url)
            is_same = file and finding.is_untouched(file, record) and record.deletions == deletions_of(file)
            if is_same and not record.is_replaced:
                self.records[record.url] = self._enter(replace(record, has_left=False)) if record.has_left else record

    def _find_renamed(self) -> None:
        """Renaming keeps a file's time, so a folder of rotated logs need not be read again every night."""
        elsewhere = {
            (record.size, record.stamp, record.digest): record
            for record in self._history.files.values()
            if record.stamp and not (record.table or record.is_replaced or self._is_at_home(record))
        }
        for file in self._touched():
            url = str(file.location)
            record = elsewhere.get(key := (file.size, file.stamp, file.digest))
            if record and partition_of(url) == partition_of(record.url) and not self._listing.table_of(url):
                options = finding.options_after_move(elsewhere.pop(key), url)
                moved = replace(record, url=url, options=options, has_left=False, is_missing=False)
                self.records[url] = self._enter(moved)

    def _forget_misread(self) -> None:
        """A file may have been rejected because of the options that it was read with, and is then read afresh."""
        rejected = self._history.rejected()
        records = [record for record in self.records.values() if record.options != self._options]
        bounds = self._history.bounds_of(records)
        is_due = self._config.retry_rejected | (rejected.count_within(*bounds) == 0)
        for place in np.flatnonzero(is_due & (self._history.counted.count_within(*bounds) == 0)):
            if not records[place].ids:
                self._forget(self.records.pop(records[place].url))

    def _is_at_home(self, record: KnownFile) -> bool:
        return self.records.get(record.url) is record

    def _has_just_left(self, record: KnownFile) -> bool:
        if record.has_left or self._is_at_home(record):
            return False
        listing = self._listing
        has_moved_table = record.table in self._tables and listing.table_of(record.url) != record.table
        return has_moved_table or listing.covers(record.url)

    def _match(self, touched: Sequence[File]) -> None:
        options = self._options_for(touched)
        groups = [self._listing.group_of[str(file.location)] for file in touched]
        sources = finding.open_with_options(touched, options, groups, self._config)
        hashed = self._hasher.read(sources, [file.deleted for file in touched])
        starts = stand_in_starts([len(each.hashes) for each in hashed])
        new = list(map(self._as_new, sources, hashed, starts))
        records = self._history.files.values()
        self._earlier = {self._as_earlier(record): record for record in records if record.summary}
        kept = [each for each, record in self._earlier.items() if not record.is_replaced]
        replaced = [each for each, record in self._earlier.items() if record.is_replaced]
        self._settle(Matching(new, kept, replaced, self._continues_line).run() + self._doubts_by_bytes(new))

        first_ids = give_ids(new, self._history.next_id())
        self._note_departures(new)
        log = ""
        for file, source, each, rows, first_id, reading in zip(
            touched, sources, hashed, new, first_ids, options, strict=True
        ):
            record, ids = with_ids(self._described(file, each, reading), rows, first_id, file.deleted)
            if source.has_events:
                log = log or record.name
                original = self._earlier.get(rows.begins_as) if rows.begins_as else None
                record = replace(record, log=original.log if original and original.rows == record.rows else log)
            self.records[record.url] = self._enter(record)
            self.sources[record.url] = source
            self.lists[record.hashes] = each.hashes
            if ids is not None:
                self.lists[record.ids] = ids
        for rows, letters in self._half_lines.items():
            assert rows.begins_as
            self.read_letters[int(rows.ids[rows.begins_as.rows - 1])] = letters

    def _options_for(self, touched: Sequence[File]) -> list[str]:
        """A file that was read before is read in the same way, or its rows would not be known again."""
        others = [record for record in self._history.files.values() if record.options not in ("", self._options)]
        bounds = self._history.bounds_of(others)
        others = list(itertools.compress(others, self._history.counted.count_within(*bounds)))
        by_digest = {record.digest: record for record in others}
        by_url = {record.url: record for record in others}
        options = []
        for file in touched:
            url = str(file.location)
            record = by_digest.get(file.digest) or by_url.get(url)
            is_same = record and finding.as_it_was(file, record)
            options.append(finding.options_after_move(record, url) if record and is_same else self._options)
        return options

    def _described(self, file: File, hashed: Hashed, options: str) -> KnownFile:
        return KnownFile(
            url=str(file.location),
            size=file.size,
            stamp=file.stamp,
            digest=file.digest,
            options=options,
            first_id=0,
            stop_id=0,
            rows=len(hashed.hashes),
            summary=hashed.summary,
            blocks=hashed.blocks,
            deletions=deletions_of(file),
            table=self._listing.table_of(str(file.location)),
        )

    def _as_new(self, source: Source, hashed: Hashed, first_stand_in: int) -> NewFile:
        assert source.file
        url = str(source.file.location)
        return NewFile(
            url=url,
            rows=len(hashed.hashes),
            summary_text=hashed.summary,
            digest=source.file.digest,
            table=self._listing.table_of(url),
            load_hashes=lambda: hashed.hashes,
            load_ids=partial(np.arange, first_stand_in, first_stand_in + len(hashed.hashes)),
            origin=self._listing.how_added(url),
            is_text=not source.row_count,
            is_labelled=bool(self._config.order_by if source.has_events else self._config.id_column),
        )

    def _as_earlier(self, record: KnownFile) -> FileRows:
        has_just_left = self._has_just_left(record)
        return FileRows(
            url=record.url,
            rows=record.rows,
            summary_text=record.summary,
            digest=record.digest,
            table=record.table,
            load_hashes=partial(self._hashes_of, record),
            load_ids=partial(self._live_ids_of, record),
            has_just_left=has_just_left,
            origin=self._listing.how_removed(record.url) if has_just_left and record.table else None,
        )

    def _live_ids_of(self, record: KnownFile) -> Array:
        ids = self._history.ids_of(record)
        return np.asarray(ids[ids != DELETED][: record.rows])

    def _hashes_of(self, record: KnownFile) -> Array | None:
        """Those that the model no longer keeps are made again, if the file is still there."""
        if record.hashes in self.lists:
            return self.lists[record.hashes]
        if (stored := self._history.lists.read(record.hashes)) is not None or record.deletions:
            return stored
        file = finding.Finder(self._config.storage_options).at_its_place(record)
        if not (file and finding.holds(file, record)):
            return None
        (hashed,) = self._hasher.read([finding.open_as_before(file, record, self._config)])
        return hashed.hashes if hashed.summary == record.summary else None

    def _continues_line(self, file: NewFile, earlier: FileRows) -> bool:
        record = self._earlier[earlier]
        with finding.unpacked(self._files[file.url]) as content:
            if (beginning := finding.as_it_was(content, record)) is None:
                return False
            is_plain = finding.open_as_before(beginning, record, self._config).column is None
            if is_plain and self._history.counted.holds(earlier.ids[-1:]).all():
                (block,) = deque(TextFile(beginning, as_it_was_read(self._config, record.options).encoding).blocks(), 1)
                self._half_lines[file] = len(block[:-1].rpartition("\n")[2])
        return True

    def _doubts_by_bytes(self, new: Sequence[NewFile]) -> list[Doubt]:
        old = [record for record in self._history.files.values() if not record.summary and self._has_just_left(record)]
        vanished = self._history.holding(self._history.counted, old)
        doubts = [
            Doubt([file], [replace(self._as_earlier(record), load_hashes=lambda: None) for record in records])
            for file in new
            if vanished and (records := by_bytes.possible_sources(file, vanished, self._listing))
        ]
        return [doubt for doubt in doubts if doubt.stands()]

    def _settle(self, doubts: Sequence[Doubt]) -> None:
        if doubts and not self._config.if_unsure:
            files = _named([file for doubt in doubts for file in doubt.files])
            earlier = _named([each for doubt in doubts for each in doubt.earlier])
            raise InputError(
                f"Cannot tell whether {files} holds rows of {earlier}, which the model has seen, or new rows that are "
                "like them. Nothing was trained. If they are new, run this again with if_unsure set to new. If the "
                "rows were copied or edited, set it to old."
            )
        for doubt in doubts if self._config.if_unsure == "old" else ():
            doubt.settle_as_old()

    def _note_departures(self, new: Sequence[NewFile]) -> None:
        summaries = {file.summary_text for file in new}
        carried = {record.name for each, record in self._earlier.items() if each.carried == each.rows > 0}
        for record in [record for record in self._history.files.values() if not self._is_at_home(record)]:
            if record.name in carried and not (record.ids or record.summary in summaries):
                self._enter(replace(record, has_left=True, is_replaced=True, blocks=[], options=""))
            elif record.name in carried or (record.summary and not record.rows and self._has_just_left(record)):
                self._forget(record)
            elif self._has_just_left(record):
                self._enter(replace(record, has_left=True))
                is_edited = record.url in self._files and not record.table
                if is_edited and self._history.holding(self._history.counted, [record]):
                    self.edited.append(record.url)


def _named(files: Sequence[FileRows]) -> str:
    urls = list(dict.fromkeys(file.url for file in files))
    others = f" or {len(urls) - _NAMED_FILES:,} more" if len(urls) > _NAMED_FILES else ""
    return " or ".join(urls[:_NAMED_FILES]) + others
