"""Getting onto a Ray cluster, and off it again."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from raysgns.errors import TrainingError
from raysgns.locations import without_credentials
from raysgns.runtime.need import knock


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Uses the caller's connection and leaves it open; or else joins the running cluster, or starts a local one."""
    if ray.is_initialized():
        yield
        return
    named = address or os.environ.get("RAY_ADDRESS")
    where = without_credentials(named) if named else "its default address"
    try:
        knock(named or "")
        ray.init(address, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError:
        raise TrainingError(
            f"Ray at {where} wants its cluster's token. Put it in RAY_AUTH_TOKEN or in ~/.ray/auth_token."
        ) from None
    except (OSError, ValueError) as error:
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise TrainingError(f"Cannot connect to Ray at {where}: {reason}. Use --no-ray to train without it.") from None
    try:
        yield
    finally:
        ray.shutdown()
