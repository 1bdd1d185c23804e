"""The model while it is in the memory of the servers and the catalogue, as the driver sees it."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, padded_size
from raysgns.data.text.subwords import bags_of
from raysgns.errors import InputError, ModelError, TrainingError
from raysgns.files.location import Location, explaining
from raysgns.model.composed import piece_shares
from raysgns.model.version import TOKENIZER, stored_definition
from raysgns.objectives import make_objective
from raysgns.objectives.base import KEY_TABLES
from raysgns.parallel import run_on_threads
from raysgns.protocol import shares
from raysgns.protocol.actors import Catalogue, Server
from raysgns.protocol.client import Actor, Arguments, Client, Ref, Reply, Result, gather
from raysgns.protocol.messages import Growth, Lexicon, Sizes
from raysgns.protocol.runtime import Runtime
from raysgns.protocol.spaces import TABLES, Space
from raysgns.storage.manifest import State, Version, arrow_type, type_name
from raysgns.storage.snapshot import STATE, Snapshot, write_bytes, write_table
from raysgns.storage.writer import Writer

LEADING_KEYS = 10_000

_MOST_ROWS = 2**31 - 2  # their numbers are int32
_FEWEST_ROWS_TO_GIVE_UP = 100
_MOST_SHARES_AT_ONCE = 4  # on their way through the driver, which holds a few pieces of each
_SAMPLED_ROWS = 4_000


class LiveModel:
    def __init__(self, runtime: Runtime, key_type: pa.DataType, id_type: pa.DataType | None) -> None:
        self._runtime = runtime
        self._settings = runtime.settings
        self.key_type = key_type
        self.id_type = id_type  # of documents
        self.id_space = runtime.settings.id_space
        self.hosts = runtime.hosts
        self.servers = runtime.hosts.servers
        self._catalogues = list(zip(self.hosts.catalogues, self._settings.parts_by_catalogue, strict=True))
        self._rows = dict.fromkeys(make_objective(self._settings).tables, 0)
        self.tokenizer_definition: bytes | None = None  # a tokenizer.json, which every version gets a copy of
        self.leading_keys: pa.Array | None = None  # the first of its published vectors, which may have no counts
        self.hosts.ask_catalogues(Catalogue.start, key_type, id_type)

    @classmethod
    def load(cls, runtime: Runtime, snapshot: Snapshot, with_frozen: bool = False) -> Self:
        version, folder, settings = snapshot.version, snapshot.folder, runtime.settings
        model = cls(runtime, arrow_type(version.key_type), arrow_type(version.id_type) if version.id_type else None)
        model.tokenizer_definition = stored_definition(snapshot)
        model._reserve(version.rows)
        replies = [
            _within_reach(folder, catalogue, shares.read_catalogue, held, settings.catalogue_parts, snapshot)
            for catalogue, held in model._catalogues
        ]
        replies += [
            _within_reach(folder, server, shares.read_rows, number, settings, snapshot, with_frozen)
            for number, server in enumerate(model.servers)
        ]
        model._complete(replies)
        return model

    def grow(self, space: Space, growths: Sequence[Growth], only_in: str | None = None) -> Growth:
        """Gives each part of the catalogue its new rows, and has the servers follow. Returns the sums.

        `only_in` is for changes that give rows new values in one of the space's tables, and add none.
        """
        tables = (only_in,) if only_in else TABLES[space]
        *first_rows, row_count = itertools.accumulate((part.rows for part in growths), initial=self._rows[tables[0]])
        self._reserve(dict.fromkeys(tables, row_count))
        changes = zip(*self.hosts.ask_catalogues(Catalogue.hand_over, first_rows, row_count), strict=True)
        gather(server.submit(Server.apply, tables, share) for server, share in zip(self.servers, changes, strict=True))
        return Growth(*map(sum, zip(*growths, strict=True)))

    def make_room(self, table: str, rows: int) -> None:
        """A table that grows in many steps is copied on the way, and so would need its memory twice."""
        self.hosts.ask_servers(Server.resize, {table: rows})
        self.hosts.ask_servers(Server.resize, {table: self._rows[table]})

    def sizes(self) -> Sizes:
        keys, documents, errors, highest = zip(*self.hosts.ask_parts(Catalogue.sizes), strict=True)
        return Sizes(sum(keys), sum(documents), max(errors), max(highest))

    def shrink(self, space: Space) -> None:
        """Gives up a space's free rows, if they are most of it. For the end of a run, since it renumbers the others."""
        tables = TABLES[space]
        used = np.sort(np.concatenate(self.hosts.ask_parts(Catalogue.used_rows, space)))
        if self._rows[tables[0]] - len(used) < max(len(used), _FEWEST_ROWS_TO_GIVE_UP):
            return
        # No row moves up, so none is overwritten before it has moved.
        for table, content in itertools.product(tables, ("vectors", "sums")):
            for piece in shares.pieces_of(used, self._settings):
                values = shares.read_column(self.servers, table, content, used[piece])
                shares.write_column(self.servers, table, content, np.arange(piece.start, piece.stop), values)
        self._rows |= dict.fromkeys(tables, len(used))
        self.hosts.ask_servers(Server.resize, self._rows)
        self.hosts.ask_catalogues(Catalogue.close_gaps, space, used)

    def end_stage(self, stage: str) -> None:
        sample = {
            table: self._pull(table, np.arange(0, count, count // _SAMPLED_ROWS + 1))
            for table, count in self._rows.items()
        }
        self.hosts.ask_servers(Server.end_stage, stage, sample)

    def keep_used_pieces(self, features: Ref[pa.Table] | None) -> None:
        """Erases the pieces that no key with a row has."""
        used = np.unique(np.concatenate(self.hosts.ask_parts(Catalogue.used_pieces, features)))
        self.grow("pieces", self.hosts.ask_parts(Catalogue.keep_only, "pieces", pa.array(used)))

    def longest(self, table: str, count: int) -> Array:
        """So many of a table's longest vectors, whatever the number of servers."""
        vectors = np.concatenate(self.hosts.ask_servers(Server.longest, table, count))
        return vectors[np.argsort(np.linalg.norm(vectors.astype(np.float64), axis=1))[-count:]]

    def having_rows(self, keys: pa.Array) -> pa.Array:
        return pa.concat_arrays([part.keys for part in self.hosts.ask_parts(Catalogue.lexicon, keys, None)])

    def word_vectors(self, keys: pa.Array | None, limit: int, features: pa.Table | None) -> tuple[pa.Array, Array]:
        """The `limit` most frequent of `keys`, or of all keys, and their vectors."""
        lexicon = Lexicon.merged(self.hosts.ask_parts(Catalogue.lexicon, keys, limit), limit)
        vectors = self._pull("words", lexicon.rows)
        if self.id_space == "pieces" and len(vectors):
            bags = bags_of(lexicon.keys, self._settings, features)
            vectors += piece_shares(bags, self._pieces, own_rows=1)[0]
        return lexicon.keys, vectors

    def save(
        self, writer: Writer, state: Callable[[], State], tables: Mapping[str, pa.Table], is_final: bool
    ) -> Version:
        """Writes a version, with the driver's own `tables`. It counts only once the writer commits it.

        `state` is asked for last, so that it can say how long the rest took.
        """
        settings, has_documents = self._settings, self.id_type is not None
        parts, sizes = settings.catalogue_parts, self.sizes()
        with explaining(ModelError, f"write to {writer.folder}"):
            folder = writer.new_version()
            replies = [
                _within_reach(folder, server, shares.write_rows, number, settings, folder, self._rows, is_final)
                for number, server in enumerate(self.servers)
            ]
            listing = [
                _within_reach(folder, client, shares.write_catalogue, held, parts, folder, settings.id_space)
                for client, held in self._catalogues
            ]
            results = self._complete([*listing, *replies])
            listings = results[: len(listing)]
            files: dict[str, int] = {}
            for written in [*results[len(listing) :], *(written for written, _ in listings)]:
                files |= written
            files |= {name: write_table(folder / name, table) for name, table in tables.items()}
            if self.tokenizer_definition is not None:
                files[TOKENIZER] = write_bytes(folder / TOKENIZER, self.tokenizer_definition)
            files[STATE] = write_bytes(folder / STATE, state().model_dump_json().encode())
        return Version(
            folder=folder.name,
            files=files,
            objective=settings.objective,
            vector_size=settings.vector_size,
            key_type=type_name(self.key_type),
            id_type=type_name(self.id_type) if has_documents else None,
            rows=dict(self._rows),
            parts=len(self.servers),
            catalogue=[part for _, figures in listings for part in figures],
            keys=sizes.keys,
            documents=sizes.documents,
        )

    def _complete(self, replies: Sequence[Reply[Any]]) -> list[Any]:
        return run_on_threads(lambda reply: reply.result(), replies, min(self._settings.threads, _MOST_SHARES_AT_ONCE))

    def _pieces(self, ids: Array) -> tuple[Array, Array]:
        """Whether each piece has a row, and the rows of those that have."""
        rows = np.max(self.hosts.ask_catalogues(Catalogue.rows_of, "pieces", pa.array(ids)), axis=0)
        return rows >= 0, self._pull("pieces", rows[rows >= 0])

    def _pull(self, table: str, rows: Array) -> Array:
        return shares.read_column(self.servers, table, "vectors", rows)

    def _reserve(self, rows: Mapping[str, int]) -> None:
        """Refuses a model that cannot fit, before any of it is allocated."""
        self._rows |= rows
        if max(self._rows.values()) > _MOST_ROWS:
            raise InputError(f"There are more than {_MOST_ROWS:,} keys or documents. For keys, set max_vocab_size.")
        size = self._settings.vector_size
        needed = sum(self._rows.values()) * (4 * padded_size(size) + 9)
        if self._settings.num_workers != 1:  # a round's changes are summed beside the tables: this is for half the keys
            needed += sum(self._rows[name] for name in KEY_TABLES) * (4 * size + 32)
        if needed > (available := self._runtime.server_memory() * len(self.servers)):
            raise TrainingError(
                f"The model needs {needed:,} bytes, and its {len(self.servers)} server(s) have {available:,}. "
                "Spread num_servers over more machines, or lower vector_size or max_vocab_size."
            )


class _Deferred(Reply[Result]):
    """A call that runs on whichever thread asks for its result."""

    def __init__(self, call: Callable[[], Result]) -> None:
        self._call = call

    def result(self) -> Result:
        return self._call()


def _within_reach(
    folder: Location,
    client: Client[Actor],
    function: Callable[[Client[Actor], *Arguments], Result],
    *arguments: *Arguments,
) -> Reply[Result]:
    """Runs one of the functions of shares.py where `folder` can be reached. Only `_complete` waits for it."""
    return (
        client.run_beside(function, *arguments) if folder.is_shared else _Deferred(lambda: function(client, *arguments))
    )
