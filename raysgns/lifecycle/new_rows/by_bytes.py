"""Files that a model knows only by their bytes, as formats 1 and 2 recorded them. They get hashes when seen."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from raysgns.arrays import Array
from raysgns.errors import InputError
from raysgns.files.delta import Origin
from raysgns.files.file import File
from raysgns.files.listing import Listing
from raysgns.lifecycle.new_rows.hashing import Hasher
from raysgns.lifecycle.new_rows.pool import NewFile
from raysgns.storage.history.finding import (
    Finder,
    as_it_was,
    holds,
    may_be_rotated,
    open_as_before,
    options_after_move,
    unpacked,
)
from raysgns.storage.history.records import KnownFile

log = logging.getLogger("raysgns")


def with_hashes(
    records: Sequence[KnownFile], listing: Listing, others: Sequence[File], hasher: Hasher
) -> Iterator[tuple[KnownFile, Array]]:
    """Those of the records whose bytes can be read. `others` are the listed files that no better record describes."""
    at_url = {str(file.location): file for file in others}
    by_size = defaultdict(list)
    for file in others:
        by_size[file.size].append(file)
    awaited = []
    for record in records:
        alike = [*filter(None, [at_url.get(record.url)]), *by_size[record.size]]
        if same := next((file for file in alike if holds(file, record)), None):
            at_url.pop(url := str(same.location), None)
            moved = replace(record, url=url, stamp=same.stamp, options=options_after_move(record, url))
            yield from _hashed(replace(moved, table=listing.table_of(url)), same, hasher)
        elif not record.has_left:
            awaited.append(record)

    for url, file in at_url.items():
        if begun := [record for record in awaited if may_be_rotated(url, record.url)]:
            with unpacked(file) as content:
                for record in begun:
                    if beginning := as_it_was(content, record):
                        awaited.remove(record)
                        yield from _hashed(record, beginning, hasher)

    finder = Finder(hasher.config.storage_options)
    for record in awaited:  # a Delta table keeps the files that it has replaced, until it is vacuumed
        if (table := listing.table_of(record.url)) and (kept := finder.at_its_place(record)) and holds(kept, record):
            yield from _hashed(replace(record, table=table), kept, hasher)


def possible_sources(file: NewFile, vanished: Sequence[KnownFile], listing: Listing) -> list[KnownFile]:
    """Of the files that have just gone without ever getting hashes, those that a new file may have been made from."""
    if file.table:
        is_made = file.origin is not Origin.APPEND
        return [record for record in vanished if is_made and listing.table_of(record.url) == file.table]
    if replaced := [record for record in vanished if record.url == file.url]:
        return replaced
    folder = file.url.rpartition("/")[0]
    newest = [record for record in vanished if record.url.startswith(f"{folder}/") and record.blocks][-2:]
    rows = sum(span.rows for record in newest for span in record.spans())
    return newest if len(newest) == 2 and file.rows - file.accounted >= rows else []


def _hashed(record: KnownFile, file: File, hasher: Hasher) -> Iterator[tuple[KnownFile, Array]]:
    try:
        source = open_as_before(file, record, hasher.config)
        (hashed,) = hasher.read([source])
    except InputError as error:
        log.warning("%s The model goes on knowing that file by its bytes alone.", error)
        return
    rows = len(hashed.hashes)
    record = replace(record, rows=rows, stop_id=record.first_id + rows, summary=hashed.summary, blocks=hashed.blocks)
    yield replace(record, log=record.log or record.name) if source.has_events else record, hashed.hashes
