"""Compiling a run's training kernels in a second process, while Ray starts and the input is read.

A thread would not do: Numba compiles one function at a time, and holds the GIL for most of it.
"""

import gc
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from raysgns.kernels.cache import source_folder
from raysgns.objectives import make_objective
from raysgns.options.config import Config
from raysgns.options.settings import Settings, with_defaults
from raysgns.runtime.resources import usable_cpus


@contextmanager
def compiling_ahead(config: Config) -> Iterator[None]:
    """The run never waits for the helper as such: a lock on each kernel lets whoever is first compile it."""
    folder = source_folder()
    done = folder / f"{config.objective}-{config.vector_size}.compiled" if folder else None
    if done is None or done.exists() or usable_cpus() < 2:
        yield
        return
    shape = json.dumps({"objective": config.objective, "vector_size": config.vector_size})
    program = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import compile_for; compile_for(sys.argv[1])"
    quiet = subprocess.DEVNULL
    with subprocess.Popen([sys.executable, "-c", program, shape, *sys.path], stdout=quiet, stderr=quiet) as helper:
        try:
            yield
        finally:
            helper.kill()
    with suppress(OSError):
        done.touch()


def compile_for(options: str) -> None:
    from raysgns.worker.threads import load_kernels

    gc.disable()  # the compiler makes millions of objects, and this process soon ends
    config = with_defaults(Config(**json.loads(options), use_ray=False), False)
    load_kernels(make_objective(Settings.of(config, 1, 1)))
