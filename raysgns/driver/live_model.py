"""The model while it is in the memory of the servers and the catalogue, as the driver sees it."""

from collections.abc import Callable, Mapping
from typing import Self

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, padded_size
from raysgns.errors import ModelError, TrainingError
from raysgns.locations import Location, explaining
from raysgns.objectives.base import KEY_TABLES
from raysgns.protocol import shares
from raysgns.protocol.actors import Catalogue, Server
from raysgns.protocol.client import Actor, Arguments, Client, Finished, Reply, Result
from raysgns.protocol.messages import RowChanges
from raysgns.protocol.placement import held_by
from raysgns.protocol.runtime import Runtime
from raysgns.storage.manifest import State, Version, arrow_type, type_name
from raysgns.storage.snapshot import STATE, Snapshot, write_bytes, write_table
from raysgns.storage.writer import Writer


class LiveModel:
    def __init__(self, runtime: Runtime, key_type: pa.DataType, id_type: pa.DataType | None) -> None:
        self._runtime, self._settings = runtime, runtime.settings
        self.key_type, self.id_type = key_type, id_type
        self.catalogue, self.servers, self.ask_servers = *runtime.hosts, runtime.hosts.ask_servers
        self._rows = dict.fromkeys(self._settings.make_objective().tables, 0)
        self.catalogue.ask(Catalogue.start, key_type, id_type)

    @classmethod
    def load(cls, runtime: Runtime, snapshot: Snapshot, with_frozen: bool = False) -> Self:
        version, folder = snapshot.version, snapshot.folder
        model = cls(runtime, arrow_type(version.key_type), arrow_type(version.id_type) if version.id_type else None)
        model._reserve(version.rows)
        replies = [_within_reach(folder, model.catalogue, shares.read_catalogue, snapshot)] + [
            _within_reach(folder, server, shares.read_rows, number, runtime.settings, snapshot, with_frozen)
            for number, server in enumerate(model.servers)
        ]
        for reply in replies:
            reply.result()
        return model

    def apply(self, changes: RowChanges, tables: tuple[str, ...] = KEY_TABLES) -> None:
        self._reserve(dict.fromkeys(tables, changes.row_count))
        self.ask_servers(Server.apply, tables, changes)

    def word_vectors(self, keys: pa.Array | None, limit: int) -> tuple[pa.Array, Array]:
        """The `limit` most frequent of `keys`, or of all keys, and their vectors."""
        lexicon = self.catalogue.ask(Catalogue.lexicon, keys, limit)
        vectors = np.empty((len(lexicon.rows), self._settings.vector_size), np.float32)
        for number, server in enumerate(self.servers):
            places, numbers = held_by(lexicon.rows, number, len(self.servers))
            vectors[places] = server.ask(Server.pull, {"words": numbers})["words"].vectors
        return lexicon.keys, vectors

    def save(
        self, writer: Writer, state: Callable[[], State], tables: Mapping[str, pa.Table], is_final: bool
    ) -> Version:
        """Writes a version, with the driver's own `tables`. It counts only once the writer commits it.

        `state` is asked for last, so that it can say how long the rest took.
        """
        settings, has_documents = self._settings, self.id_type is not None
        with explaining(ModelError, f"write to {writer.folder}"):
            folder = writer.new_version()
            replies = [
                _within_reach(folder, server, shares.write_rows, number, settings, folder, self._rows, is_final)
                for number, server in enumerate(self.servers)
            ]
            files, z = _within_reach(folder, self.catalogue, shares.write_catalogue, folder, has_documents).result()
            for reply in replies:
                files |= reply.result()
            files |= {name: write_table(folder / name, table) for name, table in tables.items()}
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
            unigram_z=z,
            **self.catalogue.ask(Catalogue.sizes)._asdict(),
        )

    def _reserve(self, rows: Mapping[str, int]) -> None:
        """Refuses a model that cannot fit, before any of it is allocated."""
        self._rows |= rows
        size = self._settings.vector_size
        needed = sum(self._rows.values()) * (4 * padded_size(size) + 9)
        if self._settings.num_workers != 1:  # a round's changes are summed beside the tables, and may cover every key
            needed += sum(self._rows[name] for name in KEY_TABLES) * (8 * size + 60)
        if needed > (available := self._runtime.server_memory() * len(self.servers)):
            raise TrainingError(
                f"The model needs {needed:,} bytes, and its {len(self.servers)} server(s) have {available:,}. "
                "Spread num_servers over more machines, or lower vector_size or max_vocab_size."
            )


def _within_reach(
    folder: Location,
    client: Client[Actor],
    function: Callable[[Client[Actor], *Arguments], Result],
    *arguments: *Arguments,
) -> Reply[Result, None]:
    """Runs one of the functions of shares.py where `folder` can be reached."""
    return client.run_beside(function, *arguments) if folder.is_shared else Finished(function(client, *arguments))
