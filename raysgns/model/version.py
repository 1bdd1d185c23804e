"""One version of a stored model: what the rest of the package reads a model through."""

import threading
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from raysgns.arrays import other_than
from raysgns.data.text.analyzer import Analyzer
from raysgns.data.text.tokenize import Tokenizer
from raysgns.errors import ConfigError, ModelError
from raysgns.model.keys import Key
from raysgns.model.search.index import ExactIndex
from raysgns.model.spelling import Speller
from raysgns.model.tables import read_table
from raysgns.model.vectors import KeyedVectors
from raysgns.options.config import Config
from raysgns.storage.manifest import State, arrow_type
from raysgns.storage.report import Report
from raysgns.storage.snapshot import ERASED, Snapshot

if TYPE_CHECKING:  # each is imported on first use, so that a first lookup comes soon
    from raysgns.model.inference.texts import Inferrer
    from raysgns.model.recommending.candidates import Scoring
    from raysgns.model.recommending.recommender import Recommender

TABLES = ("words", "context", "sum", "documents", "queries", "candidates")
TOKENIZER = "tokenizer.json"


def stored_definition(snapshot: Snapshot) -> bytes | None:
    """The version's copy of a Hugging Face tokenizer, if it has one."""
    return snapshot.content(TOKENIZER).tobytes() if TOKENIZER in snapshot.version.files else None


class ModelVersion:
    """A version never changes, and threads may share it. Each part is read on first use, and kept.

    Reading a part of a remote version that has since been deleted raises MissingFileError.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._tables: dict[str, KeyedVectors] = {}
        self._reading = threading.RLock()  # so that a table is downloaded once

    def __reduce__(self) -> tuple[Any, ...]:
        """The tables would be a second copy of the files."""
        return ModelVersion, (self.snapshot,)

    @property
    def key_type(self) -> pa.DataType:
        return arrow_type(self.snapshot.version.key_type)

    @property
    def finished(self) -> bool:
        return self.snapshot.version.number is not None

    @property
    def has_documents(self) -> bool:
        return self.snapshot.version.id_type is not None

    @property
    def tables_read(self) -> list[str]:
        return list(self._tables)

    @cached_property
    def state(self) -> State:
        return self.snapshot.state()

    @cached_property
    def config(self) -> Config:
        return Config(**self.state.settled)

    @cached_property
    def reports(self) -> list[Report]:
        return self.snapshot.reports()

    @cached_property
    def analyzer(self) -> Analyzer:
        return Analyzer(
            Tokenizer.of(self.config, stored_definition(self.snapshot)), self.key_type, self.snapshot.phrases()
        )

    @property
    def speller(self) -> Speller:
        speller = self.table("words").speller
        assert speller
        return speller

    def spell(self, key: Key) -> Key:
        """The key itself if the model has it, and otherwise as training would have spelt it."""
        return self.table("words").spell(key)

    @cached_property
    def inferrer(self) -> "Inferrer":
        """Of texts."""
        from raysgns.model.inference.means import MeanInferrer

        words = self.table("words")
        if not self.has_documents:
            return MeanInferrer(words)
        from raysgns.model.inference.spherical import SphericalInferrer  # imports Numba

        return SphericalInferrer(self.speller, words.key_array, words.counts, words.vectors, self.state.document_rate)

    @cached_property
    def scoring(self) -> "Scoring":
        from raysgns.model.recommending.candidates import scoring_of

        return scoring_of(self.table("words"), self.table("context"), self.config)

    @cached_property
    def recommender(self) -> "Recommender":
        from raysgns.model.recommending.recommender import Recommender

        with self._reading:  # so that threads which start together make one table of candidates
            candidates = ExactIndex(self.table("candidates").vectors)
        return Recommender(self.scoring.queries, candidates, self.scoring.popular)

    def table(self, name: str) -> KeyedVectors:
        if name not in TABLES:
            raise ConfigError(f"table must be one of {', '.join(TABLES)}, not {name!r}.")
        if name not in self._tables:
            with self._reading:
                if name not in self._tables:
                    self._tables |= self._read_tables(name)
        return self._tables[name]

    def in_doubt(self, table: str) -> pa.Array | None:
        """The keys of a table that `remove` may have taken out or moved since this version was published."""
        name = ERASED["documents" if table == "documents" else "keys"]
        if name not in self.snapshot.version.files:
            return None
        keys = self.snapshot.table(name)["key"].combine_chunks()
        words = self.table("words")
        if table in ("queries", "candidates") and words.pieces and words.pieces.described_keys is not None:
            # The rows of keys that are known by their features alone are worked out from all the trained ones.
            untrained = other_than(words.pieces.described_keys.cast(keys.type), words.key_array)
            return pa.concat_arrays([keys, untrained])
        return keys

    def _read_tables(self, name: str) -> dict[str, KeyedVectors]:
        """The table of that name, and any that is made along with it."""
        if name in ("queries", "candidates"):
            return self.scoring.tables
        if name == "documents":
            self._require_documents()
        return {name: read_table(self.snapshot, name, self.analyzer)}

    def _require_documents(self) -> None:
        if not self.has_documents:
            raise ModelError(
                "Skip-gram and CBOW have no document vectors. Train with objective 'spherical' to get them."
            )
