"""Errors that a user can put right. The command line shows their message and nothing else."""

import difflib
from collections.abc import Iterable
from typing import Any

from raysgns.credentials import without_credentials

DIVERGED = "Training diverged: some vectors are no longer finite, and they were not saved. Lower learning_rate."
_MOST_CHARACTERS = 4_000


class RaysgnsError(Exception):
    """The base of every error that raysgns raises on purpose. Whatever it quotes, it is short and holds no secret."""

    def __init__(self, message: str = "") -> None:
        # The first cut spares the search for secrets a long text, and the second drops any that it has halved.
        super().__init__(_shortened(without_credentials(_shortened(message, 4 * _MOST_CHARACTERS)), _MOST_CHARACTERS))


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

    def __init__(self, message: object) -> None:
        KeyError.__init__(self, message)  # it may be put into words only when it is shown

    def __str__(self) -> str:
        return _shortened(str(self.args[0]), _MOST_CHARACTERS)  # KeyError would put the message in quotes


def _shortened(text: str, most: int) -> str:
    """A message starts with the cause and ends with the remedy."""
    return text if len(text) <= most else f"{text[: most // 2]} … {text[-most // 2 :]}"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence with the nearest of the known names, to append to a message; empty if none is near."""
    near = difflib.get_close_matches(name, list(known), n=3)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
