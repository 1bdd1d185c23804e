"""Which files of a Delta table to read, so that a row counts once however often the table has copied it."""

import logging
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from raysgns.errors import InputError
from raysgns.files.delta import Commit, read_delta
from raysgns.files.file import File
from raysgns.files.location import Location

log = logging.getLogger("raysgns")

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_BY_HAND = "To train on the new rows, write them to a file outside the table, and update with that."


@dataclass
class Choice:
    """See `Listing`."""

    to_read: list[File] = field(default_factory=list)
    rewritten: list[File] = field(default_factory=list)
    changed: list[File] = field(default_factory=list)


class Lineage:
    """A *copy* is a file into which a commit wrote rows that the model has counted, perhaps along with others.

    A copy is never read. Its other rows are read from its *originals*, the files that they were in before.
    """

    def __init__(self, folder: Location, known: Mapping[str, bool]) -> None:
        self._folder, self._table = folder, read_delta(folder)
        self._stored = folder.fs.find(folder.path, detail=True)  # after the log, so that no live file is newer
        self._originals: dict[str, frozenset[str]] = {}  # of each copy
        self._mixed: set[str] = set()  # copies that may hold rows which have no original
        self._outdated: set[str] = set()  # files of which some row has since been deleted or edited
        self._removed: set[str] = set()
        commits = self._table.commits
        added = {path for commit in commits for path in commit.added}
        named = {*self._table.live, *added, *(path for commit in commits for path in commit.removed)}
        self._counted = self._among(known, {*named, *self._stored})
        self._whole = {path for path, is_whole in self._counted.items() if is_whole}
        # If a counted file left before the log's first commit, any file as old as that may be a copy of it.
        has_gap = self._counted.keys() - named or any(
            url.startswith(f"{folder}/") and folder.path + url.removeprefix(str(folder)) not in named for url in known
        )
        self._untraced = named - added - self._counted.keys() if has_gap else set()
        for commit in commits:
            self._follow(commit)

    def choose(self, matches: Iterable[str]) -> Choice:
        """What to do about the live files at or below these paths."""
        live, choice = self._table.live_within(matches), Choice()
        unknown = {path for path in live if path not in self._counted}
        if untraced := unknown & self._untraced:
            raise InputError(
                f"The log of the Delta table {self._folder} no longer says whether {min(untraced)} holds new rows, or "
                f"rows that the model has counted. {_BY_HAND} To go on updating from the table, train a new model on "
                "it, and update that more often than delta.logRetentionDuration."
            )
        is_lost = {}
        for originals in {self._originals[path] for path in live if path in self._originals}:
            readable = (originals - self._whole - self._outdated) & self._stored.keys()
            choice.to_read += map(self._file, readable)
            is_lost[originals] = bool(originals - self._whole - readable)
        for path in live:
            is_copy = path in self._originals
            if is_copy and (path in self._mixed or is_lost[self._originals[path]]):
                choice.changed.append(self._file(path))
            elif not (is_copy and path in unknown):
                choice.to_read.append(self._file(path))
            if is_copy and path in unknown:  # even a changed one, so that it is known when the log has forgotten it
                choice.rewritten.append(self._file(path))
        if choice.changed:
            log.warning(
                "The Delta table %s has written rows that the model has counted into files with rows that may be new. "
                "Those files are not trained. %s",
                self._folder,
                _BY_HAND,
            )
        return choice

    def _among(self, known: Mapping[str, bool], paths: Iterable[str]) -> dict[str, bool]:
        """`known` by this table's paths. A name with a UUID is the same file wherever the table was at the time."""
        urls, found = defaultdict(list), {}
        for url in known:
            urls[posixpath.basename(url)].append(url)
        for path in paths:
            name, inside = posixpath.basename(path), path.removeprefix(self._folder.path)
            for url in urls.get(name, ()):
                if url.endswith(inside) and (_UUID.search(name) or url == f"{self._folder}{inside}"):
                    found[path] = known[url]
        return found

    def _file(self, path: str) -> File:
        location = self._folder.at(path)
        if path not in self._stored:
            raise InputError(f"{location} is missing from its Delta table. Put it back, or run FSCK REPAIR TABLE.")
        file = File.from_info(location, self._stored[path])
        return replace(file, deleted=self._table.deleted.get(path))

    def _follow(self, commit: Commit) -> None:
        for sources, products in commit.flows():
            made = [path for path in products if self._is_made(path, commit)]
            if any(path in self._originals or path in self._counted for path in sources):
                self._originals |= dict.fromkeys(made, self._originals_of(sources))
                if commit.may_insert or self._mixed.intersection(sources):
                    self._mixed.update(made)
            if self._untraced.intersection(sources):
                self._untraced.update(path for path in made if path not in self._counted)
        if not commit.only_moves:
            self._outdated |= self._originals_of(commit.removed)
        self._removed.update(commit.removed)

    def _is_made(self, path: str, commit: Commit) -> bool:
        """A file that gets a deletion vector is removed and added again, and RESTORE brings old files back."""
        is_back = path in self._removed and (path in self._originals or path in self._counted)
        return not (is_back or path in commit.removed)

    def _originals_of(self, paths: Iterable[str]) -> frozenset[str]:
        return frozenset().union(*{self._originals.get(path, (path,)) for path in paths})
