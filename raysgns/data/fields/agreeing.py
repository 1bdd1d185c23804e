"""Choosing the columns once for all the files of an input, of which some may lack one."""

import logging
import math
from collections.abc import Sequence

import pyarrow as pa

from raysgns.data.columns import DEFAULT_COLUMN, plain_name
from raysgns.data.fields.choosing import Columns, candidates, choose_columns, default_column
from raysgns.data.fields.paths import Fields, partition_of
from raysgns.data.tables.table import Projection, Table
from raysgns.errors import InputError
from raysgns.options.config import Config
from raysgns.options.settled_columns import SettledColumns

log = logging.getLogger("raysgns")

# A column that no file shows within this much is taken for a slip of the pen.
_BYTES_TO_LOOK_THROUGH = 1 << 26


class InputTable:
    """A table among the others of its input. Its group is the folder or glob that it was found under."""

    def __init__(self, table: Table, group: int, config: Config) -> None:
        self.table = table
        self.group = group
        self._constants = partition_of(table.file.location.path)
        self._wanted = [
            name for name in (config.column or config.settled_columns.column, *config.named_columns) if name
        ]
        self.fields = self._fields()
        self.lacks: list[str] = []
        self.look_for(self._wanted, _BYTES_TO_LOOK_THROUGH)

    def look_for(self, names: Sequence[str], most_bytes: float) -> None:
        if missing := [name for name in names if not self.fields.has(name)]:
            self.table.look_for(missing, most_bytes)
            self.fields = self._fields()

    def names(self) -> frozenset[str]:
        return frozenset(map(plain_name, self.fields.columns.names))

    def select(self, config: Config, may_lack: Sequence[str]) -> Columns:
        """Also notes in `lacks` which of `may_lack` it does not have. Those are null."""
        self.look_for(may_lack, math.inf)
        self.lacks = [name for name in may_lack if not self.fields.has(name)]
        self._constants |= dict.fromkeys(self.lacks, pa.scalar(None))
        self.fields = self._fields()
        columns = self._chosen(config)
        # A table that has none of the columns still has rows.
        paths = self.fields.paths_of(columns.names) or [(self.table.schema.names[0],)]
        ids = [path[0] for path in self.fields.paths_of(name for name in [columns.id_column] if name)]
        self.table.select(Projection(paths, are_keys=bool(columns.groups) or bool(self.lacks), ids=ids))
        self.fields = self._fields()  # the types of some may have shown only now
        return self._chosen(config)

    def _fields(self) -> Fields:
        return Fields(self.table.schema, self.table.name, self._wanted, self._constants)

    def _chosen(self, config: Config) -> Columns:
        try:
            return choose_columns(self.fields, config)
        except InputError as error:
            raise self.table.explained(error) from None


def choose_for_all(tables: Sequence[InputTable], config: Config) -> tuple[list[Columns], SettledColumns]:
    """Selects them in each table too."""
    settled = config.settled_columns
    groups: dict[int, list[InputTable]] = {}
    for table in tables:
        groups.setdefault(table.group, []).append(table)
    column_of = dict.fromkeys(groups, config.column)
    if config.column is None and tables:
        column_of, settled = _default_columns(groups, config)
    shapes = list(
        {(table.group, tuple(table.fields.schema.names)): table for table in tables}.values()
    )  # far fewer than the files
    chosen = []
    for table in tables:
        column = column_of[table.group]
        missing = [name for name in (column, *config.named_columns) if name and not table.fields.has(name)]
        may_lack = [name for name in missing if _may_lack(table, name, shapes, config, settled)]
        chosen.append(table.select(config.replacing(column=column), may_lack))
    lacking = {name: table for table in reversed(tables) for name in table.lacks}
    for name, first in lacking.items():
        count = sum(name in table.lacks for table in tables)
        log.warning("%d file(s), such as %s, have no column %r. It is null there.", count, first.table.name, name)
    return chosen, settled.model_copy(update={"lacking": tuple(sorted({*settled.lacking, *map(plain_name, lacking)}))})


def _default_columns(
    groups: dict[int, list[InputTable]], config: Config
) -> tuple[dict[int, str | None], SettledColumns]:
    """Each group may have a column of its own, but never one that was passed over for another."""
    settled = config.settled_columns
    own = {group: _default_of(tables, config) for group, tables in groups.items()}
    preferred = dict.fromkeys(settled.passed_over, settled.column)
    for group, column in own.items():
        for table in groups[group]:
            if column and table.fields.has(column):
                others = set(map(plain_name, candidates(table.fields, config))) - {plain_name(column)}
                preferred |= dict.fromkeys(others, plain_name(column))
    column_of = {}
    for group, column in own.items():
        usable = [column] if column else [name for table in groups[group] for name in candidates(table.fields, config)]
        instead = {preferred.get(plain_name(name)) for name in usable}
        column_of[group] = (instead.pop() if len(instead) == 1 else None) or column
    if not (taken := [plain_name(column) for column in column_of.values() if column]):
        return column_of, settled
    kept = settled.column if settled.column in taken else taken[0]
    passed_over = tuple(sorted(name for name, other in preferred.items() if other == kept))
    return column_of, settled.model_copy(update={"column": kept, "passed_over": passed_over})


def _default_of(tables: Sequence[InputTable], config: Config) -> str | None:
    """None leaves it to each table to say why it has no such column."""
    trained = config.settled_columns.column
    if trained and any(trained in map(plain_name, candidates(table.fields, config)) for table in tables):
        return trained
    found = {plain_name(name): (name, table) for table in tables if (name := default_column(table.fields, config))}
    if DEFAULT_COLUMN in found and not config.group_by:
        return found[DEFAULT_COLUMN][0]
    if any(len(candidates(table.fields, config)) > 1 for table in tables):
        return None
    if len(found) > 1:
        (name, table), (other_name, other), *_ = found.values()
        raise InputError(
            f"{table.table.name} would be trained on its column {name!r}, and {other.table.name} on {other_name!r}. "
            "Set column to one of them, or give the files as separate inputs."
        )
    for name, table in found.values():
        if table.table.has_header and not config.group_by:
            # Only a name that was asked for, or a single word, shows that the first line is a header.
            if config.id_column is None and not (len(table.table.schema) == 1 and name.isidentifier()):
                return DEFAULT_COLUMN
            log.warning("Taking %r as the name of the text in %s. Set column to confirm it.", name, table.table.name)
        return name
    return None


def _may_lack(
    table: InputTable, name: str, others: Sequence[InputTable], config: Config, settled: SettledColumns
) -> bool:
    """Whether the table is an earlier form of one that has the column, and not a file of another kind."""
    names = table.names()
    was_passed_over = plain_name(name) == settled.column and bool(names & set(settled.passed_over))
    may_have_another_delimiter = table.table.has_header and len(names) == 1
    if was_passed_over or (plain_name(name) in settled.lacking and not may_have_another_delimiter):
        return True
    for other in others:
        is_beside = other.group == table.group and not config.group_by
        if other.fields.has(name) and (names <= other.names() or (is_beside and not table.table.has_header)):
            return True
    return False
