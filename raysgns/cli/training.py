"""The commands that write a model."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import click

import raysgns
from raysgns import api
from raysgns.cli.flags import given, option_flags, typed_keys
from raysgns.cli.help import GroupedCommand
from raysgns.driver.progress import terminal_bar
from raysgns.files.location import Location
from raysgns.options.config import gather_options
from raysgns.storage.snapshot import open_snapshot

# Exit statuses. A scheduler takes any but 0 for a failure, so success is told in detail only on request.
REJECTED, BUSY = 3, 4
_DETAILED = {"idle": 0, "trained": 10, "resumed": 11, "updated": 12}

_FOR_TRAINING = ("objective", "vector_size", "window", "epochs", "min_count", "column", "group_by", "order_by")
_FOR_UPDATES = ("epochs", "replay", "freeze", "decay", "expire_after", "max_surprise", "keep_versions")

_config = click.option(
    "--config",
    metavar="FILE|NAME",
    multiple=True,
    help="A YAML file of options, or a ready one such as items. A later file wins over it, and flags win over all.",
)
_inputs = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)


def run_with_progress(function: Callable[..., raysgns.Model], *arguments: Any, **flags: Any) -> raysgns.Model:
    with terminal_bar() as on_round:
        model = function(*arguments, on_round=on_round, **given(flags))
    click.echo(model.report.summary(), err=True)
    return model


@click.command(cls=GroupedCommand, main_options=_FOR_TRAINING)
@_inputs
@click.option("-o", "--output", metavar="MODEL", required=True, help="The folder to store the model in.")
@_config
@option_flags()
def train(inputs: tuple[str, ...], output: str, **flags: Any) -> None:
    """Train a new model on files, folders or globs.

    \b
    Examples:
      raysgns train corpus/ -o words
      raysgns train corpus/ -o words --max-n 6 --vector-size 300
      raysgns train clicks.csv -o items --config items --group-by session --order-by time --column item
      raysgns train posts.parquet -o posts --objective spherical --column text --id-column id
      raysgns train corpus/ -o tuned --initial-vectors cc.de.300.bin
    """
    run_with_progress(raysgns.train, inputs, output, **flags)


@click.command(cls=GroupedCommand, main_options=_FOR_UPDATES)
@click.argument("model")
@_inputs
@click.option("-o", "--output", metavar="NEW_MODEL", help="Store the result here, and leave MODEL as it is.")
@_config
@option_flags()
def update(model: str, inputs: tuple[str, ...], output: str | None, **flags: Any) -> None:
    """Train a model on the files that it has not seen yet.

    It keeps the options that were given before, except those about machines.

    \b
    Examples:
      raysgns update model corpus/
      raysgns update model more.txt -o trial --freeze
    """
    run_with_progress(raysgns.update, model, inputs, output, **flags)


@click.command()
@click.argument("model")
@option_flags("address", "storage_options")
def resume(model: str, **flags: Any) -> None:
    """Finish an interrupted run."""
    run_with_progress(raysgns.resume, model, **flags)


@click.command(cls=GroupedCommand, main_options=_FOR_UPDATES)
@click.argument("model")
@_inputs
@click.option("--json", "as_json", is_flag=True, help="Print the outcome, the current version and the run's report.")
@click.option("--detailed-status", is_flag=True, help="Exit with 10 if it trained, 11 if it resumed, 12 if it updated.")
@_config
@option_flags()
def refresh(model: str, inputs: tuple[str, ...], as_json: bool, detailed_status: bool, **flags: Any) -> None:
    """Train, resume or update, whichever is due.

    The exit status is 0 after any of those or if there is nothing new, 3 if the gate rejects any file, and 4 if
    another process is writing to MODEL. A retry after a rejection exits with 3 too.

    \b
    Examples:
      raysgns refresh model corpus/
      raysgns refresh model clicks/ --config items --group-by session --order-by time --column item
    """

    def tell(outcome: str, version: int | None, report: raysgns.Report | None, rejected: Sequence[str] = ()) -> None:
        figures = report and report.model_dump(exclude={"curve", "options"})
        facts = {"outcome": outcome, "version": version, "rejected_files": rejected, "report": figures}
        if as_json:
            click.echo(json.dumps(facts, indent=2))

    try:
        with terminal_bar() as on_round:
            refreshed = api.refresh(model, inputs, on_round=on_round, **given(flags))
    except raysgns.GateError as error:
        storage_options = gather_options(flags.pop("config"), given(flags)).storage_options
        tell("rejected", raysgns.load(model, storage_options=storage_options).version, error.report, error.files)
        raise
    except raysgns.BusyError as error:
        tell("busy", None, None)
        click.echo(error, err=True)
        raise click.exceptions.Exit(BUSY) from None
    except raysgns.RaysgnsError:
        tell("failed", None, None)
        raise
    except KeyboardInterrupt:
        tell("stopped", None, None)
        raise
    assert refreshed.outcome
    if refreshed.outcome != "idle":
        click.echo(f"{refreshed.report.summary()}\nVersion  {refreshed.version}, {refreshed.outcome}", err=True)
    tell(refreshed.outcome, refreshed.version, refreshed.report)
    raise click.exceptions.Exit(_DETAILED[refreshed.outcome] if detailed_status else 0)


@click.command()
@click.argument("model")
@click.option("--to", "version", metavar="N", type=int, help="A version that info lists. [default: the one before]")
@option_flags("storage_options")
def rollback(model: str, version: int | None, storage_options: Any) -> None:
    """Make an earlier version the current one, and reject the files that were trained since."""
    current = api.rollback(model, version, storage_options=storage_options)
    click.echo(f"Version {current.version} is the current one.", err=True)


def _editing_command(function: Callable[..., raysgns.Model], summary: str) -> click.Command:
    @click.command(function.__name__, help=summary)
    @click.argument("model")
    @click.argument("keys", metavar="KEY...", nargs=-1, required=True)
    @click.option("--documents", is_flag=True, help="The keys are document ids.")
    @option_flags("storage_options")
    def command(model: str, keys: tuple[str, ...], documents: bool, storage_options: Any) -> None:
        version = open_snapshot(Location.of(model, storage_options))[1].version
        named = (
            {"documents": typed_keys(keys, version.id_type)}
            if documents
            else {"keys": typed_keys(keys, version.key_type)}
        )
        report = function(model, storage_options=storage_options, **named).report
        click.echo(f"The model has {report.keys:,} keys and {report.documents:,} documents.", err=True)

    return command


COMMANDS = (
    train,
    update,
    resume,
    refresh,
    rollback,
    _editing_command(raysgns.remove, "Erase keys or documents, and keep them out of later updates."),
    _editing_command(raysgns.restore, "Let later updates learn removed keys or documents again."),
)
