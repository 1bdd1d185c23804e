"""Reading times and numbers exactly, as a whole part and its billionths.

No single number would hold both nanoseconds and distant dates.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.data.columns import INTEGER, STRING, FieldError, as_keys, is_among, nulled, scalar_key_type
from raysgns.errors import ConfigError

BILLION = 10**9
# How programs write a missing value, in lower case. The last two are MySQL's.
MISSING_WORDS = (
    *("", "\\n", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "(null)", "none", "undefined"),
    *("0000-00-00", "0000-00-00 00:00:00"),
)
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": BILLION}
_EXACT = pa.decimal128(38, 9)
_NUMBER = r"(?i)^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"
_TIME_OF_DAY = r"^\d\d?:\d\d[\d:.,]*( ?[AaPp][Mm])?$"
_FRACTION = r"(?P<before>:\d\d:\d\d|T\d{6})[.,](?P<digits>\d+)"
# From the ways to write a time that starts with its year, to one of the patterns below.
_RESPELLINGS = (
    (r"^(\d{4})[/.](\d\d?)[/.](\d)", r"\1-\2-\3"),
    (r"(\d)T(\d)", r"\1 \2"),
    (r" ?(Z|UTC|GMT)$", ""),
)
_OFFSET = r"(?P<time> [\d:]+(?: [AP]M)?) ?(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>(?:\d\d)?)$"
_CLOCKS = ("%H:%M:%S", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
_YEAR_FIRST = (*(f"%Y-%m-%d {clock}" for clock in (*_CLOCKS, "%H")), "%Y-%m-%d", "%Y%m%d %H%M%S")
# What a refusal may suggest.
_DATES = ("%m/%d/%y", "%d/%m/%y", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%y", "%d.%m.%Y", "%m-%d-%Y", "%d-%m-%Y", "%d-%b-%y")
_SUGGESTIONS = (
    *_DATES,
    *(f"{date} {clock}" for date in _DATES for clock in (*_CLOCKS, "%H:%M:%S.%f")),
    *("%d/%b/%Y:%H:%M:%S %z", "%a, %d %b %Y %H:%M:%S %Z", "%a %b %d %H:%M:%S %z %Y", "%Y-%m-%d %H:%M:%S %Z"),
)

Kind = Literal["moments", "lengths", "numbers"]  # seconds since 1970; seconds; of no known unit


class Times(NamedTuple):
    whole: Array  # int64, and 0 where there is none
    billionths: Array  # int64, from 0 to a billion
    is_present: Array
    is_number: Array  # so its unit is still unknown
    kind: Kind  # of those that are no numbers, if there are any

    def as_floats(self) -> Array:
        return np.asarray(self.whole + self.billionths / BILLION)


def can_be_times(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return can_be_times(kind.value_type)
    is_typed = pa.types.is_temporal(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return scalar_key_type(kind) is not None or (is_typed and not pa.types.is_interval(kind))


def read_times(values: pa.Array, name: str, pattern: str | None = None) -> Times:
    """A time with no zone is in UTC. Text that does not fit the strptime `pattern` may still start with its year."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    is_text = scalar_key_type(values.type) == STRING
    if is_text or (_fits_numbers(pattern) and not pa.types.is_temporal(values.type)):
        texts = as_keys(values, STRING, name) if is_text else values.cast(STRING)
        return _from_text(pc.ascii_trim_whitespace(texts), name, pattern)
    return _from_typed(values, name)


def printed_times(values: pa.Array, name: str) -> pa.Array:
    """In UTC and as briefly as can be, so that a moment has one spelling whatever its type, unit or zone."""
    encoded = values.dictionary_encode()
    times = read_times(encoded.dictionary, name)
    seconds = pa.array(times.whole, mask=~times.is_present).view(pa.timestamp("s")).cast(STRING)
    fractions = pc.utf8_lpad(pa.array(times.billionths).cast(STRING), 9, "0")
    printed = pc.binary_join_element_wise(seconds, fractions, pa.scalar(".", STRING))
    return pc.replace_substring_regex(printed, r"( 00:00:00)?\.0+$|0+$", "").take(encoded.indices)


