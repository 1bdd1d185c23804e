"""A whole log as one source of sequences."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version

import pyarrow as pa

from raysgns.data.columns import STRING
from raysgns.data.events.grouping import Sequences, sequences_of
from raysgns.data.events.reading import HASHES, WholeEvents
from raysgns.data.source import Chunk, MemorySource, Source, Span, Split, common_type, even_ranges
from raysgns.data.splits import LEAST_WEIGHT_A_RUN, stream
from raysgns.data.subsets.unread import FinishedFile
from raysgns.errors import TrainingError
from raysgns.options.config import Config


class Log(Source):
    """A log is cut into ranges of the hashes of its groups.

    Left to itself, each split reads all the events and sorts its own. Workers divide that reading: see shuffle.py.
    """

    def __init__(self, parts: Sequence[Source], config: Config, hashes: range = HASHES) -> None:
        self._parts = parts
        self.config = config
        self.has_times = bool(config.half_life)
        self._hashes = hashes
        self.numbers: Sequence[int] = range(len(parts))  # of the parts, among a run's sources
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
        return Log(self._parts, self.config, self._hashes[start : start + width])

    def cut(self, number: int, target: float, workers: int) -> list[Split]:
        first = self._hashes.start
        return [
            Split(self, Span(number, first + start, range_stop=first + stop), self.weight / workers)
            for start, stop in even_ranges(len(self._hashes), workers)
        ]

    def cut_parts(self, readers: int) -> list[Split]:
        """Its rows, finely enough for so many readers."""
        target = max(sum(part.weight for part in self._parts) / readers, LEAST_WEIGHT_A_RUN)
        parts = zip(self.numbers, self._parts, strict=True)
        return [split for number, part in parts for split in part.cut(number, min(target, max(part.weight, 1)), 1)]

    def check_hashing(self) -> None:
        if (here := version("duckdb")) != self._hashing:
            raise TrainingError(
                f"A worker has DuckDB {here} and the driver {self._hashing}, which may not agree on who has "
                "which group. Install one version on every node."
            )

    def sequences(self, hashes: range, tallies: Counter[str]) -> Iterator[pa.RecordBatch]:
        """`tallies` gets what grouping finds."""
        events = WholeEvents(stream(self._parts), self.config)
        return sequences_of(
            (own for (own,) in events.dealt([hashes])), events.sizes, self.config, self.has_times, tallies
        )

    def scan(self, spans: Sequence[Span]) -> Iterator[Chunk]:
        self.check_hashing()
        for span in spans:
            tallies = Counter[str]()
            sequences = self.sequences(range(span.range_start, span.range_stop), tallies)
            yield from as_chunks(sequences, span, self.config.has_documents)
            nothing = pa.array([], pa.large_list(self.key_type or STRING))
            yield Chunk(span._replace(stop_row=0), nothing, pa.array([], self.id_type or STRING), tallies)

    def read(self, splits: Iterable[Split]) -> Iterator[Chunk]:
        return self.scan(sorted(split.span for split in splits))


def as_chunks(sequences: Iterable[pa.RecordBatch], span: Span, with_ids: bool) -> Iterator[Chunk]:
    row = 0
    for batch in sequences:
        rows = span._replace(start_row=row, stop_row=row + len(batch))
        row = rows.stop_row
        times = batch["times"] if "times" in batch.column_names else None
        yield Chunk(rows, batch["items"], batch["id"] if with_ids else None, times=times)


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
