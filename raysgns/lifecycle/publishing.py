"""The last step of a run: its result becomes the model, unless it is an update that fails its gate."""

from collections.abc import Sequence

from raysgns.data.source import Source
from raysgns.errors import ConfigError, GateError
from raysgns.files.location import Location
from raysgns.lifecycle.gate import Gate
from raysgns.lifecycle.rejection import describe_rejected, reject_update
from raysgns.options.config import Config
from raysgns.storage import overwriting
from raysgns.storage.manifest import Checkpoint, Run, TrainedFile, read_manifest
from raysgns.storage.report import Report
from raysgns.storage.snapshot import STATE, Snapshot
from raysgns.storage.writer import Writer


def gate_for(source: Location | None, run: Run, config: Config, validation: Sequence[Source]) -> Gate | None:
    """Before any training, so that a test which cannot be read costs none. `source` holds the model to update."""
    limits = config.score_tests or None, config.max_loss_rise, config.max_surprise, config.max_drift
    if not (source and config.gate and any(limit is not None for limit in limits) and read_manifest(source).model):
        return None
    if run.from_stream:
        raise ConfigError("A stream's rows would be lost if the gate rejected them. Turn gate off for this update.")
    if config.max_surprise is not None and config.incremental and run.files is None:
        raise ConfigError("max_surprise cannot read ahead in an incremental run on memory. Turn gate off for it.")
    return Gate(source, config, validation)


def admit(writer: Writer, gate: Gate, new: Checkpoint, sources: Sequence[Source]) -> None:
    """For a run that has not been recorded yet."""
    new.run.report.gate = gate.check_input(sources)
    if not all(check.passed for check in new.run.report.gate):
        overwriting.note_discarded(writer, new.earlier)
        raise _reject(writer, new, new.run.report, new.run.files or [])


def publish(writer: Writer, finished: Run, gate: Gate | None, config: Config) -> GateError | None:
    """Publishes the writer's draft, or discards it and returns why."""
    draft, checkpoint = writer.draft, writer.manifest.checkpoint
    assert draft and checkpoint
    if gate:
        state = Snapshot(writer.folder, draft).state()
        report = state.reports[-1]
        report.gate += gate.check_result(writer.folder, draft)
        if not all(check.passed for check in report.gate):
            return _reject(writer, checkpoint, report, (finished.files or [])[: finished.position.files_read])
        draft = writer.with_file(draft, STATE, state.model_dump_json().encode())
    writer.publish(draft, config.keep_versions)
    return None


def _reject(writer: Writer, checkpoint: Checkpoint, report: Report, files: Sequence[TrainedFile]) -> GateError:
    files = files if checkpoint.run.base == "." else []  # an update into another folder leaves its model as it is
    reject_update(writer, checkpoint.earlier, files)
    sentences = ["The update failed its gate, so the model stays as it was."]
    sentences += [f"The {check.describe()}." for check in report.gate if not check.passed]
    sentences += [describe_rejected([file.url for file in files])] if files else []
    error = GateError(" ".join([*sentences, "To publish an update whatever its figures, turn gate off."]))
    error.report = report
    return error
