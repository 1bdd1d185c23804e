"""The reports of a model's earlier runs. A run copies them as they are stored, so their number costs it no time."""

import gzip

from raysgns.storage.manifest import State, Version
from raysgns.storage.report import Report
from raysgns.storage.snapshot import REPORTS, Snapshot
from raysgns.storage.writer import Writer


class EarlierReports:
    def __init__(self, snapshot: Snapshot | None, state: State, report: Report) -> None:
        """Takes the reports out of `state`, and puts the new run's in their place."""
        lines = "".join(f"{earlier.model_dump_json()}\n" for earlier in state.reports).encode()
        # Members of a gzip file that follow each other read as one.
        self._content = (snapshot.earlier_reports() if snapshot else b"") + (lines and gzip.compress(lines, mtime=0))
        state.earlier_runs, state.reports = state.runs, [report]

    def add_to(self, version: Version, writer: Writer) -> Version:
        return writer.with_file(version, REPORTS, self._content) if self._content else version
