"""Lists with a number for each row of a file. They lie beside a model's versions, which share them."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raysgns.arrays import Array
from raysgns.errors import ModelError
from raysgns.files.location import Location, explaining
from raysgns.storage.snapshot import write_bytes

ROWS = "rows"
_LIST_NAME = re.compile(r"[0-9a-f]{32}\.(hashes|ids|features)\.parquet")


def name_for(numbers: Array, kind: str) -> str:
    return f"{hashlib.sha256(numbers.data).hexdigest()[:32]}.{kind}.parquet"


@dataclass(frozen=True)
class RowLists:
    """A list that is missing is no damage: old hashes are dropped on purpose, and a model works without any."""

    model_folder: Location

    @property
    def _folder(self) -> Location:
        return self.model_folder / ROWS

    def read(self, name: str) -> Array | None:
        if (content := self._content(name)) is None:
            return None
        try:
            parquet = pq.ParquetFile(pa.BufferReader(content), pre_buffer=False, page_checksum_verification=True)
            return np.asarray(parquet.read(use_threads=False).column(0))
        except (pa.ArrowException, OSError) as error:
            raise ModelError(
                f"{self._folder / name} is damaged: {error}. Delete it: the model can do without."
            ) from None

    def write(self, lists: Mapping[str, Array]) -> None:
        with ThreadPoolExecutor(8) as pool:  # an object store's latency would add up
            list(pool.map(lambda name: self._store(name, _encoded(lists[name])), lists))

    def copy_from(self, source: "RowLists", names: Iterable[str]) -> None:
        def copy(name: str) -> None:
            if (content := source._content(name)) is not None:
                self._store(name, content)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(copy, names))

    def names(self) -> list[str]:
        return list(filter(_LIST_NAME.fullmatch, self._folder.names()))

    def remove(self, names: Collection[str]) -> None:
        for name in names:
            with suppress(OSError):  # the next writer tries again
                self._folder.fs.rm_file((self._folder / name).path)
        if self._folder.is_local:
            with suppress(OSError):
                self._folder.fs.rmdir(self._folder.path)  # if it is empty

    def _content(self, name: str) -> bytes | None:
        location = self._folder / name
        with explaining(ModelError, f"read {location}"), suppress(FileNotFoundError):
            return bytes(location.fs.cat_file(location.path))
        return None

    def _store(self, name: str, content: bytes | memoryview) -> None:
        """A name stands for its content, so only a list that a killed writer has left short is written again."""
        location = self._folder / name
        with explaining(ModelError, f"write to {self._folder}"):
            with suppress(FileNotFoundError):
                if location.fs.size(location.path) == len(content):
                    return
            self._folder.make_folder()
            write_bytes(location, content)


def _encoded(numbers: Array) -> memoryview:
    """Ids mostly ascend, so their differences take next to no room. Nothing makes hashes smaller."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.table({"value": numbers}),
        sink,
        use_dictionary=False,
        column_encoding="DELTA_BINARY_PACKED" if numbers.dtype == np.int64 else "PLAIN",
        compression="none",
        write_statistics=False,
        write_page_checksum=True,
    )
    return memoryview(sink.getvalue()).cast("B")
