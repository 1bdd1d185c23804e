"""What the driver needs to know of each objective. It can know this without importing Numba."""

from typing import Literal, NamedTuple

from raysgns.config import Config

KEY_TABLES = ("words", "context")
TABLES = {"sgns": KEY_TABLES, "spherical": (*KEY_TABLES, "documents")}

Kind = Literal["train", "incremental", "update", "update with replay"]


class Defaults(NamedTuple):
    epochs: int
    learning_rate: float
    schedule: str
    shared_windows: int | None = None


DEFAULTS: dict[tuple[str, Kind], Defaults] = {
    ("sgns", "train"): Defaults(5, 1.6, "linear", 3),
    # A stream is seen once, so what it gives a token counts for more than speed.
    ("sgns", "incremental"): Defaults(1, 1.0, "constant", 1),
    # More passes over one day alone fit that day at the cost of the rest. With replay they go on helping.
    ("sgns", "update"): Defaults(3, 0.45, "constant", 3),
    ("sgns", "update with replay"): Defaults(8, 0.4, "constant", 3),
    ("spherical", "train"): Defaults(10, 0.025, "linear"),
    ("spherical", "incremental"): Defaults(1, 0.025, "constant"),
    ("spherical", "update"): Defaults(10, 0.025, "linear"),
    ("spherical", "update with replay"): Defaults(10, 0.025, "linear"),
}


def with_defaults(config: Config, is_update: bool) -> Config:
    """Fills in the options that depend on the kind of run."""
    update: Kind = "update with replay" if config.replay else "update"
    kind: Kind = "incremental" if config.incremental else update if is_update else "train"
    defaults = DEFAULTS[config.objective, kind]._asdict()
    return config.replacing(**{name: value for name, value in defaults.items() if getattr(config, name) is None})


def has_documents(config: Config) -> bool:
    return "documents" in TABLES[config.objective]
