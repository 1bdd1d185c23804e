"""The help of a command that takes every option: the few that matter come first, and the others in their groups."""

from collections.abc import Sequence
from typing import Any

import click

from raysgns.options.config import Config


class GroupedCommand(click.Command):
    def __init__(self, *arguments: Any, main_options: Sequence[str], **settings: Any) -> None:
        """The command's own flags, which are no options of Config, join `main_options`."""
        super().__init__(*arguments, **settings)
        self._main_options = main_options

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = [flag for flag in self.get_params(ctx) if isinstance(flag, click.Option)]
        records = {flag.name: record for flag in flags if (record := flag.get_help_record(ctx))}
        own = [flag.name for flag in self.params if flag.name not in Config.model_fields]
        groups: dict[str, Sequence[str | None]] = {"Main options": [*own, *self._main_options]}
        groups |= {heading: list(group.model_fields) for heading, group in Config.groups().items()}
        groups["Help"] = list(records)
        for heading, names in groups.items():
            if listed := [records.pop(name) for name in names if name in records]:
                with formatter.section(heading):
                    formatter.write_dl(listed)
