"""What a run does with its gate's verdicts: which files it trains, whether it publishes, and whom it tells.

A rejection is first committed, and is raised only when the command has done all else that it can.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from raysgns.data.inputs import SourceInput
from raysgns.data.source import Source
from raysgns.errors import ConfigError, GateError
from raysgns.files.location import Location
from raysgns.lifecycle.gate import Gate
from raysgns.lifecycle.opening import RunInputs
from raysgns.lifecycle.rejection import describe_rejected, reject_update
from raysgns.lifecycle.surprise import RECENT_NIGHTS
from raysgns.options.config import Config
from raysgns.storage import overwriting
from raysgns.storage.history.records import InputFile
from raysgns.storage.manifest import Checkpoint, Rejection, Run, read_manifest
from raysgns.storage.report import Report
from raysgns.storage.snapshot import STATE, Snapshot
from raysgns.storage.writer import Writer

log = logging.getLogger("raysgns")

_DESCRIBED_CHECKS = 10
_UNTIL_IT_ENDS = (
    "This is repeated until an update passes, the rejected files leave the input, or one run has gate turned off."
)


def gate_for(source: Location | None, run: Run, config: Config, validation: Sequence[Source]) -> Gate | None:
    """Before any training, so that a test which cannot be read costs none. `source` holds the model to update."""
    limits = config.score_tests or None, config.max_loss_rise, config.max_surprise, config.max_drift
    if not (source and config.gate and any(limit is not None for limit in limits)):
        return None
    if (manifest := read_manifest(source)).model is None:
        return None
    if run.from_stream:
        raise ConfigError("A stream's rows would be lost if the gate rejected them. Turn gate off for this update.")
    if config.max_surprise is not None and config.incremental and run.files is None:
        raise ConfigError("max_surprise cannot read ahead in an incremental run on memory. Turn gate off for it.")
    return Gate(source, config, validation, manifest.rejection.missed_nights if manifest.rejection else 0)


def admit(writer: Writer, gate: Gate, new: Checkpoint, inputs: RunInputs, config: Config) -> RunInputs | None:
    """Takes the surprising files out of a run that has not been recorded yet. Returns what is left, if anything is."""
    if config.max_surprise is None:
        return inputs
    run = new.run
    files = run.files or []
    sources = inputs.rows.sources
    run.report.gate, rejected, run.night = gate.check_input(sources, [file.url for file in files])
    if not rejected:
        return inputs
    overwriting.note_discarded(writer, new.earlier)
    writer.draft = None  # that of a run which this command has resumed
    is_all = len(rejected) == len(sources)
    _reject(writer, new, run.report, [file for number, file in enumerate(files) if number in rejected], is_all, config)
    if is_all:
        return None

    run.files = [file for number, file in enumerate(files) if number not in rejected]
    run.report.add(files_rejected=len(rejected))
    new.earlier = writer.manifest.checkpoint
    base = inputs.base
    if base and run.base == ".":  # it now knows the rejected files
        base = Snapshot(writer.folder, writer.manifest.versions()[base.version.folder])
    rows = SourceInput([source for number, source in enumerate(sources) if number not in rejected], config)
    return replace(inputs, base=base, rows=rows)


def publish(writer: Writer, finished: Run, gate: Gate | None, sources: Sequence[Source], config: Config) -> bool:
    """Publishes the writer's draft, or rejects it. Returns whether some of its files deserve a run of their own."""
    draft = writer.draft
    assert draft
    rejection = writer.rejection
    if gate or finished.night:
        state = Snapshot(writer.folder, draft).state()
        report = state.reports[-1]
        checks = gate.check_result(writer.folder, draft, sources) if gate else []
        report.gate += checks
        if gate and not all(check.passed for check in checks):
            return _reject_result(writer, finished, gate, report, sources, config)
        if finished.night:
            state.recent_nights = [*state.recent_nights, finished.night][-RECENT_NIGHTS:]
        draft = writer.with_file(draft, STATE, state.model_dump_json().encode())
        if rejection and not all(check.passed for check in report.gate):  # this run has left files out
            rejection = rejection.model_copy(update={"report": _brief(report)})

    if rejection and rejection.status == "unreported" and finished.is_update:
        writer.rejection = rejection.model_copy(update={"missed_nights": 0})
    elif finished.files != []:  # new features alone are no night
        writer.rejection = None
    writer.publish(draft, config.keep_versions)
    return False


