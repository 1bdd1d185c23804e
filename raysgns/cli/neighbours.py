"""The command that writes every key's neighbours."""

from typing import Any

import click

import raysgns
from raysgns.cli.flags import given, option_flags, version_flag
from raysgns.model.version import TABLES
from raysgns.options.config import Config


@click.command()
@click.argument("model")
@click.argument("output", metavar="OUT.parquet")
@click.option("--topn", metavar="N", type=click.IntRange(1), default=10, show_default=True, help="Neighbours a key.")
@click.option(
    "--score",
    type=click.Choice(["cosine", "model"]),
    default="cosine",
    show_default=True,
    help="Rank as similar does, or as recommend does.",
)
@click.option("--table", type=click.Choice(TABLES), default="words", show_default=True, help="The vectors of cosines.")
@click.option("--approximate", is_flag=True, help="Search a Faiss index that is tuned to a recall of 0.95.")
@version_flag
@option_flags("use_ray", "num_workers", "threads", "address", "storage_options")
def neighbours(model: str, output: str, topn: int, score: str, table: str, approximate: bool, **flags: Any) -> None:
    """Write every key with its best other keys and their scores."""
    from raysgns.neighbouring import Question, write_neighbours

    version = flags.pop("version")
    config = Config(**given(flags))
    loaded = raysgns.load(model, version=version, storage_options=config.storage_options)
    write_neighbours(loaded, output, Question(topn, score, table, approximate), config)


COMMANDS = (neighbours,)
