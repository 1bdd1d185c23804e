"""What is stored of a file.

A row gets an id when it is first seen, and keeps it whatever file it goes to. So a record says only which rows a
file holds. Whether they have been counted or rejected is a matter of their ids.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import BaseModel

from raysgns.data.source import Span

# These stand in place of an id.
OLD = -1  # a row that is known to have been counted, but not as which one
DELETED = -2  # a row that a Delta table's deletion vector hides
# A file that is known only by its bytes has an unknown number of rows, so it gets this many ids.
RESERVED_IDS = 2**36

IdRange = tuple[int, int]  # from the first id to the one after the last


@dataclass(frozen=True, kw_only=True)
class SeenFile:
    """Enough to know a file's bytes again, and to read them as before."""

    name: str = ""  # of its record in the history
    url: str
    size: int = 0
    stamp: str = ""
    digest: str
    checksum: str = ""  # of a file that is known only by its bytes, if it has one
    options: str = ""  # the reading options, as JSON
    table: str = ""  # the id of its Delta table


@dataclass(frozen=True, kw_only=True)
class KnownFile(SeenFile):
    first_id: int
    stop_id: int  # after the highest
    ids: str = ""  # the name of the list of its rows' ids, unless they are all those between, in order
    rows: int = 0  # that are not deleted
    summary: str = ""  # of their hashes. It is empty if the file is known only by its bytes
    blocks: list[int] = field(default_factory=list)  # each one's range_start, start_row, stop_row and range_stop
    deletions: str = ""  # a digest of its deletion vector
    log: str = ""  # files of events with the same one are read together
    has_left: bool = False  # a run has listed its place, and not found it there
    is_replaced: bool = False  # it has left, and other files hold all its rows
    is_missing: bool = False  # when a replay last looked for it

    @property
    def hashes(self) -> str:
        """The name of the list of its rows' hashes."""
        return f"{self.summary[:32]}.hashes.parquet"

    @property
    def block_count(self) -> int:
        return len(self.blocks) // 4

    def spans(self) -> list[Span]:
        return [Span(0, *self.blocks[at : at + 4]) for at in range(0, len(self.blocks), 4)]


@dataclass(frozen=True, kw_only=True)
class InputFile(SeenFile):
    """A file of which a run reads some rows, or all."""

    group: int  # which of the run's inputs it was found under
    taken: list[IdRange] = field(default_factory=list)  # the ids of those rows, in order. Empty if it was not hashed
    read_letters: int = 0  # of the first of those rows, which was trained while it was half written
    unread: Span | None = None  # where an earlier run left off, in a run of format 2

    @property
    def is_described(self) -> bool:
        """If not, only its URL and digest are known, and not how much of it has been read."""
        return bool(self.options)


class StoredHistory(NamedTuple):
    files: list[dict[str, Any]]  # the fields of each KnownFile
    counted: Any  # a line for each range: see CountedRange
    life: str
    rejected: list[IdRange]
    rejected_features: list[str]


class Changes(BaseModel):
    """To a version's history, by a run that has saved no version of its own."""

    files: dict[str, KnownFile | None] = {}  # by name. None takes a record out
    rejected: list[IdRange] = []
    rejected_features: list[str] = []  # names of lists of hashes

    def followed_by(self, later: "Changes") -> "Changes":
        return Changes(
            files=self.files | later.files,
            rejected=self.rejected + later.rejected,
            rejected_features=self.rejected_features + later.rejected_features,
        )
