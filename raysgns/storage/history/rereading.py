"""Reading again the rows that a model has counted, from whichever files hold them now."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from raysgns.arrays import Array
from raysgns.data.source import Source, Span
from raysgns.data.subsets.selection import Selection, picks_of
from raysgns.errors import InputError, RaysgnsError
from raysgns.files.file import File
from raysgns.files.location import Location, explaining, why_unreadable
from raysgns.options.config import Config
from raysgns.storage.history.finding import as_it_was, open_as_before
from raysgns.storage.history.history import History
from raysgns.storage.history.ids import Claims, IdSet
from raysgns.storage.history.records import OLD, KnownFile

# A run looks in vain for this many of the files that were missing before. Old logs are deleted by the thousand.
_SECOND_LOOKS = 32
HAS_CHANGED = "has changed"


class Missing(NamedTuple):
    url: str
    reason: str  # such as "is gone"
    is_expected: bool  # an earlier run has seen it leave


class CountedRows(NamedTuple):
    source: Source
    rows: int  # or the tokens, of a log that is known only by its bytes


class Rereader:
    """It notes in the history which files are missing."""

    def __init__(
        self, history: History, config: Config, counted: IdSet | None = None, is_optional: bool = False
    ) -> None:
        """Only the rows in `counted` are read, which by default are all that the model has counted.

        If that `is_optional`, any file that cannot be opened counts as missing, such as for want of credentials.
        """
        self._is_optional = is_optional
        self.history = history
        self.missing: list[Missing] = []
        self._config = config
        self._counted = counted or history.counted
        self._missed: set[str] = set()
        self._looks_left = _SECOND_LOOKS
        self._ids: dict[str, Array] = {}

    def records(self) -> list[KnownFile]:
        """Of the files that may still hold counted rows, oldest first."""
        records = [record for record in self.history.files.values() if not record.is_replaced]
        taken_urls = {record.url for record in records if not record.has_left}
        # A file that has left its Delta table may still be there, with rows that were deleted.
        records = [each for each in records if not (each.has_left and (each.table or each.url in taken_urls))]
        counts = self._counted.count_within(*self.history.bounds_of(records))
        return [
            record
            for record, count in zip(records, counts, strict=True)
            if count or (record.ids and OLD in self.history.ids_of(record))
        ]

    def logs(self, records: Sequence[KnownFile]) -> list[list[KnownFile]]:
        """The files of events among them, as they are to be read together."""
        together = defaultdict(list)
        for record in records:
            if record.log:
                together[record.log].append(record)
        return list(together.values())

    def block_of(self, record: KnownFile, number: int) -> tuple[Span, Array]:
        """One of a file's blocks, with its rows' ids."""
        spans = record.spans()
        start = sum(span.rows for span in spans[:number])
        stop = start + spans[number].rows
        if not record.ids:
            return spans[number], record.first_id + np.arange(start, stop)
        if record.ids not in self._ids:
            self._ids[record.ids] = self.history.ids_of(record)
        return spans[number], self._ids[record.ids][start:stop]

    def is_counted(self, ids: Array) -> Array:
        return np.asarray(self._counted.holds(ids) | (ids == OLD))

    def counted_rows(self, records: Sequence[KnownFile], claims: Claims) -> Iterator[CountedRows]:
        """Of each of these files that can be read, without the rows that an earlier one has."""
        for record in records:
            if (source := self.open(record)) is None:
                continue
            if not record.blocks:
                yield CountedRows(source, self.history.tokens_of(record))
                continue
            ids = self.history.ids_of(record)
            is_wanted = claims.claim(ids, self.is_counted(ids))
            if is_wanted.all():
                yield CountedRows(source, len(ids))
            elif rows := int(is_wanted.sum()):
                picks = picks_of(record.spans(), is_wanted)
                yield CountedRows(Selection(source, picks, source.weight * rows / len(ids)), rows)

    def open(self, record: KnownFile) -> Source | None:
        if record.name in self._missed or (record.is_missing and not self._looks_left):
            return None
        if isinstance(found := self._reopen(record), str):
            self._missed.add(record.name)
            self._looks_left -= record.is_missing
            self.missing.append(Missing(record.url, found, record.is_missing or record.has_left))
        self.history.files[record.name] = replace(record, is_missing=isinstance(found, str))
        return None if isinstance(found, str) else found

    def _reopen(self, record: KnownFile) -> Source | str:
        """Or says why not."""
        try:
            with explaining(InputError, f"read {record.url} again"):
                file = as_it_was(File.at(Location.of(record.url, self._config.storage_options)), record, True)
                return open_as_before(file, record, self._config) if file else HAS_CHANGED
        except RaysgnsError as error:
            if reason := why_unreadable(error):
                return reason
            if self._is_optional:
                return "cannot be read"
            raise
