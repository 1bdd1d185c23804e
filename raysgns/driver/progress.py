"""What callbacks, logs and bars are told as a run goes on."""

import datetime
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TextIO

log = logging.getLogger("raysgns.progress")

_LOG_SECONDS = 10


@dataclass(frozen=True)
class Progress:
    """The state of a run after a round."""

    round: int  # counted from 1, like the epoch and the batch
    epoch: int
    batch: int
    tokens: int  # trained in this run, before subsampling
    done: float | None  # the share of the run, if its length is known
    tokens_per_second: float
    seconds_left: float | None
    learning_rate: float
    loss: float | None  # None until a round has had a pair to train on
    held_out_loss: float | None  # the latest

    def describe(self) -> str:
        left = "" if self.seconds_left is None else f", {datetime.timedelta(seconds=round(self.seconds_left))} left"
        held_out = "" if self.held_out_loss is None else f" (held out {self.held_out_loss:.4f})"
        loss = "" if self.loss is None else f", loss {self.loss:.4f}"
        return f"{self.tokens_per_second:,.0f} tokens/s{loss}{held_out}{left}"


# Returning True ends the run, which is then saved as finished.
Callback = Callable[[Progress], bool | None]


class Observers:
    def __init__(self, on_round: Callback | None, on_epoch: Callback | None, bar: Callback | None = None) -> None:
        self._on_round = on_round
        self._on_epoch = on_epoch
        self._bar = bar
        self._logged = -float("inf")

    def with_bar(self, bar: Callback | None) -> "Observers":
        return Observers(self._on_round, self._on_epoch, bar)

    def notify(self, progress: Progress, ends_epoch: bool) -> bool:
        """Returns whether a callback wants the run to end."""
        if time.monotonic() - self._logged >= _LOG_SECONDS or progress.done == 1:
            self._logged = time.monotonic()
            share = "" if progress.done is None else f"{progress.done:.0%}, "
            log.info("%s%s tokens, %s", share, f"{progress.tokens:,}", progress.describe())
        callbacks = [self._bar, self._on_round, self._on_epoch if ends_epoch else None]
        return any([callback(progress) is True for callback in callbacks if callback])  # noqa: C419 (all must run)


@contextmanager
def terminal_bar() -> Iterator[Callback | None]:
    """Where there is no terminal, the run's own periodic lines are left to show."""
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm.contrib.logging import logging_redirect_tqdm  # slow to import

    log.setLevel(logging.WARNING)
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
