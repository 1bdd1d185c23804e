"""Where a row lives. Row r of a table is on server r % servers, where its number is r // servers."""

import numpy as np

from raysgns.arrays import Array

# Each of a worker's threads trains private copies of this many of the most frequent rows.
HOT_ROWS = 1_024


def share_size(row_count: int, server: int, servers: int) -> int:
    return len(range(server, row_count, servers))


def held_by(rows: Array, server: int, servers: int) -> tuple[Array, Array]:
    """The places in `rows` of those that a server holds, and their numbers there."""
    places = np.flatnonzero(rows % servers == server)
    return places, rows[places] // servers


def overlapping(part: int, parts: int, other_parts: int) -> range:
    """Those parts of a catalogue that is cut another way which share some hashes with this one."""
    return range(part * other_parts // parts, -(-(part + 1) * other_parts // parts))


def private_slots(threads: int) -> int:
    """The slots at the start of a key table that are kept for the threads' copies of hot rows."""
    return HOT_ROWS * threads if threads > 1 else 0
