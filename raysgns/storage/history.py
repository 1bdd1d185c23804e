"""The files that a model has trained on: to skip them in an update, and to replay parts of them."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field

import numpy as np
import pyarrow as pa

from raysgns.config import Config
from raysgns.corpus.files import File
from raysgns.corpus.formats import READING_OPTIONS, open_sources
from raysgns.corpus.source import Source, Span, Split
from raysgns.errors import InputError
from raysgns.locations import Location, explaining
from raysgns.storage.snapshot import Snapshot

# Neighbouring spans are recorded as one up to this size, which is about the least that is worth a read.
_SPAN_TOKENS = 200_000
# A replay reads from this many places if it can, so that it is a sample of the past, not of one day.
_REPLAY_PLACES = 32
_FEWEST_TOKENS_A_PLACE = 2_000

_FILES, _SPANS = "files.parquet", "spans.parquet"
_SPAN_COLUMNS = (*Span._fields, "origin", "tokens")
_FILE_SCHEMA = pa.schema(
    {"url": pa.string(), "size": pa.int64(), "stamp": pa.string(), "digest": pa.string(), "options": pa.string()}
)


@dataclass(frozen=True)
class TrainedFile:
    url: str
    size: int
    stamp: str
    digest: str
    options: str  # READING_OPTIONS, as JSON

    def matches(self, file: File) -> bool:
        return file.size == self.size and (file.stamp == self.stamp or file.digest == self.digest)


@dataclass
class Replay:
    splits: list[Split] = field(default_factory=list)
    origins: dict[tuple[int, int], int] = field(default_factory=dict)
    gone: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)


class History:
    """A recorded span's `source` is its file's place in `files`."""

    def __init__(self, snapshot: Snapshot | None) -> None:
        self.files = [TrainedFile(**row) for row in snapshot.table(_FILES).to_pylist()] if snapshot else []
        self._numbers = {file.url: number for number, file in enumerate(self.files)}
        self._stored = np.zeros((0, len(_SPAN_COLUMNS)), np.int64)
        if snapshot:
            self._stored = np.column_stack([spans.to_numpy() for spans in snapshot.table(_SPANS, [*_SPAN_COLUMNS])])
        self._added: list[tuple[Span, int, int]] = []

    def find(self, file: File) -> TrainedFile | None:
        number = self._numbers.get(str(file.location))
        return None if number is None else self.files[number]

    def number_of(self, file: File) -> int:
        return self._numbers[str(file.location)]

    def add_file(self, file: File, config: Config) -> None:
        if (url := str(file.location)) not in self._numbers:
            options = json.dumps({name: getattr(config, name) for name in READING_OPTIONS})
            self._numbers[url] = len(self.files)
            self.files.append(TrainedFile(url, file.size, file.stamp, file.digest, options))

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
        files = pa.Table.from_pylist([asdict(file) for file in self.files], _FILE_SCHEMA)
        return {_FILES: files, _SPANS: pa.table(dict(zip(_SPAN_COLUMNS, spans.T, strict=True)))}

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
        available = 0
        for place in random.permutation(earlier):
            if available >= tokens and len(drawn) >= places:
                break
            number = int(self._stored[place, 0])
            if number not in sources:
                sources[number] = self._reopen(self.files[number], config, replay)
            if source := sources[number]:
                drawn.append((source, self._stored[place].tolist()))
                available += int(sizes[place])
        for source, (*fields, origin, size) in drawn:
            span, share = Span(*fields), min(1.0, tokens / available)
            rows = min(span.rows, int(span.rows * share + random.random()))
            start = span.start_row + int(random.integers(span.rows - rows + 1))
            if rows:
                taken = span._replace(source=first_number + span.source, start_row=start, stop_row=start + rows)
                replay.splits.append(Split(source, taken, size * share))
                replay.origins[taken.source, taken.first_byte] = origin
        return replay

    @staticmethod
    def _reopen(trained: TrainedFile, config: Config, replay: Replay) -> Source | None:
        location = Location.of(trained.url, config.storage_options)
        with explaining(InputError, f"replay {location}"):
            try:
                file = File.at(location)
            except FileNotFoundError:
                replay.gone.append(trained.url)
                return None
        if not trained.matches(file):
            replay.changed.append(trained.url)
            return None
        return open_sources([file], config.replacing(**json.loads(trained.options)))[0]
