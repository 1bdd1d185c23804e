"""The command that compares two models."""

import json
from collections.abc import Iterator
from typing import Any

import click

import raysgns
from raysgns.cli.flags import option_flags
from raysgns.evaluation import comparison

_SHOWN = 10
_SHOWN_NEIGHBOURS = 5


def _describe(result: dict[str, Any]) -> Iterator[str]:
    keys = result["keys"]
    yield f"Keys        {keys['old']:,} old, {keys['new']:,} new, {keys['shared']:,} shared"
    for change in ("gained", "lost"):
        listed = [*map(repr, result[change][:_SHOWN]), *["..."] * (keys[change] > _SHOWN)]
        yield f"{change.title():12}{keys[change]:,}{': ' * bool(listed)}{', '.join(listed)}"
    if not keys["compared"]:
        return
    yield f"Compared    the {keys['compared']:,} most frequent shared keys"
    for title, name in (("Cosine", "cosine"), ("If aligned", "aligned_cosine")):
        figures = ", ".join(f"{figure.replace('_', ' ')} {value:.3f}" for figure, value in (result[name] or {}).items())
        yield f"{title:12}{figures or 'none, since the vector sizes differ'}"
    yield f"Neighbours  {result['shared_neighbours']:.1%} of a key's ten nearest are the same"
    if not result["same_space"]:
        yield "The models are in different spaces, so a vector of one means nothing in the other."
    name = "cosine" if result["same_space"] else "aligned_cosine"
    yield "\nMoved most, of the keys that are frequent in both"
    for moved in result["moved_most"][:_SHOWN]:
        figures = f"{name.replace('_', ' ')} {moved[name]:.3f}, {moved['shared_neighbours']:.0%} of its neighbours kept"
        yield f"{moved['key']!r}: {figures}"
        for side in ("old", "new"):
            neighbours = ", ".join(map(repr, moved[f"{side}_neighbours"][:_SHOWN_NEIGHBOURS]))
            yield f"  {side}  count {moved[f'{side}_count']:<11,} near {neighbours}"


@click.command()
@click.argument("old")
@click.argument("new", required=False)
@click.option("--old-version", metavar="N", type=int, help="A version of OLD that info lists. [default: the current]")
@click.option("--new-version", metavar="N", type=int, help="A version of NEW that info lists. [default: the current]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with longer lists.")
@option_flags("storage_options")
def compare(
    old: str, new: str | None, old_version: int | None, new_version: int | None, as_json: bool, storage_options: Any
) -> None:
    """Show the keys gained and lost between two models, and how far the others have moved.

    Leave NEW out to compare two versions of OLD.
    """
    if new is None and old_version is None:
        raise click.UsageError("Give a second model, or --old-version.")
    before, after = (
        path if version is None else raysgns.load(path, version=version, storage_options=storage_options)
        for path, version in ((old, old_version), (new or old, new_version))
    )
    result = comparison.compare(before, after, storage_options=storage_options)
    click.echo(json.dumps(result, indent=2) if as_json else "\n".join(_describe(result)))


COMMANDS = (compare,)
