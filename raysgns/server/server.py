"""A parameter server. It holds every row r with r % num_servers == its number, as its row r // num_servers."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.config import Config
from raysgns.errors import TrainingError
from raysgns.objectives.base import make_objective
from raysgns.protocol.messages import DirectLink, Push, RowValues
from raysgns.server.document_ids import Documents
from raysgns.server.table import Table
from raysgns.server.vocabulary import Vocabulary
from raysgns.settings import KEY_TABLES
from raysgns.vocab.messages import RowChanges
from raysgns.worker.threads import private_slots

DIVERGED = "Training diverged: some vectors are no longer finite, and they were not saved. Lower learning_rate."


def trains_in_place(config: Config) -> bool:
    """Whether the one worker can train on the one server's tables themselves, with no pull and no push."""
    return not config.use_ray and config.num_workers == config.num_servers == 1 and not config.freeze


class Server:
    """Server 0 also owns the vocabulary, the unigram table and the documents' ids."""

    def __init__(self, config: Config, number: int) -> None:
        self._config, self._number = config, number
        self._objective = make_objective(config)
        margin = private_slots(config.threads or 1) if trains_in_place(config) else 0
        self.tables = {
            name: Table(name, self._objective, margin * (name in KEY_TABLES)) for name in self._objective.tables
        }
        self._next_shard = 0
        self._replacement: Mapping[str, Push] = {}
        self._busy_seconds = 0.0

    def start(self, key_type: pa.DataType, id_type: pa.DataType | None) -> None:
        self.vocabulary = Vocabulary(self._config, key_type)
        self.documents = Documents(id_type or pa.int64())

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls function(link to this server, *arguments) here, next to the rows."""
        return function(DirectLink(self), *arguments)

    def ping(self) -> None:
        """Shows that this server can be reached."""

    # Between rounds

    def sizes(self) -> dict[str, int]:
        vocabulary = self.vocabulary
        return {"keys": len(vocabulary), "documents": len(self.documents), "count_error": vocabulary.error}

    def resize(self, row_counts: Mapping[str, int]) -> None:
        for name, count in row_counts.items():
            self.tables[name].resize(len(range(self._number, count, self._config.num_servers)))

    def apply(self, names: tuple[str, ...], changes: RowChanges) -> None:
        self.resize(dict.fromkeys(names, changes.row_count))
        servers = self._config.num_servers
        mine, freed = changes.started % servers == self._number, changes.freed[changes.freed % servers == self._number]
        for name in names:
            self.tables[name].reset(changes.started[mine] // servers, changes.hashes[mine], freed // servers)

    def seed_words(self, rows: Array, vectors: Array, experience: float) -> None:
        """Sets word rows to published vectors, as if they had been trained by that much."""
        mine = rows % self._config.num_servers == self._number
        numbers, words = rows[mine] // self._config.num_servers, self.tables["words"]
        words.column("vectors")[numbers] = self._objective.conform(vectors[mine])
        words.column("sums")[numbers] += experience

    def freeze(self, names: tuple[str, ...]) -> None:
        for name in names:
            self.tables[name].column("frozen")[:] = True

    def decay(self, factor: float) -> None:
        for table in self.tables.values():
            sums, first = table.column("sums"), self._objective.first_sum
            sums[:] = first + (sums - first) * factor

    def read_piece(self, name: str, content: str, start: int, stop: int, is_final: bool) -> Array:
        piece = np.ascontiguousarray(self.tables[name].column(content)[start:stop])
        if not np.isfinite(piece).all():
            raise TrainingError(DIVERGED)
        return self._objective.conform(piece) if is_final and content == "vectors" else piece

    def write_piece(self, name: str, content: str, numbers: Array | slice, piece: Array) -> None:
        self.tables[name].column(content)[numbers] = piece

    # In a round

    def draw_negatives(self, count: int, seed: int) -> tuple[Array, int]:
        """Rows from the unigram table, and the number that all rows are below."""
        with self._busy():
            return self.vocabulary.unigram.draw(count, seed), self.vocabulary.row_count

    def pull(self, numbers: Mapping[str, Array]) -> dict[str, RowValues]:
        with self._busy():
            return {name: self.tables[name].read(wanted) for name, wanted in numbers.items()}

    def fold(self, shard: int, pushes: Mapping[str, Push]) -> None:
        """Takes a block's push. Pushes come in shard order, and one that comes again is ignored."""
        if shard < self._next_shard:
            return
        self._next_shard = shard + 1
        with self._busy():
            if self._config.num_workers == 1:
                self._replacement = pushes  # it waits, so that the block can still be done again
            else:
                for name, push in pushes.items():
                    self.tables[name].fold(push)

    def merge(self, curvature: Mapping[str, Any], rate: float) -> float:
        """Ends the round. Returns the seconds that this server was busy in it."""
        with self._busy():
            for name, push in self._replacement.items():
                self.tables[name].replace(push)
            for name, table in self.tables.items():
                table.merge(curvature.get(name), rate)
        seconds, self._busy_seconds, self._next_shard, self._replacement = self._busy_seconds, 0.0, 0, {}
        return seconds

    def lend(self) -> dict[str, Any]:
        return {name: table.lend() for name, table in self.tables.items()}

    @contextmanager
    def _busy(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._busy_seconds += time.perf_counter() - started
