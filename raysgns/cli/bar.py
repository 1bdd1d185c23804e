"""A bar on a terminal. Anywhere else, the run's own periodic lines are left to show."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from raysgns.driver.progress import Callback, Progress


@contextmanager
def progress_bar() -> Iterator[Callback | None]:
    if not sys.stderr.isatty():
        yield None
        return
    logging.getLogger("raysgns.progress").setLevel(logging.WARNING)
    with tqdm(total=1, bar_format="{percentage:3.0f}% |{bar}| {desc}", desc="reading", leave=False) as bar:

        def show(progress: Progress) -> None:
            if progress.done is None:
                bar.bar_format = f"{progress.tokens:,} tokens, {{desc}}"
            bar.n = progress.done or 0
            bar.set_description_str(progress.describe())

        with logging_redirect_tqdm([logging.getLogger("raysgns")]):
            yield show
