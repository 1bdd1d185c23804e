"""An actor that holds some parts of the catalogue."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, grouped
from raysgns.data.text.subwords import bags_of
from raysgns.model.moving_in.source import Published
from raysgns.options.settings import Settings
from raysgns.protocol import messages
from raysgns.protocol.actors import Catalogue
from raysgns.protocol.client import MakeRef, Ref, Result
from raysgns.protocol.messages import Growth, IdTally, RowChanges, StoredPart
from raysgns.protocol.placement import overlapping, share_size
from raysgns.protocol.spaces import IdSpace, Space
from raysgns.server.part import Part, divide
from raysgns.threaded import Threads
from raysgns.vocab.counter import Tally
from raysgns.vocab.parts import Places, deal_keys, one_by_one, pick


class _Arrivals:
    """Which shards of the latest batch have come. A shard comes twice if its worker was lost or overtaken."""

    def __init__(self) -> None:
        self._serial, self._shards = -1, set[int]()

    def awaits(self, serial: int, shard: int) -> bool:
        if serial > self._serial:
            self._serial, self._shards = serial, set()
        return serial == self._serial and shard not in self._shards

    def is_first(self, serial: int, shard: int) -> bool:
        if not self.awaits(serial, shard):
            return False
        self._shards.add(shard)
        return True


class KeyCatalogue(Catalogue):
    """A part adds its number to each seed, so that no two draw alike."""

    def __init__(self, settings: Settings, number: int, make_ref: MakeRef = Ref) -> None:
        self._settings = settings
        self._held = settings.parts_by_catalogue[number]
        self._make_ref = make_ref
        self._threads = Threads(settings.threads)
        self._part_threads = self._threads.shared_by(len(self._held))
        self._counted = defaultdict[Space, _Arrivals](_Arrivals)
        self._inheritance = defaultdict[int, list[StoredPart]](list)

    def ping(self) -> None:
        pass

    def start(self, key_type: pa.DataType, id_type: pa.DataType | None) -> None:
        self._new_part = partial(Part, self._settings, key_type, id_type or pa.int64(), self._part_threads)
        self._parts = {number: self._new_part() for number in self._held}

    def load(self, stored: StoredPart, number: int, parts: int) -> None:
        own_parts = self._settings.catalogue_parts
        if parts == own_parts:
            self._parts[number].load(stored)
            return
        for heir, share in divide(stored, overlapping(number, parts, own_parts), own_parts).items():
            if heir in self._held:
                self._inheritance[heir].append(share)
                if number == overlapping(heir, own_parts, parts)[-1]:
                    self._parts[heir].inherit(self._inheritance.pop(heir))

    def state(self, part: int) -> StoredPart:
        return self._parts[part].state()

    def sizes(self) -> list[messages.Sizes]:
        return [
            messages.Sizes(
                len(part.keys), len(part.ids.get("documents", ())), part.keys.error, part.keys.highest_count()
            )
            for part in self._parts.values()
        ]

    def weights(self) -> list[messages.Weight]:
        return [part.keys.weight for part in self._parts.values()]

    def count_keys(self, tally: Tally, serial: int, shard: int) -> None:
        if self._counted["keys"].is_first(serial, shard):
            self._for_dealt(lambda part, places: part.keys.observe(tally.take(places, self._part_threads)), tally.keys)

    def see_keys(self, keys: pa.Array, serial: int, shard: int) -> None:
        if self._counted["keys"].awaits(serial, shard):
            for part, places in self._dealt(keys):
                part.keys.see(pick(keys, places))

    def age(self) -> None:
        for part in self._parts.values():
            for register in part.registers.values():
                register.age()

    def expire(self, space: Space, after: int) -> list[Growth]:
        return [part.note(space, part.registers[space].expire(after)) for part in self._parts.values()]

    def stale_keys(self, after: int) -> list[pa.Array]:
        return [part.keys.stale_keys(after) for part in self._parts.values()]

    def used_rows(self, space: Space) -> list[Array]:
        return [part.used_rows(space) for part in self._parts.values()]

    def close_gaps(self, space: Space, used: Array) -> None:
        for number in self._held:
            stored = self._parts[number].state_without_gaps(space, used)
            self._parts[number] = self._new_part()
            self._parts[number].inherit([stored])

    def used_pieces(self, features: Ref[pa.Table] | None) -> list[Array]:
        lines = features.fetch() if features else None
        bags = (bags_of(part.keys.living_keys(), self._settings, lines) for part in self._parts.values())
        return [pa.array(bag.ids).unique().to_numpy() for bag in bags]

    def keep_only(self, space: IdSpace, ids: pa.Array) -> list[Growth]:
        return [part.note(space, part.ids[space].keep_only(pick(ids, at))) for part, at in self._dealt(ids)]

    def rivals(self) -> list[messages.Rivals]:
        return self._threads.each(lambda part: part.keys.rivals(), self._parts.values())

    def admit_keys(self, seed: int, rooms: Sequence[int] | None) -> list[Growth]:
        def admit(number: int) -> Growth:
            part = self._parts[number]
            return part.note("keys", part.keys.admit(seed + number, rooms[number] if rooms else None))

        return self._threads.each(admit, self._parts)

    def adopt(self, published: Ref[Published]) -> list[Growth]:
        rows = published.fetch()
        return [part.adopt(rows.take(places)) for part, places in self._dealt(rows.keys)]

    def count_ids(self, space: IdSpace, tally: IdTally, serial: int, shard: int) -> None:
        if self._counted[space].is_first(serial, shard):
            for part, places in self._dealt(tally.ids):
                part.ids[space].observe(tally.take(places))

    def admit_ids(self, space: IdSpace) -> list[Growth]:
        return self._threads.each(lambda part: part.note(space, *part.ids[space].admit()), self._parts.values())

    def remove(self, space: Space, keys: pa.Array) -> list[Growth]:
        return [part.note(space, part.registers[space].remove(pick(keys, at))) for part, at in self._dealt(keys)]

    def hand_over(self, first_rows: Sequence[int], row_count: int) -> list[Ref[RowChanges]]:
        threads = self._threads
        servers = self._settings.num_servers
        changes = threads.each(lambda number: self._parts[number].hand_over(first_rows[number]), self._parts)
        started, hashes, freed = (
            threads.joined([getattr(change, name) for change in changes]) for name in ("started", "hashes", "freed")
        )
        published = [change.vectors for change in changes if change.vectors is not None]
        vectors = np.concatenate(published) if published else None
        starting = threads.piles(lambda at: started[at] % servers, len(started), servers)
        leaving = grouped(freed % servers, servers)
        return [
            self._make_ref(
                RowChanges(
                    threads.map(lambda places: started[places] // servers, starting[server]),
                    threads.take(hashes, starting[server]),
                    freed[leaving[server]] // servers,
                    share_size(row_count, server, servers),
                    None if vectors is None else vectors[starting[server]],
                )
            )
            for server in range(servers)
        ]

    def restore(self, space: Space, keys: pa.Array) -> list[int]:
        return [part.registers[space].restore(keys) for part in self._parts.values()]

    def decay(self, factor: float, seed: int) -> None:
        for part in self._parts.values():
            part.keys.decay(factor, seed)

    def reconsider(self) -> None:
        for part in self._parts.values():
            part.keys.reconsider()

    def lexicon(self, keys: pa.Array | None, limit: int | None) -> list[messages.Lexicon]:
        if keys is None:
            return self._threads.each(lambda part: part.lexicon(None, limit), self._parts.values())
        return self._for_dealt(lambda part, places: part.lexicon(self._part_threads.take(keys, places), limit), keys)

    def rows_of(self, space: IdSpace, ids: pa.Array) -> Array:
        rows = np.full(len(ids), -1, np.int32)
        for part, places in self._dealt(ids):
            rows[places] = part.rows_of(space, pick(ids, places))
        return rows

    def draw_negatives(self, counts: Sequence[int], seed: int) -> Array:
        return np.concatenate([part.draw_negatives(counts[at], seed + at) for at, part in self._parts.items()])

    def _for_dealt(self, function: Callable[[Part, Places], Result], keys: pa.Array) -> list[Result]:
        return self._threads.each(lambda dealt: function(*dealt), self._dealt(keys))

    def _dealt(self, keys: pa.Array) -> Iterator[tuple[Part, Places]]:
        dealt = deal_keys(keys, self._settings.catalogue_parts, one_by_one(self._held), self._threads)
        return zip(self._parts.values(), dealt, strict=True)
