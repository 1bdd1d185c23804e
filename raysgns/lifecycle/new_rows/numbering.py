"""Giving ids to the rows of new files, and making the files' records."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from raysgns.arrays import Array
from raysgns.lifecycle.new_rows.pool import NewFile
from raysgns.storage.history.records import DELETED, KnownFile
from raysgns.storage.history.row_lists import name_for

# Until matching has ended, the rows of new files have stand-ins for ids, from here on.
_FIRST_STAND_IN = 2**62


def stand_in_starts(rows: Sequence[int]) -> Array:
    """For files with so many rows."""
    return np.asarray(_FIRST_STAND_IN + np.cumsum([0, *rows[:-1]]))


def give_ids(files: Sequence[NewFile], next_id: int) -> list[int]:
    """Free rows get the next ids, in order, and rows that two files share get the same. Returns each file's first."""
    firsts = []
    for file in files:
        firsts.append(next_id)
        next_id += file.rows - file.accounted
        if file.accounted:
            file.ids[file.is_free] = np.arange(firsts[-1], next_id)
        else:  # most files are all new, and their ids are never spelt out
            vars(file).pop("ids", None)
            file.load_ids = partial(np.arange, firsts[-1], next_id)

    starts = stand_in_starts([file.rows for file in files])
    for file in sorted((file for file in files if file.accounted), key=lambda file: file.rows):
        rows = np.flatnonzero(file.ids >= _FIRST_STAND_IN)
        rows = rows[np.argsort(file.ids[rows])]
        owners, counts = np.unique(starts.searchsorted(file.ids[rows], "right") - 1, return_counts=True)
        for owner, own in zip(owners, np.split(rows, np.cumsum(counts)), strict=False):
            file.ids[own] = files[owner].ids[file.ids[own] - starts[owner]]
    return firsts


def with_ids(record: KnownFile, file: NewFile, first_id: int, deleted: Array | None) -> tuple[KnownFile, Array | None]:
    """The record with its name and its rows' ids, and the list of those if it needs one."""
    listed = None
    stop_id = first_id + file.rows
    if file.accounted or deleted is not None:
        ids = file.ids if deleted is None else np.insert(file.ids, deleted - np.arange(len(deleted)), DELETED)
        real = ids[ids >= 0]
        first_id, stop_id = (int(real.min()), int(real.max()) + 1) if len(real) else (0, 0)
        if len(real) < len(ids) or (np.diff(ids) != 1).any():
            listed = ids
    list_name = "" if listed is None else name_for(listed, "ids")
    name = hashlib.sha256(f"{record.url} {record.summary} {first_id} {list_name}".encode()).hexdigest()[:16]
    return replace(record, name=name, first_id=first_id, stop_id=stop_id, ids=list_name), listed
