"""Getting onto a Ray cluster, and off it again."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import ray

from raysgns.errors import TrainingError
from raysgns.files.location import without_credentials
from raysgns.runtime.allowance import usable_cpus
from raysgns.runtime.need import has_running_cluster, knock

_TOKEN_ERROR = getattr(ray.exceptions, "AuthenticationError", ())  # Ray has had tokens since 2.52


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Uses the caller's connection and leaves it open; or else joins the running cluster, or starts a local one."""
    if ray.is_initialized():
        yield
        return
    named = address or os.environ.get("RAY_ADDRESS")
    where = without_credentials(named) if named else "its default address"
    try:
        target = named or (None if has_running_cluster() else "local")
        # "auto" may lead to the address that a dead cluster left behind.
        knock((ray._private.services.canonicalize_bootstrap_address(target) if target == "auto" else target) or "")
        cpus = usable_cpus() if target == "local" else None
        ray.init(target, num_cpus=cpus, include_dashboard=False, log_to_driver=False, logging_level=logging.ERROR)
    except _TOKEN_ERROR:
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
