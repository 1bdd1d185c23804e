"""What a run read, dropped and trained."""

from typing import Any, Literal

from pydantic import BaseModel, model_validator

# A curve is thinned when it has this many points, so that an endless run's report stays small.
_MOST_POINTS = 2_000

_ROUND_USES = {
    "training": "training",
    "packing": "packing rows",
    "waiting_for_rows": "waiting for rows",
    "waiting_for_workers": "waiting for the slowest worker",
    "merging": "merging",
}
_REMEDIES = {
    "packing": "The blocks are too short: use fewer workers, with more threads each.",
    "waiting_for_rows": "Use more servers or faster links, or fewer workers with more threads each.",
    "waiting_for_workers": "Use machines that are alike, or for so short a run fewer workers.",
    "merging": "Use more servers.",
}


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


class Check(BaseModel):
    """One figure that a gate compared."""

    name: str
    before: float  # the current model's
    after: float | None  # the update's. None if the test no longer covers anything
    limit: float  # the worst that passes
    passed: bool

    def describe(self) -> str:
        after, verdict = "none" if self.after is None else f"{self.after:.4f}", "passed" if self.passed else "FAILED"
        return f"{self.name} went from {self.before:.4f} to {after}, with a limit of {self.limit:.4f}: {verdict}"


class Report(BaseModel):
    kind: Literal["train", "update", "remove", "restore"]
    started: str  # ISO 8601, in UTC
    options: dict[str, Any] = {}  # as they were settled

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
    round_seconds: dict[str, float] = {}  # the phase "train" for the mean worker, by the keys of _ROUND_USES
    kernel_seconds: float = 0  # that the slowest worker of each round spent in the kernel
    server_seconds: float = 0  # that the busiest server spent on pulls, pushes and merges
    bytes_moved: int = 0
    workers_lost: int = 0
    servers_lost: int = 0
    blocks_reassigned: int = 0  # from a straggler

    @model_validator(mode="before")
    @classmethod
    def _from_format_one(cls, fields: Any) -> Any:
        """It does not tell a stream from a table, so every incremental run that read no file is taken for one."""
        if not isinstance(fields, dict):
            return fields
        return {"from_stream": bool(fields.get("options", {}).get("incremental")) and not fields["files_read"]} | fields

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

    def dropped(self) -> dict[str, int]:
        """What was left out, by reason, where anything was."""
        reasons = {
            "files that are hidden, empty, given twice or no longer in their table": self.files_ignored,
            "files that were trained before": self.files_already_trained,
            "files that a gate or a rollback rejected": self.files_rejected,
            "files that changed since they were trained": len(self.files_changed),
            "files to replay that are gone": len(self.files_gone),
            "events with no group": self.events_without_group,
            "events with no time": self.events_without_time,
            "events with no item": self.events_without_item,
            f"events of {self.robots:,} group(s) so large as to be taken for robots": self.events_of_robots,
            "null rows": self.rows_null,
            "rows with no known token": self.rows_without_known_tokens - self.rows_null,
            "rows held out": self.rows_held_out,
            "null tokens": self.tokens_null,
            "tokens of rare, evicted or removed keys": self.tokens_without_vector,
            "document vectors of rows with a null id": self.documents_without_id,
            "document vectors of removed ids": self.documents_removed,
        }
        return {reason: count for reason, count in reasons.items() if count}

    def summary(self) -> str:
        """A few lines for a person."""
        files = f" from {self.files_read:,} file{'s' * (self.files_read != 1)}" if self.files_read else ""
        lines = [f"Read     {self.tokens_read:,} tokens in {self.rows_read:,} rows{files}"]
        if self.events_read:
            lines = [f"Read     {self.events_read:,} events{files}, as {self.rows_read:,} sequences"]
        if self.tokens_replayed:
            lines.append(f"Replayed {self.tokens_replayed:,} earlier tokens an epoch")
        lines += [f"Skipped  {count:,} {reason}" for reason, count in self.dropped().items()]
        lines.append(f"Keys     {self.keys:,} ({self.keys_added:,} added, {self.keys_evicted:,} evicted)")
        if self.count_error:
            lines[-1] += f"; counts may be low by up to {self.count_error:,}"
        if self.documents:
            changes = f"{self.documents_added:,} added, {self.documents_repeated:,} repeated ids"
            lines.append(f"Docs     {self.documents:,} ({changes})")
        if self.keys_expired or self.documents_expired:
            documents = f" and {self.documents_expired:,} documents" * bool(self.documents_expired)
            lines.append(f"Expired  {self.keys_expired:,} keys{documents}")
        if self.loss is not None:
            speed = self.tokens_trained / max(self.seconds.get("train", 0), 1e-9)
            work = f"{self.tokens_trained:,} tokens in {self.rounds:,} round{'s' * (self.rounds != 1)}"
            lines.append(f"Trained  {work}, {speed:,.0f} a second; loss {self.loss:.4f}")
        if self.held_out:
            lines.append(f"Held-out loss {self.held_out[-1].loss:.4f}" + "; stopped early" * self.stopped_early)
        if self.drift:
            keys, cosine = self.drift.keys, self.drift.mean_cosine
            lines.append(f"Drift    the {keys:,} most frequent old keys kept a mean cosine of {cosine:.3f}")
        if fit := self.alignment:
            cosines = f"a mean cosine of {fit.mean_cosine:.3f}, up from {fit.mean_cosine_before:.3f}"
            lines.append(f"Aligned  on {fit.keys:,} frequent shared keys, to {cosines}")
        lines += [f"Gate     {check.describe()}" for check in self.gate]
        if self.workers_lost or self.servers_lost:
            lines.append(
                f"Lost     {self.workers_lost} workers and {self.servers_lost} servers; their work was done again"
            )
        lines.append("Time     " + ", ".join(f"{phase} {seconds:.1f} s" for phase, seconds in self.seconds.items()))
        if self.events_tied > self.tokens_read / 2:
            lines.append(
                f"Advice   {self.events_tied:,} events share their time with the one before, and so are ordered by "
                "item. If the rows are stored in their true order, leave order_by out."
            )
        if self.paired_share() < 0.5:
            lines.append(f"Warning  {self.lack_of_pairs()}")
        return "\n".join(lines + self._round_lines())

    def paired_share(self) -> float:
        return 1 - self.tokens_alone / max(self.tokens_read, 1)

    def lack_of_pairs(self) -> str:
        paired, row = self.tokens_read - self.tokens_alone, "sequence" if self.events_read else "row"
        remedy = "If each row is one event, set group_by to the column of its session or user."
        if self.events_read:
            remedy = "Check that group_by names a session or a user, and that any session_gap is long enough."
        return (
            f"Only {100 * self.paired_share():.2g}% of the tokens ({paired:,} of {self.tokens_read:,}) have another "
            f"in their {row} to pair with, and the rest teach nothing. {remedy}"
        )

    def _round_lines(self) -> list[str]:
        total = sum(self.round_seconds.values())
        if not total or not self.options.get("use_ray") or self.options["num_workers"] == 1:
            return []
        shares = {use: self.round_seconds[use] / total for use in _ROUND_USES}
        lines = ["Rounds   " + ", ".join(f"{_ROUND_USES[use]} {share:.0%}" for use, share in shares.items())]
        # More workers divide the training and add to the rest, so past this point they gain next to nothing.
        if shares["training"] < 0.5:
            lines.append(f"Advice   More workers would not help. {_REMEDIES[max(_REMEDIES, key=shares.__getitem__)]}")
        return lines
