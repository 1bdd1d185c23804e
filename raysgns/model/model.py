"""A stored model, opened for use. A method imports what only it needs, so that a first lookup comes soon."""

import logging
import threading
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Literal, TypeVar, overload

from raysgns.arrays import Array
from raysgns.errors import ConfigError, ModelError
from raysgns.files.location import Location, PathLike, StorageOptions, explaining
from raysgns.model.formats.export import format_by_name
from raysgns.model.keys import Key, Neighbours
from raysgns.model.moving_in.advice import FOR_MODELS, advising
from raysgns.model.removed import check_stay_out
from raysgns.model.spelling import check_not_one_text
from raysgns.model.vectors import KeyedVectors
from raysgns.model.version import ModelVersion
from raysgns.options.config import Config
from raysgns.storage.manifest import Version, find_manifest, read_manifest
from raysgns.storage.report import Report, html_table
from raysgns.storage.snapshot import MissingFileError, Snapshot, newest, open_snapshot, write_bytes

Result = TypeVar("Result")

_reopening = threading.Lock()

log = logging.getLogger("raysgns")


@advising(FOR_MODELS)
class Model:
    """Word vectors, document vectors and the reports of the runs that made them. Get one from `raysgns.load`.

    A model keeps to the version that it opened, and each call answers from one version. Only a remote model that needs
    a file which has been deleted goes on with the current version, and warns.
    """

    outcome: Literal["trained", "resumed", "updated", "idle"] | None = None  # what `refresh` did, if it returned this

    def __init__(self, folder: Location, checkpoint: bool = False, version: int | Version | None = None) -> None:
        """`version` is the number of one that is kept, or a version that has not been published."""
        self._folder = folder
        self._wants_checkpoint = checkpoint
        self._wanted_version = version
        self._warnings: set[str] = set()
        self._open()

    def __repr__(self) -> str:
        version = self._opened.snapshot.version
        sizes = f"{version.keys:,} keys, {version.documents:,} documents, {version.vector_size} dimensions"
        return f"<raysgns.Model: {version.objective}, {sizes}>"

    def _repr_html_(self) -> str:
        """For a notebook. It reads no file."""
        version = self._opened.snapshot.version
        facts = {
            "Objective": version.objective,
            "Keys": f"{version.keys:,}",
            "Documents": version.documents and f"{version.documents:,}",
            "Dimensions": version.vector_size,
            "Version": version.number or "an unfinished run's checkpoint",
        }
        return html_table("raysgns.Model", ((label, fact) for label, fact in facts.items() if fact))

    @property
    def wv(self) -> KeyedVectors:
        """The word vectors, most frequent key first."""
        return self.table("words")

    @property
    def dv(self) -> KeyedVectors:
        """The document vectors, in the order in which the documents were first read."""
        return self.table("documents")

    @property
    def folder(self) -> Location:
        """Where it was loaded from. That of a model which was trained with no output is gone."""
        return self._folder

    @property
    def is_stored(self) -> bool:
        return find_manifest(self._folder) is not None

    @property
    def stands_for_folder(self) -> bool:
        """False if its folder is gone, or it was asked for by a number that is not the current version's."""
        return self.is_stored and (self._wanted_version is None or not self.is_stale())

    @property
    def finished(self) -> bool:
        """False if this is a checkpoint."""
        return self.version is not None

    @property
    def version(self) -> int | None:
        """The number that `load` and `rollback` know it by. A checkpoint has none."""
        return self._opened.snapshot.version.number

    @property
    def config(self) -> Config:
        """The options of the last run that trained."""
        return self._read(lambda opened: opened.config)

    @property
    def reports(self) -> list[Report]:
        """One for each run that changed the model, oldest first."""
        return self._read(lambda opened: opened.reports)

    @cached_property
    def report(self) -> Report:
        """What the last run read, dropped and trained."""
        return self._read(lambda opened: opened.state.reports[-1])

    def is_stale(self) -> bool:
        """Whether an update, a rollback or a removal has since changed the folder's model. It reads one small file."""
        current = newest(read_manifest(self._folder), self._wants_checkpoint)
        return current is not None and current.folder != self._opened.snapshot.version.folder

    def latest(self) -> "Model":
        """This model, or if it is stale the current one, with the tables read that this one has used.

        This one is left as it is, so other threads can go on querying it.
        """
        if not self.is_stale():
            return self
        current = Model(self._folder, self._wants_checkpoint)
        for name in self._opened.tables_read:
            if name != "documents" or current._opened.has_documents:
                current.table(name)
        return current

    def pinned(self, *tables: str) -> ModelVersion:
        """The model's version, which never changes, with its options, its analyzer and those tables read."""

        def read(opened: ModelVersion) -> ModelVersion:
            _ = opened.config, opened.analyzer
            for name in tables:
                opened.table(name)
            return opened

        return self._read(read)

    def table(self, name: str) -> KeyedVectors:
        """One of "words", "context", "sum" (of those two), "documents", "queries" and "candidates".

        The inner product of a query and a candidate is the score that `recommend` gives.
        """
        return self._read(lambda opened: opened.table(name))

    @overload
    def recommend(
        self,
        history: Iterable[Key],
        topn: int = 10,
        allow: Iterable[Key] | None = None,
        exclude: Iterable[Key] = (),
        *,
        repeats: bool = False,
        popularity: float = 1,
        approximate: bool = False,
    ) -> Neighbours: ...

    @overload
    def recommend(
        self,
        *,
        histories: Any,
        topn: int = 10,
        allow: Iterable[Key] | Iterable[Iterable[Key] | None] | None = None,
        exclude: Iterable[Key] | Iterable[Iterable[Key] | None] = (),
        repeats: bool = False,
        popularity: float = 1,
        approximate: bool = False,
    ) -> list[Neighbours]: ...

    def recommend(
        self,
        history: Any = None,
        topn: int = 10,
        allow: Any = None,
        exclude: Any = (),
        *,
        histories: Any = None,
        repeats: bool = False,
        popularity: float = 1,
        approximate: bool = False,
    ) -> Any:
        """The `topn` keys that are likeliest after a history, which is oldest first, with their scores.

        Those of `exclude` are left out, and `allow` lists the only keys that may be given. Unknown keys are skipped,
        and an empty history gets the most popular. A history may be a dictionary of keys and their weights.
        `histories` gives a list for each, and `allow` and `exclude` may then have one for each.

        The history's own keys are left out too, unless `repeats` ranks them by how often and how lately they came.
        `popularity` multiplies the part of a score that comes from the key's count. `approximate` searches an index,
        which the first such call builds.
        """
        from raysgns.model.recommending.calls import recommend
        from raysgns.model.recommending.recommender import Wishes

        if (history is None) == (histories is None):
            raise ConfigError("Give one history, or a list of them as histories. An empty one is [].")
        wishes = Wishes(topn, repeats, popularity, approximate)
        return recommend(self.pinned("candidates"), history, histories, allow, exclude, wishes)

    def infer(
        self,
        rows: Any = None,
        *,
        texts: Any = None,
        histories: Any = None,
        epochs: int | None = None,
        column: str | None = None,
        popularity: float | None = None,
    ) -> Array:
        """A vector for each text, token list or history. Give them as `texts` or as `histories` to say which they are.

        Otherwise they are a spherical model's documents. For any other model, they are histories if they have weights,
        or if it has the next-item objective, was trained on events or has integer keys. Else they are texts.

        A text's vector has length 1, or is zeros if no token is known. A history's is one number longer, and its inner
        product with the table "candidates" is the score of `recommend`, with the same `popularity`.

        A model that was trained with `group_by` also takes a table of events, and gives a vector for each id, in order.
        """
        from raysgns.model.inference.texts import vectors_of_texts
        from raysgns.model.recommending.calls import infer_histories
        from raysgns.model.recommending.histories import could_be_either, takes_histories
        from raysgns.model.recommending.queries import ONLY_NEARLY
        from raysgns.model.recommending.recommender import Wishes

        given = [one for one in (rows, texts, histories) if one is not None]
        if len(given) != 1:
            raise ConfigError("infer takes one list of texts or of histories.")
        version = self.pinned()
        config = version.config
        if column or version.has_documents:  # only then, since it takes as long as a short text's vector
            config = config.replacing(epochs=epochs, column=column or config.column)
        are_histories = histories is not None
        if rows is not None:
            are_histories = takes_histories(version.config, version.key_type, rows)
            if could_be_either(version.config, rows):
                self._warn_once(
                    f"This model was trained on plain lists, which may be texts or histories. These are taken for "
                    f"{'histories' if are_histories else 'texts'}. To say which, call infer with texts= or histories=."
                )
        if epochs is not None and (are_histories or not version.has_documents):
            raise ConfigError("epochs applies to the texts of a spherical model. These vectors need no training.")
        if are_histories:
            wishes = Wishes(popularity=1 if popularity is None else popularity)
            version = self.pinned("candidates")
            if not version.scoring.queries.are_summed:
                self._warn_once(ONLY_NEARLY)
            return infer_histories(version, given[0], config, wishes.popularity)
        if popularity is not None:
            raise ConfigError("popularity applies to histories, and these are taken for texts. Give them as histories.")
        check_not_one_text(given[0])
        return vectors_of_texts(self._read(lambda opened: opened.inferrer), given[0], config)

    def tokenize(self, text: Any) -> list[Any]:
        """The tokens that training would make of one text or token list, with the model's phrases joined."""
        from raysgns.data.memory import read_memory

        (piece,) = read_memory([text], Config())
        speller = self._read(lambda opened: opened.speller)
        return list(speller.tokens_of(piece, respell=False).values.to_pylist())

    def export(
        self,
        path: PathLike,
        format: str | None = None,
        *,
        table: str = "words",
        dtype: str = "float32",
        limit: int | None = None,
        subwords: bool = False,
        escape: bool = False,
        since: "int | Model | None" = None,
        storage_options: StorageOptions = None,
    ) -> None:
        """Writes "parquet", "word2vec", "word2vec-binary", "glove", "fasttext", "projector" or "model2vec".

        With no `format`, the name decides. The last two are folders. `dtype` may be "float16" or "int8", `limit` keeps
        that many of the first keys, and `subwords` adds their n-grams to a Parquet file. A format that cannot hold a
        key that is empty or has a separator refuses it, unless `escape` lets it be percent-encoded.

        With `since`, a kept version's number or another model, only the vectors that differ from that one's
        are written. The keys that have gone follow, and are marked in a column `gone`.
        """
        from raysgns.model.formats.exporting import Choices, export_since, export_version

        target = Location.of(path, storage_options)
        choices = Choices(format or format_by_name(target), table, dtype, limit, subwords, escape)
        if since is None:
            self._read(lambda opened: export_version(opened, target, choices))
            return
        old = since if isinstance(since, Model) else Model(self._folder, version=since)
        export_since(self.pinned(table), old.pinned(table), target, choices)

    def save(self, output: PathLike, *, overwrite: bool = False, storage_options: StorageOptions = None) -> None:
        """Copies the model to a folder. It can be updated there."""
        from raysgns.storage.history.history import copy_lists
        from raysgns.storage.overwriting import check_replaceable, note_replaced
        from raysgns.storage.writer import Writer

        opened = self.pinned()
        version = opened.snapshot.version
        if not opened.finished:
            assert self._manifest.checkpoint
            advice = self._manifest.checkpoint.way_on()
            raise ModelError(f"Only a finished model can be saved, and this is a checkpoint. {advice}")
        with (
            Writer(Location.of(output, storage_options)) as writer,
            explaining(ModelError, f"write to {writer.folder}"),
        ):
            if not overwrite:
                check_replaceable(writer, storage_options, version)
            if writer.manifest.model:
                check_stay_out(Snapshot(writer.folder, writer.manifest.model), opened.snapshot)
            copy_lists(opened.snapshot, writer.folder)
            folder = writer.new_version()
            for name in version.files:
                write_bytes(folder / name, opened.snapshot.content(name).data)
            keep_versions = writer.manifest.keep_versions if writer.manifest.model else opened.config.keep_versions
            replaced = writer.manifest.model
            writer.publish(version.model_copy(update={"folder": folder.name}), keep_versions)
            note_replaced(writer, replaced if replaced != version else None)

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            log.warning(message)

    def _open(self) -> None:
        if isinstance(self._wanted_version, Version):
            self._manifest = read_manifest(self._folder)
            snapshot = Snapshot(self._folder, self._wanted_version)
        else:
            self._manifest, snapshot = open_snapshot(self._folder, self._wants_checkpoint, self._wanted_version)
        self._opened = ModelVersion(snapshot)

    def _read(self, read: Callable[[ModelVersion], Result]) -> Result:
        """If an update has deleted a file that `read` needs, it starts again on the current version."""
        while True:
            opened = self._opened
            try:
                return read(opened)
            except MissingFileError:
                with _reopening:
                    if self._opened is not opened:  # another thread has been here
                        continue
                    if read_manifest(self._folder).generation == self._manifest.generation:
                        raise
                    log.warning("%s has been updated since it was loaded. Reading the new version.", self._folder)
                    self._open()


def load(
    model: PathLike, *, version: int | None = None, checkpoint: bool = False, storage_options: StorageOptions = None
) -> Model:
    """Opens a stored model: the current one, a kept `version`, or the `checkpoint` of a run that has not ended."""
    if checkpoint and version is not None:
        raise ConfigError("A checkpoint has no version number. Give version or checkpoint, not both.")
    loaded = Model(Location.of(model, storage_options), checkpoint, version)
    if not loaded.finished and not checkpoint:
        log.warning("The model is unfinished: these are the vectors of its last checkpoint.")
    return loaded
