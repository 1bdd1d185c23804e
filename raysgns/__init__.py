"""Word, item and document embeddings, trained on one machine or on a Ray cluster."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from raysgns.errors import (
    BusyError,
    ConfigError,
    GateError,
    InputError,
    ModelError,
    RaysgnsError,
    TrainingError,
    UnknownKeyError,
)

if TYPE_CHECKING:
    from raysgns.api import load_word2vec_format, refresh, remove, restore, resume, rollback, train, update
    from raysgns.driver.progress import Progress
    from raysgns.evaluation.comparison import compare
    from raysgns.evaluation.scores import evaluate
    from raysgns.model.model import Model, load
    from raysgns.model.vectors import KeyedVectors
    from raysgns.options.config import Config
    from raysgns.storage.report import Report

__version__ = "0.3.0"

__all__ = [
    "BusyError",
    "Config",
    "ConfigError",
    "GateError",
    "InputError",
    "KeyedVectors",
    "Model",
    "ModelError",
    "Progress",
    "RaysgnsError",
    "Report",
    "TrainingError",
    "UnknownKeyError",
    "compare",
    "evaluate",
    "load",
    "load_word2vec_format",
    "refresh",
    "remove",
    "restore",
    "resume",
    "rollback",
    "train",
    "update",
]

# Under `uv run`, Ray would upload the working directory and build a second environment from it.
# Ray reads this as it is imported.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")

# A name is imported on first use, so that a program which only queries a model does not wait for the trainer.
# Those that are not listed here are in api.py.
_HOMES = {
    "Config": "options.config",
    "KeyedVectors": "model.vectors",
    "Model": "model.model",
    "Progress": "driver.progress",
    "Report": "storage.report",
    "compare": "evaluation.comparison",
    "evaluate": "evaluation.scores",
    "load": "model.model",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
