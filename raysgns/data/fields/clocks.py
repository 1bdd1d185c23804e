"""What the numbers in a column of times count, and how the columns of `order_by` make an event's time."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.data.columns import FieldError
from raysgns.data.fields.times import BILLION, Times, read_times
from raysgns.errors import ConfigError, InputError
from raysgns.options.reading import TIME_UNITS, ColumnChoice, read_gap
from raysgns.options.settled_columns import PlainGap

_DAY = 86_400
_SPREADSHEET_1970 = 25_569
# Counted in each unit, the years from 1973 to 2286 are numbers of a size of their own.
_EPOCH_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")
_EPOCH_SECONDS = (10**8, 10**10)
# Dates written as digits alone, such as 2024013109: the seconds of their last field, by their length.
_DIGIT_DATES = {8: _DAY, 10: 3_600, 12: 60, 14: 1, 17: 0.001}
# The days from 2000 to 2100, counted from 1970 or as spreadsheets count them.
_DAY_NUMBERS = (10_957, 73_050)
_MOST_SECONDS = 10**11
_NEARLY_ALL = 0.95
_SET_A_UNIT = "Set time_format to their unit ({}) or to their strptime pattern."


@dataclass(frozen=True)
class Clock:
    """Turns the values of one column into seconds, in every file of an input."""

    pattern: str | None = None
    unit: str = "seconds"  # of the numbers that do not show their own
    is_calendar: bool = False  # its values are moments, so a number shows its unit by its size
    date_lengths: tuple[int, ...] = ()  # of the dates that are written as digits alone
    steps: tuple[float, ...] = (1,)  # the seconds that a difference of 1 stands for, in each form that was seen
    doubt: tuple[str, int] | None = None  # a column, and a number in it that may well not be seconds

    def seconds(self, values: pa.Array, name: str) -> Times:
        times = read_times(values, name, self.pattern)
        if not times.is_number.any():
            return times
        is_in_own_unit = not self.is_calendar or _is_epoch(times.whole, self.unit).all()
        if is_in_own_unit and times.is_number.all() and not self.date_lengths:
            whole, billionths = _in_seconds(times.whole, times.billionths, self.unit)
            return times._replace(whole=whole, billionths=billionths)
        whole = times.whole.copy()
        billionths = times.billionths.copy()
        is_present = times.is_present
        left = times.is_number.copy()
        for length in self.date_lengths:
            is_date, milliseconds = _digit_dates(times.whole, length)
            is_date &= left
            whole[is_date], billionths[is_date] = np.divmod(milliseconds[is_date], 1_000)
            billionths[is_date] *= 10**6
            left &= ~is_date
        for unit in _EPOCH_UNITS if self.is_calendar else ():
            if (chosen := left & _is_epoch(times.whole, unit)).any():
                whole[chosen], billionths[chosen] = _in_seconds(whole[chosen], billionths[chosen], unit)
                left &= ~chosen
        if self.date_lengths and (odd := times.whole[left & (times.whole != 0)]).size:
            remedy = "If the column holds no dates, set time_format to seconds."
            raise FieldError(name, int(odd[0]), f"which is no date as the others are. Correct it. {remedy}")
        if self.date_lengths:
            is_present = is_present & ~left
        whole[left], billionths[left] = _in_seconds(whole[left], billionths[left], self.unit)
        return times._replace(whole=whole, billionths=billionths, is_present=is_present)

    def check_is_certain(self) -> None:
        """Any unit gives the same order, but not the same pauses or dates."""
        if self.doubt:
            problem = "and such numbers could count seconds, days or something else."
            raise FieldError(*self.doubt, f"{problem} {_SET_A_UNIT.format(', '.join(TIME_UNITS))}")

    def moment(self, value: Any) -> float:
        """A user's time, which may be text, a number, a date or a datetime, on the scale of `seconds`."""
        texts = pa.array([value.isoformat() if isinstance(value, datetime.date) else str(value)])
        try:
            times = self.seconds(texts, "split_time")
        except InputError:
            times = None
        if times is None or not times.is_present[0]:
            raise InputError(
                f"The time {value!r:.80} is neither an ISO 8601 time, such as 2024-01-31T09:30:00Z, nor written as "
                "those of the events are."
            )
        if not times.is_number[0]:
            self.check_is_certain()
        return float(times.as_floats()[0])


