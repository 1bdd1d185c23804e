"""Knowing a file again, whatever has happened to its name."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TypeVar

from raysgns.data.tables.formats import format_by_name
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.files.location import Location, StorageOptions, explaining
from raysgns.options.config import Config
from raysgns.options.reading import Reading
from raysgns.storage.manifest import TrainedFile

Record = TypeVar("Record", bound=TrainedFile)


def describe(file: File, config: Config, with_checksum: bool = False) -> TrainedFile:
    return TrainedFile(
        url=str(file.location),
        size=file.size,
        stamp=file.stamp,
        digest=file.digest,
        checksum=file.checksum if with_checksum else "",
        options=json.dumps({name: getattr(config, name) for name in Reading.model_fields}),
    )


def is_untouched(file: File, record: TrainedFile) -> bool:
    """If so, nothing has to be read."""
    return bool(file.stamp) and (str(file.location), file.size, file.stamp) == (record.url, record.size, record.stamp)


def holds(file: File, record: TrainedFile) -> bool:
    if is_untouched(file, record):
        return True
    return file.digest == record.digest and (not record.checksum or file.checksum in ("", record.checksum))


def has_grown_from(file: File, record: TrainedFile) -> bool:
    return file.size > record.size and file.digest_of_first(record.size) == record.digest


def moved(record: Record, file: File) -> Record:
    """It keeps the format that its old name gave it, since `day.csv.1` gives none."""
    options = json.loads(record.options or "{}")
    if options and not options["input_format"]:
        options["input_format"] = format_by_name(record.url)
    place = {"url": str(file.location), "stamp": file.stamp, "is_missing": False}
    return record.model_copy(update=place | ({"options": json.dumps(options)} if options else {}))


class Finder:
    """Looks for recorded files where they were, and then under other names in the same folders."""

    def __init__(self, storage_options: StorageOptions) -> None:
        self._storage_options = storage_options
        self._neighbours = cache(self._list)

    def at_its_place(self, record: TrainedFile) -> File | None:
        """Whatever file has its URL now."""
        location = Location.of(record.url, self._storage_options)
        with explaining(InputError, f"look for {record.url}"), suppress(FileNotFoundError, NotADirectoryError):
            return File.at(location)
        return None

    def find(self, record: TrainedFile) -> File | None:
        """A file that has grown is given as it was, so that a run goes on with the rows that it was planned on."""
        if (file := self.at_its_place(record)) and holds(file, record):
            return file
        if file and file.size > record.size:
            beginning = replace(file, size=record.size, listed_size=record.size)
            if holds(beginning, record):
                return beginning
        neighbours = self._neighbours(Location.of(record.url, self._storage_options).parent)
        return next((file for file in neighbours.get(record.size, ()) if holds(file, record)), None)

    def has(self, record: TrainedFile) -> bool:
        """What cannot be reached is not to be counted on."""
        with suppress(InputError):
            return self.find(record) is not None
        return False

    @staticmethod
    def _list(folder: Location) -> Mapping[int, list[File]]:
        by_size: dict[int, list[File]] = {}
        with suppress(InputError), explaining(InputError, f"list {folder}"):  # a web server lists nothing
            for info in folder.fs.ls(folder.path, detail=True):
                if info["type"] == "file" and info["size"]:
                    file = File.from_info(folder.at(info["name"]), info)
                    by_size.setdefault(file.size, []).append(file)
        return by_size
