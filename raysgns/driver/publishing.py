"""The last step of a run: its result becomes the model, unless it is an update that fails its gate."""

from collections.abc import Callable, Sequence

from raysgns.config import Config
from raysgns.corpus.source import Source
from raysgns.errors import ConfigError, GateError
from raysgns.locations import Location
from raysgns.storage.manifest import Run, Version, read_manifest
from raysgns.storage.rejection import describe_rejected, reject_update
from raysgns.storage.report import Check
from raysgns.storage.snapshot import STATE, Snapshot
from raysgns.storage.writer import Writer

Judge = Callable[[Location, Version], list[Check]]  # of a version that is written in that folder
OpenGate = Callable[[Location, Config, Sequence[Source]], Judge]  # on the current model, with the rows of validation


def open_judge(
    source: Location | None, run: Run, config: Config, validation: Sequence[Source], open_gate: OpenGate
) -> Judge | None:
    """Before any training, so that a test which cannot be read costs none. `source` holds the model to update."""
    has_limits = config.score_tests or config.max_loss_rise is not None or config.max_drift is not None
    if not (source and config.gate and has_limits and read_manifest(source).model):
        return None
    if run.report.from_stream:
        raise ConfigError("A stream's rows would be lost if the gate rejected them. Turn gate off for this update.")
    return open_gate(source, config, validation)


def publish(writer: Writer, judge: Judge | None, config: Config) -> GateError | None:
    """Publishes the writer's draft, or discards it and returns why."""
    assert writer.draft and writer.manifest.checkpoint
    draft, run = writer.draft, writer.manifest.checkpoint.run
    if judge:
        state = Snapshot(writer.folder, draft).state()
        report = state.reports[-1]
        report.gate = judge(writer.folder, draft)
        if failed := [check.describe() for check in report.gate if not check.passed]:
            files = (run.files or [])[: report.files_read] if run.base == "." else []
            reject_update(writer, files)
            sentences = [f"The update failed its gate, so the model stays as it was. {'. '.join(failed)}."]
            sentences += [describe_rejected([file.url for file in files])] if files else []
            error = GateError(" ".join([*sentences, "To publish an update whatever its figures, turn gate off."]))
            error.report = report
            return error
        draft = writer.with_file(draft, STATE, state.model_dump_json().encode())
    writer.publish(draft, config.keep_versions)
    return None
