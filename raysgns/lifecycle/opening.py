"""From what a user names as input to what the loop reads."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from raysgns.data.inputs import Input, MemoryInput, SourceInput, as_paths
from raysgns.data.opening import open_sources
from raysgns.data.source import Source
from raysgns.data.tables.frames import is_ray_dataset
from raysgns.driver.checks import check_has_whole_events
from raysgns.files.listing import list_files
from raysgns.files.location import Location
from raysgns.lifecycle import run_options
from raysgns.lifecycle.features import News
from raysgns.lifecycle.new_files import open_new_files, reopen_files
from raysgns.options.config import Config
from raysgns.storage.history import History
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


@dataclass(frozen=True)
class InputOpener:
    """Opens the input of a new run, and notes in `run` what it finds."""

    run: Run
    config: Config
    asked: Collection[str]  # the options that must apply to the input or to `validation`
    validation: Sequence[Source]
    open_dataset: OpenDataset

    def open(self, data: Any, base: Snapshot | None, output: Location) -> Input:
        if paths := as_paths(data):
            sources: Sequence[Source] = open_new_files(paths, output, History(base), self.config, self.run)
        elif is_ray_dataset(data):
            sources = self.open_dataset(data, self.config)
        else:
            return self._open_memory(data)
        if sources:
            self._check_reading(*sources)
        return SourceInput(sources, self.config)

    def _open_memory(self, data: Any) -> MemoryInput:
        opened = MemoryInput(data, self.config, self._check_reading)
        self.run.from_stream = self.run.report.from_stream = opened.feed is not None
        self.run.report.add(**opened.tallies)
        if not (opened.sources or self.run.is_update):
            check_has_whole_events(self.run.report)
        return opened

    def _check_reading(self, *sources: Source) -> None:
        run_options.check_reading(self.asked, [*sources, *self.validation])


def reopen_input(run: Run, config: Config) -> Input:
    return SourceInput(reopen_files(run, config), config)


def open_validation(config: Config) -> list[Source]:
    if config.validation is None:
        return []
    (files,) = list_files([config.validation], config.storage_options, None).groups
    return open_sources(files, config.replacing(id_column=None))
