"""When a run may stop, and what is then worth saving. That depends on whether its input can be read again."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Protocol

from raysgns.data.feed import Feed
from raysgns.driver.interrupts import Interrupted, Interrupts
from raysgns.errors import InputError
from raysgns.storage.manifest import Position


class Stopping(Protocol):
    def reading(self) -> AbstractContextManager[None]:
        """Surrounds each wait for the next batch."""

    def raise_failure(self) -> None:
        """Raises whatever has cut the input short."""

    def wants_to_stop(self, ask: Callable[[], bool]) -> bool:
        """`ask` runs the user's callbacks."""

    def goes_on(self, position: Position) -> bool: ...

    def check_signals(self) -> None:
        """Comes between rounds."""

    def saves_after(self, error: BaseException, position: Position) -> bool:
        """Whether a run that `error` ends should write a checkpoint first."""


def stopping_for(feed: Feed | None, interrupts: Interrupts) -> Stopping:
    return _DrainFirst(feed, interrupts) if feed else _StopAtOnce(interrupts)


@dataclass
class _StopAtOnce(Stopping):
    """For input that can be read again."""

    interrupts: Interrupts

    def reading(self) -> AbstractContextManager[None]:
        return self.interrupts.allowed()

    def raise_failure(self) -> None:
        """Such input raises its errors as it is read."""

    def wants_to_stop(self, ask: Callable[[], bool]) -> bool:
        return ask()

    def goes_on(self, position: Position) -> bool:
        return not position.stopped_early

    def check_signals(self) -> None:
        self.interrupts.check()

    def saves_after(self, error: BaseException, position: Position) -> bool:
        return isinstance(error, Interrupted) and position.loss is not None  # mere counts can be made again


@dataclass
class _DrainFirst(Stopping):
    """A stream is stopped by closing it, so that the rows which have been pulled from it are still trained."""

    feed: Feed
    interrupts: Interrupts

    def reading(self) -> AbstractContextManager[None]:
        return nullcontext()

    def raise_failure(self) -> None:
        if self.feed.failure:
            raise self.feed.failure

    def wants_to_stop(self, ask: Callable[[], bool]) -> bool:
        if self.feed.failure:
            return False
        try:
            is_wanted = ask()
        except Exception as error:
            self.feed.close(error)
            return False
        if is_wanted:
            self.feed.close()
        return is_wanted

    def goes_on(self, position: Position) -> bool:
        return True

    def check_signals(self) -> None:
        if self.interrupts.is_urgent:
            self.interrupts.check()

    def saves_after(self, error: BaseException, position: Position) -> bool:
        """Even with no round trained, since the counts are all that is left of the stream's rows."""
        return error is self.feed.failure or isinstance(error, Interrupted | InputError)
