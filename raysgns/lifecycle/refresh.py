"""Whichever run is due in a folder. One writer holds the folder from the first look to the last run."""

import logging
from typing import Any, Literal, NamedTuple

from raysgns.data.inputs import as_paths
from raysgns.errors import InputError
from raysgns.files.location import Location
from raysgns.lifecycle import publishing, run_options, runs
from raysgns.lifecycle.features import AS_STORED, IN_MEMORY
from raysgns.options.config import Config
from raysgns.options.declaration import Lifetime, OnResume
from raysgns.storage import overwriting
from raysgns.storage.history.finding import Finder
from raysgns.storage.manifest import Checkpoint
from raysgns.storage.report import Report
from raysgns.storage.writer import Writer

log = logging.getLogger("raysgns")

_FIRST_RUN_OPTIONS = Config.names(lambda option: option.lifetime is Lifetime.FIRST_RUN)


class Refreshed(NamedTuple):
    outcome: Literal["trained", "resumed", "updated", "idle"]
    idle_report: Report | None = None


def refresh_folder(folder: Location, data: Any, given: Config, caller: runs.Caller) -> Refreshed:
    if not as_paths(data):
        raise InputError("refresh tells what is new by its files, so it needs paths. Give other input to update.")
    with Writer(folder) as writer, publishing.reporting(writer):
        runner = runs.Runner(writer, caller)
        checkpoint = writer.manifest.checkpoint
        resumes = checkpoint is not None and _is_to_be_resumed(checkpoint, writer, given)
        if checkpoint and resumes:
            runner.resume(_for_resuming(checkpoint, given))
        elif not (writer.manifest.model or overwriting.irreplaceable(writer.manifest, given.storage_options)):
            runner.train(data, _without(given, set() if given.initial_vectors else {"freeze"}))
            return Refreshed("trained")
        # A run that could not be aligned is kept unpublished, and the update that goes on from it is to be aligned.
        awaits_alignment = (kept := writer.manifest.checkpoint) and kept.run.settled.get("align_to")
        done_with = _FIRST_RUN_OPTIONS - {"align_to"} if awaits_alignment else _FIRST_RUN_OPTIONS
        idle_report = runner.update(folder, data, _without(given, done_with))
    if idle_report is None:
        return Refreshed("updated")
    return Refreshed("resumed") if resumes else Refreshed("idle", idle_report)


def _is_to_be_resumed(checkpoint: Checkpoint, writer: Writer, given: Config) -> bool:
    """If not, `train` or `update` takes over, and each discards only what can be done again."""
    begun = checkpoint.run
    needs_memory = IN_MEMORY in (begun.settled.get("features"), begun.settled.get("initial_vectors"))
    if begun.files is None or (checkpoint.version is None and needs_memory):
        return False
    finder = Finder(given.storage_options)
    if lost := next((file for file in begun.files[begun.position.mark.source :] if not finder.find(file)), None):
        reason = f"{lost.url} has changed or gone"
    elif (changed := _changed_options(checkpoint, given)) and (
        overwriting.irreplaceable(writer.manifest, given.storage_options) != checkpoint
    ):
        reason = f"it began with another {' and '.join(changed)}"
    else:
        log.info("Resuming the interrupted run at %s.", writer.folder)
        return True
    log.warning("The interrupted run is not resumed, since %s. Only the files of this input will be trained.", reason)
    return False


def _changed_options(checkpoint: Checkpoint, given: Config) -> list[str]:
    """Whoever changes one may be mending what stopped the run, such as a rate that is too high."""
    begun, now = Config(**checkpoint.run.settled), Config(**run_options.stored(given.given(), given))
    spared = Config.names(lambda option: option.on_resume is not OnResume.START_AGAIN)
    spared |= _FIRST_RUN_OPTIONS if checkpoint.run.base else Config.names(lambda option: option.only_updates)
    spared |= {"features"} if begun.features == AS_STORED else set()
    return [
        name for name, value in now.given().items() if name not in spared and value not in (None, getattr(begun, name))
    ]


def _for_resuming(checkpoint: Checkpoint, given: Config) -> Config:
    """The cluster that the run began on may be gone, so only this command's address counts."""
    taken = Config.names(lambda option: option.on_resume is OnResume.TAKE_NEW)
    present = {name: value for name, value in given.given().items() if name in taken and value is not None}
    on_ray = {"use_ray": True} if given.address else {}
    return Config(**checkpoint.run.settled | {"address": None} | on_ray | present)


def _without(given: Config, names: frozenset[str] | set[str]) -> Config:
    return Config(**{name: value for name, value in given.given().items() if name not in names})
