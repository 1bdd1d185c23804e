"""Where the actors run: on Ray, or in this process. Nothing else imports Ray."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from raysgns.data.source import Source
from raysgns.options.config import Config
from raysgns.parallel import map_on_threads
from raysgns.protocol.runtime import Demand, Runtime
from raysgns.runtime.discovery import needs_ray
from raysgns.runtime.precompile import compiling_ahead
from raysgns.runtime.resources import usable_cpus

__all__ = ["map_in_order", "needs_ray", "open_dataset", "open_for_training", "open_runtime", "usable_cpus"]


def open_runtime(config: Config, demand: Demand) -> AbstractContextManager[Runtime]:
    if config.use_ray:
        from raysgns.runtime.cluster import ray_runtime

        return ray_runtime(config, demand)
    from raysgns.runtime.local import LocalRuntime

    return nullcontext(LocalRuntime(config))


@contextmanager
def open_for_training(config: Config, demand: Demand) -> Iterator[Runtime]:
    with compiling_ahead(config), open_runtime(config, demand) as runtime:
        yield runtime


def open_dataset(dataset: Any, config: Config) -> list[Source]:
    from raysgns.runtime.datasets import block_sources

    return block_sources(dataset, config)


def map_in_order(function: Callable[..., Any], items: Iterable[Any], config: Config) -> Iterator[tuple[Any, Any]]:
    """Each item with function(item), computed in parallel with only a few items under way at a time."""
    if needs_ray(config):
        from raysgns.runtime.tasks import map_on_ray

        return map_on_ray(function, items, config)
    return map_on_threads(function, items, config.threads or usable_cpus())
