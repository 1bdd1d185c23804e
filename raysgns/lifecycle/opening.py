"""From what a user names as input to what the loop reads."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from fsspec.core import has_magic

from raysgns.credentials import public_url
from raysgns.data.inputs import Input, MemoryInput, SourceInput, as_paths
from raysgns.data.opening import open_sources
from raysgns.data.source import Source
from raysgns.data.tables.frames import is_ray_dataset
from raysgns.driver.checks import check_has_whole_events
from raysgns.errors import InputError
from raysgns.files.listing import list_files
from raysgns.files.location import Location, PathLike
from raysgns.lifecycle import run_options
from raysgns.lifecycle.features import News
from raysgns.lifecycle.new_rows.hashing import Hasher
from raysgns.lifecycle.new_rows.planning import open_new_rows, reopen_files, without_shared_rows
from raysgns.options.config import Config
from raysgns.storage.history.history import History, copy_lists
from raysgns.storage.manifest import Run
from raysgns.storage.snapshot import Snapshot

OpenDataset = Callable[[Any, Config], Sequence[Source]]  # a Ray Dataset


@dataclass(frozen=True)
class RunInputs:
    """All that a run reads."""

    base: Snapshot | None  # the model that it updates, unless it goes on from a checkpoint of its own
    rows: Input
    validation: Sequence[Source]
    features: News
    replaced: Snapshot | None = None  # the model in its folder, unless that is the one it goes on from


@dataclass(frozen=True)
class InputOpener:
    """Opens the input of a new run, and notes in `run` what it finds."""

    run: Run
    config: Config
    asked: Collection[str]  # the options that must apply to the input or to `validation`
    validation: Sequence[Source]
    open_dataset: OpenDataset
    hasher: Hasher

    def open(self, data: Any, base: Snapshot | None, output: Location) -> Input:
        if base and str(base.model_folder) != str(output):
            copy_lists(base, output)
        if paths := as_paths(data):
            sources: Sequence[Source] = self._open_files(paths, base, output)
        elif is_ray_dataset(data):
            sources = self.open_dataset(data, self.config)
        else:
            return self._open_memory(data)
        if sources:
            self._check_reading(*sources)
        return SourceInput(sources, self.config)

    def _open_files(self, paths: Sequence[PathLike], base: Snapshot | None, output: Location) -> list[Source]:
        history = History(base, output)
        known = [record.url for record in history.files.values()]
        everything = list_files(paths, self.config.storage_options, output, known)
        listing = everything.without(self._other_files())
        if base is None and everything.group_of and not listing.group_of:
            raise InputError(
                f"Every file of the input, such as {next(iter(everything.group_of))}, is also given as validation or "
                "another option, and so is not trained on. Give the input files of its own."
            )
        return open_new_rows(listing, history, self.hasher, self.run)

    def _other_files(self) -> set[str]:
        """The URLs of what the run reads beside its input. A test that was trained on would show nothing."""
        config = self.config
        named = [getattr(config, name) for name in Config.names(lambda option: option.is_location)]
        named += [path for paths in (config.score_tests or {}).values() for path in as_paths(paths) or ()]
        paths = [os.fspath(path) for path in named if path]
        urls = {public_url(path) if "://" in path else str(Location.of(path)) for path in paths}
        is_glob = has_magic(config.validation or "")
        return urls | {str(source.file.location) for source in self.validation if is_glob and source.file}

    def _open_memory(self, data: Any) -> MemoryInput:
        opened = MemoryInput(data, self.config, self._check_reading)
        self.run.from_stream = self.run.report.from_stream = opened.feed is not None
        self.run.report.add(**opened.tallies)
        if not (opened.sources or self.run.is_update):
            check_has_whole_events(self.run.report)
        return opened

    def _check_reading(self, *sources: Source) -> None:
        run_options.check_reading(self.asked, [*sources, *self.validation])


def reopen_input(run: Run, history: History, config: Config) -> Input:
    return SourceInput(reopen_files(run, history, config), config)


def reopen_without_shared(urls: Collection[str], rows: Input, run: Run, output: Location, hasher: Hasher) -> Input:
    return SourceInput(without_shared_rows(urls, rows.sources, History(None, output), hasher, run), hasher.config)


def open_validation(config: Config) -> list[Source]:
    if config.validation is None:
        return []
    (files,) = list_files([config.validation], config.storage_options, None).groups
    return open_sources(files, config.replacing(id_column=None))
