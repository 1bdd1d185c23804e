"""Which rows of which files a run reads: those that were neither counted nor rejected before."""

import logging
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from raysgns.data.source import Source
from raysgns.data.subsets.selection import Selection, picks_of
from raysgns.data.subsets.unread import FinishedFile, UnreadRows
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.listing import Listing
from raysgns.lifecycle.new_rows.first_run import to_hash_first
from raysgns.lifecycle.new_rows.hashing import Hasher
from raysgns.lifecycle.new_rows.recognition import Recognition
from raysgns.lifecycle.rejection import describe_rejected
from raysgns.options.config import Config
from raysgns.storage.history.finding import Finder, open_with_options, options_after_move, reading_options
from raysgns.storage.history.history import History
from raysgns.storage.history.ids import Claims, IdSet, as_pairs, ranges_of
from raysgns.storage.history.records import InputFile, KnownFile
from raysgns.storage.manifest import Run

log = logging.getLogger("raysgns")


def open_new_rows(listing: Listing, history: History, hasher: Hasher, run: Run) -> list[Source]:
    """Also fills in the run's files, its changes to the history and its report, and stores the new lists of rows."""
    config = hasher.config
    # An empty file may be filled tomorrow, and no reader could open it yet.
    files = {str(file.location): file for group in listing.groups for file in group if file.size or not run.is_update}
    recognition = Recognition(listing, history, hasher)
    recognition.run(list(files.values()) if run.is_update else to_hash_first(list(files.values()), listing))
    if recognition.edited and config.strict:
        raise InputError(
            f"{recognition.edited[0]} has changed: rows that were trained are no longer in it, nor in any other file. "
            "To train the rows that are new in it, turn strict off."
        )

    if edited := recognition.edited:
        log.warning("%s file(s), such as %s, no longer hold rows that were trained.", f"{len(edited):,}", edited[0])

    _store(recognition, history, run)
    run.files = _choose(listing, recognition, history, config, run)
    if not run.is_update:
        chosen = {entry.url: entry for entry in run.files}
        with ThreadPoolExecutor(16) as pool:  # an object store's latency would add up
            list(pool.map(lambda file: file.digest, files.values()))
        unhashed = {url: _unhashed(files[url], listing, config) for url in files if url not in recognition.records}
        run.files = [entry for url in files if (entry := chosen.get(url) or unhashed.get(url))]
    run.report.files_changed += recognition.edited
    run.report.files_ignored += listing.ignored + sum(map(len, listing.groups)) - len(files)
    opened = recognition.sources if run.is_update else {}  # a first run's columns are settled on all its files
    return _Opening(history, config, opened).open([(entry, files[entry.url]) for entry in run.files])


def without_shared_rows(
    urls: Collection[str], sources: Sequence[Source], history: History, hasher: Hasher, run: Run
) -> list[Source]:
    """Changes a first training that has counted nothing, as if these of its files had been hashed before it."""
    assert run.files
    files = {entry.url: source.file for entry, source in zip(run.files, sources, strict=True) if source.file}
    groups: list[list[File]] = [[] for _ in range(max(entry.group for entry in run.files) + 1)]
    for entry in run.files:
        if entry.url in urls:
            groups[entry.group].append(files[entry.url])
    listing = Listing(groups, ignored=0, places=set(), tables={})
    recognition = Recognition(listing, history, hasher)
    recognition.run([file for group in groups for file in group])
    _store(recognition, history, run)
    chosen = {entry.url: entry for entry in _choose(listing, recognition, history, hasher.config, run)}
    run.files = [chosen.get(entry.url, entry) for entry in run.files if entry.url in chosen or entry.url not in urls]
    return _Opening(history, hasher.config, {}).open([(entry, files[entry.url]) for entry in run.files])


def _store(recognition: Recognition, history: History, run: Run) -> None:
    needed = history.list_names()
    history.lists.write({name: numbers for name, numbers in recognition.lists.items() if name in needed})
    run.changes = recognition.changes


