"""The options that concern a model's life after its first run."""

import json
import os
from typing import Any, Literal

from pydantic import JsonValue, field_validator

from raysgns.options.declaration import Lifetime, Need, OnResume, Options, Path, option


class Updating(Options):
    """What a run starts from, and what it leaves behind."""

    replay: float | None = option(
        None,
        "In an update, earlier tokens read again for each new one.",
        shown_default="1 to 7, if earlier files can be read",
        ge=0,
        only_updates=True,
        in_report=True,
    )
    strict: bool = option(
        False,
        "An update stops with an error at a file whose trained rows were edited or replaced.",
        on_resume=OnResume.KEEP_OLD,
    )
    if_unsure: Literal["new", "old"] | None = option(
        None,
        "What rows are, where an update cannot tell whether they are new or old. Without it, the update stops.",
        lifetime=Lifetime.ONE_RUN,
        on_resume=OnResume.KEEP_OLD,
    )
    decay: float = option(1, "An update first multiplies the earlier counts by this.", gt=0, le=1, only_updates=True)
    expire_after: int | None = option(
        None,
        "Evict the keys and documents that this many updates in a row have not seen. A stream counts its mini-batches.",
        ge=1,
        lt=2**31,
        only_updates=True,
    )
    freeze: bool = option(False, "Keep the existing vectors as they are, and train only new keys.", only_updates=True)
    initial_vectors: Path | None = option(
        None,
        "A word2vec, GloVe or fastText file that a new model starts from. In Python, also a gensim model.",
        lifetime=Lifetime.FIRST_RUN,
        is_location=True,
    )
    align_to: Path | None = option(
        None,
        "A model into whose space the finished one is turned. No score changes.",
        lifetime=Lifetime.FIRST_RUN,
        is_location=True,
    )
    keep_versions: int = option(
        2,
        "Finished versions kept in the model's folder, the current one among them.",
        ge=1,
        on_resume=OnResume.TAKE_NEW,
    )
    overwrite: bool = option(
        False,
        "Let a new model replace work that cannot be done again, such as updates or a stream, "
        "and let an update lose nearly all keys.",
        lifetime=Lifetime.ONE_RUN,
        on_resume=OnResume.KEEP_OLD,
    )


class Checking(Options):
    """The held-out loss, and the gate that an update must pass."""

    holdout: float = option(
        0, "Share of the rows kept out of training, to measure the loss on.", ge=0, le=0.5, in_report=True
    )
    validation: Path | None = option(None, "A file, folder or glob to measure the held-out loss on.", is_location=True)
    patience: int | None = option(None, "Stop after this many held-out losses in a row that are no new low.", ge=1)
    max_loss_rise: float | None = option(
        None,
        "Reject an update whose held-out loss is above the current model's by more than this share.",
        ge=0,
        on_resume=OnResume.TAKE_NEW,
    )
    max_surprise: float | None = option(
        None,
        "Reject new files that are worse than an ordinary night of this model by more than this share. Start with 0.1.",
        ge=0,
        on_resume=OnResume.TAKE_NEW,
    )
    max_drift: float | None = option(
        None,
        "Reject an update that leaves the frequent keys a mean cosine below 1 less this.",
        ge=0,
        le=2,
        on_resume=OnResume.TAKE_NEW,
    )
    score_tests: dict[str, JsonValue] | None = option(
        None,
        "Keywords of evaluate, such as {pairs: men.txt}. Reject an update that scores worse on them.",
        on_resume=OnResume.TAKE_NEW,
    )
    max_score_drop: float = option(
        0.01,
        "How far each score of score_tests may fall in one update.",
        ge=0,
        on_resume=OnResume.TAKE_NEW,
        needs=Need("a run with score_tests", lambda config: config.score_tests),
    )
    gate: bool = option(
        True,
        "Turn it off to publish one update whatever its figures, or to dismiss a rejection.",
        lifetime=Lifetime.ONE_RUN,
        on_resume=OnResume.TAKE_NEW,
    )
    retry_rejected: bool = option(
        False,
        "Train the input's rows that a gate or a rollback has rejected.",
        lifetime=Lifetime.ONE_RUN,
        on_resume=OnResume.KEEP_OLD,
    )

    @field_validator("score_tests", mode="before")
    @classmethod
    def _as_json(cls, tests: Any) -> Any:
        """They are stored for later updates."""
        try:
            return json.loads(json.dumps(tests, default=os.fspath))
        except (TypeError, RecursionError):
            raise ValueError("a mapping of evaluate's keywords, whose tests are in files") from None
