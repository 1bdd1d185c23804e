"""Taking keys and documents out of a stored model, and letting them back in."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import pyarrow as pa

from raysgns.driver.live_model import LiveModel
from raysgns.errors import InputError, ModelError
from raysgns.files.location import Location, StorageOptions
from raysgns.options.config import Config
from raysgns.options.settings import with_defaults
from raysgns.protocol.actors import Catalogue
from raysgns.protocol.runtime import Demand, OpenRuntime
from raysgns.protocol.spaces import Space
from raysgns.storage import overwriting
from raysgns.storage.earlier_reports import EarlierReports
from raysgns.storage.features import Features
from raysgns.storage.history.history import History
from raysgns.storage.manifest import KeyType, Version, read_manifest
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
        keys, documents = _spelt_as(self.keys, version.key_type), _spelt_as(self.documents, version.id_type)
        return replace(self, keys=keys, documents=documents, warns=False)

    def apply(self, version: Version) -> Version:
        """The new version is not committed."""
        snapshot, report = Snapshot(self.writer.folder, version), Report.starting_now(self.kind)
        state = snapshot.state()
        machine = {"use_ray": False, "num_workers": 1, "threads": 1, "num_servers": version.parts}
        with self.open_runtime(with_defaults(Config(**state.settled | machine), True), Demand()) as runtime:
            model = LiveModel.load(runtime, snapshot)
            keys = _as_array(self.keys, model.key_type, "keys")
            if model.id_type is None and self.documents:
                raise ModelError("Skip-gram and CBOW have no documents. Only the objective 'spherical' has.")
            ids = _as_array(self.documents, model.id_type or pa.int64(), "document ids")
            self._change(model, keys, ids, report)
            earlier_reports, tables = EarlierReports(snapshot, state, report), self._tables(snapshot, keys, ids)
            edited = earlier_reports.add_to(model.save(self.writer, lambda: state, tables, is_final=True), self.writer)
        return edited.model_copy(update={"number": version.number, "published": version.published})

    def _change(self, model: LiveModel, keys: pa.Array, ids: pa.Array, report: Report) -> None:
        given: dict[Space, pa.Array] = {"keys": keys}
        if len(ids):
            given["documents"] = ids
        found = {space: self._change_space(model, space, listed) for space, listed in given.items()}
        if self.kind == "remove":
            report.add(keys_evicted=found["keys"], documents_removed=found.get("documents", 0))
        if self.warns and (others := len(keys) + len(ids) - sum(found.values())):
            log.warning("%d of those given %s.", others, _NOT_FOUND[self.kind])
        report.keys, report.documents, report.count_error, _ = model.sizes()

    def _change_space(self, model: LiveModel, space: Space, ids: pa.Array) -> int:
        """Returns how many lost their vectors, or were let back in."""
        if self.kind == "remove":
            return model.grow(space, model.hosts.ask_parts(Catalogue.remove, space, ids)).freed
        return sum(model.hosts.ask_parts(Catalogue.restore, space, ids))

    def _tables(self, snapshot: Snapshot, keys: pa.Array, ids: pa.Array) -> dict[str, pa.Table]:
        tables = History(snapshot).tables() | ({} if (phrases := snapshot.phrases()) is None else {PHRASES: phrases})
        if features := Features.load(snapshot):
            tables |= (features.without(keys) if self.kind == "remove" else features).tables()
        for name, given in ((ERASED["keys"], keys), (ERASED["documents"], ids)):
            erased = [snapshot.table(name)] if name in snapshot.version.files else []
            erased += [pa.table({"key": given})] if self.kind == "remove" and len(given) else []
            tables |= {name: pa.concat_tables(erased)} if erased else {}
        return tables


def _spelt_as(keys: list[Any], key_type: KeyType | None) -> list[Any]:
    if key_type == "int64":
        return [int(key) for key in keys if re.fullmatch(r"-?[0-9]{1,19}", str(key)) and -(2**63) <= int(key) < 2**63]
    return [str(key) for key in keys if key_type]


def _as_array(keys: list[Any], key_type: pa.DataType, what: str) -> pa.Array:
    try:
        array = pa.array(keys, key_type)
    except (pa.ArrowException, OverflowError):
        array = None
    if array is None or array.null_count:
        kind = "integers" if pa.types.is_integer(key_type) else "strings"
        raise InputError(f"This model's {what} are {kind}, and not all of those given are.")
    return array.unique()
