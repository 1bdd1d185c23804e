"""Getting onto a Ray cluster, and off it again."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

# Under `uv run`, Ray would upload the working directory and build a second environment from it.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")

import ray

from raysgns.errors import TrainingError


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Uses the caller's connection and leaves it open; or else joins the running cluster, or starts a local one."""
    if ray.is_initialized():
        yield
        return
    try:
        ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise TrainingError(
            f"Cannot connect to Ray at {address or 'its default address'}: {error} Use --no-ray to train without it."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()
