"""All the options of a run."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from raysgns.options.declaration import Options, option
from raysgns.options.learning import Analysis, Bags, Learning, Vocabulary
from raysgns.options.machines import Machines
from raysgns.options.reading import Reading
from raysgns.options.settled_columns import SettledColumns
from raysgns.options.upkeep import Checking, Updating


# Pydantic lists the fields of the last base first.
class Config(Machines, Checking, Updating, Reading, Bags, Analysis, Vocabulary, Learning):
    """The options of a run, as the user gave them. See docs/options.md."""

    settled_columns: SettledColumns = option(
        SettledColumns(), "What runs have settled about the input's columns.", is_internal=True
    )

    @classmethod
    def groups(cls) -> dict[str, type[Options]]:
        """By heading, which is the first sentence of a group's docstring."""
        return {str(group.__doc__).split(".")[0]: group for group in reversed(Config.__bases__)}

    if TYPE_CHECKING:  # values are converted, so a keyword need not have its field's type

        def __init__(self, **options: Any) -> None: ...


def gather_options(
    config: Config | str | os.PathLike[str] | tuple[str, ...] | None, keywords: Mapping[str, Any]
) -> Config:
    """A Config or YAML files, of which the later win, with keywords laid over it."""
    if config is None or isinstance(config, Config):
        return (config or Config()).replacing(**keywords)
    from raysgns.options.yaml_file import read_yaml  # a program that only queries a model need not wait for YAML

    options: dict[str, Any] = {}
    for path in config if isinstance(config, tuple | list) else [config]:
        options |= read_yaml(os.fspath(path), (options | dict(keywords)).get("storage_options") or {})
    return Config(**options | dict(keywords))
