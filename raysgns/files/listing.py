"""Finding the files that an input stands for."""

import glob
import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from fsspec.core import has_magic

from raysgns.errors import InputError
from raysgns.files.delta import DeltaTable, Origin, read_delta
from raysgns.files.file import File
from raysgns.files.location import Location, PathLike, StorageOptions, explaining
from raysgns.files.table_formats import TableFinder
from raysgns.files.unfinished import is_being_written, uncommitted_parts

log = logging.getLogger("raysgns")


@dataclass(frozen=True)
class Listing:
    groups: list[list[File]]  # for each input, in path order
    ignored: int
    places: set[str]  # the URLs of the inputs, or of the folders that their globs search
    tables: dict[str, DeltaTable]  # by the URL of their folders

    @cached_property
    def group_of(self) -> dict[str, int]:
        """By URL, in the order of the files."""
        return {str(file.location): number for number, group in enumerate(self.groups) for file in group}

    def covers(self, url: str) -> bool:
        """Whether a file there would have been listed, or at least searched for."""
        return not self.places.isdisjoint(_with_folders(url))

    def table_of(self, url: str) -> str:
        """The id of the Delta table in whose folder the URL lies, if there is one."""
        return self._in_table(url)[0].id if self._is_in_table(url) else ""

    def how_added(self, url: str) -> Origin | None:
        """A file that is older than its table's log may have been made of others."""
        if not self._is_in_table(url):
            return None
        table, path = self._in_table(url)
        return table.added.get(path, Origin.COPY)

    def how_removed(self, url: str) -> Origin:
        if not self._is_in_table(url):  # its table has moved
            return Origin.COPY
        table, path = self._in_table(url)
        return table.removed.get(path, Origin.COPY)

    def without(self, places: Collection[str]) -> "Listing":
        """Leaves out the files at or below these URLs, unless one of the inputs is there too."""
        places = {place for place in places if all(place not in _with_folders(own) for own in self.places)}
        if not places:
            return self
        groups = [[f for f in group if places.isdisjoint(_with_folders(str(f.location)))] for group in self.groups]
        left_out = sum(map(len, self.groups)) - sum(map(len, groups))
        return replace(self, groups=groups, ignored=self.ignored + left_out)

    def _is_in_table(self, url: str) -> bool:
        return bool(self.tables) and not self.tables.keys().isdisjoint(_with_folders(url))

    def _in_table(self, url: str) -> tuple[DeltaTable, str]:
        """Its table and its path."""
        folder = next(folder for folder in _with_folders(url) if folder in self.tables)
        return self.tables[folder], self.tables[folder].folder.path + url.removeprefix(folder)


def _with_folders(url: str) -> Iterator[str]:
    while url:
        yield url
        url = url.rpartition("/")[0]


def _is_hidden(relative_path: str) -> bool:
    """Hadoop's rule for markers, checksums and work in progress. A partition such as `_day=1` is data."""
    names = relative_path.split("/")
    return any(n.startswith(".") or (n.startswith("_") and "=" not in n) or n.endswith("_$folder$") for n in names)


class _NameRule(NamedTuple):
    """Which of the files that an input stands for are left out by their names."""

    root: str  # the names down to here are the user's own choice
    takes_unfinished: bool  # so is the suffix of a glob such as *.part

    def is_unfinished(self, path: str) -> bool:
        return not self.takes_unfinished and is_being_written(path[len(self.root) :])

    def leaves_out(self, path: str) -> bool:
        return _is_hidden(path[len(self.root) :]) or self.is_unfinished(path)


class _Found(NamedTuple):
    rule: _NameRule
    matches: list[str]  # the files and folders that the input names
    infos: dict[str, dict[str, Any]]  # of every file at or below those


def _expand(location: Location) -> _Found:
    """Everything that a file, folder or glob stands for."""
    fs = location.fs
    path = location.path
    if fs.isfile(path):
        return _Found(_NameRule(path, False), [path], {path: fs.info(path)})
    is_glob = has_magic(path) and not fs.isdir(path)
    root = re.split(r"[*?\[]", path)[0].rpartition("/")[0] if is_glob else path
    rule = _NameRule(root, is_being_written(path[len(root) :]))
    if location.is_local:  # fsspec neither follows links to folders nor tells of folders that it may not read
        matches = list(
            map(Path, glob.glob(path if is_glob else glob.escape(path), recursive=True, include_hidden=True))
        )
        infos = {
            name: {"size": 0} if rule.leaves_out(name) else fs.info(name)
            for match in matches
            if not _goes_in_a_circle(match.parent, root)
            for name in _local_files(match, rule)
        }
        return _Found(rule, [match.as_posix() for match in matches], infos)
    if not is_glob:
        return _Found(rule, [path], fs.find(path, detail=True))
    found = _Found(rule, [], {})
    for match, info in fs.glob(path, detail=True).items():
        found.matches.append(match.rstrip("/"))
        found.infos.update(fs.find(match, detail=True) if info["type"] == "directory" else {match: info})
    return found


