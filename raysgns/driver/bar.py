"""A bar on a terminal and in a notebook. Anywhere else, the run's own periodic lines are left to show."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from raysgns.driver.progress import Callback, Progress


@contextmanager
def terminal_bar() -> Iterator[Callback | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm.contrib.logging import logging_redirect_tqdm  # slow to import

    logging.getLogger("raysgns.progress").setLevel(logging.WARNING)
    with _bar(sys.stderr, stays=False) as show, logging_redirect_tqdm([logging.getLogger("raysgns")]):
        yield show


@contextmanager
def notebook_bar() -> Iterator[Callback | None]:
    """It is plain text, which needs no widgets. Notebooks would show standard error in red."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if not hasattr(shell, "kernel"):
        yield None
        return
    with _bar(sys.stdout, stays=True) as show:
        yield show


@contextmanager
def _bar(file: TextIO, stays: bool) -> Iterator[Callback]:
    from tqdm import tqdm

    layout = "{percentage:3.0f}% |{bar}| {desc}"
    with tqdm(total=1, bar_format=layout, desc="reading", file=file, leave=stays, miniters=0) as bar:

        def show(progress: Progress) -> None:
            if progress.done is None:
                bar.bar_format = f"{progress.tokens:,} tokens, {{desc}}"
            bar.n = progress.done or 0
            bar.set_description_str(progress.describe(), refresh=progress.done == 1)
            bar.update(0)  # which redraws it a few times a second at most

        yield show
