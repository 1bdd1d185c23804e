"""A run's figures, put into words."""

import html
from collections.abc import Iterable
from typing import Any

from raysgns.storage.figures import Check, RunFigures

__all__ = ["Check", "Report", "html_table"]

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


class Report(RunFigures):
    """What a run read, dropped and trained."""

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
        files = f" from {_counted(self.files_read, 'file')}" if self.files_read else ""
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
            documents = f" and {self.documents_expired:,} documents" if self.documents_expired else ""
            lines.append(f"Expired  {self.keys_expired:,} keys{documents}")
        if self.loss is not None:
            speed = self.tokens_trained / max(self.seconds.get("train", 0), 1e-9)
            work = f"{self.tokens_trained:,} tokens in {_counted(self.rounds, 'round')}"
            lines.append(f"Trained  {work}, {speed:,.0f} a second; loss {self.loss:.4f}")
        if self.held_out:
            ending = "; stopped early" if self.stopped_early else ""
            lines.append(f"Held-out loss {self.held_out[-1].loss:.4f}{ending}")
        if self.drift:
            keys, cosine = self.drift.keys, self.drift.mean_cosine
            lines.append(f"Drift    the {keys:,} most frequent old keys kept a mean cosine of {cosine:.3f}")
        if fit := self.alignment:
            cosines = f"a mean cosine of {fit.mean_cosine:.3f}, up from {fit.mean_cosine_before:.3f}"
            lines.append(f"Aligned  on {fit.keys:,} frequent shared keys, to {cosines}")
        lines += [f"Gate     {check.describe()}" for check in self.gate if check.file is None]
        if self.workers_lost or self.servers_lost:
            lines.append(
                f"Lost     {self.workers_lost} workers and {self.servers_lost} servers; their work was done again"
            )
        lines.append("Time     " + ", ".join(f"{phase} {seconds:.1f} s" for phase, seconds in self.seconds.items()))
        if self.events_tied > self.tokens_read / 2:
            lines.append(
                f"Advice   {self.events_tied:,} events share their time with the one before, and so keep the order of "
                "their rows. If that is not their true order, add a column that tells it to order_by."
            )
        if self.paired_share() < 0.5:
            lines.append(f"Warning  {self.lack_of_pairs()}")
        return "\n".join(lines + self._round_lines())

    def _repr_html_(self) -> str:
        rows = (line.partition(" ") for line in self.summary().splitlines())
        return html_table(f"Report of {self.kind}, {self.started}", ((label, text.strip()) for label, _, text in rows))

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """For IPython, which would print every point of the curve."""
        printer.text(self.summary())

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


def html_table(title: str, rows: Iterable[tuple[str, object]]) -> str:
    """For a notebook. The classes keep MathJax from taking what stands between dollar signs for a formula."""
    left = 'style="text-align: left"'
    body = "".join(
        f"<tr><th {left}>{html.escape(label)}</th><td {left}>{html.escape(str(text))}</td></tr>" for label, text in rows
    )
    head = f'<tr><th colspan="2" {left}>{html.escape(title)}</th></tr>'
    return f'<table class="tex2jax_ignore mathjax_ignore"><thead>{head}</thead><tbody>{body}</tbody></table>'


def _counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
