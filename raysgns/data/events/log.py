"""A whole log as one source of sequences."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version

import pyarrow as pa

from raysgns.data.columns import STRING
from raysgns.data.events.grouping import HASHES, Sequences
from raysgns.data.source import Chunk, MemorySource, Source, Span, Split, common_type, even_ranges
from raysgns.data.splits import read_whole
from raysgns.data.subsets.unread import FinishedFile
from raysgns.errors import TrainingError
from raysgns.options.config import Config


class Log(Source):
    """A log is cut into ranges of the hashes of its groups.

    Each split reads all the events and sorts only its own. So no event passes between workers, and a
    lost worker's shard is made again from the input alone.
    """

    def __init__(self, parts: Sequence[Source], config: Config, hashes: range = HASHES) -> None:
        self._parts = parts
        self._config = config
        self._hashes = hashes
        self.numbers: Sequence[int] = range(len(parts))  # of the parts, among a run's sources
        self.observer: Callable[[Chunk], None] | None = None
        self._hashing = version("duckdb")
        self.name = parts[0].name
        self.column = parts[0].column
        self.id_column = parts[0].id_column
        self.key_type = common_type(parts, "key_type", None, "key")
        self.id_type = common_type(parts, "id_type", None, "id")
        self.weight = sum(part.weight for part in parts) * len(hashes) / len(HASHES)

    def sample(self, share: float, place: float) -> "Log":
        """About that share of its groups. `place`, from 0 to 1, chooses them."""
        width = int(len(self._hashes) * share)
        start = int((len(self._hashes) - width) * place)
        return Log(self._parts, self._config, self._hashes[start : start + width])

    def cut(self, number: int, target: float, workers: int) -> list[Split]:
        first = self._hashes.start
        return [
            Split(self, Span(number, first + start, range_stop=first + stop), self.weight / workers)
            for start, stop in even_ranges(len(self._hashes), workers)
        ]

    def scan(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        if (here := version("duckdb")) != self._hashing:
            raise TrainingError(
                f"A worker has DuckDB {here} and the driver {self._hashing}, which may not agree on who has "
                "which group. Install one version on every node."
            )
        for span in spans:
            hashes = range(span.range_start, span.range_stop)
            sequences = Sequences(self._events(), self._config, hashes, with_times=False)
            yield from as_chunks(sequences, span, self._config.has_documents)
            nothing = pa.array([], pa.large_list(self.key_type or STRING))
            last = Chunk(span._replace(stop_row=0), nothing, pa.array([], self.id_type or STRING))
            yield replace(last, tallies=Counter(sequences.tallies))

    def _events(self) -> Iterator[MemorySource]:
        for number, part in zip(self.numbers, self._parts, strict=True):
            for piece in read_whole(part, number):
                if self.observer:
                    self.observer(piece.chunk)
                yield piece

    def read(self, splits: Iterable[Split]) -> Iterator[Chunk]:
        return self.scan(sorted(split.span for split in splits))


def observing_events(split: Split, observer: Callable[[Chunk], None]) -> Split:
    """Every split of a log reads every event, so only the first shows them to the observer."""
    if not isinstance(split.source, Log) or split.span.range_start:
        return split
    log = copy.copy(split.source)
    log.observer = observer
    return replace(split, source=log)


def as_chunks(sequences: Sequences, span: Span, with_ids: bool) -> Iterator[Chunk]:
    row = 0
    for batch in sequences:
        rows = span._replace(start_row=row, stop_row=row + len(batch))
        row = rows.stop_row
        yield Chunk(rows, batch["items"], batch["id"] if with_ids else None)


def as_pieces(sequences: Sequences, name: str, with_ids: bool) -> Iterator[MemorySource]:
    """For a process that groups a log by itself."""
    for chunk in as_chunks(sequences, Span(0), with_ids):
        yield MemorySource(chunk, name, chunk.texts.type.value_type, None if chunk.ids is None else chunk.ids.type)


def grouped(sources: Sequence[Source], config: Config) -> Sequence[Source]:
    """The sources of events become one, which takes the place of the first. Every other source keeps its number."""
    if not (parts := [source for source in sources if source.has_events]):
        return sources
    places = [FinishedFile() if source.has_events else source for source in sources]
    log = Log(parts, config)
    log.numbers = [number for number, source in enumerate(sources) if source.has_events]
    places[log.numbers[0]] = log
    return places
