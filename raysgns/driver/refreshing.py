"""Whichever run is due in a folder. One writer holds the folder from the first look to the last run."""

import logging
from typing import Any, Literal, NamedTuple

from raysgns.config import MACHINE_OPTIONS, Config
from raysgns.corpus.inputs import as_paths
from raysgns.driver import options, run
from raysgns.driver.features import AS_STORED, IN_MEMORY
from raysgns.errors import GateError, InputError
from raysgns.locations import Location
from raysgns.storage import custody
from raysgns.storage.identity import Finder
from raysgns.storage.manifest import Checkpoint
from raysgns.storage.report import Report
from raysgns.storage.writer import Writer

log = logging.getLogger("raysgns")

# A model is started from these, and later nights go on from the model.
_FIRST_RUN_OPTIONS = frozenset({"initial_vectors", "align_to"})
_UPDATE_OPTIONS = frozenset({"replay", "decay", "expire_after", "freeze"})
# These have no say in what a run learns, so one that is resumed takes them from the new command.
_PRESENT_OPTIONS = (MACHINE_OPTIONS - {"num_workers"}) | {"checkpoint_seconds", "keep_versions", "gate"}
_PRESENT_OPTIONS |= {"max_loss_rise", "max_surprise", "max_drift", "score_tests", "max_score_drop"}
# A run that has begun is past the point at which these matter. Its shards stay, whatever the machines.
_PAST_OPTIONS = frozenset({"num_workers", "overwrite", "strict", "retry_rejected"})


class Refreshed(NamedTuple):
    outcome: Literal["trained", "resumed", "updated", "idle"]
    idle_report: Report | None = None


def refresh(folder: Location, data: Any, given: Config, caller: run.Caller) -> Refreshed:
    if not as_paths(data):
        raise InputError("refresh tells what is new by its files, so it needs paths. Give other input to update.")
    with Writer(folder) as writer:
        checkpoint, rejection = writer.manifest.checkpoint, None
        resumes = checkpoint is not None and _is_to_be_resumed(checkpoint, writer, given)
        if checkpoint and resumes:
            try:
                run.finish_run(writer, _for_resuming(checkpoint, given), caller)
            except GateError as error:  # the files that have come since are due all the same
                rejection = error
        elif not (writer.manifest.model or custody.irreplaceable(writer.manifest, given.storage_options)):
            run.start_model(writer, data, _without(given, set() if given.initial_vectors else {"freeze"}), caller)
            return Refreshed("trained")
        try:
            idle_report = run.start_update(writer, folder, data, _without(given, _FIRST_RUN_OPTIONS), caller)
        except BaseException:
            if rejection:
                log.warning("%s", rejection)
            raise
    if rejection:
        raise rejection
    if idle_report is None:
        return Refreshed("updated")
    return Refreshed("resumed") if resumes else Refreshed("idle", idle_report)


def _is_to_be_resumed(checkpoint: Checkpoint, writer: Writer, given: Config) -> bool:
    """If not, `train` or `update` takes over, and each discards only what can be done again."""
    begun = checkpoint.run
    if begun.files is None or (checkpoint.version is None and begun.settled.get("features") == IN_MEMORY):
        return False
    finder = Finder(given.storage_options)
    if lost := next((file for file in begun.files[begun.position.mark.source :] if not finder.find(file)), None):
        reason = f"{lost.url} has changed or gone"
    elif (changed := _changed_options(checkpoint, given)) and (
        custody.irreplaceable(writer.manifest, given.storage_options) != checkpoint
    ):
        reason = f"it began with another {' and '.join(changed)}"
    else:
        log.info("Resuming the interrupted run at %s.", writer.folder)
        return True
    log.warning("The interrupted run is not resumed, since %s. Only the files of this input will be trained.", reason)
    return False


def _changed_options(checkpoint: Checkpoint, given: Config) -> list[str]:
    """Whoever changes one may be mending what stopped the run, such as a rate that is too high."""
    begun, now = Config(**checkpoint.run.settled), Config(**options.stored(given.given(), given))
    spared = _PRESENT_OPTIONS | _PAST_OPTIONS | (_FIRST_RUN_OPTIONS if checkpoint.run.base else _UPDATE_OPTIONS)
    spared |= {"features"} if begun.features == AS_STORED else set()
    return [
        name for name, value in now.given().items() if name not in spared and value not in (None, getattr(begun, name))
    ]


def _for_resuming(checkpoint: Checkpoint, given: Config) -> Config:
    """The cluster that the run began on may be gone, so only this command's address counts."""
    present = {name: value for name, value in given.given().items() if name in _PRESENT_OPTIONS and value is not None}
    on_ray = {"use_ray": True} if given.address else {}
    return Config(**checkpoint.run.settled | {"address": None} | on_ray | present)


def _without(given: Config, names: frozenset[str] | set[str]) -> Config:
    return Config(**{name: value for name, value in given.given().items() if name not in names})
