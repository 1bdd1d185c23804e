"""Finding a recorded file's bytes again, whatever has happened to its name."""

import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from raysgns.data.opening import as_it_was_read, open_sources
from raysgns.data.source import Source
from raysgns.data.tables.formats import format_by_name
from raysgns.errors import InputError
from raysgns.files.compression import codec_of, decompressed
from raysgns.files.file import File
from raysgns.files.location import Location, StorageOptions, explaining
from raysgns.options.config import Config
from raysgns.options.reading import Reading
from raysgns.storage.history.records import SeenFile


def reading_options(config: Config) -> str:
    return json.dumps({name: getattr(config, name) for name in Reading.model_fields})


def options_after_move(record: SeenFile, url: str) -> str:
    """A file keeps the format that its old name gave it, if the new one gives none."""
    options = json.loads(record.options or "{}")
    if not options or options["input_format"] or format_by_name(url):
        return record.options
    return json.dumps(options | {"input_format": format_by_name(record.url)})


def open_as_before(file: File, record: SeenFile, config: Config) -> Source:
    """With every row, also those that a deletion vector hides."""
    return open_with_options([file], [options_after_move(record, str(file.location))], [0], config)[0]


def open_with_options(
    files: Sequence[File], options: Sequence[str], groups: Sequence[int], config: Config
) -> list[Source]:
    """Each file with its own reading options, and with every row. Those with the same are settled together."""
    sources: dict[int, Source] = {}
    for reading in dict.fromkeys(options):
        places = [place for place, own in enumerate(options) if own == reading]
        alike = [files[place].with_deleted_rows() for place in places]
        opened = open_sources(alike, as_it_was_read(config, reading), [groups[place] for place in places])
        sources |= zip(places, opened, strict=True)
    return [sources[place] for place in range(len(files))]


def is_untouched(file: File, record: SeenFile) -> bool:
    """If so, nothing has to be read."""
    return bool(file.stamp) and (str(file.location), file.size, file.stamp) == (record.url, record.size, record.stamp)


def holds(file: File, record: SeenFile) -> bool:
    if is_untouched(file, record):
        return True
    return file.digest == record.digest and (not record.checksum or file.checksum in ("", record.checksum))


def as_it_was(file: File, record: SeenFile, finishes_line: bool = False) -> File | None:
    """The file if it has the recorded bytes, or its beginning if that has them.

    A run reads a line to its end if the file has grown meanwhile. With `finishes_line`, so does a reader of this one.
    """
    if file.size > record.size > 0 and not (codec_of(file.location) or file.is_encoded):
        size = record.size
        file = replace(file, size=size, listed_size=size if finishes_line else file.listed_size)
        return file if file.digest == record.digest else None
    return file if holds(file, record) else None


@contextmanager
def unpacked(file: File) -> Iterator[File]:
    """A compressed file's content as a temporary file, or any other file as it is."""
    if not codec_of(file.location):
        yield file
        return
    with tempfile.TemporaryDirectory(prefix="raysgns-") as folder:
        copy = Path(folder, "content")
        with decompressed(file.location) as content, copy.open("wb") as target:
            shutil.copyfileobj(content, target)
        yield File.at(Location.of(copy))


def stem_of(url: str) -> str:
    return url.rpartition("/")[2].partition(".")[0]


def may_be_rotated(url: str, earlier_url: str) -> bool:
    """Rotation and compression keep the start of a name: app.log becomes app.log.1.gz or app-20240101.log."""
    return stem_of(url).startswith(stem_of(earlier_url))


class Finder:
    """Looks for recorded files where they were, and then under other names in the same folders."""

    def __init__(self, storage_options: StorageOptions) -> None:
        self._storage_options = storage_options
        self._files_in = cache(self._list)

    def at_its_place(self, record: SeenFile) -> File | None:
        """Whatever file has its URL now."""
        location = Location.of(record.url, self._storage_options)
        with explaining(InputError, f"look for {record.url}"), suppress(FileNotFoundError, NotADirectoryError):
            return File.at(location)
        return None

    def find(self, record: SeenFile) -> File | None:
        if (file := self.at_its_place(record)) and (found := as_it_was(file, record, True)):
            return found
        likely = (
            file
            for file in self._neighbours(record)
            if file.size == record.size or may_be_rotated(str(file.location), record.url)
        )
        return next((found for file in likely if (found := as_it_was(file, record, True))), None)

    def has(self, record: SeenFile) -> bool:
        """Whether a new run would find its rows. What cannot be reached is not to be counted on."""
        with suppress(InputError):
            if self.find(record):
                return True
            for file in self._neighbours(record):
                if codec_of(file.location) and may_be_rotated(str(file.location), record.url):
                    with unpacked(file) as content:
                        if as_it_was(content, record):
                            return True
        return False

    def _neighbours(self, record: SeenFile) -> list[File]:
        return self._files_in(Location.of(record.url, self._storage_options).parent)

    @staticmethod
    def _list(folder: Location) -> list[File]:
        with suppress(InputError), explaining(InputError, f"list {folder}"):  # a web server lists nothing
            infos = (info for info in folder.fs.ls(folder.path, detail=True) if info["type"] == "file" and info["size"])
            return [File.from_info(folder.at(info["name"]), info) for info in infos]
        return []
