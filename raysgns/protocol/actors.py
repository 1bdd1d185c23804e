"""Every call that one process can make to another. worker/ and server/ implement them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import pyarrow as pa

from raysgns.arrays import Array
from raysgns.protocol import messages
from raysgns.protocol.client import Arguments, Client, Parcel, Result
from raysgns.protocol.messages import Assignment, Block, BlockResult, DocumentTally, RowChanges, ShardReport

if TYPE_CHECKING:  # only workers and servers open these, and both import Numba
    from raysgns.objectives.base import Tables
    from raysgns.vocab.counter import Tally


class Worker(Protocol):
    """It holds nothing that cannot be rebuilt, and a block's result does not depend on who trains it."""

    def connect(self, hosts: ModelHosts) -> None:
        """Follows the model to new servers."""

    def read(self, assignment: Assignment) -> Parcel[ShardReport, Tally]:
        """Reads a shard, and counts its keys for the catalogue."""

    def bind(self, assignment: Assignment) -> Parcel[ShardReport, DocumentTally]:
        """Looks up the rows of a shard's keys, and lists its documents for the catalogue."""

    def train(self, assignment: Assignment, block: Block) -> Parcel[BlockResult, None]:
        """It ends when the servers have taken all of the block's pushes."""

    def evaluate(self, assignment: Assignment) -> Parcel[BlockResult, None]:
        """The loss on the shard's held-out rows: the same windows and negatives every time, at a rate of 0."""


class Server(Protocol):
    """It holds a share of each table's rows. `numbers` are rows' numbers on this server: see placement.py."""

    def ping(self) -> None: ...

    def resize(self, row_counts: Mapping[str, int]) -> None: ...

    def apply(self, tables: tuple[str, ...], changes: RowChanges) -> None: ...

    def seed_words(self, rows: Array, vectors: Array, experience: float) -> None:
        """Sets word rows to published vectors, as if they had been trained by that much."""

    def freeze(self, tables: tuple[str, ...]) -> None: ...

    def decay(self, factor: float) -> None: ...

    def read_piece(self, table: str, content: str, numbers: slice, is_final: bool) -> Array: ...

    def write_piece(self, table: str, content: str, numbers: Array | slice, piece: Array) -> None: ...

    def pull(self, numbers: Mapping[str, Array]) -> dict[str, messages.RowValues]: ...

    def pull_rounded(self, numbers: Mapping[str, Array]) -> dict[str, messages.RoundedRows]: ...

    def lend(self) -> Tables:
        """The tables themselves, for a lone worker in this process to train in place."""

    def fold(self, pushes: Mapping[str, messages.Push], ticket: messages.Ticket) -> None:
        """Pushes may come in any order. One that comes again, or after its round has ended, is ignored."""

    def merge(self, round_number: int, curvature: Mapping[str, Any], rate: float) -> float:
        """Ends the round. Returns the seconds that this server was busy in it."""


class Catalogue(Protocol):
    """It knows which keys and documents have rows, and keeps the counts and the unigram table."""

    def ping(self) -> None: ...

    def start(self, key_type: pa.DataType, id_type: pa.DataType | None) -> None: ...

    def load(self, vocabulary: messages.VocabularyState, documents: pa.Table | None) -> None: ...

    def state(self) -> tuple[messages.VocabularyState, pa.Table]: ...

    def sizes(self) -> messages.Sizes: ...

    def highest_count(self) -> int: ...

    def count_keys(self, tally: Tally) -> None: ...

    def admit_keys(self, seed: int) -> RowChanges:
        """Ends a batch's counting: gives rows to the keys that now earn one, and updates the unigram table."""

    def adopt_keys(self, keys: pa.Array) -> tuple[RowChanges, Array]:
        """Gives rows to keys whatever their counts. Also returns which of `keys` those were: the first of equals."""

    def count_documents(self, tally: DocumentTally) -> None: ...

    def admit_documents(self) -> tuple[RowChanges, int, int]:
        """Gives rows to the counted documents. Also returns how many repeat an id, and how many have a removed one."""

    def remove(self, keys: pa.Array, ids: pa.Array) -> tuple[RowChanges, RowChanges]:
        """Takes keys and documents out, and keeps them out until they are restored."""

    def restore(self, keys: pa.Array, ids: pa.Array) -> int:
        """Lets removed keys and documents be counted again, from zero. Returns how many there were."""

    def decay(self, factor: float, seed: int) -> None: ...

    def reconsider(self) -> None:
        """Follows changed options: every key is a candidate again, and the unigram table is rebuilt."""

    def lexicon(self, keys: pa.Array | None, limit: int | None) -> messages.Lexicon:
        """Those of `keys` that have rows, or with None all that do; at most the `limit` most frequent."""

    def document_rows(self, ids: pa.Array) -> Array:
        """Each id's row, or -1 if it has no vector."""

    def draw_negatives(self, count: int, seed: int) -> Array:
        """Rows from the unigram table."""


class ModelHosts(NamedTuple):
    """The actors that hold a model. They are started, lost and replaced together."""

    catalogue: Client[Catalogue]
    servers: Sequence[Client[Server]]

    def ask_servers(self, method: Callable[[Server, *Arguments], Result], *arguments: *Arguments) -> list[Result]:
        """Runs a method on all the servers at once."""
        return [reply.result() for reply in [server.submit(method, *arguments) for server in self.servers]]
