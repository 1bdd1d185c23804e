"""Word, item and document embeddings, trained on one machine or on a Ray cluster."""

from raysgns.api import load, load_word2vec_format, refresh, remove, restore, resume, rollback, train, update
from raysgns.driver.progress import Progress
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
from raysgns.evaluation.comparison import compare
from raysgns.evaluation.scores import evaluate
from raysgns.model.model import Model
from raysgns.model.vectors import KeyedVectors
from raysgns.options.config import Config
from raysgns.storage.report import Report

__version__ = "0.2.0"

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