@dataclass(frozen=True)
class Timing:
    """An event's time comes from the first columns of `order_by`, and the others break ties."""

    clocks: tuple[Clock, ...]  # one for each column
    timed: tuple[int, ...]  # the columns whose sum is the time: one, or a day and a time of day
    gap: float | None  # session_gap in seconds
    plain_gap: PlainGap | None

    @property
    def clock(self) -> Clock:
        return self.clocks[self.timed[0]]

    def times(self, columns: Sequence[pa.Array], names: Sequence[str]) -> list[Times]:
        """The time, and then what breaks its ties. The first is missing wherever any is."""
        read = [clock.seconds(*column) for clock, *column in zip(self.clocks, columns, names, strict=True)]
        if len(read) == 1:
            return read
        carried, billionths = np.divmod(sum(read[place].billionths for place in self.timed), BILLION)
        whole = sum(read[place].whole for place in self.timed) + carried
        is_present = np.logical_and.reduce([times.is_present for times in read])
        time = read[0]._replace(whole=whole, billionths=billionths, is_present=is_present)
        return [time, *read[self.timed[-1] + 1 :]]


def settle_timing(samples: Sequence[Mapping[str, pa.Array]], config: ColumnChoice, before: PlainGap | None) -> Timing:
    """`samples` has, for each column of `order_by`, the first values of some tables by their names in messages."""
    clocks = [_settle_clock(column, None if place else config.time_format) for place, column in enumerate(samples)]
    read = [
        [clock.seconds(values, name) for name, values in column.items()]
        for clock, column in zip(clocks[:2], samples, strict=False)
    ]
    timed: tuple[int, ...] = (0,)
    is_day = len(clocks) > 1 and clocks[0].is_calendar and all(map(_are_days, read[0]))
    if is_day and any(times.kind == "lengths" for times in read[1]):
        timed = (0, 1)
    elif is_day and clocks[1].is_calendar and all(map(_is_on_the_day, *read)):
        timed = (1,)
    timing = Timing(tuple(clocks), timed, None, None)
    if not config.session_gap:
        return timing
    length, has_unit = read_gap(config.session_gap)
    if not has_unit:
        step = before.step if before and before.text == config.session_gap else _only_step(timing.clock, config)
        return replace(timing, gap=length * step, plain_gap=PlainGap(text=config.session_gap, step=step))
    timing.clock.check_is_certain()
    is_unknown = not (clocks[0].is_calendar or config.time_format)
    if len(clocks) > 1 and timed == (0,) and (is_unknown or (is_day and length < _DAY)):
        raise ConfigError(
            f"session_gap would be measured in the first column of order_by alone, and {next(iter(samples[0]))} does "
            "not hold the whole time. Put one first that does, or leave session_gap out. If it holds seconds, set "
            "time_format to seconds."
        )
    return replace(timing, gap=length)


def _only_step(clock: Clock, config: ColumnChoice) -> float:
    if len(clock.steps) > 1:
        raise ConfigError(
            f"The times of the input are in several units, so a session_gap of {config.session_gap} could mean either. "
            "Give it a unit, as in 30m."
        )
    return clock.steps[0]


def _settle_clock(samples: Mapping[str, pa.Array], time_format: str | None) -> Clock:
    if time_format in TIME_UNITS:
        return Clock(unit=time_format, steps=(TIME_UNITS[time_format],))
    read = {name: read_times(values, name, time_format) for name, values in samples.items()}
    moments = [name for name, times in read.items() if times.kind == "moments" and times.is_present.any()]
    # A zero often stands for an unknown time.
    numbers = {name: some for name, times in read.items() if (some := times.whole[times.is_number]).any()}
    if not numbers:
        return Clock(time_format, is_calendar=not any(times.kind == "lengths" for times in read.values()))
    numbers = {name: some[some != 0] for name, some in numbers.items()}
    lengths = {name: _date_length(some) for name, some in numbers.items()}
    date_lengths = tuple(sorted(set(filter(None, lengths.values()))))
    counted = {name: some for name, some in numbers.items() if not lengths[name]}
    pooled = np.concatenate([np.zeros(0, np.int64), *counted.values()])
    shares = {unit: np.count_nonzero(_is_epoch(pooled, unit)) / max(len(pooled), 1) for unit in _EPOCH_UNITS}
    if not counted or sum(shares.values()) >= _NEARLY_ALL:
        steps = {TIME_UNITS[unit] for unit, share in shares.items() if share > 1 - _NEARLY_ALL}
        steps |= {_DIGIT_DATES[length] for length in date_lengths} | ({1} if moments else set())
        return Clock(time_format, max(shares, key=shares.__getitem__), True, date_lengths, tuple(sorted(steps)))
    name, some = min(counted.items(), key=lambda named: named[1].min())
    if moments:
        remedy = _SET_A_UNIT.format(", ".join(TIME_UNITS))
        raise FieldError(name, int(some.min()), f"but there are times in {moments[0]}. {remedy}")
    return Clock(time_format, doubt=None if _can_only_be_seconds(pooled) else (name, int(some[0])))


