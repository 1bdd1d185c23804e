"""Which files and spans a run has read, for the model's history, and what it replays of earlier ones."""

import logging
from collections.abc import Sequence

import pyarrow as pa

from raysgns.data.inputs import Mark
from raysgns.data.source import Source, Span, Split
from raysgns.driver.run_state import RunState
from raysgns.driver.upkeep import FileRecord, Origins
from raysgns.storage.history import History, Replay

log = logging.getLogger("raysgns")


class RunFiles(FileRecord):
    def __init__(self, state: RunState, sources: Sequence[Source]) -> None:
        self._state = state
        self._sources = sources
        self._files = state.run.files or []  # one for each source, or none if the input is in memory
        self._history = History(state.snapshot)
        if not state.is_resumed:
            self._history.amend(state.run.amended)

    @property
    def replays(self) -> bool:
        return bool(self._state.settings.replay and self._state.run.rows_before)

    def draw_replay(self, new_tokens: int, seed: int) -> tuple[list[Split], Origins]:
        state = self._state
        tokens = state.settings.replay * new_tokens
        replay = self._history.sample(tokens, state.run.rows_before, max(len(self._files), 1), state.settings, seed)
        self._report_missing(replay)
        return replay.splits, replay.origins

    def note_reached(self, mark: Mark) -> None:
        begun = min(mark.source + (mark.unread is not None), len(self._files))
        for number in range(max(self._state.position.files_read - 1, 0), begun):
            self._history.enter(self._files[number], is_whole=number < mark.source)
        self._state.reach_files(begun)

    def note_spans(self, spans: Sequence[tuple[Span, int]], origins: Origins) -> None:
        if not self._files:
            return
        if logged := [number for number, source in enumerate(self._sources) if source.has_events]:
            spans, origins = self._with_log_by_file(logged, spans, origins)
        self._history.add_spans(
            (
                span._replace(source=self._history.number_of(self._files[span.source])),
                origins[span.source, span.range_start],
                tokens,
            )
            for span, tokens in spans
        )

    def tables(self) -> dict[str, pa.Table]:
        return self._history.tables()

    def _report_missing(self, replay: Replay) -> None:
        report = self._state.report
        for urls, named, fate in (
            (replay.gone, report.files_gone, "is gone"),
            (replay.refused, report.files_gone, "needs a signature or a password, which is never stored"),
            (replay.changed, report.files_changed, "has changed"),
        ):
            for url in (url for url in urls if url not in named):
                named.append(url)
                log.warning("%s %s, so it is not replayed.", url, fate)
        if not replay.splits and self._state.position.batch == self._state.position.epoch == 0:
            log.warning("There is nothing to replay: the model knows no earlier file that can still be read.")

    def _with_log_by_file(
        self, numbers: list[int], spans: Sequence[tuple[Span, int]], origins: Origins
    ) -> tuple[list[tuple[Span, int]], Origins]:
        """A sequence is in no one file. So a log's files get spans with no rows and one origin, which ties them."""
        tokens = sum(tokens for span, tokens in spans if span.source == numbers[0])
        filled = [number for number in numbers if self._sources[number].row_count != 0]
        of_files = [(Span(number, stop_row=0), tokens * (number == filled[0])) for number in filled]
        others = [entry for entry in spans if entry[0].source != numbers[0]]
        return others + of_files, origins | {(number, 0): origins[numbers[0], 0] for number in filled}
