"""Times, as a whole part and its billionths. No single number would hold both nanoseconds and distant dates."""

import datetime
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.columns import INTEGER, STRING, as_keys, empty_as_null, scalar_key_type
from raysgns.errors import InputError

BILLION = 10**9
# The type of a whole part tells seconds since 1970 from a number whose unit is unknown.
SECONDS = pa.timestamp("s")
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": BILLION}
_INTEGER = r"^-?\d+$"
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan)$"
_ZONED = r"[T ].*(Z|[-+]\d\d(:?\d\d)?)$"
# From the other ways to write a time to the one that Arrow reads, which has a zone.
_RESPELLINGS = (
    (r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)", r"\1-\2-\3T\4:\5:\6"),
    (r"^(.{10})$", r"\1T00"),
    (r"^(.{10}[T ][\d:.]+) ?(UTC)?$", r"\1Z"),
    (r" ([-+][\d:]+)$", r"\1"),
)

Times = tuple[pa.Array, pa.Array]


def can_be_times(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return can_be_times(kind.value_type)
    tests = (pa.types.is_timestamp, pa.types.is_date, pa.types.is_duration, pa.types.is_floating, pa.types.is_decimal)
    return scalar_key_type(kind) is not None or any(test(kind) for test in tests)


def split_times(values: pa.Array, name: str) -> Times:
    """The whole parts, which are null where there is no time, and the billionths. A time with no zone is in UTC."""
    try:
        if scalar_key_type(values.type) == STRING:
            return _split(_parsed(as_keys(values, STRING, name)))
        return _split(values.dictionary_decode() if pa.types.is_dictionary(values.type) else values)
    except pa.ArrowInvalid as error:
        raise InputError(
            f"{name} must hold either numbers or ISO 8601 times, such as 2024-01-31T09:30:00Z. "
            f"{str(error).partition(' as a scalar')[0].rstrip('.')}. Correct it, or leave it empty."
        ) from None


def as_floats(whole: pa.Array, billionths: pa.Array) -> Array:
    return np.asarray(whole.cast(INTEGER).to_numpy() + billionths.to_numpy() / BILLION)


def as_time(value: Any) -> float:
    """ISO text, a number, a date or a datetime, on the scale of `as_floats`."""
    name = f"The time {value!r}"
    text = value.isoformat() if isinstance(value, datetime.date) else str(value)
    whole, billionths = split_times(pa.array([text]), name)
    if whole.null_count:
        raise InputError(f"{name} is neither a number nor an ISO 8601 time, such as 2024-01-31T09:30:00Z.")
    return float(as_floats(whole, billionths)[0])


def _split(values: pa.Array) -> Times:
    kind = values.type
    if pa.types.is_date(kind):
        return _split(values.cast(pa.timestamp("ms")))
    if pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        whole, ticks = np.divmod(values.cast(INTEGER).fill_null(0).to_numpy(), _TICKS[kind.unit])
        is_null = values.is_null().to_numpy(zero_copy_only=False)
        return pa.array(whole, mask=is_null).view(SECONDS), _int32(ticks * (BILLION // _TICKS[kind.unit]))
    if scalar_key_type(kind) is not None:
        return values.cast(INTEGER), _int32(np.zeros(len(values)))
    numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
    is_null = ~np.isfinite(numbers)
    wholes, fractions = np.divmod(np.where(is_null, 0, numbers), 1)
    return pa.array(wholes, mask=is_null).cast(INTEGER), _int32(np.rint(fractions * BILLION).clip(0, BILLION - 1))


def _int32(values: Array) -> pa.Array:
    return pa.array(values.astype(np.int32))


def _parsed(texts: pa.Array) -> pa.Array:
    texts = empty_as_null(pc.ascii_trim_whitespace(texts))
    first = texts.drop_null()[:1]

    def all_match(some: pa.Array, pattern: str) -> bool:
        return not pc.match_substring_regex(some, pattern).false_count

    if all_match(first, _NUMBER):
        return texts.cast(INTEGER if all_match(texts, _INTEGER) else pa.float64())
    zone = "UTC" if all_match(first, _ZONED) else None
    return _first_that_works(
        lambda: texts.cast(pa.timestamp("ns", zone)),
        lambda: _respelt(texts).cast(pa.timestamp("ns", "UTC")),
        lambda: _respelt(texts).cast(pa.timestamp("us", "UTC")),  # which reaches from the year 1 to 9999
    )


def _first_that_works(first: Callable[[], pa.Array], *others: Callable[[], pa.Array]) -> pa.Array:
    try:
        return first()
    except pa.ArrowInvalid:
        if not others:
            raise
        return _first_that_works(*others)


def _respelt(texts: pa.Array) -> pa.Array:
    for pattern, replacement in _RESPELLINGS:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts
