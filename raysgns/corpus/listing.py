"""Finding the files that an input stands for."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fsspec.core import has_magic

from raysgns.corpus.files import File
from raysgns.errors import InputError
from raysgns.locations import Location, PathLike, StorageOptions, explaining


@dataclass(frozen=True)
class Listing:
    groups: list[list[File]]  # for each input, in path order
    ignored: int
    # A table format copies rows from file to file. These files are in no group.
    rewritten: list[File] = field(default_factory=list)  # they hold only rows that the model has counted
    changed: list[File] = field(default_factory=list)  # they mix such rows with others that cannot be told apart


def _is_hidden(relative_path: str) -> bool:
    """Hadoop's rule for markers, checksums and work in progress. A partition such as `_day=1` is data."""
    names = relative_path.split("/")
    return any(n.startswith(".") or (n.startswith("_") and "=" not in n) or n.endswith("_$folder$") for n in names)


def _expand(location: Location) -> tuple[str, dict[str, dict[str, Any]]]:
    """Everything that a file, folder or glob stands for, and the root below which names may hide a file."""
    fs, path = location.fs, location.path
    if fs.isfile(path):
        return path, {path: fs.info(path)}
    is_glob = has_magic(path) and not fs.isdir(path)
    root = re.split(r"[*?\[]", path)[0].rpartition("/")[0] if is_glob else path
    if location.is_local:  # fsspec neither follows links to folders nor tells of folders that it may not read
        matches = glob.glob(path if is_glob else glob.escape(path), recursive=True, include_hidden=True)
        return root, {
            name: {"size": 0} if _is_hidden(name[len(root) :]) else fs.info(name)
            for match in map(Path, matches)
            if not _goes_in_a_circle(match.parent, root)
            for name in _local_files(match, root)
        }
    if not is_glob:
        return root, fs.find(path, detail=True)
    found: dict[str, dict[str, Any]] = {}
    for match, info in fs.glob(path, detail=True).items():
        found |= fs.find(match, detail=True) if info["type"] == "directory" else {match: info}
    return root, found


def _local_files(path: Path, root: str) -> Iterator[str]:
    """The files at or below a path, through links, except those that lead back to a folder above them."""
    name = path.as_posix()
    is_hidden = _is_hidden(name[len(root) :])
    if not path.is_dir():
        if not (is_hidden or path.is_file()):
            raise InputError(f"{name} is a broken link, a pipe or a device. Input must be in files: mend or remove it.")
        yield name
    elif not _goes_in_a_circle(path, root) and (not is_hidden or os.access(path, os.R_OK | os.X_OK)):
        for child in path.iterdir():
            yield from _local_files(child, root)


def _goes_in_a_circle(folder: Path, root: str) -> bool:
    steps = [step for step in (folder, *folder.parents) if len(step.as_posix()) > len(root) and step.is_symlink()]
    return any(step.resolve() == above.resolve() for step in steps for above in step.parents)


def list_files(
    inputs: Sequence[PathLike],
    storage_options: StorageOptions,
    output: Location | None,
    is_known: Callable[[str], bool] = lambda url: False,
) -> Listing:
    """The data files of the inputs, each once. A model's own folder is never data.

    `is_known` says whether the model has counted the rows of the file at a URL.
    """
    groups, ignored, seen = [], 0, set[str]()
    for url in inputs:
        location = Location.of(url, storage_options)
        with explaining(InputError, f"list {location}"):
            root, found = _expand(location)
        files = []
        for path, info in sorted(found.items()):
            file = File.from_info(Location(location.fs, path), info)
            is_output = output is not None and str(file.location).startswith(f"{output}/")
            if is_output or path.endswith("/") or _is_hidden(path[len(root) :]):
                ignored += 1
            else:
                files.append(file)
        if not files:
            only_hidden = " but hidden ones, whose names start with '_' or '.'" if found else ""
            hint = " A list of strings is a list of paths: give texts as iter(texts)." * (
                " " in location.name and not found
            )
            raise InputError(f"There are no files at {location}{only_hidden}.{hint}")
        groups.append([file for file in files if str(file.location) not in seen])
        ignored += len(files) - len(groups[-1])
        seen.update(str(file.location) for file in files)
    return Listing(groups, ignored)
