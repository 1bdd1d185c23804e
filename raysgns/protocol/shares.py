"""Writing and reading one server's share of a stored model.

These functions take a link to the server. For an object store they run on the server itself. A
local folder may exist on the driver's machine alone, so then they run there, and rows come and go
in pieces. Either way no process holds more than its own share.
"""

from collections.abc import Mapping

import numpy as np

from raysgns.config import Config
from raysgns.errors import ModelError
from raysgns.locations import Location, explaining
from raysgns.protocol.messages import Link, ask
from raysgns.settings import has_documents
from raysgns.storage.snapshot import PIECE_BYTES, Snapshot, part_name, write_array, write_table
from raysgns.vocab.messages import VocabularyState

_CONTENTS = {"vectors": np.float32, "sums": np.float64, "frozen": np.bool_}


def _piece_rows(config: Config) -> int:
    return PIECE_BYTES // (4 * config.vector_size + 8)


def write_rows(
    server: Link, number: int, config: Config, folder: Location, rows: Mapping[str, int], is_final: bool
) -> dict[str, int]:
    """Returns the sizes of the files. Which rows are frozen matters only to the run that froze them."""
    sizes, step = {}, _piece_rows(config)
    for table, row_count in rows.items():
        count = len(range(number, row_count, config.num_servers))
        for content, dtype in _CONTENTS.items():
            if content == "frozen" and (is_final or not config.freeze):
                continue
            name, shape = (
                part_name(table, number, content),
                (count, config.vector_size) if content == "vectors" else (count,),
            )
            pieces = (
                ask(server, "read_piece", table, content, at, at + step, is_final) for at in range(0, count, step)
            )
            with explaining(ModelError, f"write {folder / name}"):
                sizes[name] = write_array(folder / name, shape, dtype, pieces)
    return sizes


def read_rows(server: Link, number: int, config: Config, snapshot: Snapshot, with_frozen: bool) -> None:
    """The model may have been stored by another number of servers."""
    parts, servers = snapshot.version.parts, config.num_servers
    ask(server, "resize", snapshot.version.rows)
    for table in snapshot.version.rows:
        for part in [number] if parts == servers else range(parts):
            for content in ("vectors", "sums", "frozen") if with_frozen else ("vectors", "sums"):
                start = 0
                for piece in snapshot.pieces(part_name(table, part, content), _piece_rows(config)):
                    if parts == servers:
                        ask(server, "write_piece", table, content, slice(start, start + len(piece)), piece)
                    else:
                        rows = np.arange(start, start + len(piece)) * parts + part
                        mine = rows % servers == number
                        ask(server, "write_piece", table, content, rows[mine] // servers, piece[mine])
                    start += len(piece)


def write_catalogue(server: Link, config: Config, folder: Location) -> tuple[dict[str, int], float]:
    """Writes server 0's keys, counts, unigram table and ids. Returns the sizes of the files, and z."""
    state: VocabularyState = ask(server, "vocabulary.state")
    tables = {"keys": state.live, "pending": state.pending, "removed": state.removed}
    if has_documents(config):
        tables["documents"] = ask(server, "documents.state")
    with explaining(ModelError, f"write to {folder}"):
        sizes = {f"{name}.parquet": write_table(folder / f"{name}.parquet", table) for name, table in tables.items()}
        sizes["unigram.npy"] = write_array(folder / "unigram.npy", state.unigram.shape, np.int32, [state.unigram])
    return sizes, state.z


def read_catalogue(server: Link, snapshot: Snapshot) -> None:
    version = snapshot.version
    tables = [snapshot.table(f"{name}.parquet") for name in ("keys", "pending", "removed")]
    unigram = np.asarray(snapshot.array("unigram.npy"))
    state = VocabularyState(
        tables[0], tables[1], tables[2], unigram, version.unigram_z, version.count_error, version.rows["words"]
    )
    ask(server, "vocabulary.load", state)
    if version.id_type is not None:
        ask(server, "documents.load", snapshot.table("documents.parquet"))
