"""The catalogue: the vocabulary and the documents' ids, as one actor."""

import pyarrow as pa

from raysgns.arrays import Array
from raysgns.protocol.actors import Catalogue
from raysgns.protocol.messages import DocumentTally, Lexicon, RowChanges, Sizes, VocabularyState
from raysgns.server.document_ids import DocumentIds
from raysgns.server.vocabulary import Vocabulary
from raysgns.settings import Settings
from raysgns.vocab.counter import Tally


class KeyCatalogue(Catalogue):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def ping(self) -> None:
        pass

    def start(self, key_type: pa.DataType, id_type: pa.DataType | None) -> None:
        self._keys, self._ids = Vocabulary(self._settings, key_type), DocumentIds(id_type or pa.int64())

    def load(self, vocabulary: VocabularyState, documents: pa.Table | None) -> None:
        self._keys.load(vocabulary)
        if documents is not None:
            self._ids.load(documents)

    def state(self) -> tuple[VocabularyState, pa.Table]:
        return self._keys.state(), self._ids.state()

    def sizes(self) -> Sizes:
        return Sizes(len(self._keys), len(self._ids), self._keys.error)

    def highest_count(self) -> int:
        return self._keys.highest_count()

    def count_keys(self, tally: Tally) -> None:
        self._keys.observe(tally)

    def admit_keys(self, seed: int) -> RowChanges:
        return self._keys.admit(seed)

    def adopt_keys(self, keys: pa.Array) -> tuple[RowChanges, Array]:
        return self._keys.adopt(keys)

    def count_documents(self, tally: DocumentTally) -> None:
        self._ids.observe(tally)

    def admit_documents(self) -> tuple[RowChanges, int, int]:
        return self._ids.admit()

    def remove(self, keys: pa.Array, ids: pa.Array) -> tuple[RowChanges, RowChanges]:
        return self._keys.remove(keys), self._ids.remove(ids)

    def restore(self, keys: pa.Array, ids: pa.Array) -> int:
        return self._keys.restore(keys) + self._ids.restore(ids)

    def decay(self, factor: float, seed: int) -> None:
        self._keys.decay(factor, seed)

    def reconsider(self) -> None:
        self._keys.reconsider()

    def lexicon(self, keys: pa.Array | None, limit: int | None) -> Lexicon:
        return self._keys.lexicon(keys, limit)

    def document_rows(self, ids: pa.Array) -> Array:
        return self._ids.rows(ids)

    def draw_negatives(self, count: int, seed: int) -> Array:
        return self._keys.unigram.draw(count, seed)