@contextmanager
def reporting(writer: Writer) -> Iterator[None]:
    """Ends a command with the rejection that no caller has had yet, which may be that of a run that was killed."""
    try:
        yield
    except BaseException as error:
        if writer.rejection and writer.rejection.status == "unreported" and not isinstance(error, GateError):
            log.warning("%s", writer.rejection.message)
        raise
    if (rejection := writer.rejection) and rejection.status == "unreported":
        _mark(writer, rejection.model_copy(update={"status": "dismissed" if rejection.files is None else "reported"}))
        raise _error(rejection, rejection.message, rejection.report)


def repeat_rejection(writer: Writer, idle: Report, config: Config) -> None:
    """A scheduler's retry finds nothing new, and must not take that for success."""
    if (rejection := writer.rejection) is None or rejection.status != "reported":
        return
    if not config.gate:
        _mark(writer, rejection.model_copy(update={"status": "dismissed"}))
    elif idle.files_rejected or not rejection.files:
        message = f"Nothing is new since the gate rejected the update of {rejection.report.started}."
        report = idle.model_copy(update={"gate": rejection.report.gate})
        raise _error(rejection, f"{message} {rejection.message} {_UNTIL_IT_ENDS}", report)


def _reject_result(
    writer: Writer, finished: Run, gate: Gate, report: Report, sources: Sequence[Source], config: Config
) -> bool:
    """A result does not say which file spoilt it. If only some of the files are odd, those take the blame."""
    checkpoint = writer.manifest.checkpoint
    assert checkpoint
    files = (finished.files or [])[: finished.position.files_read]
    if config.max_surprise is None and finished.base == "." and len(files) > 1:
        verdict = gate.check_input(sources[: len(files)], [file.url for file in files])
        if 0 < len(verdict.rejected) < len(files):
            report.gate += [check for check in verdict.checks if not check.passed]
            _reject(writer, checkpoint, report, [files[number] for number in sorted(verdict.rejected)], False, config)
            return True
    _reject(writer, checkpoint, report, files, True, config)
    return False


def _reject(
    writer: Writer, checkpoint: Checkpoint, report: Report, files: Sequence[InputFile], is_all: bool, config: Config
) -> None:
    run = checkpoint.run
    is_remembered = run.base == "." and run.files is not None  # an update into another folder leaves its model be
    earlier = writer.rejection
    urls = [file.url for file in files]
    failed = [check for check in report.gate if not check.passed]
    if earlier and earlier.status == "unreported":
        urls = list(dict.fromkeys([*(earlier.files or []), *urls]))
        failed = [check for check in earlier.report.gate if not check.passed and check not in failed] + failed

    sentences = ["The update failed its gate." if is_all else "Some files failed the gate, and were left out."]
    sentences += [f"The {check.describe()}." for check in failed[-_DESCRIBED_CHECKS:]]
    sentences += [describe_rejected(urls)] if is_remembered and urls else []
    sentences += ["To publish an update whatever its figures, turn gate off."]
    is_missed = is_all and is_remembered and not config.retry_rejected
    writer.rejection = Rejection(
        message=" ".join(sentences),
        report=_brief(report),
        files=urls if is_remembered else None,
        missed_nights=(earlier.missed_nights if earlier else 0) + is_missed,
    )
    # New features share the blame only for a result that no single file explains.
    reject_update(writer, checkpoint.earlier, run, files, writer.draft if is_all else None)


def _brief(report: Report) -> Report:
    """Every reader of the model reads the manifest, so that should stay small."""
    return report.model_copy(update={"curve": []}, deep=True)


def _mark(writer: Writer, rejection: Rejection) -> None:
    writer.rejection = rejection
    writer.commit(writer.manifest.model, writer.manifest.checkpoint)


def _error(rejection: Rejection, message: str, report: Report) -> GateError:
    error = GateError(message)
    error.report = report
    error.files = rejection.files or []
    return error
