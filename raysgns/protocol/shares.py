"""Writing and reading one actor's share of a stored model.

These functions take a client of the actor. For an object store they run on the actor itself. A
local folder may exist on the driver's machine alone, so then they run there, and rows come and go
in pieces. Either way no process holds more than its own share.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from raysgns.arrays import Array
from raysgns.errors import ModelError
from raysgns.files.location import Location, explaining
from raysgns.objectives.base import KEY_TABLES
from raysgns.options.settings import Settings
from raysgns.parallel import run_on_threads
from raysgns.protocol.actors import Catalogue, Server
from raysgns.protocol.client import Client, gather
from raysgns.protocol.messages import StoredPart
from raysgns.protocol.placement import held_by, overlapping, share_size
from raysgns.storage.manifest import PartFigures
from raysgns.storage.snapshot import PIECE_BYTES, Snapshot, catalogue_name, part_name, write_array, write_table

_CONTENTS = {"vectors": np.float32, "sums": np.float64, "frozen": np.bool_}
_FREE_ID_ROWS = "free.npy"


def _piece_rows(settings: Settings) -> int:
    return PIECE_BYTES // (4 * settings.vector_size + 8)


def pieces_of(rows: Array, settings: Settings) -> list[slice]:
    """Ranges of places among `rows`, each of a size that one process can hold."""
    step = _piece_rows(settings)
    return [slice(start, min(start + step, len(rows))) for start in range(0, len(rows), step)]


def read_column(servers: Sequence[Client[Server]], table: str, content: str, rows: Array) -> Array:
    """The "vectors", "sums" or "frozen" flags of any of the model's rows."""
    dealt = [held_by(rows, number, len(servers)) for number in range(len(servers))]
    asked = zip(servers, dealt, strict=True)
    pieces = gather(server.submit(Server.read_piece, table, content, numbers, False) for server, (_, numbers) in asked)
    return np.concatenate(pieces)[np.argsort(np.concatenate([places for places, _ in dealt]))]


def write_column(servers: Sequence[Client[Server]], table: str, content: str, rows: Array, values: Array) -> None:
    for number, server in enumerate(servers):
        places, numbers = held_by(rows, number, len(servers))
        server.ask(Server.write_piece, table, content, numbers, values[places])


def write_rows(
    server: Client[Server], number: int, settings: Settings, folder: Location, rows: Mapping[str, int], is_final: bool
) -> dict[str, int]:
    """Returns the sizes of the files. Which rows are frozen matters only to the run that froze them."""
    step = _piece_rows(settings)

    def write(file: tuple[str, str]) -> tuple[str, int]:
        table, content = file
        name = part_name(table, number, content)
        count = share_size(rows[table], number, settings.num_servers)
        shape = (count, settings.vector_size) if content == "vectors" else (count,)
        ranges = (slice(at, at + step) for at in range(0, count, step))
        pieces = (server.ask(Server.read_piece, table, content, numbers, is_final) for numbers in ranges)
        with explaining(ModelError, f"write {folder / name}"):
            return name, write_array(folder / name, shape, _CONTENTS[content], pieces)

    contents = [content for content in _CONTENTS if content != "frozen" or (settings.freeze and not is_final)]
    return dict(run_on_threads(write, itertools.product(rows, contents), settings.threads))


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
    catalogue: Client[Catalogue], held: range, parts: int, folder: Location, id_space: str | None
) -> tuple[dict[str, int], list[PartFigures]]:
    """Returns the sizes of the files, and what the manifest says of each part."""
    sizes, figures = {}, []
    for part in held:
        stored = catalogue.ask(Catalogue.state, part)
        arrays = {"unigram.npy": stored.unigram} | ({"rows.npy": stored.rows} if parts > 1 else {})
        arrays |= {_FREE_ID_ROWS: stored.free_id_rows} if len(stored.free_id_rows) else {}
        with explaining(ModelError, f"write to {folder}"):
            for kind, listing in _listings(id_space).items():
                name = catalogue_name(listing, part, parts)
                sizes[name] = write_table(folder / name, stored.tables[kind])
            for kind, array in arrays.items():
                name = catalogue_name(kind, part, parts)
                sizes[name] = write_array(folder / name, array.shape, np.int32, [array])
        figures.append(PartFigures(unigram_z=stored.z, count_error=stored.error))
    return sizes, figures


def read_catalogue(catalogue: Client[Catalogue], held: range, parts: int, snapshot: Snapshot) -> None:
    """The model may have been stored in another number of parts."""
    version, stored_parts = snapshot.version, len(snapshot.version.catalogue)
    id_space = next((table for table in version.rows if table not in KEY_TABLES), None)
    for number in sorted({number for part in held for number in overlapping(part, parts, stored_parts)}):
        named = functools.partial(catalogue_name, part=number, parts=stored_parts)
        tables = {kind: snapshot.table(named(listing)) for kind, listing in _listings(id_space).items()}
        rows = snapshot.array(named("rows.npy")) if stored_parts > 1 else np.arange(version.rows["words"])
        unigram, figures = np.asarray(snapshot.array(named("unigram.npy"))), version.catalogue[number]
        free = np.array(snapshot.array(named(_FREE_ID_ROWS)) if named(_FREE_ID_ROWS) in version.files else (), np.int32)
        stored = StoredPart(tables, np.array(rows, np.int32), free, unigram, figures.unigram_z, figures.count_error)
        catalogue.ask(Catalogue.load, stored, number, stored_parts)


def _listings(id_space: str | None) -> dict[str, str]:
    """The file of each of a part's tables."""
    return {kind: f"{kind}.parquet" for kind in ("keys", "pending", "removed", id_space) if kind}
