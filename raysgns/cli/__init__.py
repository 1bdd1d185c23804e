"""The command line. Results go to standard output, and progress to standard error."""

import copy
import gc
import logging
import signal
import sys
from collections.abc import Sequence
from typing import Any

import click

from raysgns import GateError, RaysgnsError, __version__
from raysgns.cli import comparison, demo, evaluation, inspection, neighbours, queries, training
from raysgns.options.other_programs import advice_on
from raysgns.startup import start_lean

USERS_MISTAKE = 2


def _check_given_once(command: click.Command, arguments: list[str], context: click.Context) -> None:
    """click would keep only the last value of a flag that takes one."""
    single = {param.name for param in command.params if isinstance(param, click.Option) and not param.multiple}
    collecting = copy.copy(command)
    collecting.params = [copy.copy(param) for param in command.params]
    for param in collecting.params:
        param.multiple = isinstance(param, click.Option)
    own = click.Context(command, context, command.name, resilient_parsing=True, **command.context_settings)
    values, _, _ = collecting.make_parser(own).parse_args(list(arguments))
    for param in command.params:
        given = values.get(param.name or "")
        if param.name in single and isinstance(given, list) and len(set(given)) > 1:
            raise click.BadParameter("it can be given only once.", own, param)


class _Program(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command:
            _check_given_once(command, arguments, ctx)
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GateError as error:
            if error.report.seconds:  # or it was rejected before it began
                click.echo(error.report.summary(), err=True)
            click.echo(error, err=True)
            ctx.exit(training.REJECTED)
        except RaysgnsError as error:
            click.echo(" ".join([f"Error: {error}", *getattr(error, "__notes__", ())]), err=True)
            ctx.exit(USERS_MISTAKE)
        except click.NoSuchOption as error:
            if advice := advice_on(error.option_name):
                raise click.UsageError(f"There is no option {error.option_name}.{advice}", error.ctx) from None
            raise
        except KeyboardInterrupt as interrupt:
            click.echo(str(interrupt) or "Stopped.", err=True)
            ctx.exit(128 + getattr(interrupt, "signal_number", signal.SIGINT))


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="raysgns")
def program() -> None:
    """Train word, item and document embeddings on one machine or on a Ray cluster."""


for _module in (training, evaluation, comparison, inspection, queries, neighbours, demo):
    for _command in _module.COMMANDS:
        program.add_command(_command)


def main(arguments: Sequence[str] | None = None) -> None:
    log = logging.getLogger("raysgns")
    log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
    log.setLevel(logging.INFO)
    start_lean()
    try:
        program(arguments, prog_name="raysgns")
    finally:
        gc.freeze()  # or Python would collect everything once more on its way out
