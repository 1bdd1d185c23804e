"""From the batches of one table to texts or events, by the rules that were settled for its whole input."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.columns import STRING, id_key_type, is_list, known_type, relisted, scalar_key_type
from raysgns.data.events.columns import ITEM, event_type, group_field, time_fields
from raysgns.data.fields.choosing import Columns
from raysgns.data.fields.clocks import Timing
from raysgns.data.fields.keys import KeyRule
from raysgns.data.fields.lists import split_cells
from raysgns.data.fields.paths import Fields
from raysgns.errors import InputError
from raysgns.options.settled_columns import SettledColumns


@dataclass(frozen=True)
class Rules:
    """What all the tables of an input have in common."""

    keys: KeyRule | None  # None where texts and token lists are taken as they are
    ids: KeyRule | None
    groups: tuple[KeyRule, ...]
    timing: Timing | None
    list_separator: str | None
    settled: SettledColumns  # for the model to keep


@dataclass(frozen=True)
class Layout:
    fields: Fields
    columns: Columns
    rules: Rules

    @property
    def key_type(self) -> pa.DataType | None:
        kind = self.fields.type_of(self.columns.column)
        if self.rules.keys and (self.columns.groups or self.rules.list_separator or is_list(kind)):
            return self.rules.keys.type
        return known_type(id_key_type(kind.value_type if is_list(kind) else kind))

    @property
    def id_type(self) -> pa.DataType | None:
        if self.rules.ids:
            return self.rules.ids.type
        return STRING if self.columns.groups else None  # several columns are joined

    @property
    def has_cells_to_split(self) -> bool:
        return scalar_key_type(self.fields.type_of(self.columns.column)) == STRING or bool(self.columns.groups)

    def texts_and_ids(self, batch: pa.RecordBatch) -> tuple[pa.Array, pa.Array | None]:
        """One of each for each row of the batch. In a log, the first is an event or a list of events."""
        if self.columns.groups:
            return self._events(batch), None
        name = self.name_of(self.columns.column)
        texts = split_cells(self.fields.values(batch, self.columns.column), self.rules.list_separator, name)
        if self.rules.keys and is_list(texts.type):
            texts = relisted(texts, self.rules.keys.keys(texts.flatten(), name))
        if self.columns.id_column is None or self.rules.ids is None:
            return texts, None
        ids = self.fields.values(batch, self.columns.id_column)
        return texts, self.rules.ids.keys(ids, self.name_of(self.columns.id_column))

    def name_of(self, column: str) -> str:
        return column_name(self.fields, column)

    def _events(self, batch: pa.RecordBatch) -> pa.Array:
        columns = self.columns
        rules = self.rules
        assert rules.keys
        names = [columns.column, *columns.groups, *columns.times]
        values, ends = event_values(self.fields, columns, batch, rules.list_separator)
        fields = {ITEM: rules.keys.keys(values[0], self.name_of(columns.column))}
        for place, rule in enumerate(rules.groups):
            fields[group_field(place)] = rule.keys(values[1 + place], self.name_of(names[1 + place]))
        if rules.timing:
            read = rules.timing.times(values[-len(columns.times) :], list(map(self.name_of, columns.times)))
            for place, times in enumerate(read):
                whole, billionths = time_fields(place)
                fields[whole] = pa.array(times.whole, mask=~times.is_present)
                fields[billionths] = pa.array(times.billionths.astype(np.int32))
        events = pa.StructArray.from_arrays(list(fields.values()), fields=list(event_type(fields, rules.timing)))
        return events if ends is None else pa.LargeListArray.from_arrays(ends, events)


def column_name(fields: Fields, column: str) -> str:
    """For messages."""
    return f"Column {column!r} of {fields.name}"


def event_values(
    fields: Fields, columns: Columns, batch: pa.RecordBatch, list_separator: str | None
) -> tuple[list[pa.Array], Array | None]:
    """The items, groups and times of each event, and if a row may hold several, the offsets of each row's events."""
    values = [fields.values(batch, name) for name in (columns.column, *columns.groups, *columns.times)]
    offsets = None
    if any(is_list(column.type) for column in values):
        values, offsets = _one_each(values, fields.name)
    if list_separator and scalar_key_type(values[0].type) == STRING:
        items = split_cells(values[0], list_separator, column_name(fields, columns.column))
        values, inner = _one_each([items.fill_null(pa.scalar([None], items.type)), *values[1:]], fields.name)
        offsets = inner if offsets is None else inner[offsets]
    return values, offsets


def _one_each(values: list[pa.Array], name: str) -> tuple[list[pa.Array], Array]:
    """The members of the lists, each with the other values of its row."""
    lengths, *others = (
        pc.list_value_length(column).fill_null(0).to_numpy() for column in values if is_list(column.type)
    )
    if not all(np.array_equal(lengths, other) for other in others):
        raise InputError(f"The options name lists of {name} that differ in length. Name fields of one list of records.")
    rows = np.repeat(np.arange(len(lengths)), lengths)
    flat = [column.flatten() if is_list(column.type) else column.take(rows) for column in values]
    return flat, np.append(0, np.cumsum(lengths, dtype=np.int64))
