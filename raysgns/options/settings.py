"""From what the user gave, a Config, to what a run uses, its Settings."""

import math
from typing import Literal, Self

from raysgns.options.config import Config
from raysgns.options.objective_defaults import DEFAULTS, RunKind

_MOST_CATALOGUE_PARTS = 32
_FEWEST_REPLAYED_EPOCHS = 3
_FADED_EPOCHS = 7
_LITTLE_REPLAY = 1


def default_replay(config: Config) -> float:
    """For an update that can read earlier files. `config` has not had `with_defaults`."""
    if config.freeze:  # nothing can be forgotten
        return 0
    # Much replay is cheap only where it takes the place of epochs. A log's items age, and its files are read whole.
    has_fixed_epochs = config.epochs is not None or config.incremental or config.has_documents
    return _LITTLE_REPLAY if has_fixed_epochs or config.group_by else DEFAULTS[config.objective].replay


def with_defaults(config: Config, is_update: bool) -> Config:
    """Fills in the options that depend on the kind of run."""
    replay = config.replay or 0.0
    update: RunKind = "update with replay" if replay else "update"
    kind: RunKind = "incremental" if config.incremental else update if is_update else "train"
    objective = DEFAULTS[config.objective]
    defaults = objective.by_kind[kind]._asdict()
    defaults["replay"] = replay
    # The odds against a pair being true. Rows that need not learn them have no one direction that is steep.
    defaults["score_offset"] = math.log(config.negative) if objective.has_score_offset else 0.0
    if kind == "update with replay" and replay > 1 and not config.has_documents:
        # More replay takes the place of passes over the new rows. A new document learns from those passes alone.
        defaults["epochs"] = max(round(2 * defaults["epochs"] / (1 + replay)), _FEWEST_REPLAYED_EPOCHS)
    if config.half_life:  # an epoch then trains only a sample of the events
        defaults["epochs"] = _FADED_EPOCHS
    if config.learning_rate is not None and not config.incremental:
        # A rate that was chosen for `train` is too high for an update to hold to its end.
        defaults["schedule"] = objective.by_kind["train"].schedule
    return config.replacing(**{name: value for name, value in defaults.items() if getattr(config, name) is None})


class Settings(Config):
    """Options with nothing left for the run to choose. Where one can still be None, that means "off"."""

    replay: float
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
    def id_space(self) -> Literal["documents", "pieces"] | None:
        """What has rows besides the keys. No model has both kinds."""
        return "documents" if self.has_documents else "pieces" if self.has_pieces else None

    @property
    def trains_pieces(self) -> bool:
        """Any piece may be in the bag of a frozen key, so under `freeze` new keys learn in their own rows alone."""
        return self.has_pieces and not self.freeze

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
