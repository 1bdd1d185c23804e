"""Work on threads, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_on_threads(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[tuple[Item, Result]]:
    """Each item with function(item). Unlike an executor's `map`, it takes only a few items ahead."""
    if threads == 1:
        yield from ((item, function(item)) for item in items)
        return
    under_way: deque[tuple[Item, Future[Result]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            under_way.append((item, pool.submit(function, item)))
            if len(under_way) > 2 * threads:
                oldest, future = under_way.popleft()
                yield oldest, future.result()
        yield from ((item, future.result()) for item, future in under_way)
