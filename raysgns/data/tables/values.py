"""Python's values as an Arrow array, where Arrow's own inference would refuse them or lose a part."""

import datetime
import decimal
import itertools
import math
import numbers
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from raysgns.data.columns import STRING

CONVERSION_ERRORS = (pa.ArrowException, OverflowError, UnicodeError, TypeError)
_PRINTABLE = (str, numbers.Real, decimal.Decimal, uuid.UUID, datetime.date)


def as_array(values: Sequence[Any]) -> pa.Array:
    """Single values that share no exact type become text. Anything else raises one of CONVERSION_ERRORS."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {dict}:
        return _records(values)
    if kinds == {list}:
        ends = np.cumsum([0, *(len(row or ()) for row in values)])
        members = as_array(list(itertools.chain.from_iterable(filter(None, values))))
        return pa.LargeListArray.from_arrays(ends, members, mask=_are_none(values))
    are_single = bool not in kinds and all(issubclass(kind, _PRINTABLE) for kind in kinds)
    # Arrow would cut every time down to its date after a first value that is a date.
    has_dates_and_times = datetime.date in kinds and any(issubclass(kind, datetime.datetime) for kind in kinds)
    if not are_single:
        if any(issubclass(kind, str | bytes) for kind in kinds) and kinds & {list, tuple, np.ndarray}:
            raise TypeError("it mixes " + " and ".join(sorted(kind.__name__ for kind in kinds)))  # not into letters
        with suppress(*CONVERSION_ERRORS):
            return pa.array(values, from_pandas=True)
        return _without_nan(values)
    if not (has_dates_and_times or uuid.UUID in kinds):
        with suppress(*CONVERSION_ERRORS):
            return pa.array(values, from_pandas=True)
    exact = list(map(_exact, values))
    if all(value is None or isinstance(value, numbers.Integral) for value in exact):
        with suppress(OverflowError, pa.ArrowInvalid):
            return pa.array(exact, pa.int64())
    return pa.array([None if value is None else str(value) for value in exact], STRING)


def _without_nan(values: Sequence[Any]) -> pa.Array:
    """pandas has several values of its own for a missing one."""
    is_missing = pa.array([type(value).__name__ in ("NAType", "NaTType") or _is_nan(value) for value in values])
    if not is_missing.true_count:
        return pa.array(values)
    return as_array([None if missing else value for value, missing in zip(values, is_missing.to_pylist(), strict=True)])


def _records(values: Sequence[dict[str, Any] | None]) -> pa.Array:
    names = list(dict.fromkeys(itertools.chain.from_iterable(filter(None, values))))
    if not names:
        return pa.array(values, pa.struct([]))
    fields = []
    for name in names:
        members = [record.get(name) if record else None for record in values]
        fields.append(as_array(members))
    return pa.StructArray.from_arrays(fields, list(map(str, names)), mask=_are_none(values))


def _are_none(values: Sequence[Any]) -> pa.Array:
    return pa.array([value is None for value in values], pa.bool_())


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _exact(value: Any) -> Any:
    if _is_nan(value):
        return None
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def pruned(value: Any, paths: Sequence[Sequence[str]]) -> Any:
    """A record, or a list of them, with only the fields at these paths. An empty path keeps all."""
    if not all(paths):
        return value
    if isinstance(value, list):
        return [pruned(member, paths) for member in value]
    if not isinstance(value, dict):
        return None
    names = dict.fromkeys(path[0] for path in paths)
    return {name: pruned(value.get(name), [path[1:] for path in paths if path[0] == name]) for name in names}