def _fits_numbers(pattern: str | None) -> bool:
    """Any other pattern says nothing about a file whose times are numbers."""
    return bool(re.fullmatch(r"(%[YymdjHMS])+", pattern or ""))


def _from_typed(values: pa.Array, name: str) -> Times:
    kind = values.type
    if pa.types.is_date(kind):
        return _from_typed(values.cast(pa.timestamp("ms")), name)
    is_present = values.is_valid().to_numpy(zero_copy_only=False)
    if pa.types.is_temporal(kind):
        ticks = values.cast(pa.int32() if pa.types.is_time32(kind) else INTEGER).fill_null(0).to_numpy()
        whole, rest = np.divmod(ticks.astype(np.int64), _TICKS[kind.unit])
        what: Kind = "moments" if pa.types.is_timestamp(kind) else "lengths"
        return Times(whole, rest * (BILLION // _TICKS[kind.unit]), is_present, np.zeros_like(is_present), what)
    try:
        if pa.types.is_floating(kind):
            numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
            is_present = np.isfinite(numbers)
            wholes, fractions = np.divmod(np.where(is_present, numbers, 0), 1)
            floors = pa.array(wholes)
            billionths = np.rint(fractions * BILLION).clip(0, BILLION - 1).astype(np.int64)
        elif pa.types.is_decimal(kind):
            exact = values.cast(pa.decimal256(60, kind.scale)).fill_null(0)
            floors = pc.floor(exact)
            billionths = np.rint(pc.subtract(exact, floors).cast(pa.float64()).to_numpy() * BILLION)
            billionths = billionths.clip(0, BILLION - 1).astype(np.int64)
        else:
            floors = values.cast(INTEGER).fill_null(0)
            billionths = np.zeros(len(values), np.int64)
        return Times(floors.cast(INTEGER).to_numpy(), billionths, is_present, is_present, "numbers")
    except pa.ArrowInvalid:
        largest = max(values.drop_null().to_pylist(), key=abs)
        raise FieldError(name, largest, "which is too large for a time. Correct it, or leave it empty.") from None


def _from_text(texts: pa.Array, name: str, pattern: str | None) -> Times:
    if not _fits_numbers(pattern) and (typed := _cast(texts, INTEGER)) is not None:
        return _from_typed(typed, name)
    texts = nulled(texts, is_among(pc.ascii_lower(texts), MISSING_WORDS))
    is_number = pc.match_substring_regex(texts, _NUMBER).fill_null(False)
    if _fits_numbers(pattern) or not is_number.true_count:
        return _from_calendar(texts, name, pattern)
    written = nulled(texts, pc.invert(is_number))
    typed = _cast(written, INTEGER, _EXACT, pa.float64())
    numbers = _from_typed(typed, name)
    others = _from_calendar(nulled(texts, is_number), name, pattern)
    if not others.is_present.any():
        return numbers
    whole = numbers.whole + others.whole
    is_present = numbers.is_present | others.is_present
    return Times(whole, numbers.billionths + others.billionths, is_present, numbers.is_number, others.kind)


def _cast(texts: pa.Array, *kinds: pa.DataType) -> pa.Array | None:
    """To the first of the types that all the texts fit. Arrow is slow to fail on many, so a few are tried first."""
    for kind in kinds:
        with suppress(pa.ArrowInvalid):
            texts[:16].cast(kind)
            return texts.cast(kind)
    return None


def _from_calendar(texts: pa.Array, name: str, pattern: str | None) -> Times:
    """Arrow reads plain ISO 8601 quickly, and DuckDB's strptime all the rest."""
    if not pattern and (typed := _cast(texts, pa.timestamp("ns"), pa.timestamp("ns", "UTC"))) is not None:
        return _from_typed(typed, name)
    are_lengths = not pattern and not pc.match_substring_regex(texts, _TIME_OF_DAY).false_count
    respelt = pc.ascii_upper(texts)
    digits = pc.struct_field(pc.extract_regex(respelt, _FRACTION), "digits").fill_null("")
    billionths = pc.utf8_rpad(pc.utf8_slice_codeunits(digits, 0, 9), 9, "0").cast(INTEGER).to_numpy()
    respelt = pc.replace_substring_regex(respelt, _FRACTION, r"\1")
    if are_lengths:
        respelt = pc.replace_substring_regex(respelt, "^(.+?) ?([AP]M)$", r"\1 \2")
        respelt = pc.utf8_replace_slice(respelt, 0, 0, "1970-01-01 ")
    for old, new in _RESPELLINGS:
        respelt = pc.replace_substring_regex(respelt, old, new)
    respelt = nulled(respelt, pc.invert(pc.match_substring_regex(respelt, r"^\d{4}")))
    # Given several patterns, DuckDB applies the offset of one row to later rows that have none.
    micros = pc.subtract(_parsed(pc.replace_substring_regex(respelt, _OFFSET, r"\1"), _YEAR_FIRST), _offsets(respelt))
    if pattern:
        by_pattern = _parsed(texts, [pattern])
        billionths = np.where(by_pattern.is_valid().to_numpy(zero_copy_only=False), 0, billionths)
        micros = pc.coalesce(by_pattern, micros)
    if len(unread := texts.filter(pc.and_(micros.is_null(), texts.is_valid()))):
        raise FieldError(name, unread[0].as_py(), _remedy(unread, pattern))
    times = _from_typed(micros.view(pa.duration("us") if are_lengths else pa.timestamp("us")), name)
    return times._replace(billionths=times.billionths + billionths)


def _offsets(texts: pa.Array) -> Array:
    """From UTC, in microseconds."""
    _, sign, *parts = pc.extract_regex(texts, _OFFSET).flatten()
    hours, minutes = (pc.utf8_lpad(part.fill_null(""), 1, "0").cast(INTEGER).to_numpy() for part in parts)
    is_west = pc.equal(sign.fill_null(""), "-").to_numpy(zero_copy_only=False)
    return np.asarray(np.where(is_west, -1, 1) * (hours * 60 + minutes) * 60 * 10**6)


def _parsed(texts: pa.Array, patterns: Sequence[str]) -> pa.Array:
    """Microseconds since 1970, or null where no pattern fits."""
    import duckdb  # only times that Arrow cannot read pay for importing it

    from raysgns.data.fields.duck import shared

    parsing = duckdb.FunctionExpression(
        "try_strptime", duckdb.ColumnExpression("text"), duckdb.ConstantExpression(list(patterns))
    )
    with shared().cursor() as connection:
        try:
            parsed = connection.from_arrow(pa.table({"text": texts})).select(
                duckdb.FunctionExpression("epoch_us", parsing)
            )
            return parsed.to_arrow_table()[0].combine_chunks()
        except duckdb.InvalidInputException as error:
            reason = str(error).rpartition(": ")[2]
            raise ConfigError(f"time_format is no strptime pattern that raysgns knows: {reason:.80}.") from None


def _remedy(unread: pa.Array, pattern: str | None) -> str:
    few = unread[:1_000]
    fitting = [other for other in _SUGGESTIONS if other != pattern and not _parsed(few, [other]).null_count]
    fitting = [other for other in fitting if "%Y" not in other or other.replace("%Y", "%y") not in fitting]
    problem = f"which does not fit the time_format {pattern!r}." if pattern else "which is no number or ISO 8601 time."
    if fitting:
        return f"{problem} Set time_format to {' or '.join(map(repr, fitting))}."
    return f"{problem} Correct it, leave it empty, or set time_format to a strptime pattern such as '%d %b %Y %H:%M'."
