"""Events in the one form that every log is read to: a struct, with a null for whatever an event lacks."""

import dataclasses
import json
from collections.abc import Mapping

import pyarrow as pa

from raysgns.data.columns import is_list, plain_name
from raysgns.data.fields.clocks import Clock, Timing
from raysgns.errors import ConfigError
from raysgns.options.reading import ColumnChoice

# An event's fields. The user's own names are left behind here, so none of them reaches SQL.
ITEM = "item"
WHOLE = "whole"  # seconds
BILLIONTHS = "billionths"


def group_field(place: int) -> str:
    return f"group{place}"


def group_fields(config: ColumnChoice) -> list[str]:
    return list(map(group_field, range(len(config.group_by or ()))))


def time_fields(place: int) -> tuple[str, str]:
    """Those of an event's time, or from place 1 on, of a column that breaks its ties."""
    suffix = str(place) if place else ""
    return WHOLE + suffix, BILLIONTHS + suffix


def id_places(config: ColumnChoice) -> list[int]:
    """The places in `group_by` of the columns that make a sequence's id."""
    wanted = config.id_column and plain_name(config.id_column)
    places = [place for place, name in enumerate(config.group_by or ()) if wanted in (None, plain_name(name))]
    if not places:
        raise ConfigError(
            f"id_column must be one of the columns of group_by. Add {config.id_column!r} to group_by, "
            "or leave id_column out."
        )
    return places[:1] if wanted else places


def event_type(fields: Mapping[str, pa.Array], timing: Timing | None) -> pa.StructType:
    """The field of times carries its clock and the gap in seconds, so that they reach whoever groups the events."""
    notes = {"timing": json.dumps([dataclasses.asdict(timing.clock), timing.gap])} if timing else None
    return pa.struct(
        pa.field(name, values.type, metadata=notes if name == WHOLE else None) for name, values in fields.items()
    )


def clock_and_gap(events: pa.Schema) -> tuple[Clock, float | None]:
    clock, gap = json.loads(events.field(WHOLE).metadata[b"timing"])
    return Clock(**clock), gap


def events_of(rows: pa.Array) -> pa.Table:
    """From the `texts` of a chunk of a log, in which a row is one event or a list of them."""
    events = rows.flatten() if is_list(rows.type) else rows
    return pa.Table.from_arrays(events.flatten(), schema=pa.schema(list(events.type)))
