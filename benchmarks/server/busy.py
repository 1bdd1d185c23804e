"""The seconds that servers in this process spend on pulls, pushes and merges."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any
from unittest import mock

from raysgns.server.server import RowServer


@contextmanager
def timing_servers() -> Iterator[dict[str, float]]:
    """The seconds by the name of the call."""
    seconds = defaultdict[str, float](float)

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(*arguments: Any) -> Any:
            started = time.perf_counter()
            result = method(*arguments)
            seconds[method.__name__] += time.perf_counter() - started
            return result

        return call

    with ExitStack() as stack:
        for method in (RowServer.pull, RowServer.pull_rounded, RowServer.fold, RowServer.merge):
            stack.enter_context(mock.patch.object(RowServer, method.__name__, timed(method)))
        yield seconds
