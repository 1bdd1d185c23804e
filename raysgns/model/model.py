"""A stored model, opened for use."""

import logging
import threading
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

import pyarrow as pa

from raysgns.arrays import Array
from raysgns.errors import ConfigError, ModelError
from raysgns.files.location import Location, PathLike, StorageOptions, explaining
from raysgns.model.formats.changes import export_changes
from raysgns.model.formats.export import export
from raysgns.model.formats.fasttext import Surroundings
from raysgns.model.recommending import recommend
from raysgns.model.scoring import scoring_tables
from raysgns.model.search.choice import Neighbours
from raysgns.model.tables import read_table
from raysgns.model.vectors import Key, KeyedVectors
from raysgns.options.config import Config
from raysgns.storage.manifest import State, Version, arrow_type, read_manifest
from raysgns.storage.overwriting import check_replaceable
from raysgns.storage.report import Report
from raysgns.storage.snapshot import ERASED, MissingFileError, Snapshot, newest, open_snapshot, write_bytes
from raysgns.storage.writer import Writer

if TYPE_CHECKING:
    from raysgns.data.text.phrases import Joiner
    from raysgns.model.inference import Inferrer

TABLES = ("words", "context", "sum", "documents", "queries", "candidates")

Result = TypeVar("Result")
log = logging.getLogger("raysgns")


