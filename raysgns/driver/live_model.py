"""All the servers of a run, as the driver sees them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, padded_size
from raysgns.errors import ModelError, TrainingError
from raysgns.locations import Location, explaining
from raysgns.protocol import shares
from raysgns.protocol.messages import Call, DirectLink, Link, Runtime, ask, ask_all
from raysgns.settings import KEY_TABLES, TABLES
from raysgns.storage.manifest import State, Version, arrow_type, type_name
from raysgns.storage.snapshot import STATE, Snapshot, write_bytes, write_table
from raysgns.storage.writer import Store
from raysgns.vocab.messages import Lexicon, RowChanges


class Servers:
    def __init__(self, runtime: Runtime, key_type: pa.DataType, id_type: pa.DataType | None) -> None:
        self._runtime, self._config = runtime, runtime.config
        self.links, self.key_type, self.id_type = runtime.servers, key_type, id_type
        self._rows = dict.fromkeys(TABLES[self._config.objective], 0)
        self.ask("start", key_type, id_type)

    @classmethod
    def load(cls, runtime: Runtime, snapshot: Snapshot, with_frozen: bool = False) -> "Servers":
        version = snapshot.version
        servers = cls(runtime, arrow_type(version.key_type), arrow_type(version.id_type) if version.id_type else None)
        servers._reserve(version.rows)
        calls = [servers._run_for(0, snapshot.folder, shares.read_catalogue, snapshot)]
        for number in range(len(servers.links)):
            calls.append(
                servers._run_for(
                    number, snapshot.folder, shares.read_rows, number, runtime.config, snapshot, with_frozen
                )
            )
        for call in calls:
            call.result()
        return servers

    def ask(self, method: str, *arguments: Any) -> Any:
        """Asks server 0, which owns the vocabulary and the documents' ids."""
        return ask(self.links[0], method, *arguments)

    def ask_all(self, method: str, *arguments: Any) -> list[Any]:
        return ask_all(self.links, method, *arguments)

    def apply(self, changes: RowChanges, tables: tuple[str, ...] = KEY_TABLES) -> None:
        self._reserve(dict.fromkeys(tables, changes.row_count))
        self.ask_all("apply", tables, changes)

    def word_vectors(self, keys: pa.Array | None, limit: int) -> tuple[pa.Array, Array]:
        """The `limit` most frequent of `keys`, or of all keys, and their vectors."""
        lexicon: Lexicon = self.ask("vocabulary.lexicon", keys, limit)
        vectors = np.empty((len(lexicon.rows), self._config.vector_size), np.float32)
        for number, link in enumerate(self.links):
            here = lexicon.rows % len(self.links) == number
            vectors[here] = ask(link, "pull", {"words": lexicon.rows[here] // len(self.links)})["words"].vectors
        return lexicon.keys, vectors

    def save(self, store: Store, state: Callable[[], State], tables: Mapping[str, pa.Table], is_final: bool) -> Version:
        """Writes a version, with the driver's own `tables`. It counts only once the store commits it.

        `state` is asked for last, so that it can say how long the rest took.
        """
        config = self._config
        with explaining(ModelError, f"write to {store.folder}"):
            folder = store.new_version()
            calls = [
                self._run_for(n, folder, shares.write_rows, n, config, folder, self._rows, is_final)
                for n in range(len(self.links))
            ]
            files, z = self._run_for(0, folder, shares.write_catalogue, config, folder).result()
            for call in calls:
                files |= call.result()
            files |= {name: write_table(folder / name, table) for name, table in tables.items()}
            files[STATE] = write_bytes(folder / STATE, state().model_dump_json().encode())
        return Version(
            folder=folder.name,
            files=files,
            objective=config.objective,
            vector_size=config.vector_size,
            key_type=type_name(self.key_type),
            id_type=None if self.id_type is None else type_name(self.id_type),
            rows=dict(self._rows),
            parts=len(self.links),
            unigram_z=z,
            **self.ask("sizes"),
        )

    def _run_for(self, number: int, folder: Location, function: Callable[..., Any], *arguments: Any) -> Call:
        """Runs one of the functions of shares.py where `folder` can be reached."""
        link: Link = self.links[number]
        if folder.is_shared:
            return link.submit("run", function, *arguments)
        return DirectLink(function).submit("__call__", link, *arguments)

    def _reserve(self, rows: Mapping[str, int]) -> None:
        """Refuses a model that cannot fit, before any of it is allocated."""
        self._rows |= rows
        config = self._config
        row_bytes = 4 * padded_size(config.vector_size) + 9
        needed = sum(self._rows.values()) * row_bytes
        if config.num_workers != 1:  # a round's changes are summed beside the tables, and may cover every key
            needed += sum(self._rows[name] for name in KEY_TABLES) * (4 * config.vector_size + 36)
        if needed > (available := self._runtime.server_memory() * len(self.links)):
            raise TrainingError(
                f"The model needs {needed:,} bytes, and its {len(self.links)} server(s) have {available:,}. "
                "Spread num_servers over more machines, or lower vector_size or max_vocab_size."
            )
