"""A stream that can be read only once. However it ends, the rows that were pulled from it go on to be trained."""

from collections.abc import Iterable, Iterator, Sized
from itertools import islice
from typing import Any, TypeVar

Item = TypeVar("Item")


def is_stream(data: Any) -> bool:
    """What has a length is held by the caller, who can give it again."""
    return isinstance(data, Iterable) and not isinstance(data, Sized)


class Feed:
    def __init__(self) -> None:
        self.failure: BaseException | None = None  # to be raised once the work is saved
        self.is_closed = False
        self.is_waiting = False  # for the source. Only then may a signal's handler raise, or a row could be lost.

    def close(self, failure: BaseException | None = None) -> None:
        self.is_closed = True
        self.failure = self.failure or failure

    def pull(self, source: Iterable[Item]) -> Iterator[Item]:
        """The source's items, until it ends or fails or the feed is closed."""
        items = iter(source)
        while True:
            pulled: list[Item] = []
            try:
                self.is_waiting = True
                if not self.is_closed:
                    pulled.extend(islice(items, 1))  # one call, so no handler runs between taking and keeping
                self.is_waiting = False
            except BaseException as error:
                self.is_waiting = False
                self.close(error)
            if not pulled:
                return
            yield pulled[0]

    def until_refused(self, converted: Iterable[Item]) -> Iterator[Item]:
        """A row that cannot be read ends the stream as well."""
        try:
            yield from converted
        except Exception as error:
            self.close(error)
