"""Work on threads, in order and in bounded memory."""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 1 << 16


@functools.cache
def _pool() -> ThreadPoolExecutor:
    """It starts a thread only when none is idle, and keeps it as long as the process lives."""
    return ThreadPoolExecutor(_MOST_THREADS, "raysgns")


os.register_at_fork(after_in_child=_pool.cache_clear)


def in_background(function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    return _pool().submit(function, *arguments)


def run_on_threads(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> list[Result]:
    """function(item) for each item. The caller is one of the threads, and none is still at work when this ends."""
    waiting = deque(enumerate(items))
    results: list[Any] = [None] * len(waiting)

    def work() -> None:
        try:
            while taken := _take(waiting):
                results[taken[0]] = function(taken[1])
        finally:
            waiting.clear()  # after an error, the others stop too

    helpers = [in_background(work) for _ in range(min(threads, len(waiting)) - 1)]
    try:
        work()
    finally:
        wait(helpers)
    for helper in helpers:
        helper.result()
    return results


def _take(waiting: deque[Item]) -> Item | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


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
