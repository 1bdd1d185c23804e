"""The defaults that differ between objectives, and between kinds of run."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

ObjectiveName = Literal["sgns", "cbow", "spherical", "next-item"]
RunKind = Literal["train", "incremental", "update", "update with replay"]


class RunDefaults(NamedTuple):
    epochs: int
    learning_rate: float
    schedule: str
    shared_windows: int = 1


class ObjectiveDefaults(NamedTuple):
    window: int
    negative: int
    by_kind: Mapping[RunKind, RunDefaults]
    sample: float = 1e-3
    ns_exponent: float = 0.75
    replay: float = 7  # of an update, where replay can take the place of epochs
    has_documents: bool = False
    has_score_offset: bool = True


DEFAULTS: Mapping[ObjectiveName, ObjectiveDefaults] = {
    "sgns": ObjectiveDefaults(
        window=5,
        negative=5,
        by_kind={
            "train": RunDefaults(5, 1.6, "linear", 4),
            # A stream is seen once, so what it gives a token counts for more than speed.
            "incremental": RunDefaults(1, 1.0, "constant", 1),
            # More passes over one day alone fit that day at the cost of the rest. With replay they go on helping.
            "update": RunDefaults(7, 0.25, "constant", 1),
            "update with replay": RunDefaults(8, 0.4, "constant", 3),
        },
    ),
    "cbow": ObjectiveDefaults(
        window=5,
        negative=5,
        # A word gets only its share of a mean's gradient, so the rates are about twice skip-gram's.
        by_kind={
            "train": RunDefaults(4, 3.0, "linear", 3),
            "incremental": RunDefaults(1, 2.5, "constant", 1),
            "update": RunDefaults(7, 0.6, "constant", 2),
            "update with replay": RunDefaults(8, 0.9, "constant", 1),
        },
        # With more, or with shared negatives, the newest rows get too little and a model falls behind a retrain.
        replay=3,
    ),
    "spherical": ObjectiveDefaults(
        window=10,
        negative=2,
        by_kind={
            "train": RunDefaults(10, 0.025, "linear"),
            "incremental": RunDefaults(1, 0.025, "constant"),
            # Earlier documents stay where they are, so the further the words move, the worse those fit.
            "update": RunDefaults(10, 0.0125, "linear"),
            "update with replay": RunDefaults(10, 0.0125, "linear"),
        },
        has_documents=True,
        has_score_offset=False,
    ),
    "next-item": ObjectiveDefaults(
        window=20,
        negative=256,
        by_kind={
            "train": RunDefaults(5, 0.3, "linear"),
            "incremental": RunDefaults(1, 0.3, "constant"),
            "update": RunDefaults(3, 0.3, "linear"),
            "update with replay": RunDefaults(3, 0.3, "linear"),
        },
        sample=0,  # a history with gaps is not the one that recommend is asked about
        ns_exponent=0.5,
        has_score_offset=False,
    ),
}
