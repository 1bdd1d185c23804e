"""The commands that read a model."""

import json
from typing import Any

import click

import raysgns
from raysgns.cli.flags import given, option_flags, version_flag
from raysgns.files.location import Location
from raysgns.lifecycle.rejection import describe_rejected
from raysgns.model.formats.export import FORMATS
from raysgns.model.stored import DTYPES
from raysgns.model.version import TABLES
from raysgns.storage.history.history import History
from raysgns.storage.manifest import read_manifest
from raysgns.storage.snapshot import open_snapshot


def _describe(folder: Location) -> tuple[dict[str, Any], str]:
    """The facts of a model, and its last run's summary."""
    manifest = read_manifest(folder)
    checkpoint = manifest.checkpoint
    if checkpoint and not (manifest.model or checkpoint.latest()):
        options, reports, runs, rejected = checkpoint.run.settled, [], 0, []
        facts = {"objective": options["objective"], "vector_size": options["vector_size"], "keys": 0, "documents": 0}
    else:
        manifest, snapshot = open_snapshot(folder)
        state, checkpoint = snapshot.state(), manifest.checkpoint
        options, reports, runs = state.settled, state.reports, state.runs
        rejected = History(snapshot).rejected_files()
        facts = snapshot.version.model_dump(include={"objective", "vector_size", "key_type", "keys", "documents"})
        facts |= {"tokens_trained": state.tokens_trained, "bytes": sum(snapshot.version.files.values())}
    facts |= {
        "finished": manifest.model is not None,
        "unfinished_run": checkpoint
        and {"kind": checkpoint.run.report.kind, "rounds_saved": checkpoint.run.report.rounds},
        "format_version": manifest.format_version,
        "runs": runs,
        "version": manifest.model and manifest.model.number,
        "versions": [
            {"version": number, "current": version == manifest.model}
            | version.model_dump(include={"published", "keys", "documents"})
            | {"bytes": sum(version.files.values())}
            for number, version in manifest.numbered().items()
        ],
        "rejected_files": rejected,
        "options": options,
        "report": reports[-1].model_dump(exclude={"curve", "options"}) if reports else None,
    }
    return facts, reports[-1].summary() if reports else ""


@click.command()
@click.argument("model")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the options and the last run's report.")
@option_flags("storage_options")
def info(model: str, as_json: bool, storage_options: Any) -> None:
    """Describe a model, its versions and its last run."""
    facts, summary = _describe(Location.of(model, storage_options))
    if as_json:
        click.echo(json.dumps(facts, indent=2))
        return
    for name, value in facts.items():
        shown = ("yes" if value else "no") if isinstance(value, bool) else value
        if isinstance(shown, str | int):
            click.echo(f"{name.replace('_', ' '):16}{f'{shown:,}' if isinstance(shown, int) else shown}")
    if facts["versions"]:
        click.echo("\nVersions")
    for kept in facts["versions"]:
        state = "  current" if kept["current"] else "  rolled back" * (kept["version"] > facts["version"])
        click.echo(f"{kept['version']:<8} {kept['published'] or '':25}  {kept['keys']:,} keys{state}")
    if facts["rejected_files"]:
        click.echo(f"\n{describe_rejected(facts['rejected_files'])}")
    if run := facts["unfinished_run"]:
        click.echo(
            f"\nAn unfinished {run['kind']} run has saved {run['rounds_saved']} rounds. "
            "If it has stopped, finish it with resume."
        )
    if summary:
        click.echo(f"\nLast run\n{summary}")


@click.command()
@click.argument("model")
@click.argument("output", metavar="OUT")
@click.option("--format", type=click.Choice(FORMATS), help="The last two write a folder. [default: by OUT's name]")
@click.option("--table", type=click.Choice(TABLES), default="words", show_default=True, help="The vectors to write.")
@click.option("--dtype", type=click.Choice(DTYPES), default="float32", show_default=True, help="The type of a number.")
@click.option("--limit", metavar="N", type=click.IntRange(1), help="Write only the N most frequent keys.")
@click.option("--subwords", is_flag=True, help="Add the n-grams to a Parquet file, so that it answers unknown words.")
@click.option("--escape", is_flag=True, help="Percent-encode the keys that the format cannot hold, as in new%20york.")
@version_flag
@click.option(
    "--since", metavar="N", type=int, help="Write only what differs from this version, and the keys that went."
)
@option_flags("storage_options")
def export(model: str, output: str, version: int | None, storage_options: Any, **choices: Any) -> None:
    """Write a table of vectors in a format that other programs read."""
    loaded = raysgns.load(model, version=version, storage_options=storage_options)
    loaded.export(output, storage_options=storage_options, **choices)


@click.command()
@click.argument("model")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="OUT.parquet", required=True, help="The file to write.")
@click.option("--histories/--texts", default=None, help="What the rows are. [default: histories for a model of items]")
@click.option("--epochs", metavar="N", help="Spherical: passes over each text. [default: 20]")
@option_flags("column", "id_column", "input_format", "encoding", "delimiter", "columns", "escape_character")
@option_flags("list_separator", "group_by", "order_by", "time_format")
@option_flags("use_ray", "num_workers", "threads", "address", "storage_options")
def infer(model: str, inputs: tuple[str, ...], output: str, histories: bool | None, **flags: Any) -> None:
    """Write a vector for each new text or history. The model does not change.

    The columns that the model was trained on are the defaults, where the input has them.
    """
    from raysgns.inferring import infer_files

    loaded = raysgns.load(model, storage_options=flags["storage_options"])
    infer_files(loaded, inputs, output, given(flags), histories)


COMMANDS = (infer, export, info)
