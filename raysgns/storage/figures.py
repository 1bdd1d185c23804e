"""The figures that a run records, as they are stored."""

import datetime
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, PlainSerializer

from raysgns.credentials import public

# A curve is thinned when it has this many points, so that an endless run's report stays small.
_MOST_POINTS = 2_000

RunKind = Literal["train", "update", "remove", "restore"]
# They lose their secrets as they are written, and as they are read, since an earlier release may have stored some.
StoredOptions = Annotated[dict[str, Any], AfterValidator(public), PlainSerializer(public)]


class Point(BaseModel):
    """One round."""

    tokens: int  # trained in the run so far
    seconds: float  # spent training so far
    loss: float
    tokens_per_second: float
    learning_rate: float


class HeldOutPoint(BaseModel):
    """The loss on held-out rows after an epoch, or after an incremental mini-batch."""

    tokens: int
    loss: float


class Drift(BaseModel):
    """The cosines between the most frequent old keys' vectors before an update and after it."""

    keys: int
    mean_cosine: float
    lowest_tenth: float  # the 10th percentile


class Alignment(BaseModel):
    """The cosines between the vectors that the map of `align_to` was fitted on, in this model and in the other."""

    keys: int
    mean_cosine: float
    lowest_tenth: float
    mean_cosine_before: float


class Figure(NamedTuple):
    value: float
    observations: int  # the tokens or pairs that it was measured on


Night = dict[str, Figure]  # of an update's new rows, as the model before it saw them


class Check(BaseModel, ser_json_inf_nan="strings"):  # a limit may be too large for a float
    """One figure that a gate compared."""

    name: str
    before: float  # the current model's, or its usual night's
    after: float | None  # the update's. None if the test no longer covers anything
    limit: float  # the worst that passes
    passed: bool
    file: str | None = None  # if it was judged alone

    def describe(self) -> str:
        name = f"{self.name} in {self.file}" if self.file else self.name
        after = "none" if self.after is None else f"{self.after:.4f}"
        verdict = "passed" if self.passed else "FAILED"
        return f"{name} went from {self.before:.4f} to {after}, with a limit of {self.limit:.4f}: {verdict}"


class RunFigures(BaseModel):
    kind: RunKind
    started: str  # ISO 8601, in UTC
    options: StoredOptions = {}  # as they were settled

    from_stream: bool = False  # its input cannot be read again
    files_read: int = 0
    files_ignored: int = 0  # hidden, named twice, empty, or copies of others
    files_already_trained: int = 0
    files_rejected: int = 0  # by an earlier gate or rollback; skipped
    files_changed: list[str] = []  # since they were trained; skipped
    files_gone: list[str] = []  # wanted for replay

    # With group_by, the input's rows are events, and the rows below are the sequences that were made of them.
    events_read: int = 0
    events_without_group: int = 0
    events_without_time: int = 0  # but with a group
    events_without_item: int = 0  # but with both
    events_of_robots: int = 0  # that were left out
    events_tied: int = 0  # with the one before them in their group
    robots: int = 0  # groups with far more events than the others

    rows_read: int = 0
    rows_null: int = 0
    rows_without_known_tokens: int = 0  # null and empty rows among them
    rows_held_out: int = 0
    tokens_read: int = 0
    tokens_null: int = 0
    tokens_alone: int = 0  # in their rows, and so in no pair
    tokens_held_out: int = 0
    tokens_without_vector: int = 0  # their keys are under min_count, past max_vocab_size or removed
    tokens_replayed: int = 0  # in each epoch
    tokens_trained: int = 0  # over all epochs, before subsampling

    keys: int = 0
    keys_added: int = 0
    keys_evicted: int = 0
    keys_expired: int = 0  # among the evicted
    count_error: int = 0  # no count is too low by more than this
    documents: int = 0
    documents_added: int = 0
    documents_repeated: int = 0  # rows that continue the vector of an id seen before
    documents_without_id: int = 0
    documents_expired: int = 0
    documents_removed: int = 0  # taken out by this run, or rows skipped because their id was

    rounds: int = 0
    loss: float | None = None  # of the last round
    stopped_early: bool = False
    drift: Drift | None = None
    alignment: Alignment | None = None
    gate: list[Check] = []
    curve: list[Point] = []
    held_out: list[HeldOutPoint] = []

    seconds: dict[str, float] = {}  # by phase: start, phrases, read, count, train, evaluate, save
    round_seconds: dict[str, float] = {}  # the phase "train" for the mean worker, by what it was spent on
    bytes_moved: int = 0
    workers_lost: int = 0
    servers_lost: int = 0
    blocks_reassigned: int = 0  # from a straggler

    @classmethod
    def starting_now(cls, kind: RunKind) -> Self:
        return cls(kind=kind, started=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"))

    def add(self, **amounts: int) -> None:
        for name, amount in amounts.items():
            setattr(self, name, getattr(self, name) + amount)

    def add_seconds(self, phase: str, seconds: float) -> None:
        self.seconds[phase] = self.seconds.get(phase, 0) + seconds

    def thin(self) -> None:
        for points in (self.curve, self.held_out):
            if len(points) >= _MOST_POINTS:
                del points[-2::-2]

    def closing_loss(self) -> float | None:
        """The mean loss of the last tenth of the run. A stream's last round alone may be a few odd tokens."""
        if not self.curve:
            return None
        end, starts = self.curve[-1].tokens, [0, *(point.tokens for point in self.curve)]
        lengths = [
            max(point.tokens - max(start, 0.9 * end), 0) for start, point in zip(starts, self.curve, strict=False)
        ]
        return sum(length * point.loss for length, point in zip(lengths, self.curve, strict=True)) / sum(lengths)

    def paired_share(self) -> float:
        return 1 - self.tokens_alone / max(self.tokens_read, 1)
