"""The commands that read a model."""

import json
from typing import Any

import click

from raysgns.cli.flags import option_flags
from raysgns.locations import Location
from raysgns.model.manifest import read_manifest
from raysgns.model.model import open_snapshot


def _describe(folder: Location) -> tuple[dict[str, Any], str]:
    """The facts of a model, and its last run's summary."""
    manifest = read_manifest(folder)
    checkpoint = manifest.checkpoint
    if checkpoint and not (manifest.model or checkpoint.version):
        options, reports = checkpoint.run.settled, []
        facts = {"objective": options["objective"], "vector_size": options["vector_size"], "keys": 0, "documents": 0}
    else:
        manifest, snapshot = open_snapshot(folder)
        state, checkpoint = snapshot.state(), manifest.checkpoint
        options, reports = state.settled, state.reports
        facts = snapshot.version.model_dump(include={"objective", "vector_size", "key_type", "keys", "documents"})
        facts |= {"tokens_trained": state.tokens_trained, "bytes": sum(snapshot.version.files.values())}
    facts |= {
        "finished": manifest.model is not None,
        "unfinished_run": checkpoint
        and {"kind": checkpoint.run.report.kind, "rounds_saved": checkpoint.run.report.rounds},
        "format_version": manifest.format_version,
        "runs": len(reports),
        "options": options,
        "report": reports[-1].model_dump(exclude={"curve", "options"}) if reports else None,
    }
    return facts, reports[-1].summary() if reports else ""


@click.command()
@click.argument("model")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the options and the last run's report.")
@option_flags("storage_options")
def info(model: str, as_json: bool, storage_options: Any) -> None:
    """Describe a model and its last run."""
    facts, summary = _describe(Location.of(model, storage_options))
    if as_json:
        click.echo(json.dumps(facts, indent=2))
        return
    for name, value in facts.items():
        if isinstance(value, str | int):
            shown = (
                ("yes" if value else "no")
                if isinstance(value, bool)
                else f"{value:,}"
                if isinstance(value, int)
                else value
            )
            click.echo(f"{name.replace('_', ' '):16}{shown}")
    if run := facts["unfinished_run"]:
        click.echo(
            f"\nAn unfinished {run['kind']} run has saved {run['rounds_saved']} rounds. If it has stopped, finish it with resume."
        )
    if summary:
        click.echo(f"\nLast run\n{summary}")


COMMANDS = (info,)
