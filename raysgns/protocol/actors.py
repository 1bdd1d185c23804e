"""Every call that one process can make to another. worker/ and server/ implement them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import pyarrow as pa

from raysgns.arrays import Array
from raysgns.data.events.shuffle import Receipt, Share
from raysgns.data.inputs import Batch
from raysgns.data.source import Mark, Source
from raysgns.data.subsets.fingerprints import Piece
from raysgns.data.text.sample import Sample
from raysgns.files.location import Location
from raysgns.model.moving_in.source import Published
from raysgns.protocol import messages
from raysgns.protocol.client import Arguments, Client, Payload, Ref, Result, gather
from raysgns.protocol.counts import Census, Counts
from raysgns.protocol.messages import Assignment, Block, BlockResult, Growth, IdTally, RowChanges, ShardReport
from raysgns.protocol.spaces import IdSpace, Space

if TYPE_CHECKING:  # only workers and servers open these, and both import Numba
    from raysgns.objectives.base import Tables
    from raysgns.vocab.counter import Tally


class Worker(Protocol):
    """It holds nothing that cannot be rebuilt, and a block's result does not depend on who trains it."""

    def connect(self, hosts: ModelHosts) -> None:
        """Follows the model to new servers."""

    def offer(self, head_starts: Sequence[messages.HeadStart]) -> None:
        """One for each shard of the first batch. Each that fits spares its worker the reading."""

    def release(self, shard: int) -> None:
        """Frees a shard that has moved to another worker."""

    def count_words(self, assignment: Assignment) -> Census:
        """Begins a pass of phrase detection."""

    def count_pairs(self, assignment: Assignment) -> Census:
        """Counts pairs of the plan's `words`."""

    def counted(self, assignment: Assignment, part: int, parts: int) -> Counts:
        """The words, or by now the pairs, in one of so many equal ranges of hashes."""

    def send_events(self, assignment: Assignment, share: Share) -> Receipt:
        """Reads a share of a log, and keeps its events in parcels for the shards that have their groups."""

    def read(self, assignment: Assignment) -> ShardReport: ...

    def count(self, assignment: Assignment) -> None:
        """Gives the catalogues the counts of a shard's keys."""

    def bind(self, assignment: Assignment, is_new: bool) -> ShardReport:
        """Looks up the rows of a shard's keys. If the batch is new, it gives the catalogues its ids."""

    def train(self, assignment: Assignment, block: Block) -> BlockResult:
        """It ends when the servers have taken all of the block's pushes."""

    def evaluate(self, assignment: Assignment) -> BlockResult:
        """The loss on the shard's held-out rows: the same windows and negatives every time, at a rate of 0."""

    def infer(self, assignment: Assignment, rate: float) -> messages.Inferred:
        """Vectors for the shard's held-out documents, from the words as they are now."""


class Server(Protocol):
    """It holds a share of each table's rows. `numbers` are rows' numbers on this server: see placement.py."""

    def ping(self) -> None: ...

    def resize(self, row_counts: Mapping[str, int]) -> None: ...

    def apply(self, tables: tuple[str, ...], changes: Sequence[Ref[RowChanges]]) -> None:
        """Takes what each catalogue has handed over for this server."""

    def freeze(self, tables: tuple[str, ...]) -> None: ...

    def decay(self, factor: float) -> None: ...

    def turn(self, matrix: Array) -> None:
        """Multiplies every row of every table by an orthogonal matrix."""

    def read_piece(self, table: str, content: str, numbers: Array | slice, is_final: bool) -> Array: ...

    def write_piece(self, table: str, content: str, numbers: Array | slice, piece: Array) -> None: ...

    def longest(self, table: str, count: int) -> Array:
        """So many of a table's longest vectors, or all if there are fewer."""

    def pull(self, numbers: Mapping[str, Array]) -> dict[str, messages.RowValues]: ...

    def pull_rounded(self, numbers: Mapping[str, Array]) -> dict[str, messages.RoundedRows]: ...

    def lend(self) -> Tables:
        """The tables themselves, for a lone worker in this process to train in place."""

    def fold(self, pushes: Mapping[str, messages.Push], ticket: messages.Ticket) -> None:
        """Pushes may come in any order. One that comes again, or after its round has ended, is ignored."""

    def merge(self, round_number: int, curvature: Mapping[str, Any], rate: float, stage: str) -> None:
        """Ends the round."""

    def end_stage(self, stage: str, sample: Mapping[str, Array]) -> None:
        """See `Objective.end_stage`."""


