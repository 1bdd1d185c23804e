"""One log, as each kind of program exports it. Its last event has lost its item."""

import pytest

from tests.data.events.logs import grouped

EXPORTS = {
    "Excel, UTF-8": (
        "\ufeffuser,time,item,,\r\n7,1/31/2024 9:30,17,,\r\n7,1/31/2024 9:29,4,,\r\n"
        "7,1/31/2024 9:31,#N/A,,\r\n,,,,\r\n",
        {"time_format": "%m/%d/%Y %H:%M"},
    ),
    "Excel, German": (
        "User;Time;Item\r\n7;31.01.2024 09:30;17\r\n7;31.01.2024 09:29;4\r\n7;31.01.2024 09:31;\r\n",
        {"time_format": "%d.%m.%Y %H:%M", "delimiter": ";", "encoding": "cp1252"},
    ),
    "PowerShell": (
        '"user","time","item"\r\n"7","1/31/2024 9:30:00 AM","17"\r\n"7","1/31/2024 9:29:00 AM","4"\r\n'
        '"7","1/31/2024 1:31:00 PM",\r\n',
        {"time_format": "%m/%d/%Y %I:%M:%S %p", "encoding": "utf-16"},
    ),
    "pandas": (
        ",user,time,item\n0,7,2024-01-31 09:30:00+00:00,17.0\n1,7,2024-01-31 09:29:00+00:00,4.0\n"
        "2,7,2024-01-31 09:31:00+00:00,\n",
        {},
    ),
    "R": (
        '"","user","time","item"\n"1",7,2024-01-31 09:30:00,17\n"2",7,2024-01-31 09:29:00,4\n'
        '"3",7,2024-01-31 09:31:00,NA\n',
        {},
    ),
    "R's write.table": (
        '"user" "time" "item"\n"1" 7 1706693400 17\n"2" 7 1706693340 4\n"3" 7 1706693460 NA\n',
        {"delimiter": " "},
    ),
    "Spark": (
        '7,2024-01-31T10:30:00.000+01:00,17\n7,2024-01-31T09:29:00.000Z,4\n7,2024-01-31T09:31:00.000Z,""\n',
        {"columns": "user,time,item", "escape_character": "\\"},
    ),
    "PostgreSQL": (
        "7\t2024-01-31 10:30:00+01\t17\n7\t2024-01-31 09:29:00.5+00\t4\n7\t2024-01-31 09:31:00+00\t\\N\n",
        {"columns": "user,time,item"},
    ),
    "SQL Server": (
        "user,time,item\r\n7,2024-01-31 10:30:00.0000000 +01:00,17\r\n7,2024-01-31 09:29:00.0000000 +00:00,4\r\n"
        "7,2024-01-31 09:31:00.0000000 +00:00,NULL\r\n",
        {},
    ),
    "Oracle": (
        '"USER","TIME","ITEM"\n7,31-JAN-24 09.30.00 AM,17\n7,31-JAN-24 09.29.00 AM,4\n7,31-JAN-24 09.31.00 AM,(null)\n',
        {"time_format": "%d-%b-%y %I.%M.%S %p"},
    ),
    "BigQuery": (
        "user,time,item\n7,2024-01-31 09:30:00 UTC,17\n7,2024-01-31 09:29:00.25 UTC,4\n7,2024-01-31 09:31:00 UTC,\n",
        {},
    ),
}


@pytest.mark.parametrize("program", EXPORTS)
def test_an_export_gives_the_clean_sequence(tmp_path, program):
    content, options = EXPORTS[program]
    path = tmp_path / ("log" if "\t" in content else "log.csv")
    path.write_bytes(content.encode(options.get("encoding", "utf-8")))
    rows, tallies = grouped(path, session_gap="2m", **options)
    assert (rows, tallies) == ([("7", ["4", "17"])], {"events_read": 3, "events_without_item": 1})