def _can_only_be_seconds(numbers: Array) -> bool:
    if numbers.max() >= _MOST_SECONDS or _DAY_NUMBERS[0] <= numbers.min() <= numbers.max() <= _DAY_NUMBERS[1]:
        return False
    are_months = _digit_dates(numbers * 100 + 1, 8)[0].all()
    are_short_dates = numbers.min() >= 10**5 and _digit_dates(numbers + 20_000_000, 8)[0].all()
    return not (are_months or are_short_dates)


def _is_epoch(numbers: Array, unit: str) -> Array:
    low, high = (seconds * round(1 / TIME_UNITS[unit]) for seconds in _EPOCH_SECONDS)
    return np.asarray((numbers >= low) & (numbers <= min(high, 2**63 - 1)))


def _in_seconds(whole: Array, billionths: Array, unit: str) -> tuple[Array, Array]:
    if unit == "seconds":
        return whole, billionths
    if TIME_UNITS[unit] == _DAY:
        days = whole - (_SPREADSHEET_1970 if unit == "spreadsheet" else 0)
        # A fraction of a day is a float, which is good to about a millisecond.
        seconds, milliseconds = np.divmod((billionths * _DAY + 500_000) // 10**6, 1_000)
        return days * _DAY + seconds, milliseconds * 10**6
    ticks = round(1 / TIME_UNITS[unit])
    seconds, rest = np.divmod(whole, ticks)
    return seconds, (rest * BILLION + billionths) // ticks


def _date_length(numbers: Array) -> int | None:
    """Hardly any real seconds since 1970 are also dates, and none before 2033."""
    length = len(str(np.sort(numbers)[len(numbers) // 2]))
    return length if length in _DIGIT_DATES and _digit_dates(numbers, length)[0].mean() >= _NEARLY_ALL else None


def _digit_dates(numbers: Array, length: int) -> tuple[Array, Array]:
    """Which numbers are dates of this many digits, and their milliseconds since 1970."""
    first_year = 1990 if length == 10 else 1900
    is_date = (numbers >= first_year * 10 ** (length - 4)) & (numbers < 2100 * 10 ** (length - 4))
    digits = np.where(is_date, numbers, 0) * 10 ** (17 - length)
    month, day, hour, minute, second = (digits // 10**place % 100 for place in (11, 9, 7, 5, 3))
    months = ((digits // 10**13 - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1)
    is_date &= (month >= 1) & (month <= 12) & (days.astype("datetime64[M]") == months)
    is_date &= (hour < 24) & (minute < 60) & (second < 60)
    seconds = days.astype(np.int64) * _DAY + hour * 3_600 + minute * 60 + second
    return is_date, seconds * 1_000 + digits % 1_000


def _are_days(times: Times) -> bool:
    """Midnight may be that of any zone, in summer or in winter."""
    midnights = np.unique(times.whole[times.is_present] % _DAY)
    is_one_zone = len(midnights) <= 1 or (len(midnights) == 2 and np.ptp(midnights) in (3_600, _DAY - 3_600))
    return is_one_zone and not (midnights % 900).any() and not times.billionths.any()


def _is_on_the_day(days: Times, times: Times) -> bool:
    return bool((np.abs(times.whole - days.whole)[days.is_present & times.is_present] < 2 * _DAY).all())
