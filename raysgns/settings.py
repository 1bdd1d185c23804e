"""From what the user gave, a Config, to what a run uses, its Settings."""

from typing import Literal, Self

from raysgns.config import Config
from raysgns.objectives import OBJECTIVES
from raysgns.objectives.base import Kind, Objective

_MOST_CATALOGUE_PARTS = 32
_FEWEST_REPLAYED_EPOCHS = 3


def with_defaults(config: Config, is_update: bool) -> Config:
    """Fills in the options that depend on the kind of run."""
    update: Kind = "update with replay" if config.replay else "update"
    kind: Kind = "incremental" if config.incremental else update if is_update else "train"
    objective = OBJECTIVES[config.objective]
    defaults = objective.defaults[kind]._asdict() | {"score_offset": objective.default_offset(config.negative)}
    if kind == "update with replay" and config.replay > 1 and not has_documents(config):
        # More replay takes the place of passes over the new rows. A new document learns from those passes alone.
        defaults["epochs"] = max(round(2 * defaults["epochs"] / (1 + config.replay)), _FEWEST_REPLAYED_EPOCHS)
    if config.learning_rate is not None and not config.incremental:
        # A rate that was chosen for `train` is too high for an update to hold to its end.
        defaults["schedule"] = objective.defaults["train"].schedule
    return config.replacing(**{name: value for name, value in defaults.items() if getattr(config, name) is None})


def has_documents(config: Config) -> bool:
    return "documents" in OBJECTIVES[config.objective].tables


def id_columns(config: Config) -> tuple[str, ...]:
    """Those whose values make a document's id. With none, its position does."""
    return (config.group_by or ()) if config.id_column is None else (config.id_column,)


def has_pieces(config: Config) -> bool:
    """Whether keys have bags: see corpus/bags.py."""
    return bool(config.max_n or config.features)


class Settings(Config):
    """Options with nothing left for the run to choose. Where one can still be None, that means "off"."""

    epochs: int
    shared_windows: int
    score_offset: float
    learning_rate: float
    schedule: Literal["linear", "constant", "inverse-time"]
    num_workers: int
    threads: int
    num_servers: int
    use_ray: bool

    @classmethod
    def of(cls, config: Config, num_workers: int, threads: int, num_servers: int = 1) -> Self:
        """`config` has had `with_defaults`. The runtime has the last word, since only it knows the machines."""
        machines = {"num_workers": num_workers, "threads": threads, "num_servers": config.num_servers or num_servers}
        return cls.model_validate(config.given() | machines)

    @property
    def id_table(self) -> str | None:
        """The table whose rows the catalogue gives to ids and not to keys. No model has both kinds."""
        return "documents" if has_documents(self) else "pieces" if has_pieces(self) else None

    @property
    def trains_pieces(self) -> bool:
        """Any piece may be in the bag of a frozen key, so under `freeze` new keys learn in their own rows alone."""
        return has_pieces(self) and not self.freeze

    @property
    def catalogue_parts(self) -> int:
        """The parts that keys are dealt into. The result depends on it, so it follows no number of actors."""
        return min(self.num_workers, _MOST_CATALOGUE_PARTS)

    @property
    def parts_by_catalogue(self) -> list[range]:
        """The parts that each catalogue actor holds."""
        parts, actors = self.catalogue_parts, min(self.catalogue_parts, self.num_servers)
        return [range(parts * actor // actors, parts * (actor + 1) // actors) for actor in range(actors)]

    @property
    def trains_in_place(self) -> bool:
        """Whether the one worker can train on the one server's tables themselves, with no pull and no push."""
        return not self.use_ray and self.num_workers == self.num_servers == 1 and not self.freeze

    @property
    def rounds_rows(self) -> bool:
        """Whether rows travel as 8-bit numbers. A lone worker's are exact, so that it matches one in place."""
        return self.num_workers > 1

    def make_objective(self) -> Objective:
        return OBJECTIVES[self.objective](self)