class Model:
    """Word vectors, document vectors and the reports of the runs that made them. Get one from `raysgns.load`."""

    outcome: Literal["trained", "resumed", "updated", "idle"] | None = None  # what `refresh` did, if it returned this
    _cached_reports: list[Report]

    def __init__(self, folder: Location, checkpoint: bool = False, version: int | Version | None = None) -> None:
        """`version` is the number of one that is kept, or a version that has not been published."""
        self._folder, self._wants_checkpoint, self._wanted_version = folder, checkpoint, version
        self._reading = threading.RLock()  # so that no thread caches a part of a version that another has left
        self._open()

    def __repr__(self) -> str:
        version = self._snapshot.version
        sizes = f"{version.keys:,} keys, {version.documents:,} documents, {version.vector_size} dimensions"
        return f"<raysgns.Model: {version.objective}, {sizes}>"

    def __getstate__(self) -> dict[str, Any]:
        """The tables would be a second copy of the files."""
        return vars(self) | {"_tables": {}, "_cached_inferrer": None, "_cached_joiner": None, "_reading": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _reading=threading.RLock())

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
        return self.version is not None

    @property
    def version(self) -> int | None:
        """The number that `load` and `rollback` know it by. A checkpoint has none."""
        return self._snapshot.version.number

    @property
    def config(self) -> Config:
        """The options of the last run that trained."""
        return Config(**self._state.settled)

    @property
    def reports(self) -> list[Report]:
        """One for each run that changed the model, oldest first."""
        with self._reading:
            self._cached_reports = self._cached_reports or self._from_one_version(lambda: self._snapshot.reports())
            return self._cached_reports

    @cached_property
    def report(self) -> Report:
        """What the last run read, dropped and trained."""
        return self._state.reports[-1]

    def is_stale(self) -> bool:
        """Whether an update, a rollback or a removal has since changed the folder's model. It reads one small file."""
        current = newest(read_manifest(self._folder), self._wants_checkpoint)
        return current is not None and current.folder != self._snapshot.version.folder

    def latest(self) -> "Model":
        """This model, or if it is stale the current one, with the tables read that this one has used.

        This one is left as it is, so other threads can go on querying it.
        """
        if not self.is_stale():
            return self
        current = Model(self._folder, self._wants_checkpoint)
        for name in list(self._tables):
            if name != "documents" or current._snapshot.version.id_type:
                current.table(name)
        return current

    def table(self, name: str) -> KeyedVectors:
        """One of "words", "context", "sum" (of those two), "documents", "queries" and "candidates".

        The inner product of a query and a candidate is the score that `recommend` gives.
        """
        if name not in TABLES:
            raise ConfigError(f"table must be one of {', '.join(TABLES)}, not {name!r}.")
        if name == "documents":
            self._require_documents()
        if (table := self._tables.get(name)) is not None:
            return table
        with self._reading:
            while name in ("queries", "candidates") and name not in self._tables:
                tables, words, context, config = self._tables, self.table("words"), self.table("context"), self.config
                tables |= scoring_tables(words, context, config) if tables is self._tables else {}  # or it has moved on
            if name not in self._tables:
                table = self._from_one_version(lambda: read_table(self._snapshot, name))
                self._tables[name] = table
            return self._tables[name]

    @overload
    def recommend(
        self, history: Iterable[Key], topn: int = 10, allow: Iterable[Key] | None = None, exclude: Iterable[Key] = ()
    ) -> Neighbours: ...

    @overload
    def recommend(
        self,
        *,
        histories: Iterable[Iterable[Key]],
        topn: int = 10,
        allow: Iterable[Key] | None = None,
        exclude: Iterable[Key] = (),
    ) -> list[Neighbours]: ...

    def recommend(
        self, history: Any = None, topn: int = 10, allow: Any = None, exclude: Any = (), *, histories: Any = None
    ) -> Any:
        """The `topn` keys that are likeliest after a history, which is oldest first, with their scores.

        The history's own keys are left out, and so are those of `exclude`. `allow` lists the only keys that may
        be given. Unknown keys are skipped, and an empty history gets the most popular. `histories` gives a list
        for each.
        """
        return recommend(self._scoring_tables(), history, histories, topn, allow, exclude)

    def infer(self, texts: Any, *, epochs: int | None = None, column: str | None = None) -> Array:
        """A vector for each text or token list, with the words frozen. One with no known token gets zeros.

        A model that was trained with `group_by` also takes a table of events, and gives a vector for each id, in order.
        """
        config = self.config.replacing(epochs=epochs, column=column or self.config.column)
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
        since: "int | Model | None" = None,
        storage_options: StorageOptions = None,
    ) -> None:
        """Writes a table as "parquet", "word2vec", "word2vec-binary", "glove", "fasttext" or "projector".

        The last is a folder. Only Parquet holds every key. The others refuse one that is empty or
        holds a separator, unless `escape` lets them percent-encode it.

        With `since`, a kept version's number or another model, only the vectors that differ from that one's
        are written. The keys that have gone follow, and are marked in a column `gone`.
        """
        if since is not None:
            if format != "parquet":
                raise ConfigError(f"since needs the format parquet: {format} cannot tell which keys have gone.")
            old = since if isinstance(since, Model) else Model(self._folder, version=since)
            changes = self.table(table)._exported(), old.table(table)._exported(), old._erased(table)
            return export_changes(*changes, Location.of(path, storage_options))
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
            keep_versions = writer.manifest.keep_versions if writer.manifest.model else self.config.keep_versions
            writer.publish(self._snapshot.version.model_copy(update={"folder": folder.name}), keep_versions)

    def _open(self) -> None:
        if isinstance(wanted := self._wanted_version, Version):
            self._manifest, self._snapshot = read_manifest(self._folder), Snapshot(self._folder, wanted)
        else:
            self._manifest, self._snapshot = open_snapshot(self._folder, self._wants_checkpoint, wanted)
        self._cached_reports = []
        self._tables: dict[str, KeyedVectors] = {}
        self._cached_inferrer: Inferrer | None = None
        self._cached_joiner: Joiner | None = None
        self._cached_state: State | None = None

    @property
    def _state(self) -> State:
        if (state := self._cached_state) is None:
            with self._reading:
                state = self._cached_state = self._from_one_version(lambda: self._snapshot.state())
        return state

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

    def _scoring_tables(self) -> tuple[KeyedVectors, KeyedVectors]:
        with self._reading:
            return self.table("queries"), self.table("candidates")

    def _require_documents(self) -> None:
        if self._snapshot.version.id_type is None:
            raise ModelError(
                "Skip-gram and CBOW have no document vectors. Train with objective 'spherical' to get them."
            )

    def _surroundings(self, table: str) -> Surroundings:
        snapshot, context = self._snapshot, None if table == "documents" else self.table("context")._stored
        around = Surroundings(self.config, self.table(table)._pieces, context)
        return around if snapshot is self._snapshot else self._surroundings(table)  # a remote model may have moved on

    def _erased(self, table: str) -> pa.Array | None:
        name = ERASED["documents" if table == "documents" else "keys"]
        if name not in self._snapshot.version.files:
            return None
        return self._snapshot.table(name)["key"].combine_chunks()

    def _phrases(self) -> pa.Table | None:
        return self._from_one_version(lambda: self._snapshot.phrases())

    def _joiner(self) -> "Joiner":
        from raysgns.data.text.phrases import Joiner  # imports Numba

        with self._reading:
            if self._cached_joiner is None:
                self._cached_joiner = Joiner(self._phrases())
            return self._cached_joiner

    def _inferrer(self) -> "Inferrer":
        from raysgns.model.inference import Inferrer  # imports Numba

        self._require_documents()
        with self._reading:
            if self._cached_inferrer is None:
                phrases, words = self._phrases(), self.wv
                self._cached_inferrer = Inferrer(
                    words._keys, words.counts, words.vectors, self._state.document_rate, phrases
                )
            return self._cached_inferrer