class Catalogue(Protocol):
    """It holds some parts of the catalogue: which keys and ids have rows, their counts, and unigram tables.

    It ignores keys and ids that belong to other parts. A list that it returns has an item for each
    part that it holds, and a list that it takes has one for every part. Each method that returns
    growth must be followed by `hand_over`.
    """

    def ping(self) -> None: ...

    def start(self, key_type: pa.DataType, id_type: pa.DataType | None) -> None: ...

    def load(self, stored: messages.StoredPart, number: int, parts: int) -> None:
        """Takes its share of a part of a catalogue that was stored in so many parts. They come in order."""

    def state(self, part: int) -> messages.StoredPart: ...

    def sizes(self) -> list[messages.Sizes]: ...

    def weights(self) -> list[messages.Weight]: ...

    def count_keys(self, tally: Tally, serial: int, shard: int) -> None:
        """A shard that comes again, or after a later batch has begun, is ignored."""

    def see_keys(self, keys: pa.Array, serial: int, shard: int) -> None:
        """Notes keys as seen, which a bounded tally may lack. It is ignored once the shard has been counted."""

    def age(self) -> None:
        """Begins an update, which has seen no key or document yet."""

    def expire(self, space: Space, after: int) -> list[Growth]:
        """Forgets what so many updates in a row have not seen, whether it has a row or not."""

    def stale_keys(self, after: int) -> list[pa.Array]:
        """The keys that `expire` would forget."""

    def used_rows(self, space: Space) -> list[Array]:
        """The rows that are not free."""

    def close_gaps(self, space: Space, used: Array) -> None:
        """Gives up the free rows. Each of the `used` ones, which are ascending, takes the number of its place."""

    def used_pieces(self, features: Ref[pa.Table] | None) -> list[Array]:
        """The ids of the pieces of the keys that have rows."""

    def keep_only(self, space: IdSpace, ids: pa.Array) -> list[Growth]:
        """Forgets all others."""

    def rivals(self) -> list[messages.Rivals]: ...

    def admit_keys(self, seed: int, rooms: Sequence[int] | None) -> list[Growth]:
        """Ends a batch's counting: gives rows to the keys that now earn one, and updates the unigram tables.

        With `rooms`, each part keeps rows for no more keys than that.
        """

    def adopt(self, published: Ref[Published]) -> list[Growth]:
        """Gives rows to new keys or pieces whatever their counts, or notes new values for the rows of adopted keys.

        The first of equal keys gives the vector. `reconsider` must follow, to put their counts in the unigram table.
        """

    def count_ids(self, space: IdSpace, tally: IdTally, serial: int, shard: int) -> None: ...

    def admit_ids(self, space: IdSpace) -> list[Growth]: ...

    def remove(self, space: Space, keys: pa.Array) -> list[Growth]:
        """Takes them out, and keeps them out until they are restored."""

    def hand_over(self, first_rows: Sequence[int], row_count: int) -> list[Ref[RowChanges]]:
        """Gives each part the rows that it needs, from its first one on. Returns the changes for each server."""

    def restore(self, space: Space, keys: pa.Array) -> list[int]:
        """Lets removed keys or ids be counted again, from zero. Returns how many there were."""

    def decay(self, factor: float, seed: int) -> None: ...

    def reconsider(self) -> None:
        """Follows changed options: every key is a candidate again, and the unigram tables are rebuilt."""

    def lexicon(self, keys: pa.Array | None, limit: int | None) -> list[messages.Lexicon]:
        """Those of `keys` that have rows, or with None all that do; at most the `limit` most frequent."""

    def rows_of(self, space: IdSpace, ids: pa.Array) -> Array:
        """Each id's row, or -1 if it has no vector."""

    def draw_negatives(self, counts: Sequence[int], seed: int) -> Array:
        """So many rows from each part's unigram table."""


class Reader(Protocol):
    """It reads input that has to be read in order, so that the driver need not."""

    def open_stream(self, sources: Sequence[Source], start: int, mark: Mark) -> bool:
        """Gets ready to read mini-batches from number `start` on. False if it cannot see the sources."""

    def advance(self) -> Batch | None:
        """Reads the next mini-batch. Returns it without its rows."""

    def deal(self, seed: int) -> list[messages.Hand]:
        """The last mini-batch, for each shard."""

    def sample(self, sources: Sequence[Source]) -> Sample | None:
        """Rows to settle the tokenizer by. None if it cannot read them, as where it cannot see the files."""

    def fingerprint(self, sources: Sequence[Source], most_rows: int) -> list[Piece] | None:
        """None if it cannot see the sources."""

    def share(self, payload: Payload) -> Ref[Payload]:
        """Keeps what every worker needs, so that the driver sends it once."""

    def open_published(self, location: Location, key_type: pa.DataType) -> None: ...

    def next_published(self) -> tuple[messages.PublishedShares | None, list[str]]:
        """The next part, which is None at the end, and then any warnings."""


class ModelHosts(NamedTuple):
    """The actors that hold a model. They are started, lost and replaced together."""

    catalogues: Sequence[Client[Catalogue]]
    servers: Sequence[Client[Server]]
    reader: Client[Reader]  # in the first catalogue's process

    def ask_servers(self, method: Callable[[Server, *Arguments], Result], *arguments: *Arguments) -> list[Result]:
        """Runs a method on all the servers at once."""
        return gather(server.submit(method, *arguments) for server in self.servers)

    def ask_catalogues(self, method: Callable[[Catalogue, *Arguments], Result], *arguments: *Arguments) -> list[Result]:
        return gather(catalogue.submit(method, *arguments) for catalogue in self.catalogues)

    def ask_parts(
        self, method: Callable[[Catalogue, *Arguments], list[Result]], *arguments: *Arguments
    ) -> list[Result]:
        """The answers of all parts of the catalogue, in their order."""
        return [answer for answers in self.ask_catalogues(method, *arguments) for answer in answers]
