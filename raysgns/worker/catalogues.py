"""The catalogue as a worker sees it: each key goes to the actor that has its part, and all are asked at once."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array, derive_seed
from raysgns.options.settings import Settings
from raysgns.protocol.actors import Catalogue
from raysgns.protocol.client import Client, gather
from raysgns.protocol.messages import IdTally, Lexicon, Weight
from raysgns.protocol.spaces import IdSpace
from raysgns.threaded import Threads
from raysgns.vocab.counter import Tally
from raysgns.vocab.parts import Places, deal_keys, pick
from raysgns.vocab.unigram import shuffled, spread


class Catalogues:
    def __init__(self, clients: Sequence[Client[Catalogue]], settings: Settings) -> None:
        self._clients = clients
        self._parts = settings.catalogue_parts
        self._held = settings.parts_by_catalogue
        self._threads = Threads(settings.threads)

    def count_keys(self, tally: Tally, serial: int, shard: int) -> None:
        shares = ((client, tally.take(places, self._threads)) for client, places in self._dealt(tally.keys))
        gather(client.submit(Catalogue.count_keys, share, serial, shard) for client, share in shares)

    def see_keys(self, keys: pa.Array, serial: int, shard: int) -> None:
        gather(client.submit(Catalogue.see_keys, pick(keys, at), serial, shard) for client, at in self._dealt(keys))

    def count_ids(self, space: IdSpace, tally: IdTally, serial: int, shard: int) -> None:
        dealt = self._dealt(tally.ids)
        gather(client.submit(Catalogue.count_ids, space, tally.take(at), serial, shard) for client, at in dealt)

    def lexicon(self, keys: pa.Array | None) -> Lexicon:
        """Those of `keys` that have rows, or with None all that do."""
        if keys is None:
            replies = [client.submit(Catalogue.lexicon, None, None) for client in self._clients]
        else:
            shares = ((client, self._threads.take(keys, places)) for client, places in self._dealt(keys))
            replies = [client.submit(Catalogue.lexicon, share, None) for client, share in shares]
        return Lexicon.merged([part for parts in gather(replies) for part in parts], threads=self._threads)

    def rows_of(self, space: IdSpace, ids: pa.Array) -> Array:
        rows = np.empty(len(ids), np.int32)
        asked = [(at, client.submit(Catalogue.rows_of, space, pick(ids, at))) for client, at in self._dealt(ids)]
        for places, reply in asked:
            rows[places] = reply.result()
        return rows

    def draw_negatives(self, count: int, seed: int, weights: Sequence[Weight]) -> Array:
        """As from one unigram table: each part gives its share of the draws, to within one."""
        random = np.random.default_rng(seed)
        parts = spread(np.arange(self._parts), np.array([weight.z for weight in weights]), count, random.random())
        counts = np.bincount(parts, minlength=self._parts).tolist()
        draws = np.concatenate(
            gather(client.submit(Catalogue.draw_negatives, counts, seed) for client in self._clients)
        )
        return draws if self._parts == 1 else shuffled(draws, derive_seed(seed))

    def _dealt(self, keys: pa.Array) -> Iterator[tuple[Client[Catalogue], Places]]:
        return zip(self._clients, deal_keys(keys, self._parts, self._held, self._threads), strict=True)
