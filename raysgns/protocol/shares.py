"""Writing and reading one actor's share of a stored model.

These functions take a client of the actor. For an object store they run on the actor itself. A
local folder may exist on the driver's machine alone, so then they run there, and rows come and go
in pieces. Either way no process holds more than its own share.
"""

from collections.abc import Mapping

import numpy as np

from raysgns.arrays import Array
from raysgns.errors import ModelError
from raysgns.locations import Location, explaining
from raysgns.protocol.actors import Catalogue, Server
from raysgns.protocol.client import Client
from raysgns.protocol.messages import VocabularyState
from raysgns.protocol.placement import held_by, share_size
from raysgns.settings import Settings
from raysgns.storage.snapshot import PIECE_BYTES, Snapshot, part_name, write_array, write_table

_CONTENTS = {"vectors": np.float32, "sums": np.float64, "frozen": np.bool_}


def _piece_rows(settings: Settings) -> int:
    return PIECE_BYTES // (4 * settings.vector_size + 8)


def write_rows(
    server: Client[Server], number: int, settings: Settings, folder: Location, rows: Mapping[str, int], is_final: bool
) -> dict[str, int]:
    """Returns the sizes of the files. Which rows are frozen matters only to the run that froze them."""
    sizes, step = {}, _piece_rows(settings)
    for table, row_count in rows.items():
        count = share_size(row_count, number, settings.num_servers)
        for content, dtype in _CONTENTS.items():
            if content == "frozen" and (is_final or not settings.freeze):
                continue
            name = part_name(table, number, content)
            shape = (count, settings.vector_size) if content == "vectors" else (count,)
            ranges = (slice(at, at + step) for at in range(0, count, step))
            pieces = (server.ask(Server.read_piece, table, content, numbers, is_final) for numbers in ranges)
            with explaining(ModelError, f"write {folder / name}"):
                sizes[name] = write_array(folder / name, shape, dtype, pieces)
    return sizes


def read_rows(server: Client[Server], number: int, settings: Settings, snapshot: Snapshot, with_frozen: bool) -> None:
    """The model may have been stored by another number of servers."""
    parts, servers = snapshot.version.parts, settings.num_servers
    server.ask(Server.resize, snapshot.version.rows)
    for table in snapshot.version.rows:
        for part in [number] if parts == servers else range(parts):
            for content in ("vectors", "sums", "frozen") if with_frozen else ("vectors", "sums"):
                stop = 0
                for piece in snapshot.pieces(part_name(table, part, content), _piece_rows(settings)):
                    start, stop = stop, stop + len(piece)
                    places: Array | slice = slice(None)
                    numbers: Array | slice = slice(start, stop)
                    if parts != servers:
                        places, numbers = held_by(np.arange(start, stop) * parts + part, number, servers)
                    server.ask(Server.write_piece, table, content, numbers, piece[places])


def write_catalogue(
    catalogue: Client[Catalogue], folder: Location, has_documents: bool
) -> tuple[dict[str, int], float]:
    """Returns the sizes of the files, and the unigram table's z."""
    state, documents = catalogue.ask(Catalogue.state)
    tables = {"keys": state.live, "pending": state.pending, "removed": state.removed}
    if has_documents:
        tables["documents"] = documents
    with explaining(ModelError, f"write to {folder}"):
        sizes = {f"{name}.parquet": write_table(folder / f"{name}.parquet", table) for name, table in tables.items()}
        sizes["unigram.npy"] = write_array(folder / "unigram.npy", state.unigram.shape, np.int32, [state.unigram])
    return sizes, state.z


def read_catalogue(catalogue: Client[Catalogue], snapshot: Snapshot) -> None:
    version = snapshot.version
    live, pending, removed = (snapshot.table(f"{name}.parquet") for name in ("keys", "pending", "removed"))
    unigram = np.asarray(snapshot.array("unigram.npy"))
    state = VocabularyState(
        live, pending, removed, unigram, version.unigram_z, version.count_error, version.rows["words"]
    )
    catalogue.ask(Catalogue.load, state, snapshot.table("documents.parquet") if version.id_type else None)
