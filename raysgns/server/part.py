"""One part of the catalogue: the keys and ids in a range of hashes, and the rows that it gives them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, empty, grown
from raysgns.model.moving_in.source import Published
from raysgns.options.settings import Settings
from raysgns.protocol.messages import Growth, Lexicon, RowChanges, StoredPart
from raysgns.protocol.spaces import IdSpace, Space
from raysgns.server.id_register import IdRegister
from raysgns.server.vocabulary import Vocabulary
from raysgns.threaded import Threads
from raysgns.vocab.parts import deal_keys, one_by_one, pick


class OwnedRows:
    """The rows of a table that a part gives out, ascending. Within the part, a row goes by its place among them."""

    def __init__(self, rows: Array) -> None:
        self._rows, self._count = rows, len(rows)

    @property
    def rows(self) -> Array:
        return self._rows[: self._count]

    def extend(self, first_row: int, count: int) -> None:
        """Up to `count` rows in all."""
        self._rows = grown(self._rows, count)
        self._rows[self._count : count] = np.arange(first_row, first_row + count - self._count)
        self._count = count


class Part:
    def __init__(self, settings: Settings, key_type: pa.DataType, id_type: pa.DataType, threads: Threads) -> None:
        self._threads = threads
        self.keys = Vocabulary(settings, key_type, settings.catalogue_parts, threads)
        self.ids: dict[IdSpace, IdRegister] = {}
        self.registers: dict[Space, Vocabulary | IdRegister] = {"keys": self.keys}
        if space := settings.id_space:
            self.ids[space] = self.registers[space] = IdRegister(id_type, threads)
        self._owned = {space: OwnedRows(empty(np.int32)) for space in self.registers}
        self._waiting: tuple[OwnedRows, RowChanges] | None = None

    def note(self, space: Space, changes: RowChanges, repeated: int = 0, removed: int = 0) -> Growth:
        """Keeps what has changed in a space until it is handed over."""
        owned = self._owned[space]
        self._waiting = owned, changes
        return Growth(changes.row_count - len(owned.rows), len(changes.started), len(changes.freed), repeated, removed)

    def adopt(self, published: Published) -> Growth:
        kind, keys, vectors, counts = published
        if kind == "pieces":
            return self.note("pieces", self.ids["pieces"].adopt(keys, vectors))
        return self.note(
            "keys", self.keys.adopt(keys, vectors, counts) if kind == "keys" else self.keys.refill(keys, vectors)
        )

    def hand_over(self, first_row: int) -> RowChanges:
        """The changes that were last noted, by the model's own rows."""
        assert self._waiting
        owned, changes = self._waiting
        self._waiting = None
        owned.extend(first_row, changes.row_count)
        return replace(
            changes, started=self._threads.take(owned.rows, changes.started), freed=owned.rows[changes.freed]
        )

    def lexicon(self, keys: pa.Array | None, limit: int | None) -> Lexicon:
        lexicon = self.keys.lexicon(keys, limit)
        return replace(lexicon, rows=self._threads.take(self._owned["keys"].rows, lexicon.rows))

    def rows_of(self, space: IdSpace, ids: pa.Array) -> Array:
        rows = self.ids[space].rows(ids)
        rows[rows >= 0] = self._owned[space].rows[rows[rows >= 0]]
        return rows

    def used_rows(self, space: Space) -> Array:
        return np.delete(self._owned[space].rows, self.registers[space].free_rows)

    def state_without_gaps(self, space: Space, used: Array) -> StoredPart:
        """Its unigram table no longer fits, so it is for `inherit`."""
        stored = self.state()
        rows = used.searchsorted(stored.tables[space]["row"].to_numpy()).astype(np.int32)
        stored = replace(stored, tables=stored.tables | {space: _with_rows(stored.tables[space], rows)})
        return replace(stored, rows=rows) if space == "keys" else replace(stored, free_id_rows=empty(np.int32))

    def draw_negatives(self, count: int, seed: int) -> Array:
        return self._owned["keys"].rows.take(self.keys.unigram.draw(count, seed)) if count else empty(np.int32)

    def state(self) -> StoredPart:
        tables = self.keys.tables()
        rows = self._owned["keys"].rows
        tables["keys"] = _with_rows(tables["keys"], self._threads.take(rows, tables["keys"]["row"].to_numpy()))
        free_id_rows = empty(np.int32)
        for space, register in self.ids.items():
            ids = register.state()
            tables[space] = _with_rows(ids, self._owned[space].rows[ids["row"].to_numpy()])
            free_id_rows = self._owned[space].rows[register.free_rows]
        return StoredPart(tables, rows, free_id_rows, self.keys.unigram.slots, self.keys.unigram.z, self.keys.error)

    def load(self, stored: StoredPart) -> None:
        self._owned["keys"] = OwnedRows(np.array(stored.rows))
        live = stored.tables["keys"]
        tables = stored.tables | {"keys": _with_rows(live, stored.rows.searchsorted(live["row"].to_numpy()))}
        self.keys.load(tables, len(stored.rows), stored.unigram, stored.z, stored.error)
        for space, register in self.ids.items():
            taken = tables[space]["row"].to_numpy()
            rows = np.sort(np.concatenate([taken, stored.free_id_rows]))
            self._owned[space] = OwnedRows(rows)
            register.load(_with_rows(tables[space], rows.searchsorted(taken)), len(rows))

    def inherit(self, shares: Sequence[StoredPart]) -> None:
        """Loads what `divide` has left it of each part of a catalogue that was cut another way."""
        tables = {kind: pa.concat_tables(share.tables[kind] for share in shares) for kind in shares[0].tables}
        for space in self.ids:
            tables[space] = tables[space].sort_by("row")
        rows = np.sort(np.concatenate([share.rows for share in shares]))
        free = np.concatenate([share.free_id_rows for share in shares])
        self.load(StoredPart(tables, rows, free, empty(np.int32), 0, max(share.error for share in shares)))
        self.keys.reconsider()


def divide(stored: StoredPart, heirs: range, parts: int) -> dict[int, StoredPart]:
    """Each heir's keys and ids, with their rows and an equal share of the free ones, and no unigram table."""
    dealt = {
        kind: deal_keys(table["key"].combine_chunks(), parts, one_by_one(heirs))
        for kind, table in stored.tables.items()
    }
    free, shares = np.setdiff1d(stored.rows, stored.tables["keys"]["row"].to_numpy(), assume_unique=True), {}
    for place, heir in enumerate(heirs):
        tables = {kind: pick(table, dealt[kind][place]) for kind, table in stored.tables.items()}
        rows = np.concatenate([tables["keys"]["row"].to_numpy(), free[place :: len(heirs)]])
        shares[heir] = StoredPart(
            tables, rows, stored.free_id_rows[place :: len(heirs)], empty(np.int32), 0, stored.error
        )
    return shares


def _with_rows(table: pa.Table, rows: Array) -> pa.Table:
    return table.set_column(table.column_names.index("row"), "row", pa.array(rows, pa.int32()))
