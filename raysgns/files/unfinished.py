"""Telling the files that their writers have not finished, by their names and by the markers beside them."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from raysgns.files.location import Location
from raysgns.files.table_formats import names_in

# What copiers, browsers and log shippers put after a name until they rename the file.
_SUFFIXES = (
    "_COPYING_ temp part partial filepart crdownload download opdownload incomplete pending uploading "
    "writing gstmp !qB !ut lock aria2"
)
_UNFINISHED = re.compile(
    rf"""
    .+\.(?i:{"|".join(_SUFFIXES.split())})
    | .+\.(?i:tmp|in[-_]?progress)([-_.\d].*)?  # some add a number or an id, or keep the format last
    | .+\.\w+\.(?=.*[a-f])(?=.*[A-F])[0-9a-fA-F]{{8}}  # the AWS command line's random suffix
    | .+\.\w+\#\d+  # the staged upload of the object_store library, which Polars and deltalake use
    | ~\$.+  # Office's mark of an open file
    """,
    re.VERBOSE,
)
# Databricks names a part after its job, and leaves markers in the part's folder.
_PART_OF_JOB = re.compile(r"part-.*-tid-(\d+)\D.*")
_STARTED = "_started_"
_COMMITTED = "_committed_"


def is_being_written(relative_path: str) -> bool:
    """Whether a file, or a folder above it, has a name that it will lose when it is complete."""
    return any(map(_UNFINISHED.fullmatch, relative_path.split("/")))


def uncommitted_parts(root: Location, paths: Iterable[str]) -> set[str]:
    """The parts among these that no Databricks job has committed, or that a later job has replaced."""
    by_folder = defaultdict(list)
    for path in paths:
        folder, name = posixpath.split(path)
        if _PART_OF_JOB.fullmatch(name) and not root.speaks("http"):
            by_folder[root.at(folder)].append(name)
    with ThreadPoolExecutor(16) as pool:  # an object store's latency would add up
        found = pool.map(_uncommitted_in, by_folder, by_folder.values())
        return {(folder / name).path for folder, names in zip(by_folder, found, strict=True) for name in names}


def _uncommitted_in(folder: Location, parts: list[str]) -> set[str]:
    """A job with no marker at all was committed, and its markers have been vacuumed."""
    names = set(names_in(folder))
    commits = {name: _read_commit(folder / name) for name in names if name.startswith(_COMMITTED)}
    left_out = set[str]().union(*(commit.get("removed", ()) for commit in commits.values()))
    for part in parts:
        job = _PART_OF_JOB.sub(r"\1", part)
        if (commit := commits.get(_COMMITTED + job)) is None:
            is_committed = _STARTED + job not in names
        else:
            is_committed = part in commit.get("added", [part])  # a task that was tried twice leaves a second part
        if not is_committed:
            left_out.add(part)
    return left_out.intersection(parts)


def _read_commit(marker: Location) -> dict[str, set[str]]:
    """The names that a job added and removed. A marker that lists none still says that its job ended well."""
    with suppress(ValueError, AttributeError, TypeError):
        commit = json.loads(marker.fs.cat_file(marker.path))
        return {kind: set(names) for kind, names in commit.items() if kind in ("added", "removed")}
    return {}
