"""The commands that print keys, each with a tab and a score."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click
import numpy as np

import raysgns
from raysgns.arrays import Array
from raysgns.cli.flags import escaped, flag_name, given, option_flags, typed_keys, version_flag
from raysgns.data.key_lists import read_keys
from raysgns.errors import InputError
from raysgns.files.location import Location
from raysgns.model.formats.own_export import is_export
from raysgns.model.keys import Neighbours
from raysgns.model.recommending.recommender import Wishes
from raysgns.model.vectors import Key, KeyedVectors
from raysgns.model.version import TABLES, ModelVersion
from raysgns.options.config import Config
from raysgns.storage.manifest import find_manifest, type_name

# Unknown options are let through, as the way to take a key such as -1.
_TAKES_ANY_KEY = {"ignore_unknown_options": True}
_WHERE_KEYS_ARE = "They must be in the file's first column. For another separator than a comma, set --delimiter."
_FOR_HISTORIES = (
    *("column", "id_column", "group_by", "order_by", "columns", "escape_character", "list_separator", "time_format"),
    *("use_ray", "num_workers", "threads", "address"),
)


def _query_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    for flag in (
        option_flags("delimiter", "encoding", "input_format", "storage_options"),
        version_flag,
        click.option("--exclude", metavar="KEY", multiple=True, help="A key to leave out. May be repeated."),
        click.option("--allow", metavar="FILE", help="Give only these keys: one a line, or a table's first column."),
        click.option(
            "--topn", metavar="N", type=click.IntRange(1), default=10, show_default=True, help="Keys to give."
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
            f"None of the keys of --allow, such as {choice['allow'][-1].as_py()!r}, can be given. " + _WHERE_KEYS_ARE,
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
@click.option("--histories", metavar="INPUT", multiple=True, help="Events or lists, in place of keys. May be repeated.")
@click.option("-o", "--output", metavar="OUT.parquet", help="With --histories: the file to write.")
@click.option("--repeats", is_flag=True, help="Recommend a history's own keys too, by how often and how lately.")
@click.option(
    "--popularity", metavar="X", type=float, default=1, show_default=True, help="How much a key's count matters."
)
@click.option("--approximate", is_flag=True, help="With --histories: search an index tuned to a recall of 0.95.")
@_query_flags
@option_flags(*_FOR_HISTORIES)
def recommend(model: str, keys: tuple[str, ...], histories: tuple[str, ...], output: str | None, **flags: Any) -> None:
    """Print the keys that are likeliest after a history, each with a tab and its score.

    The history is given oldest first. With no key that the model knows, the most popular are printed.

    With --histories, write a table with the columns key, items and scores. The columns that the model was trained on
    are the defaults, where the input has them.
    """
    wishes = Wishes(flags["topn"], *(flags.pop(name) for name in ("repeats", "popularity", "approximate")))
    options = given({name: flags.pop(name) for name in _FOR_HISTORIES})
    if histories and (keys or not output):
        extra = f" It takes no keys such as {escaped(keys[0])}: repeat it for each input." if keys else ""
        raise click.UsageError(f"--histories needs -o OUT.parquet.{extra}")
    if not histories and (output or options or wishes.approximate):
        name = "-o" if output else flag_name(next(iter(options))) if options else "--approximate"
        raise click.UsageError(f"{name} applies only to --histories.")
    loaded = raysgns.load(model, version=flags.pop("version"), storage_options=flags["storage_options"])
    if output:
        _write_lists(loaded.pinned("candidates"), histories, output, wishes, options, **flags)
        return
    candidates = loaded.table("candidates")
    history = _keys_of(candidates, keys)
    if unknown := [key for key in history if candidates.spell(key) not in candidates]:
        click.echo(f"Skipped, as they are not in the model: {unknown!r}", err=True)
    choice = _choice(candidates, **flags)
    _print(loaded.recommend(history, **choice, repeats=wishes.repeats, popularity=wishes.popularity), choice)


def _write_lists(
    version: ModelVersion, histories: Sequence[str], output: str, wishes: Wishes, options: dict[str, Any], **flags: Any
) -> None:
    """--delimiter and --encoding hold for the file of --allow too, but its format goes by its name."""
    from raysgns.inferring import open_rows  # these import Numba
    from raysgns.recommending import write_recommendations

    options |= given({name: flags[name] for name in ("delimiter", "encoding", "input_format", "storage_options")})
    candidates = version.table("candidates")
    flags["input_format"] = None
    choice = _choice(candidates, **flags)
    (filter,) = candidates.lookup.filters(choice["allow"], choice["exclude"], 1)
    if filter.among is not None and not len(filter.among):
        raise InputError(f"None of the keys of --allow can be given. {_WHERE_KEYS_ARE}")
    write_recommendations(version, open_rows(version, histories, output, options, are_histories=True), filter, wishes)


COMMANDS = (similar, recommend)
