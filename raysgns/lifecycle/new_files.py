"""Which rows of a run's files the model has not counted yet. Every row is counted once in a model's life."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from raysgns.data.opening import as_it_was_read, open_sources
from raysgns.data.source import Source
from raysgns.data.unread import FinishedFile, UnreadRows
from raysgns.errors import InputError, RaysgnsError
from raysgns.files.file import File
from raysgns.files.listing import Listing, list_files
from raysgns.files.location import Location, PathLike
from raysgns.lifecycle.rejection import describe_rejected
from raysgns.options.config import Config
from raysgns.storage.history import History
from raysgns.storage.identity import Finder, describe, has_grown_from, holds, is_untouched, moved
from raysgns.storage.manifest import InputFile, Run, TrainedFile

log = logging.getLogger("raysgns")

# Checksums make the driver read every byte, which it must not do with a corpus that needs a cluster.
_MOST_CHECKSUM_BYTES = 2 << 30
_CHANGED = (
    "has changed since it was trained, and its old rows would be counted twice. "
    "Put new rows in a new file, and put this one back as it was or take it out of the input."
)
_MIXED = (
    "mixes new rows with trained ones, which would be counted twice. "
    "Train the table again, or leave those rows out by an update without strict."
)


def open_new_files(
    paths: Sequence[PathLike], output: Location, history: History, config: Config, run: Run
) -> list[Source]:
    """Also fills in the run's files, its amendments to the history, and its report."""
    with_rows = history.with_rows()
    known = {file.url: file.is_whole for n, file in enumerate(history.files) if file.is_whole or n in with_rows}
    listing = list_files(paths, config.storage_options, output, known)
    chosen = _Sorting(listing, history, with_rows, config, run).choose()
    in_tables = {str(file.location) for file in listing.changed}
    for url in run.report.files_changed:
        problem = _MIXED if url in in_tables else _CHANGED
        if config.strict:
            raise InputError(f"{url} {problem}")
        log.warning("Skipping %s: it %s", url, problem)
    run.files = [record for record, _ in chosen]
    return _open(chosen, config)


def reopen_files(run: Run, config: Config) -> list[Source]:
    """For a resume, which needs only the files that it has not finished."""
    assert run.files is not None
    finder, finished, found = Finder(config.storage_options), run.position.mark.source, []
    for number, record in enumerate(run.files[finished:], finished):
        if (file := finder.find(record)) is None:
            fate = "has changed since the run began" if finder.at_its_place(record) else "is gone"
            can_go_on = run.base or (run.settled["incremental"] and record.is_described and run.position.rounds)
            raise InputError(
                f"Cannot resume: {record.url} {fate}. "
                f"Put it back, or {'go on without it by update' if can_go_on else 'train again'}."
            )
        if not record.is_described:
            run.files[number] = InputFile(**describe(file, config).model_dump(), group=record.group)
        found.append((run.files[number] if str(file.location) == record.url else moved(record, file), file))
    return [FinishedFile()] * finished + _open(found, config)


def _open(files: Sequence[tuple[InputFile, File]], config: Config) -> list[Source]:
    """A file that was begun goes on with the options that it was begun with."""
    sources = []
    for options, entries in itertools.groupby(files, lambda entry: entry[0].options):
        alike = list(entries)
        groups = [record.group for record, _ in alike]
        sources += open_sources([file for _, file in alike], as_it_was_read(config, options), groups)
    return [
        UnreadRows(source, record.unread) if record.unread else source
        for (record, _), source in zip(files, sources, strict=True)
    ]


