"""What the driver needs to know of each objective. It can know this without importing Numba."""

from typing import Literal, NamedTuple

from raysgns.config import Config

KEY_TABLES = ("words", "context")
TABLES = {"sgns": KEY_TABLES, "spherical": (*KEY_TABLES, "documents")}

Kind = Literal["train", "incremental", "update"]


class Defaults(NamedTuple):
    epochs: int
    learning_rate: float
    schedule: str


DEFAULTS: dict[tuple[str, Kind], Defaults] = {
    ("sgns", "train"): Defaults(5, 1.0, "linear"),
    ("sgns", "incremental"): Defaults(1, 0.8, "constant"),
    ("sgns", "update"): Defaults(5, 0.6, "constant"),
    ("spherical", "train"): Defaults(10, 0.025, "linear"),
    ("spherical", "incremental"): Defaults(1, 0.025, "constant"),
    ("spherical", "update"): Defaults(10, 0.025, "linear"),
}


def with_defaults(config: Config, is_update: bool) -> Config:
    """Fills in the options that depend on the kind of run."""
    kind: Kind = "incremental" if config.incremental else "update" if is_update else "train"
    defaults = DEFAULTS[config.objective, kind]._asdict()
    return config.replacing(**{name: value for name, value in defaults.items() if getattr(config, name) is None})


def has_documents(config: Config) -> bool:
    return "documents" in TABLES[config.objective]
