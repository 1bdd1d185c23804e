"""The commands that print keys, each with a tab and a score."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import click
import numpy as np

import raysgns
from raysgns.arrays import Array
from raysgns.cli.flags import escaped, given, option_flags, typed_keys, version_flag
from raysgns.data.key_lists import read_keys
from raysgns.errors import InputError
from raysgns.files.location import Location
from raysgns.model.formats.own_export import is_export
from raysgns.model.keys import Neighbours
from raysgns.model.vectors import Key, KeyedVectors
from raysgns.model.version import TABLES
from raysgns.options.config import Config
from raysgns.storage.manifest import find_manifest, type_name

# Unknown options are let through, as the way to take a key such as -1.
_TAKES_ANY_KEY = {"ignore_unknown_options": True}


def _query_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    for flag in (
        option_flags("delimiter", "encoding", "input_format", "storage_options"),
        version_flag,
        click.option("--exclude", metavar="KEY", multiple=True, help="A key to leave out. May be repeated."),
        click.option("--allow", metavar="FILE", help="Print only these keys: one a line, or a table's first column."),
        click.option(
            "--topn", metavar="N", type=click.IntRange(1), default=10, show_default=True, help="Lines to print."
        ),
    ):
        command = flag(command)
    return command


def _keys_of(table: KeyedVectors, texts: Iterable[str]) -> list[Key]:
    for text in texts:
        if re.match("--[a-z]", text) and text not in table:
            raise click.NoSuchOption(text)
    return typed_keys(texts, type_name(table.key_array.type))


def _choice(table: KeyedVectors, topn: int, allow: str | None, exclude: Iterable[str], **reading: Any) -> Any:
    """The keywords that both queries take."""
    allowed = None if allow is None else read_keys(allow, table.key_array.type, Config(**given(reading)))
    return {"topn": topn, "allow": allowed, "exclude": _keys_of(table, exclude)}


def _print(scored: Neighbours, choice: dict[str, Any]) -> None:
    if not scored and choice["allow"]:
        click.echo(
            f"None of the keys of --allow, such as {choice['allow'][-1].as_py()!r}, can be given. "
            "They must be in the file's first column. For another separator than a comma, set --delimiter.",
            err=True,
        )
    for key, score in scored:
        click.echo(f"{escaped(key)}\t{score:.6f}")


@click.command(context_settings=_TAKES_ANY_KEY)
@click.argument("model")
@click.argument("keys", metavar="[KEY]...", nargs=-1)
@click.option("--text", metavar="TEXT", help="A free query, whose vector is that of infer. It counts as one more key.")
@click.option("--negative", metavar="KEY", multiple=True, help="A key to subtract. It may be given several times.")
@click.option("--from", "source", type=click.Choice(TABLES), default="words", help="The keys' table. [default: words]")
@click.option("--to", "target", type=click.Choice(TABLES), help="The table to search. [default: the keys' table]")
@_query_flags
def similar(
    model: str,
    keys: tuple[str, ...],
    text: str | None,
    negative: tuple[str, ...],
    source: str,
    target: str | None,
    **flags: Any,
) -> None:
    """Print the keys that are nearest to some keys or a text, each with a tab and its cosine.

    MODEL is a model's folder, or a Parquet export.
    """
    if not keys and text is None:
        raise click.UsageError("Give a KEY, or a free query as --text.")
    location = Location.of(model, flags["storage_options"])
    version = flags.pop("version")
    terms: list[Any] = []
    if is_export(location) and not find_manifest(location):
        if text is not None or version is not None or {source, target or source} != {"words"}:
            raise click.UsageError(
                "An export holds one table. --text, --from, --to and --version need a model's folder."
            )
        asked = searched = raysgns.load_word2vec_format(model, storage_options=flags["storage_options"])
    else:
        loaded = raysgns.load(model, version=version, storage_options=flags["storage_options"])
        asked = loaded.table(source)
        searched = loaded.table(target or source)
        if text is not None:
            terms.append(_vector_of(text, loaded))
    added = terms + _keys_of(asked, keys)
    subtracted = _keys_of(asked, negative)
    choice = _choice(searched, **flags)
    if searched is asked:
        _print(searched.most_similar(added, subtracted, **choice), choice)
    else:
        weights = [1.0] * len(added) + [-1.0] * len(subtracted)
        query = asked.get_mean_vector(added + subtracted, weights, ignore_missing=False)
        _print(searched.most_similar(query, **choice), choice)


def _vector_of(text: str, model: raysgns.Model) -> Array:
    (vector,) = model.infer(texts=[text])
    if not vector.any():
        raise InputError(f"No word of {text!r:.80} is in the model.")
    return np.asarray(vector)


@click.command(context_settings=_TAKES_ANY_KEY)
@click.argument("model")
@click.argument("keys", metavar="KEY...", nargs=-1)
@_query_flags
def recommend(model: str, keys: tuple[str, ...], **flags: Any) -> None:
    """Print the keys that are likeliest after a history, each with a tab and its score.

    The history is given oldest first. With no key that the model knows, the most popular are printed.
    """
    loaded = raysgns.load(model, version=flags.pop("version"), storage_options=flags["storage_options"])
    candidates = loaded.table("candidates")
    history = _keys_of(candidates, keys)
    if unknown := [key for key in history if candidates.spell(key) not in candidates]:
        click.echo(f"Skipped, as they are not in the model: {unknown!r}", err=True)
    choice = _choice(candidates, **flags)
    _print(loaded.recommend(history, **choice), choice)


COMMANDS = (similar, recommend)
