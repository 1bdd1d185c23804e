"""Noting in the model's history which rows a run has counted, and drawing what it replays of earlier ones."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from raysgns.data.source import Mark, Source, Span, Split
from raysgns.data.subsets.fingerprints import Piece
from raysgns.driver.run_state import RunState
from raysgns.driver.upkeep import FileRecord, Origins
from raysgns.lifecycle.new_rows.first_run import WorkersHashes, check_distinct
from raysgns.lifecycle.replay import draw_replay
from raysgns.storage.history import history
from raysgns.storage.history.history import NO_POSITION, CountedRange, History
from raysgns.storage.history.ids import IdSet
from raysgns.storage.history.records import IdRange, KnownFile
from raysgns.storage.history.rereading import HAS_CHANGED, Rereader

log = logging.getLogger("raysgns")


class RunFiles(FileRecord):
    def __init__(self, state: RunState, sources: Sequence[Source]) -> None:
        self._state = state
        self._sources = sources
        self._history = History(state.snapshot, state.folder)
        if not state.is_resumed:
            self._history.apply(state.run.changes)
        # One for each source, or none if the input is in memory.
        self._files = self._history.with_ids(state.run.files or [])
        self._waiting = [deque(self._history.uncounted_end(file.taken)) for file in self._files]
        unhashed = {number: self._files[number] for number, file in enumerate(state.run.files or []) if not file.taken}
        self._hashes = WorkersHashes(self._history, unhashed)
        self._finished = state.position.mark.source
        own = IdSet([ids for file in self._files for ids in file.taken])
        earlier = self._history.counted.without(own)
        self._rereader = Rereader(self._history, state.settings, earlier, is_optional=not self._is_replay_asked_for)

    @property
    def replays(self) -> bool:
        return bool(self._state.settings.replay and self._state.run.rows_before)

    @property
    def hashes_a_shard(self) -> int | None:
        return history.MOST_HASHES // self._state.settings.num_workers if self._hashes else None

    def draw_replay(self, new_tokens: int, seed: int) -> tuple[list[Split], Origins]:
        settings = self._state.settings
        splits = draw_replay(self._rereader, settings.replay * new_tokens, max(len(self._files), 1), settings, seed)
        self._report_missing()
        if not splits and self._is_replay_asked_for and self._state.position.batch == self._state.position.epoch == 0:
            log.warning("There is nothing to replay: the model knows no earlier file that can still be read.")
        return splits, {(split.span.source, split.span.range_start): 0 for split in splits}

    @property
    def must_compare(self) -> bool:
        """Files that were hashed before the run have been compared, and a Delta table means the rows that it has."""
        run = self._state.run
        files = [file for file in run.files or () if not file.table]
        has_begun = run.is_update or run.position.counted or run.position.batch > 0
        return len(files) > 1 and not has_begun and not any(file.taken for file in files)

    def compare(self, pieces: Sequence[Piece]) -> None:
        check_distinct(self._files, self._sources, pieces)

    def note_reached(self, mark: Mark) -> None:
        self._finished = mark.source
        self._state.reach_files(min(mark.source + (mark.unread is not None), len(self._files)))

    def note_spans(self, spans: Sequence[tuple[Span, int]], origins: Origins, pieces: Sequence[Piece]) -> None:
        if not self._files:
            return
        self._hashes.add(pieces)
        logged = [number for number, source in enumerate(self._sources) if source.has_events]
        log_tokens = 0
        for span, tokens in sorted(spans):
            if span.source in logged[:1]:
                log_tokens += tokens
                continue
            position = origins[span.source, span.range_start] + span.start_row
            for first, stop in _next_ids(self._waiting[span.source], span.rows):
                self._history.count(CountedRange(first, stop, position, tokens * (stop - first) // span.rows))
                position += stop - first
        # A sequence is in no one file, so events have no positions.
        for first, stop in (ids for number in logged for ids in self._files[number].taken):
            self._history.count(CountedRange(first, stop, NO_POSITION, log_tokens))
            log_tokens = 0
        self._tie([self._history.files[self._files[number].name] for number in logged])

    def _tie(self, records: Sequence[KnownFile]) -> None:
        """Files of events that were not hashed before the run are yet to be marked as one log."""
        name = next((record.log for record in records if record.log), None)
        for record in records:
            self._history.files[record.name] = replace(record, log=record.log or name or records[0].name)

    def tables(self) -> dict[str, pa.Table]:
        self._hashes.enter(self._finished)
        return self._history.tables()

    def _report_missing(self) -> None:
        """Old logs are deleted as a matter of course, so only a surprise is worth a warning."""
        report = self._state.report
        while self._rereader.missing:
            url, reason, is_expected = self._rereader.missing.pop(0)
            named = report.files_changed if reason == HAS_CHANGED else report.files_gone
            if url not in named:
                named.append(url)
                level = logging.WARNING if self._is_replay_asked_for and not is_expected else logging.DEBUG
                log.log(level, "%s %s, so it is not replayed.", url, reason)

    @property
    def _is_replay_asked_for(self) -> bool:
        return bool(self._state.run.given.get("replay"))


def _next_ids(waiting: deque[IdRange], rows: int) -> Iterator[IdRange]:
    while rows and waiting:
        first, stop = waiting.popleft()
        if first + rows < stop:
            waiting.appendleft((first + rows, stop))
            stop = first + rows
        rows -= stop - first
        yield first, stop
