"""Errors that a user can put right. The command line shows their message and nothing else."""

import difflib
from collections.abc import Iterable
from typing import Any

DIVERGED = "Training diverged: some vectors are no longer finite, and they were not saved. Lower learning_rate."


class RaysgnsError(Exception):
    """The base of every error that raysgns raises on purpose."""


class ConfigError(RaysgnsError, ValueError):
    """An option is unknown, out of range, or at odds with another."""


class InputError(RaysgnsError, ValueError):
    """An input cannot be read, or holds nothing to train on."""


class ModelError(RaysgnsError):
    """A model cannot be read or written, or lacks what was asked of it."""


class BusyError(ModelError):
    """Another process is writing to the model, so this one has changed nothing."""


class TrainingError(RaysgnsError):
    """A run cannot go on."""


class GateError(TrainingError):
    """The gate rejected an update, or some of its `files`. `report` is that update's, with the figures in `gate`."""

    report: Any  # a raysgns.Report, which this lowest layer cannot import
    files: list[str]


class UnknownKeyError(RaysgnsError, KeyError):
    """A key is not in the model."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the message in quotes


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence with the nearest of the known names, to append to a message; empty if none is near."""
    near = difflib.get_close_matches(name, list(known), n=3)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