def reopen_files(run: Run, history: History, config: Config) -> list[Source]:
    """For a resume, which needs only the files that it has not finished."""
    assert run.files is not None
    finder = Finder(config.storage_options)
    finished = run.position.mark.source
    found = []
    for number, entry in enumerate(run.files[finished:], finished):
        if (file := finder.find(entry)) is None:
            fate = "has changed since the run began" if finder.at_its_place(entry) else "is gone"
            can_go_on = run.base or (run.settled["incremental"] and entry.is_described and run.position.rounds)
            raise InputError(
                f"Cannot resume: {entry.url} {fate}. "
                f"Put it back, or {'go on without it by update' if can_go_on else 'train again'}."
            )
        if not entry.is_described:
            run.files[number] = replace(entry, size=file.size, stamp=file.stamp, options=reading_options(config))
        options = options_after_move(run.files[number], str(file.location))
        found.append((replace(run.files[number], options=options), file))
    return [FinishedFile()] * finished + _Opening(history, config, {}).open(found)


def _choose(listing: Listing, recognition: Recognition, history: History, config: Config, run: Run) -> list[InputFile]:
    groups = listing.group_of
    records = [recognition.records[url] for url in groups if url in recognition.records]
    rejected = IdSet() if config.retry_rejected else history.rejected()
    waiting = IdSet([(0, history.next_id())]).without(history.counted).without(rejected)
    claims = Claims()
    chosen = []
    with_waiting = history.holding(waiting, records)
    for record in with_waiting:
        ids = history.ids_of(record)
        if taken := as_pairs(ranges_of(ids[claims.claim(ids, waiting.holds(ids))])):
            chosen.append(_entry(record, groups[record.url], taken, recognition.read_letters.get(taken[0][0], 0)))
        else:
            log.warning("Skipping %s: its new rows are all in other files of the input.", record.url)

    refused = [record.url for record in history.holding(rejected, records)]
    if refused:
        log.warning("%s", describe_rejected(refused))
    run.report.files_rejected = len(refused)
    run.report.files_ignored += len(with_waiting) - len(chosen)
    with_counted = {record.url for record in records if record.rows or not record.summary}
    run.report.files_ignored += len(records) - len(with_counted)
    run.report.files_already_trained = len(with_counted - {record.url for record in with_waiting} - set(refused))
    return chosen


def _entry(record: KnownFile, group: int, taken: list[tuple[int, int]], read_letters: int) -> InputFile:
    return InputFile(
        name=record.name,
        url=record.url,
        size=record.size,
        stamp=record.stamp,
        digest=record.digest,
        options=record.options,
        group=group,
        taken=taken,
        read_letters=read_letters,
    )


def _unhashed(file: File, listing: Listing, config: Config) -> InputFile:
    url = str(file.location)
    options = reading_options(config)
    return InputFile(
        url=url,
        size=file.size,
        stamp=file.stamp,
        digest=file.digest,
        options=options,
        table=listing.table_of(url),
        group=listing.group_of[url],
    )


@dataclass(frozen=True)
class _Opening:
    history: History
    config: Config
    opened: Mapping[str, Source]  # by URL

    def open(self, files: Sequence[tuple[InputFile, File]]) -> list[Source]:
        """A file that was begun goes on with the options that it was begun with."""
        entries = [entry for entry, _ in files if entry.url not in self.opened]
        unopened = [file for entry, file in files if entry.url not in self.opened]
        options = [entry.options for entry in entries]
        opened = open_with_options(unopened, options, [entry.group for entry in entries], self.config)
        sources = {**self.opened, **dict(zip((entry.url for entry in entries), opened, strict=True))}
        return [self._taken_rows(sources[entry.url], entry) for entry, _ in files]

    def _taken_rows(self, source: Source, entry: InputFile) -> Source:
        if not entry.taken:
            return UnreadRows(source, entry.unread) if entry.unread else source
        record = self.history.files[entry.name]
        if not (record.ids or entry.read_letters) and entry.taken == [(record.first_id, record.stop_id)]:
            return source
        ids = self.history.ids_of(record)
        is_taken = Claims().claim(ids, IdSet(entry.taken).holds(ids))
        weight = source.weight * np.count_nonzero(is_taken) / len(ids)
        return Selection(source, picks_of(record.spans(), is_taken), weight, entry.read_letters)