def _local_files(path: Path, rule: _NameRule) -> Iterator[str]:
    """The files at or below a path, through links, except those that lead back to a folder above them."""
    name = path.as_posix()
    is_hidden = rule.leaves_out(name)
    if not path.is_dir():
        if not (is_hidden or path.is_file()):
            raise InputError(f"{name} is a broken link, a pipe or a device. Input must be in files: mend or remove it.")
        yield name
    elif not _goes_in_a_circle(path, rule.root) and (not is_hidden or os.access(path, os.R_OK | os.X_OK)):
        for child in path.iterdir():
            yield from _local_files(child, rule)


def _goes_in_a_circle(folder: Path, root: str) -> bool:
    steps = [step for step in (folder, *folder.parents) if len(step.as_posix()) > len(root) and step.is_symlink()]
    return any(step.resolve() == above.resolve() for step in steps for above in step.parents)


def list_files(
    inputs: Sequence[PathLike],
    storage_options: StorageOptions,
    output: Location | None,
    known: Collection[str] = (),
) -> Listing:
    """The data files of the inputs, each once. A model's own folder is never data.

    `known` has the URLs of the files that the model has seen.
    """
    groups = []
    ignored = 0
    seen = set[str]()
    places = set[str]()
    delta_tables: dict[str, DeltaTable] = {}
    finder = TableFinder()
    locations = [Location.of(url, storage_options) for url in inputs]
    for location in locations:
        location.fs.invalidate_cache()  # before any is listed, so that one listing serves a folder's files
    for location in locations:
        with explaining(InputError, f"list {location}"):
            found = _expand(location)
            files = _visible_files(location, found, output)
            if not files:
                _check_emptied(location, found, known)
            tables = finder.delta_tables(location.at(found.rule.root), files)
            uncommitted = uncommitted_parts(location, files.keys() - tables.keys())
            files = {path: file for path, file in files.items() if path not in tables and path not in uncommitted}
            _tell_of_unfinished(location, found, uncommitted)
            for table in dict.fromkeys(tables.values()):
                if str(table) not in delta_tables:
                    delta_tables[str(table)] = read_delta(table)
                files |= {file.location.path: file for file in delta_tables[str(table)].files_within(found.matches)}
        places.add(str(location.at(found.rule.root)))
        groups.append([file for _, file in sorted(files.items()) if str(file.location) not in seen])
        ignored += len(found.infos.keys() - {file.location.path for file in groups[-1]})
        seen.update(str(file.location) for file in files.values())
    return Listing(groups, ignored, places, delta_tables)


def _visible_files(location: Location, found: _Found, output: Location | None) -> dict[str, File]:
    files = {}
    for path, info in found.infos.items():
        file = File.from_info(location.at(path), info)
        is_output = output is not None and str(file.location).startswith(f"{output}/")
        if not (is_output or path.endswith("/") or found.rule.leaves_out(path)):
            files[path] = file
    return files


def _tell_of_unfinished(location: Location, found: _Found, uncommitted: set[str]) -> None:
    rule = found.rule
    unfinished = [path for path in found.infos if rule.is_unfinished(path) and not _is_hidden(path[len(rule.root) :])]
    for paths, reason in (
        (unfinished, "whose names say that they are still being written"),
        (uncommitted, "that no Databricks job has committed, or that a later one has replaced"),
    ):
        if paths:
            log.warning("Leaving out %d file(s) %s, such as %s.", len(paths), reason, location.at(min(paths)))


def _check_emptied(location: Location, found: _Found, known: Iterable[str]) -> None:
    """A folder that the model has had files from is not misspelt: they were cleared away, and none has come since."""
    only_hidden = " but hidden ones, whose names start with '_' or '.'" if found.infos else ""
    if unfinished := next(filter(found.rule.is_unfinished, found.infos), None):
        only_hidden = f" but unfinished ones, such as {location.at(unfinished).name}. If that is complete, rename it"
    problem = f"There are no files at {location}{only_hidden}."
    if found.rule.root != location.path or not any(url.startswith(f"{location}/") for url in known):
        is_text = " " in location.name and not found.infos
        advice = " A list of strings is a list of paths: give texts as iter(texts)." if is_text else ""
        raise InputError(problem + advice)
    log.warning("%s", problem)
