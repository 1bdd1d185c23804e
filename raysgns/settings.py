"""From what the user gave, a Config, to what a run uses, its Settings."""

from typing import Literal, Self

from raysgns.config import Config
from raysgns.objectives import OBJECTIVES
from raysgns.objectives.base import Kind, Objective


def with_defaults(config: Config, is_update: bool) -> Config:
    """Fills in the options that depend on the kind of run."""
    update: Kind = "update with replay" if config.replay else "update"
    kind: Kind = "incremental" if config.incremental else update if is_update else "train"
    objective = OBJECTIVES[config.objective]
    defaults = objective.defaults[kind]._asdict() | {"score_offset": objective.default_offset(config.negative)}
    return config.replacing(**{name: value for name, value in defaults.items() if getattr(config, name) is None})


def has_documents(config: Config) -> bool:
    return "documents" in OBJECTIVES[config.objective].tables


class Settings(Config):
    """Options with nothing left for the run to choose. Where one can still be None, that means "off"."""

    epochs: int
    shared_windows: int
    score_offset: float
    learning_rate: float
    schedule: Literal["linear", "constant", "inverse-time"]
    num_workers: int
    threads: int
    use_ray: bool

    @classmethod
    def of(cls, config: Config, num_workers: int, threads: int) -> Self:
        """`config` has had `with_defaults`. The runtime has the last word, since only it knows the machines."""
        return cls.model_validate(config.given() | {"num_workers": num_workers, "threads": threads})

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
