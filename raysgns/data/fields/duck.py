"""A DuckDB connection that fetches nothing, shows nothing and does not depend on the machine's time zone."""

from contextlib import suppress
from functools import cache
from typing import Any

import duckdb

_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


def connect(**settings: Any) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config=_OFFLINE | settings)
    connection.execute("SET GLOBAL TimeZone = 'UTC'")
    with suppress(duckdb.Error):  # in a notebook that could not show one anyway
        connection.execute("SET enable_progress_bar = false")
    return connection


@cache
def shared() -> duckdb.DuckDBPyConnection:
    """For small queries, each on a cursor of its own. Connecting would take longer than they do."""
    return connect(threads=1)
