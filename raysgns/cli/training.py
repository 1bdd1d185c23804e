"""The commands that write a model."""

from collections.abc import Callable
from typing import Any

import click

import raysgns
from raysgns.cli.bar import progress_bar
from raysgns.cli.flags import given, option_flags, typed_keys
from raysgns.locations import Location
from raysgns.storage.snapshot import open_snapshot

REJECTED = 3  # the exit status of an update that fails its gate

_config = click.option(
    "--config",
    metavar="FILE",
    multiple=True,
    help="A YAML file of options. A later file wins over it, and flags win over all.",
)
_inputs = click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)


def run_with_progress(function: Callable[..., raysgns.Model], *arguments: Any, **flags: Any) -> raysgns.Model:
    with progress_bar() as on_round:
        model = function(*arguments, on_round=on_round, **given(flags))
    click.echo(model.report.summary(), err=True)
    return model


@click.command()
@_inputs
@click.option("-o", "--output", metavar="MODEL", required=True, help="The folder to store the model in.")
@_config
@option_flags()
def train(inputs: tuple[str, ...], output: str, **flags: Any) -> None:
    """Train a new model on files, folders or globs."""
    run_with_progress(raysgns.train, inputs, output, **flags)


@click.command()
@click.argument("model")
@_inputs
@click.option("-o", "--output", metavar="NEW_MODEL", help="Store the result here, and leave MODEL as it is.")
@_config
@option_flags()
def update(model: str, inputs: tuple[str, ...], output: str | None, **flags: Any) -> None:
    """Train a model on the files that it has not seen yet.

    It keeps the options that were given before, except those about machines.
    """
    run_with_progress(raysgns.update, model, inputs, output, **flags)


@click.command()
@click.argument("model")
@option_flags("address", "storage_options")
def resume(model: str, **flags: Any) -> None:
    """Finish an interrupted run."""
    run_with_progress(raysgns.resume, model, **flags)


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
    _editing_command(raysgns.remove, "Erase keys or documents, and keep them out of later updates."),
    _editing_command(raysgns.restore, "Let later updates learn removed keys or documents again."),
)