class _Sorting:
    """Sets a listing against the history. Numbers are places in `history.files`."""

    def __init__(self, listing: Listing, history: History, with_rows: set[int], config: Config, run: Run) -> None:
        self._listing, self._history, self._config, self._run = listing, history, config, run
        self._present = {str(file.location): file for group in listing.groups for file in group}
        self._at_url, self._with_digest = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
        for number, record in enumerate(history.files):
            self._at_url[record.url].append(number)
            self._with_digest[record.digest].append(number)
        self._counted = with_rows
        self._holders: dict[int, File] = {}  # the one file that stands for each record

    def choose(self) -> list[tuple[InputFile, File]]:
        touched = [file for file in self._present.values() if not self._is_at_home(file, is_untouched)]
        with_checksums = sum(file.size for file in touched) <= _MOST_CHECKSUM_BYTES
        with ThreadPoolExecutor(16) as pool:  # an object store's latency would add up
            described = pool.map(lambda file: describe(file, self._config, with_checksums), touched)
            records = {record.url: record for record in described}
        displaced = [file for file in touched if not self._is_at_home(file, holds)]
        strangers = [file for file in displaced if not self._is_known_elsewhere(file)]
        new = self._without_copies(self._without_changed(strangers), records)

        chosen = {str(file.location): records[str(file.location)].model_dump() for file in new}
        unfinished, rejected = self._unfinished()
        chosen |= unfinished
        report, listing = self._run.report, self._listing
        report.files_rejected = len(rejected)
        report.files_already_trained = (
            len(self._present) - len(strangers) - len(unfinished) - len(rejected) + len(listing.rewritten)
        )
        report.files_ignored += listing.ignored
        report.files_changed += [str(file.location) for file in listing.changed]
        for number, file in enumerate(listing.rewritten, len(self._history.files)):
            self._run.amended[number] = describe(file, self._config)
        return [
            (InputFile(**chosen[str(file.location)], group=group), file)
            for group, files in enumerate(listing.groups)
            for file in files
            if str(file.location) in chosen
        ]

    def _unfinished(self) -> tuple[dict[str, dict[str, Any]], list[str]]:
        """Of the known files with rows still to count: the fields of those to train, and the URLs of the rejected."""
        chosen, rejected = {}, []
        for number, file in self._holders.items():
            record = self._run.amended.get(number, self._history.files[number])
            if record.is_rejected and not self._config.retry_rejected:
                rejected.append(str(file.location))
            elif not record.is_whole:
                unread = self._history.unread(number)
                # A file may have been rejected because of the options that it was read with.
                options = record.options if unread else describe(file, self._config).options
                chosen[str(file.location)] = record.model_dump() | {"unread": unread, "options": options}
        if rejected:
            log.warning("%s", describe_rejected(rejected))
        return chosen, rejected

    def _is_at_home(self, file: File, is_same: Callable[[File, TrainedFile], bool]) -> bool:
        numbers = [number for number in self._at_url[str(file.location)] if is_same(file, self._history.files[number])]
        self._holders |= dict.fromkeys(numbers, file)
        return bool(numbers)

    def _is_known_elsewhere(self, file: File) -> bool:
        """Whether it is a trained file that has moved, or a copy of one."""
        numbers = [number for number in self._with_digest[file.digest] if holds(file, self._history.files[number])]
        for number in numbers:
            record = self._history.files[number]
            if number not in self._holders and self._has_left(record):
                self._holders[number], self._run.amended[number] = file, moved(record, file)
                log.info("%s was trained as %s.", file.location, record.url)
                return True
        originals = [self._history.files[number].url for number in numbers]
        is_copy = bool(originals) and not any(self._are_of_one_table(str(file.location), url) for url in originals)
        if is_copy:
            log.info("Skipping %s: it is a copy of %s.", file.location, originals[0])
        return is_copy

    def _are_of_one_table(self, url: str, other: str) -> bool:
        """A table may hold the same rows twice, and means it."""
        return url in self._listing.tables and self._listing.tables[url] == self._listing.tables.get(other)

    def _has_left(self, record: TrainedFile) -> bool:
        """Whether its rows are no longer at its URL."""
        with suppress(RaysgnsError):  # what cannot be reached is better known by its copy
            there = self._present.get(record.url) or Finder(self._config.storage_options).at_its_place(record)
            return not there or not (holds(there, record) or has_grown_from(there, record))
        return True

    def _without_changed(self, strangers: list[File]) -> list[File]:
        """A file at a trained file's URL is new only if that file has moved on, or had no rows."""
        changed = set[str]()
        for stranger in strangers:
            url = str(stranger.location)
            numbers = [number for number in self._at_url[url] if number in self._counted]
            if numbers and not any(number in self._run.amended for number in numbers):
                # A log that is rotated has usually grown first.
                record = self._history.files[numbers[-1]]
                grown = (file for file in strangers if has_grown_from(file, record))
                if self._has_left(record) and (successor := next(grown, None)):
                    self._run.amended[numbers[-1]], url = moved(record, successor), str(successor.location)
                changed.add(url)
        self._run.report.files_changed += sorted(changed)
        return [file for file in strangers if str(file.location) not in changed]

    def _without_copies(self, files: list[File], records: dict[str, TrainedFile]) -> list[File]:
        firsts: dict[tuple[str, str], str] = {}
        kept = []
        for file in files:
            record = records[str(file.location)]
            first = firsts.setdefault((record.digest, record.checksum), record.url)
            if not file.size and self._run.base:  # it may be filled tomorrow, and no reader could open it yet
                log.info("Skipping %s: it is empty.", record.url)
            elif file.size and first != record.url and not self._are_of_one_table(record.url, first):
                log.warning("Skipping %s: it is a copy of %s.", record.url, first)
            else:
                kept.append(file)
        self._run.report.files_ignored += len(files) - len(kept)
        return kept
