"""A stored model, opened for use."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raysgns.arrays import Array
from raysgns.config import Config
from raysgns.errors import ConfigError, ModelError
from raysgns.locations import Location, PathLike, StorageOptions, explaining
from raysgns.model.composed import ComposedRows, Pieces
from raysgns.model.export import export
from raysgns.model.fasttext import Surroundings
from raysgns.model.scoring import scoring_tables
from raysgns.model.stored import Rows, StoredRows, SummedRows
from raysgns.model.vectors import KeyedVectors
from raysgns.storage.custody import check_replaceable
from raysgns.storage.features import stored_lines
from raysgns.storage.manifest import State, arrow_type, read_manifest
from raysgns.storage.report import Report
from raysgns.storage.snapshot import MissingFileError, open_snapshot, part_name, write_bytes
from raysgns.storage.writer import Writer

if TYPE_CHECKING:
    from raysgns.corpus.phrases import Joiner
    from raysgns.model.inference import Inferrer

TABLES = ("words", "context", "sum", "documents", "queries", "candidates")

Result = TypeVar("Result")
log = logging.getLogger("raysgns")


def _integers(column: pa.ChunkedArray) -> Array:
    """Arrow's own to_numpy imports pandas, which would double the time that it takes to open a model."""
    return np.from_dlpack(column.combine_chunks())


