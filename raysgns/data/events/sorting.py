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
from raysgns.errors import TrainingError

ROWS_A_BATCH = 1 << 17
_FOLDER = "raysgns-sort-"
_LOCK = "lock"
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_MOST_THREADS = 8
_BYTES_A_THREAD = 128 << 20


class Sorter:
    """Takes batches of events, and then gives them back in order. The names of fields are ours, never a user's."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._schema: pa.Schema | None = None

    def hashes(self, events: pa.Table, fields: Sequence[str]) -> Array:
        """Of these fields together, as uint64."""
        with _explained():
            hashed = self._connection.from_arrow(events.select(fields)).project(f"hash({', '.join(fields)})")
            return np.asarray(hashed.to_arrow_table()[0])

    def add(self, events: pa.Table) -> None:
        with _explained():
            if self._schema is None:
                self._connection.from_arrow(events).create("events")
            else:
                self._connection.from_arrow(events).insert_into("events")
        self._schema = events.schema

    def sorted_by(self, fields: Sequence[str]) -> Iterator[pa.Table]:
        if self._schema is not None:
            with _explained():
                reader = self._connection.sql(f"FROM events ORDER BY {', '.join(fields)}").to_arrow_reader(ROWS_A_BATCH)
                yield from (pa.table(batch).cast(self._schema) for batch in reader if len(batch))


@contextmanager
def open_sorter(threads: int) -> Iterator[Sorter]:
    threads = min(threads, _MOST_THREADS)
    limits: dict[str, Any] = {"threads": threads, "memory_limit": f"{_BYTES_A_THREAD * max(threads, 2)}B"}
    with ExitStack() as stack:
        with _explained():
            limits["temp_directory"] = stack.enter_context(_spill_folder())
            connection = stack.enter_context(duckdb.connect(config=_OFFLINE | limits))
        with suppress(duckdb.Error):  # in a notebook that could not show one anyway
            connection.execute("SET enable_progress_bar = false")
        yield Sorter(connection)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        if "interrupted" in reason.lower():  # DuckDB drops what a signal's handler has raised
            raise KeyboardInterrupt from None
        raise TrainingError(f"Cannot sort the events (TMPDIR says where their scratch files go): {reason}") from None


@contextmanager
def _spill_folder() -> Iterator[str]:
    """DuckDB's files have names, so a process that is killed leaves them. The next sort finds its lock free."""
    for spilled in Path(tempfile.gettempdir()).glob(f"{_FOLDER}*/spilled"):
        with suppress(OSError), filelock.FileLock(spilled.parent / _LOCK, timeout=0):
            shutil.rmtree(spilled.parent)
    with (
        tempfile.TemporaryDirectory(prefix=_FOLDER, ignore_cleanup_errors=True) as folder,
        filelock.FileLock(Path(folder, _LOCK)),
    ):
        Path(folder, "spilled").mkdir()
        yield f"{folder}/spilled"
