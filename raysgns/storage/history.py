"""The files that a model has trained on: to skip them in an update, and to replay parts of them."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from raysgns.data.events.log import Log
from raysgns.data.opening import as_it_was_read, open_sources
from raysgns.data.source import Source, Span, Split
from raysgns.data.unread import following
from raysgns.errors import InputError, RaysgnsError
from raysgns.files.file import File
from raysgns.files.location import Location, explaining
from raysgns.files.web import RefusedError
from raysgns.options.config import Config
from raysgns.storage.identity import holds
from raysgns.storage.manifest import TrainedFile
from raysgns.storage.snapshot import FILES, Snapshot

# Neighbouring spans are recorded as one up to this size, which is about the least that is worth a read.
_SPAN_TOKENS = 200_000
# A replay reads from this many places if it can, so that it is a sample of the past, not of one day.
_REPLAY_PLACES = 32
_FEWEST_TOKENS_A_PLACE = 2_000
# A run looks in vain for this many of the files that were missing before. Old logs are deleted by the thousand.
_SECOND_LOOKS = 32
# A run's events are read whole to sample their groups, so they count as this many places.
_PLACES_A_LOG = 8

_SPANS = "spans.parquet"
# The fields of a Span, by their stored names, and two more.
_SPAN_COLUMNS = ("source", "first_byte", "start_row", "stop_row", "last_byte", "origin", "tokens")
_FILE_SCHEMA = pa.schema(
    dict.fromkeys(TrainedFile.model_fields, pa.string())
    | {"size": pa.int64()}
    | dict.fromkeys(("is_whole", "is_rejected", "is_missing"), pa.bool_())
)


@dataclass
class Replay:
    splits: list[Split] = field(default_factory=list)
    origins: dict[tuple[int, int], int] = field(default_factory=dict)
    gone: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)


class History:
    """A recorded span's `source` is its file's place in `files`."""

    def __init__(self, snapshot: Snapshot | None) -> None:
        self.files = snapshot.trained_files() if snapshot else []
        self._stored = np.zeros((0, len(_SPAN_COLUMNS)), np.int64)
        if snapshot:
            self._stored = np.column_stack([spans.to_numpy() for spans in snapshot.table(_SPANS, [*_SPAN_COLUMNS])])
        self._added: list[tuple[Span, int, int]] = []
        self._missed: set[int] = set()  # by this run
        self._looks_left = _SECOND_LOOKS
        self.amend(snapshot.version.amended if snapshot else {})

    def amend(self, amended: Mapping[int, TrainedFile]) -> None:
        """Numbers past the end add files."""
        for number, file in sorted(amended.items()):
            self.files[number : number + 1] = [file]
        self._numbers = {_key(file): number for number, file in enumerate(self.files)}

    def with_rows(self) -> set[int]:
        """The files of which the stored model has counted a row."""
        return set(np.unique(self._stored[:, 0]).tolist())

    def unread(self, number: int) -> Span | None:
        """Where a file that is not whole goes on. An incremental run reads in order, so that is after its last span."""
        spans = [Span(*row[: len(Span._fields)]) for row in self._stored[self._stored[:, 0] == number].tolist()]
        return following(max(spans)) if spans else None

    def as_rejected(self, files: Iterable[TrainedFile]) -> dict[int, TrainedFile]:
        """The amendments that mark as rejected those of `files` whose rows have not all been counted."""
        numbers, lines, ends = defaultdict(list), {}, itertools.count(len(self.files))
        for number, own in enumerate(self.files):
            numbers[own.digest].append(number)
        for file in files:
            alike = [n for n in numbers[file.digest] if len({self.files[n].checksum, file.checksum} - {""}) < 2]
            if file.size and not any(self.files[n].is_whole for n in alike):
                record = (self.files[alike[0]] if alike else file).model_dump()
                marks = {"is_whole": False, "is_rejected": True}
                lines[alike[0] if alike else next(ends)] = TrainedFile.model_validate(record | marks)
        return lines

    def number_of(self, file: TrainedFile) -> int:
        return self._numbers[_key(file)]

    def enter(self, file: TrainedFile, is_whole: bool) -> None:
        number = self._numbers.setdefault(_key(file), len(self.files))
        marks = {"is_whole": is_whole, "is_rejected": False}
        self.files[number : number + 1] = [TrainedFile.model_validate(file.model_dump() | marks)]

    def add_spans(self, spans: Iterable[tuple[Span, int, int]]) -> None:
        """Records (span, origin, tokens) for each span of one batch."""
        joined: list[tuple[Span, int, int]] = []
        for span, origin, tokens in sorted(spans):
            if joined:
                last, _, last_tokens = joined[-1]
                follows = last[:2] == span[:2] and last.stop_row == span.start_row  # same source and first byte
                if follows and last_tokens + tokens <= _SPAN_TOKENS:
                    joined[-1] = (last._replace(stop_row=span.stop_row), origin, last_tokens + tokens)
                    continue
            joined.append((span, origin, tokens))
        self._added += joined

    def tables(self) -> dict[str, pa.Table]:
        added = np.array([(*span, origin, tokens) for span, origin, tokens in self._added], np.int64)
        spans = np.concatenate([self._stored, added.reshape(-1, len(_SPAN_COLUMNS))])
        files = pa.Table.from_pylist([file.model_dump() for file in self.files], _FILE_SCHEMA)
        return {FILES: files, _SPANS: pa.table(dict(zip(_SPAN_COLUMNS, spans.T, strict=True)))}

    def sample(self, tokens: float, before_row: int, first_number: int, config: Config, seed: int) -> Replay:
        """About `tokens` tokens at random from the rows before `before_row`, or all if there are fewer.

        Only the files that are drawn are opened. Their spans are numbered from `first_number`.
        """
        random, replay = np.random.default_rng(seed), Replay()
        _, _, start_rows, _, _, origins, sizes = self._stored.T
        earlier = np.flatnonzero((origins + start_rows < before_row) & (sizes > 0))
        places = min(_REPLAY_PLACES, tokens / _FEWEST_TOKENS_A_PLACE)
        sources: dict[int, Source | None] = {}
        drawn: list[tuple[Source, Sequence[int]]] = []
        available = visited = 0
        for place in random.permutation(earlier):
            if available >= tokens and visited >= places:
                break
            number = int(self._stored[place, 0])
            if number not in sources:
                sources[number] = self._open_place(place, config, replay)
            if source := sources[number]:
                drawn.append((source, self._stored[place].tolist()))
                available += int(sizes[place])
                visited += _PLACES_A_LOG if isinstance(source, Log) else 1
        for source, (*fields, origin, size) in drawn:
            span, share = Span(*fields), min(1.0, tokens / available)
            if isinstance(source, Log):
                splits = source.sample(share, random.random()).cut(
                    first_number + span.source, 0, config.num_workers or 1
                )
                replay.splits += splits
                replay.origins |= {(split.span.source, split.span.range_start): origin for split in splits}
                continue
            rows = min(span.rows, int(span.rows * share + random.random()))
            start = span.start_row + int(random.integers(span.rows - rows + 1))
            if rows:
                taken = span._replace(source=first_number + span.source, start_row=start, stop_row=start + rows)
                replay.splits.append(Split(source, taken, size * share))
                replay.origins[taken.source, taken.range_start] = origin
        return replay

    def _open_place(self, place: int, config: Config, replay: Replay) -> Source | None:
        """A stored span's file. Events come with the other files of their run, which have spans with no rows too."""
        numbers, _, _, stop_rows, _, origins, _ = self._stored.T
        if stop_rows[place]:
            return self._look_for(int(numbers[place]), config, replay)
        together = numbers[(stop_rows == 0) & (origins == origins[place])].tolist()
        if all(map(self._is_given_up, together)):
            return None
        config = as_it_was_read(config, self.files[numbers[place]].options)
        alike = (n for n in together if as_it_was_read(config, self.files[n].options).group_by == config.group_by)
        parts = [part for number in alike if (part := self._look_for(number, config, replay))]
        return Log(parts, config) if parts else None

    def _is_given_up(self, number: int) -> bool:
        return number in self._missed or (self.files[number].is_missing and not self._looks_left)

    def _look_for(self, number: int, config: Config, replay: Replay) -> Source | None:
        if self._is_given_up(number):
            return None
        file = self.files[number]
        if (source := self._reopen(file, config, replay)) is None:
            self._missed.add(number)
            self._looks_left -= file.is_missing
        self.files[number] = file.model_copy(update={"is_missing": source is None})
        return source

    @staticmethod
    def _reopen(trained: TrainedFile, config: Config, replay: Replay) -> Source | None:
        try:
            with explaining(InputError, f"replay {trained.url}"):
                file = File.at(Location.of(trained.url, config.storage_options))
        except RaysgnsError as error:
            if not isinstance(cause := error.__cause__, FileNotFoundError | RefusedError):  # the file, or its archive
                raise
            (replay.refused if isinstance(cause, RefusedError) else replay.gone).append(trained.url)
            return None
        if not holds(file, trained):
            replay.changed.append(trained.url)
            return None
        return open_sources([file], as_it_was_read(config, trained.options))[0]


def _key(file: TrainedFile) -> tuple[str, str, str]:
    return file.url, file.digest, file.checksum