class Model:
    """Word vectors, document vectors and the reports of the runs that made them. Get one from `raysgns.load`."""

    def __init__(self, folder: Location, checkpoint: bool = False) -> None:
        self._folder, self._wants_checkpoint = folder, checkpoint
        self._open()

    def __repr__(self) -> str:
        version = self._snapshot.version
        sizes = f"{version.keys:,} keys, {version.documents:,} documents, {version.vector_size} dimensions"
        return f"<raysgns.Model: {version.objective}, {sizes}>"

    def __getstate__(self) -> dict[str, Any]:
        """The tables would be a second copy of the files."""
        return vars(self) | {"_tables": {}, "_cached_inferrer": None, "_cached_joiner": None}

    @property
    def wv(self) -> KeyedVectors:
        """The word vectors, most frequent key first."""
        return self.table("words")

    @property
    def dv(self) -> KeyedVectors:
        """The document vectors, in the order in which the documents were first read."""
        return self.table("documents")

    @property
    def finished(self) -> bool:
        """False if this is a checkpoint."""
        return self._snapshot.version == self._manifest.model

    @property
    def config(self) -> Config:
        """The options of the last run that trained."""
        return Config(**self._state.settled)

    @property
    def reports(self) -> list[Report]:
        """One for each run that changed the model, oldest first."""
        return self._state.reports

    @cached_property
    def report(self) -> Report:
        """What the last run read, dropped and trained."""
        return self.reports[-1]

    def table(self, name: str) -> KeyedVectors:
        """One of "words", "context", "sum" (of those two), "documents", "queries" and "candidates".

        The inner product of a query and a candidate is the score that `recommend` gives.
        """
        if name not in TABLES:
            raise ConfigError(f"table must be one of {', '.join(TABLES)}, not {name!r}.")
        if name == "documents":
            self._require_documents()
        while name in ("queries", "candidates") and name not in self._tables:
            tables, words, context, config = self._tables, self.table("words"), self.table("context"), self.config
            tables |= scoring_tables(words, context, config) if tables is self._tables else {}  # or it has moved on
        if name not in self._tables:
            table = self._from_one_version(lambda: self._read_table(name))
            self._tables[name] = table
        return self._tables[name]

    def infer(self, texts: Any, *, epochs: int | None = None, column: str | None = None) -> Array:
        """A vector for each text or token list, with the words frozen. One with no known token gets zeros."""
        config = self.config.replacing(id_column=None, epochs=epochs, column=column or self.config.column)
        return self._inferrer().infer_all(texts, config)

    def tokenize(self, text: Any) -> list[Any]:
        """The tokens that training would make of one text or token list, with the model's phrases joined."""
        from raysgns.model.inference import tokenize_row  # imports Numba

        return tokenize_row(text, self.config.tokenizer, arrow_type(self._snapshot.version.key_type), self._joiner())

    def export(
        self,
        path: PathLike,
        format: str = "parquet",
        *,
        table: str = "words",
        escape: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        """Writes a table as "parquet", "word2vec", "word2vec-binary", "glove", "fasttext" or "projector".

        The last is a folder. Only Parquet holds every key. The others refuse one that is empty or
        holds a separator, unless `escape` lets them percent-encode it.
        """
        around = self._surroundings(table) if format == "fasttext" else None
        export(self.table(table)._exported(), Location.of(path, storage_options), format, escape, around)

    def save(self, output: PathLike, *, overwrite: bool = False, storage_options: StorageOptions = None) -> None:
        """Copies the model to a folder. It can be updated there."""
        if not self.finished:
            assert self._manifest.checkpoint
            advice = self._manifest.checkpoint.way_on()
            raise ModelError(f"Only a finished model can be saved, and this is a checkpoint. {advice}")
        with (
            Writer(Location.of(output, storage_options)) as writer,
            explaining(ModelError, f"write to {writer.folder}"),
        ):
            if not overwrite:
                check_replaceable(writer, storage_options, self._snapshot.version)
            folder = writer.new_version()
            for name in self._snapshot.version.files:
                write_bytes(folder / name, self._snapshot.content(name).data)
            writer.commit(self._snapshot.version.model_copy(update={"folder": folder.name}), None)

    def _open(self) -> None:
        self._manifest, self._snapshot = open_snapshot(self._folder, self._wants_checkpoint)
        self._tables: dict[str, KeyedVectors] = {}
        self._cached_inferrer: Inferrer | None = None
        self._cached_joiner: Joiner | None = None
        self._cached_state: State | None = None

    @property
    def _state(self) -> State:
        if self._cached_state is None:
            self._cached_state = self._from_one_version(lambda: self._snapshot.state())
        return self._cached_state

    def _from_one_version(self, read: Callable[[], Result]) -> Result:
        """A remote model is read lazily. If an update has replaced it meanwhile, all of it moves to the new version."""
        while True:
            try:
                return read()
            except MissingFileError:
                if read_manifest(self._folder).generation == self._manifest.generation:
                    raise
                log.warning("%s has been updated since it was loaded. Reading the new version.", self._folder)
                self._open()

    def _require_documents(self) -> None:
        if self._snapshot.version.id_type is None:
            raise ModelError(
                "Skip-gram and CBOW have no document vectors. Train with objective 'spherical' to get them."
            )

    def _read_table(self, name: str) -> KeyedVectors:
        snapshot = self._snapshot
        if name == "documents":
            listed = snapshot.listing("documents.parquet", ["key", "count", "row", "position"])
            rows = np.flatnonzero(_integers(listed["count"]))  # in format 1, where a line's number is its row
            listed = listed.filter(pc.greater(listed["count"], 0))
            if "row" in listed.column_names:
                if (np.diff(_integers(listed["position"])) < 0).any():
                    listed = listed.sort_by("position")
                rows = _integers(listed["row"])
        else:
            listed = snapshot.listing("keys.parquet", ["key", "count", "row"])
            if len(snapshot.version.catalogue) > 1:
                listed = listed.sort_by([("count", "descending"), ("row", "ascending")])
            rows = _integers(listed["row"])
        keys, pieces = listed["key"].combine_chunks(), None
        stored: Rows = self._read_rows("words" if name == "sum" else name, rows)
        if name in ("words", "sum") and "pieces" in snapshot.version.rows:
            pieces = self._read_pieces()
            stored = ComposedRows(stored, keys, pieces)
        if name == "sum":
            stored = SummedRows(stored, self._read_rows("context", rows))
        return KeyedVectors(keys, _integers(listed["count"]), stored, pieces)

    def _surroundings(self, table: str) -> Surroundings:
        snapshot, context = self._snapshot, None if table == "documents" else self.table("context")._stored
        around = Surroundings(self.config, self.table(table)._pieces, context)
        return around if snapshot is self._snapshot else self._surroundings(table)  # a remote model may have moved on

    def _read_rows(self, table: str, rows: Array) -> StoredRows:
        parts = range(self._snapshot.version.parts)
        return StoredRows([self._snapshot.array(part_name(table, part)) for part in parts], rows)

    def _read_pieces(self) -> Pieces:
        snapshot = self._snapshot
        listed = snapshot.listing("pieces.parquet", ["key", "count", "row"])
        ids, counts, rows = (_integers(listed[column]) for column in ("key", "count", "row"))
        used = np.flatnonzero(counts)
        used = used[np.argsort(ids[used])]
        config = Config(**snapshot.state().settled)
        return Pieces(ids[used], self._read_rows("pieces", rows[used]), config, stored_lines(snapshot))

    def _phrases(self) -> pa.Table | None:
        return self._from_one_version(lambda: self._snapshot.phrases())

    def _joiner(self) -> "Joiner":
        from raysgns.corpus.phrases import Joiner  # imports Numba

        if self._cached_joiner is None:
            self._cached_joiner = Joiner(self._phrases())
        return self._cached_joiner

    def _inferrer(self) -> "Inferrer":
        from raysgns.model.inference import Inferrer  # imports Numba

        self._require_documents()
        if self._cached_inferrer is None:
            phrases, words = self._phrases(), self.wv
            self._cached_inferrer = Inferrer(
                words._keys, words.counts, words.vectors, self._state.document_rate, phrases
            )
        return self._cached_inferrer
