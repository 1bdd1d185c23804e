"""DuckDB's part in grouping: it hashes groups, and sorts more events than fit in memory."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
import filelock
import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.data.fields.duck import connect, shared
from raysgns.errors import TrainingError

ROWS_A_BATCH = 1 << 17
_FOLDER = "raysgns-sort-"
_LOCK = "lock"
_MOST_THREADS = 8
_BYTES_A_THREAD = 128 << 20
# DuckDB spills by its row groups, so a thread must have room for about this many events, however long they are.
_EVENTS_A_THREAD = 1 << 18
_BYTES_A_BATCH = 1 << 24


def hashes_of_groups(events: pa.Table, fields: Sequence[str]) -> Array:
    """Of these fields together, as uint64."""
    with _explained(), shared().cursor() as cursor:
        hashed = cursor.from_arrow(events.select(fields)).project(f"hash({', '.join(fields)})")
        return np.asarray(hashed.to_arrow_table()[0])


class Sorter:
    """Takes batches of events, and then gives them back in order. The names of fields are ours, never a user's."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, threads: int) -> None:
        self._connection = connection
        self._threads = threads
        self._event_bytes = 1  # on average, in the step that had the longest
        self._schema: pa.Schema | None = None

    def add(self, events: pa.Table) -> None:
        with _explained():
            if len(events) and (event_bytes := events.nbytes // len(events)) > self._event_bytes:
                self._event_bytes = event_bytes
                self._connection.execute(f"SET memory_limit = '{_memory(self._threads, event_bytes)}'")
            if self._schema is None:
                self._connection.from_arrow(events).create("events")
            else:
                self._connection.from_arrow(events).insert_into("events")
        self._schema = events.schema

    def sorted_by(self, fields: Sequence[str]) -> Iterator[pa.Table]:
        if self._schema is not None:
            with _explained():
                rows = max(1, min(ROWS_A_BATCH, _BYTES_A_BATCH // self._event_bytes))
                reader = self._connection.sql(f"FROM events ORDER BY {', '.join(fields)}").to_arrow_reader(rows)
                yield from (pa.table(batch).cast(self._schema) for batch in reader if len(batch))


@contextmanager
def open_sorter(threads: int) -> Iterator[Sorter]:
    threads = min(threads, _MOST_THREADS)
    limits: dict[str, Any] = {"threads": threads, "memory_limit": _memory(threads, 0)}
    with ExitStack() as stack:
        with _explained():
            limits["temp_directory"] = stack.enter_context(_spill_folder())
            connection = stack.enter_context(connect(**limits))
        yield Sorter(connection, threads)


def _memory(threads: int, event_bytes: int) -> str:
    return f"{max(_BYTES_A_THREAD, _EVENTS_A_THREAD * event_bytes) * max(threads, 2)}B"


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        if "interrupted" in reason.lower():  # DuckDB drops what a signal's handler has raised
            raise KeyboardInterrupt from None
        is_memory = isinstance(error, duckdb.OutOfMemoryException) and "allocate" in reason
        advice = (
            "fewer threads or more workers need less memory"
            if is_memory
            else "TMPDIR says where their scratch files go"
        )
        raise TrainingError(f"Cannot sort the events ({advice}): {reason}") from None


@contextmanager
def _spill_folder() -> Iterator[str]:
    """DuckDB's files have names, so a process that is killed leaves them. The next sort finds its lock free."""
    for spilled in Path(tempfile.gettempdir()).glob(f"{_FOLDER}*/spilled"):
        with suppress(OSError), filelock.FileLock(spilled.parent / _LOCK, timeout=0):
            shutil.rmtree(spilled.parent)
    with (
        tempfile.TemporaryDirectory(prefix=_FOLDER, ignore_cleanup_errors=True) as folder,
        filelock.FileLock(Path(folder, _LOCK), thread_local=False),  # another thread may take the last batch
    ):
        Path(folder, "spilled").mkdir()
        yield f"{folder}/spilled"
