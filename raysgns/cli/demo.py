"""A first run, on text that every machine has: the documentation inside Python's standard library."""

import re
import shlex
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import click

import raysgns
from raysgns.cli.flags import given, option_flags
from raysgns.cli.training import run_with_progress

_DOCSTRING = re.compile(r'(?:\A|\n)[ \t]*r?"""(.+?)"""', re.DOTALL)
_NOT_DOCUMENTATION = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings"}
_QUERIES = ("file", "integer", "thread", "error", "socket")
# Half a million tokens are few, so they are passed over more often than usual.
_OPTIONS = {"tokenizer": "words", "epochs": 20, "vector_size": 64}


def standard_library_texts() -> Iterator[str]:
    """Help topics and docstrings. The source is only read: importing every module would run them."""
    yield from topics.values()
    root = Path(sysconfig.get_path("stdlib"))
    for entry in sorted(entry for entry in root.iterdir() if entry.name not in _NOT_DOCUMENTATION):
        for path in sorted(entry.rglob("*.py")) if entry.is_dir() else [entry]:
            if path.suffix == ".py" and _NOT_DOCUMENTATION.isdisjoint(path.relative_to(root).parts):
                yield from _DOCSTRING.findall(path.read_text("utf-8", "replace"))


@click.command()
@click.option(
    "-o", "--output", metavar="MODEL", help="The folder to store the model in. [default: a new temporary one]"
)
@option_flags("use_ray", "num_workers", "threads", "address")
def demo(output: str | None, **flags: Any) -> None:
    """Train on the docstrings of Python's standard library, and show some neighbours."""
    output = output or tempfile.mkdtemp(prefix="raysgns-demo-")
    model = run_with_progress(raysgns.train, standard_library_texts(), output, **_OPTIONS, **given(flags))
    click.echo("\nNearest neighbours")
    for word in (word for word in _QUERIES if word in model.wv):
        click.echo(f"  {word:9}" + ", ".join(str(key) for key, _ in model.wv.most_similar(word, topn=6)))
    folder = shlex.quote(output)
    click.echo(
        "\nTry next\n"
        f"  raysgns similar {folder} dictionary\n"
        f"  raysgns report {folder} -o report.html\n"
        "  raysgns train YOUR_FILES -o model"
    )


COMMANDS = (demo,)
