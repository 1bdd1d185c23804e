"""From what a user names as input to what the loop reads."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from raysgns.data.inputs import Input, MemoryInput, SourceInput, as_paths
from raysgns.data.opening import open_sources
from raysgns.data.source import Source
from raysgns.data.tables.frames import is_ray_dataset
from raysgns.errors import InputError
from raysgns.files.listing import list_files
from raysgns.files.location import Location
from raysgns.lifecycle import run_options
from raysgns.lifecycle.new_files import open_new_files, reopen_files
from raysgns.options.config import Config
from raysgns.storage.history import History
from raysgns.storage.manifest import Run
from raysgns.storage.report import Report
from raysgns.storage.snapshot import Snapshot

OpenDataset = Callable[[Any, Config], Sequence[Source]]  # a Ray Dataset


def open_input(
    data: Any,
    output: Location,
    base: Snapshot | None,
    run: Run,
    config: Config,
    asked: Collection[str],
    validation: Sequence[Source],
    open_dataset: OpenDataset,
) -> Input:
    if paths := as_paths(data):
        sources: Sequence[Source] = open_new_files(paths, output, History(base), config, run)
    elif is_ray_dataset(data):
        sources = open_dataset(data, config)
    else:
        in_memory = MemoryInput(data, config, lambda first: run_options.check_reading(asked, [first, *validation]))
        run.report.from_stream = in_memory.feed is not None
        for name, count in in_memory.tallies.items():
            setattr(run.report, name, count)
        if not (in_memory.sources or base):
            check_has_whole_events(run.report)
        return in_memory
    if sources:
        run_options.check_reading(asked, [*sources, *validation])
    return SourceInput(sources, config)


def check_has_whole_events(report: Report) -> None:
    if report.events_read and not report.rows_read:
        raise InputError(
            f"None of the {report.events_read:,} events is whole: {report.events_without_group:,} have no group, "
            f"{report.events_without_time:,} no time and {report.events_without_item:,} no item. "
            "Check group_by, order_by and column."
        )


def reopen_input(run: Run, config: Config) -> Input:
    return SourceInput(reopen_files(run, config), config)


def open_validation(config: Config) -> list[Source]:
    if config.validation is None:
        return []
    (files,) = list_files([config.validation], config.storage_options, None).groups
    return open_sources(files, config.replacing(id_column=None))
