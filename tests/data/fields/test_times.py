"""Times as programs write them give the order and the sessions that clean ones give."""

import datetime
import decimal

import pyarrow as pa
import pytest

import raysgns
from raysgns import Config, ConfigError, InputError
from tests.data.events.logs import EVENTS, START, grouped, planted_log, read_sequences
from tests.support import train, update, write_parquet

# The gap of 30m lies exactly between the first two.
MOMENTS = [datetime.datetime.fromtimestamp(START - 20 + seconds, datetime.UTC) for seconds in (0, 1_800, 3_660)]
SESSIONS = [(1, [30, 20]), (1, [10])]


def log_with(**times):
    return pa.table({"user": [1, 1, 1], "item": [30, 20, 10]} | times).take([2, 0, 1])


def written(pattern):
    return [moment.strftime(pattern) for moment in MOMENTS]


def seconds_of(log, **options):
    return [
        time for batch in read_sequences(log, Config(**EVENTS | options)) for time in batch["times"].values.to_pylist()
    ]


FORMS = {
    **{f"10^{power}": ([int(moment.timestamp()) * 10**power for moment in MOMENTS], None) for power in (0, 3, 6, 9)},
    "mixed units": ([int(moment.timestamp()) * 1_000**power for power, moment in enumerate(MOMENTS)], None),
    "floats as text": ([f"{moment.timestamp() * 1_000:.1f}" for moment in MOMENTS], None),
    **{pattern: (list(map(int, written(pattern))), None) for pattern in ("%Y%m%d%H%M", "%Y%m%d%H%M%S")},
    **{
        pattern: (written(pattern), None)
        for pattern in (
            *("%Y/%m/%d %H:%M:%S", "%Y.%m.%d %H:%M", "%Y-%m-%d %H:%M:%S UTC", "%Y-%m-%d %H:%M:%S.000 Z"),
            *("%Y-%m-%dt%H:%M:%Sz", "%Y-%m-%d %H:%M:%S +0000 UTC", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %H:%M:%S,000"),
        )
    },
    **{pattern: (written(pattern), pattern) for pattern in ("%m/%d/%Y %H:%M", "%d/%b/%Y:%H:%M:%S %z", "%y%m%d%H%M")},
    "spreadsheet": ([25_569 + moment.timestamp() / 86_400 for moment in MOMENTS], "spreadsheet"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_seconds(form):
    times, time_format = FORMS[form]
    log = log_with(time=times)
    assert seconds_of(log, time_format=time_format) == [moment.timestamp() for moment in MOMENTS]
    assert grouped(log, session_gap="30m", time_format=time_format)[0] == SESSIONS


@pytest.mark.parametrize(
    "times",
    [[20240131, 20240207, 20240215], [2024022309, 2024030109, 2024030810], ["20231225", "20240101", "20240109"]],
)
def test_dates_that_are_digits_alone(times):
    assert grouped(log_with(time=times), session_gap="7d")[0] == SESSIONS


@pytest.mark.parametrize(
    ("times", "time_format"),
    [([45292, 45299, 45307.5], "spreadsheet"), ([19723, 19730, 19738], "days"), ([240131, 240207, 240215], "%y%m%d")],
)
def test_numbers_that_may_be_days_are_refused_only_where_it_matters(times, time_format):
    log = log_with(time=times)
    assert grouped(log)[0] == [(1, [30, 20, 10])]
    with pytest.raises(InputError, match=rf"'time' of the input holds {int(times[2])}, .*Set time_format"):
        grouped(log, session_gap="7d")
    assert grouped(log, session_gap="7d", time_format=time_format)[0] == SESSIONS
    assert grouped(log, session_gap="7d", time_format="seconds")[0] == [(1, [30, 20, 10])]


def test_files_in_different_units_agree(tmp_path):
    for number, (item, time) in enumerate([(10, FORMS["10^0"][0][2]), (30, FORMS["10^3"][0][0]), (20, MOMENTS[1])]):
        write_parquet(tmp_path / f"{number}.parquet", {"user": [1], "time": [time], "item": [item]})
    assert grouped(tmp_path, session_gap="30m")[0] == SESSIONS
    assert grouped(tmp_path, session_gap="30m", time_format="%d/%m/%Y")[0] == SESSIONS  # as an update inherits it
    with pytest.raises(ConfigError, match="several units"):
        grouped(tmp_path, session_gap=1_800)


def test_a_plain_gap_keeps_its_length_when_the_unit_changes(tmp_path):
    train(log_with(time=FORMS["10^3"][0]), tmp_path, session_gap=1_800_000, epochs=1, **EVENTS)
    assert update(tmp_path, log_with(time=FORMS["10^0"][0]), epochs=1).report.rows_read == 2


def test_a_split_time_divides_times_in_milliseconds():
    log = planted_log(20)
    milliseconds = log.set_column(2, "time", log["time"].cast(pa.timestamp("ms")).cast(pa.int64()))
    model = train(log, session_gap="30m", epochs=1, **EVENTS)
    expected = raysgns.evaluate(model, sequences=log, split_time="2023-11-16")["sequences"]
    assert expected["ranked"] == 20
    for time in ("2023-11-16", 1_700_092_800_000):
        assert raysgns.evaluate(model, sequences=milliseconds, split_time=time)["sequences"] == expected


def test_a_time_that_cannot_be_read_is_quoted_with_its_line_and_a_remedy(tmp_path):
    (tmp_path / "a.csv").write_text("user,time,item\n1,NA,4\n1,11/12/2023 22:13,5\n1,1/13/2023 9:05,6\n")
    with pytest.raises(
        InputError, match=r"a.csv, line 3, holds '11/12/2023 22:13'.* time_format to '%m/%d/%Y %H:%M'\."
    ):
        grouped(tmp_path)
    with pytest.raises(InputError, match=r"line 4, holds '1/13/2023 9:05', which does not fit"):
        grouped(tmp_path, time_format="%d/%m/%Y %H:%M")
    with pytest.raises(ConfigError, match="no strptime pattern"):
        grouped(tmp_path, time_format="%Q")
    assert grouped(tmp_path, time_format="%m/%d/%Y %H:%M")[0] == [("1", ["6", "5"])]


@pytest.mark.parametrize(
    "times",
    [
        pa.array([datetime.datetime(year, 1, 1) for year in (1500, 2024, 9999)], pa.timestamp("us")),
        pa.array([START * 10**9 + step for step in range(3)], pa.timestamp("ns")),
        pa.array([decimal.Decimal(f"{START}.00000000{step}") for step in range(3)], pa.decimal128(19, 9)),
        [f"{START}.00000000{step}" for step in range(3)],
        [f"2024/01/31 09:30:00.00000000{step}" for step in range(3)],
    ],
    ids=["distant", "nanoseconds", "decimals", "numbers as text", "text"],
)
def test_distant_and_fine_times_are_in_order(tmp_path, times):
    write_parquet(tmp_path / "a.parquet", log_with(time=times), use_deprecated_int96_timestamps=True)
    assert grouped(tmp_path)[0] == [(1, [30, 20, 10])]


def test_a_date_before_datetimes_among_dicts():
    times = [datetime.date(2024, 1, 1), datetime.datetime(2024, 1, 1, 9), datetime.datetime(2024, 1, 1, 8)]
    assert grouped([{"user": 1, "time": time, "item": item} for item, time in enumerate(times)])[0] == [(1, [0, 2, 1])]


@pytest.mark.parametrize(
    "second", [written("%H:%M:%S"), [moment.time() for moment in MOMENTS], written("%I:%M %p"), FORMS["10^3"][0]]
)
def test_a_day_and_a_second_column_make_one_time(second):
    log = log_with(day=written("%Y-%m-%d"), time=second)
    assert seconds_of(log, order_by=["day", "time"]) == [moment.timestamp() for moment in MOMENTS]
    assert grouped(log, order_by=["day", "time"], session_gap="30m")[0] == SESSIONS


def test_later_columns_of_order_by_break_ties():
    for days in ([1, 2, 2], ["2024-01-01", "2024-01-02", "2024-01-02"]):
        log = log_with(day=days, ms=[900, 5, 70])
        assert grouped(log, order_by=["day", "ms"])[0] == [(1, [30, 20, 10])]
        with pytest.raises(ConfigError, match="does not hold the whole time"):
            grouped(log, order_by=["day", "ms"], session_gap="30m")
    log = log_with(time=[START, START, START + 1_801], step=[1, 2, 0])
    assert grouped(log, order_by=["time", "step"], session_gap="30m")[0] == SESSIONS
