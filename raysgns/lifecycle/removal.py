"""Taking keys and documents out of a stored model, and letting them back in."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import pyarrow as pa

from raysgns.driver.live_model import LiveModel
from raysgns.errors import InputError, ModelError
from raysgns.files.location import Location, StorageOptions
from raysgns.lifecycle.upkeep.erasure import erase_documents, erase_keys, in_type
from raysgns.lifecycle.upkeep.live_features import LiveFeatures
from raysgns.model.removed import removed_keys
from raysgns.model.spelling import Speller
from raysgns.model.version import ModelVersion
from raysgns.options.config import Config
from raysgns.options.settings import with_defaults
from raysgns.protocol.actors import Catalogue
from raysgns.protocol.runtime import Demand, OpenRuntime
from raysgns.storage import overwriting
from raysgns.storage.earlier_reports import EarlierReports
from raysgns.storage.features import Features
from raysgns.storage.history.history import History
from raysgns.storage.manifest import Version, arrow_type, read_manifest
from raysgns.storage.report import Report
from raysgns.storage.snapshot import ERASED, PHRASES, Snapshot
from raysgns.storage.writer import Writer

log = logging.getLogger("raysgns")

_NOT_FOUND = {"remove": "had no vector. They will be kept out all the same", "restore": "had not been removed"}


def edit_model(
    folder: Location,
    kind: Literal["remove", "restore"],
    keys: Iterable[Any],
    documents: Iterable[Any],
    storage_options: StorageOptions,
    open_runtime: OpenRuntime,
) -> None:
    """Every kept version is edited, so that no rollback undoes it. They keep their numbers, and change in one step."""
    read_manifest(folder)
    listed_keys, ids = ([given] if isinstance(given, str | int) else list(given) for given in (keys, documents))
    with Writer(folder) as writer:
        edit = _Edit(writer, open_runtime, kind, listed_keys, ids)
        model, unfinished = overwriting.to_edit(writer, storage_options)
        edited = edit.apply(model)
        kept = [edit.for_earlier(version).apply(version) for version in writer.manifest.kept]
        writer.commit(edited, unfinished and overwriting.as_stream(unfinished, edit.apply), kept)


@dataclass(frozen=True)
class _Edit:
    writer: Writer
    open_runtime: OpenRuntime
    kind: Literal["remove", "restore"]
    keys: list[Any]
    documents: list[Any]
    warns: bool = True

    def for_earlier(self, version: Version) -> "_Edit":
        """It may be of a model that the present one replaced, with other types of keys, or no documents."""
        keys = in_type(self.keys, arrow_type(version.key_type))
        documents = in_type(self.documents, arrow_type(version.id_type)) if version.id_type else []
        return replace(self, keys=keys, documents=documents, warns=False)

    def apply(self, version: Version) -> Version:
        """The new version is not committed."""
        snapshot = Snapshot(self.writer.folder, version)
        if version.id_type is None and self.documents:
            raise ModelError("Skip-gram and CBOW have no documents. Only the objective 'spherical' has.")
        given = _as_array(self.keys, arrow_type(version.key_type), "keys")
        ids = _as_array(self.documents, arrow_type(version.id_type or "int64"), "document ids")
        report = Report.starting_now(self.kind)
        state = snapshot.state()
        machine = {"use_ray": False, "num_workers": 1, "threads": 1, "num_servers": version.parts}
        with self.open_runtime(with_defaults(Config(**state.settled | machine), True), Demand()) as runtime:
            model = LiveModel.load(runtime, snapshot)
            tables = History(snapshot).tables() | _tables_to_carry(snapshot)
            features = LiveFeatures(model, Features.load(snapshot))
            if self.kind == "remove":
                found = _remove(model, features, tables, _spellings(snapshot, given), ids, report)
            else:
                found = _restore(model, snapshot, given, ids)
            if self.warns and (others := len(given) + len(ids) - found):
                log.warning("%d of those given %s.", others, _NOT_FOUND[self.kind])
            report.keys, report.documents, report.count_error, _ = model.sizes()
            earlier_reports = EarlierReports(snapshot, state, report)
            saved = model.save(self.writer, lambda: state, tables | features.tables(), is_final=True)
        edited = earlier_reports.add_to(saved, self.writer)
        return edited.model_copy(update={"number": version.number, "published": version.published})


def _remove(
    model: LiveModel,
    features: LiveFeatures,
    tables: dict[str, pa.Table],
    spellings: list[set[Any]],
    ids: pa.Array,
    report: Report,
) -> int:
    """Returns how many of the keys and ids had vectors."""
    keys = pa.array(sorted(set().union(*spellings)), model.key_type)
    had_vectors = set()
    if len(keys):
        erased = erase_keys(model, features, tables.get(PHRASES), keys)
        if erased.phrases is not None:
            tables[PHRASES] = erased.phrases
        _note_erased(tables, ERASED["keys"], pa.concat_arrays([keys, erased.keys]))
        had_vectors = set(erased.keys.to_pylist())
    documents = 0
    if len(ids):
        documents = erase_documents(model, ids)
        _note_erased(tables, ERASED["documents"], ids)
    report.add(keys_evicted=len(had_vectors), documents_removed=documents)
    return documents + sum(not had_vectors.isdisjoint(spelt) for spelt in spellings)


def _restore(model: LiveModel, snapshot: Snapshot, given: pa.Array, ids: pa.Array) -> int:
    """Returns how many of the keys and ids had been removed. A key comes back in every spelling that is listed."""
    speller = _plain_speller(ModelVersion(snapshot))
    listed = defaultdict(list)
    for key in removed_keys(snapshot).to_pylist():
        listed[speller.normalise(key)].append(key)
    found = [listed.get(speller.normalise(key), []) for key in given.to_pylist()]
    model.hosts.ask_parts(Catalogue.restore, "keys", pa.array(list(itertools.chain(*found)), model.key_type))
    documents = sum(model.hosts.ask_parts(Catalogue.restore, "documents", ids)) if len(ids) else 0
    return documents + sum(map(bool, found))


def _spellings(snapshot: Snapshot, given: pa.Array) -> list[set[Any]]:
    """Each key as it is given, and as training spells it."""
    version = ModelVersion(snapshot)
    return [{key, version.spell(key)} for key in given.to_pylist()]


def _plain_speller(version: ModelVersion) -> Speller:
    """The version's own leaves removed keys as they are."""
    words = version.table("words")
    return Speller(version.analyzer, words.key_array, words.pieces.described_keys if words.pieces else None)


def _tables_to_carry(snapshot: Snapshot) -> dict[str, pa.Table]:
    return {name: snapshot.table(name) for name in (PHRASES, *ERASED.values()) if name in snapshot.version.files}


def _note_erased(tables: dict[str, pa.Table], name: str, keys: pa.Array) -> None:
    earlier = [tables[name]["key"].combine_chunks().cast(keys.type)] if name in tables else []
    tables[name] = pa.table({"key": pa.concat_arrays([*earlier, keys]).unique()})


def _as_array(keys: list[Any], key_type: pa.DataType, what: str) -> pa.Array:
    try:
        array = pa.array(keys, key_type)
    except (pa.ArrowException, OverflowError):
        array = None
    if array is None or array.null_count:
        kind = "integers" if pa.types.is_integer(key_type) else "strings"
        raise InputError(f"This model's {what} are {kind}, and not all of those given are.")
    return array.unique()
