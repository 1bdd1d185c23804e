"""Independent pieces of work as Ray tasks, which Ray retries and the autoscaler sees."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import ray

from raysgns.errors import RaysgnsError
from raysgns.options.config import Config
from raysgns.runtime.capacity import Capacity
from raysgns.runtime.connection import connected

# The function that this process last ran, so that what it has built is not built again for every item.
_fetched: dict[Any, Callable[..., Any]] = {}


def _apply(boxed_function: list[Any], item: Any) -> Any:
    (reference,) = boxed_function  # in a list, so that Ray does not fetch it for every call
    if reference.hex() not in _fetched:
        _fetched.clear()
        _fetched[reference.hex()] = ray.get(reference)
    return _fetched[reference.hex()](item)


def map_on_ray(function: Callable[..., Any], items: Iterable[Any], config: Config) -> Iterator[tuple[Any, Any]]:
    under_way: deque[tuple[Any, Any]] = deque()
    capacity = Capacity(threads=1)  # a task takes one CPU

    def oldest() -> tuple[Any, Any]:
        item, reference = under_way.popleft()
        while not ray.wait([reference], timeout=1)[0]:
            capacity.watch_workers(int(ray.cluster_resources().get("CPU", 0)))
        try:
            return item, ray.get(reference)
        except ray.exceptions.RayTaskError as error:
            raise error.cause if isinstance(error.cause, RaysgnsError) else error from None

    with connected(config.address):
        boxed = [ray.put(function)]
        task = ray.remote(_apply)
        for item in items:
            under_way.append((item, task.remote(boxed, item)))
            if len(under_way) > 2 * (config.num_workers or ray.cluster_resources().get("CPU", 1)):
                yield oldest()
        while under_way:
            yield oldest()
