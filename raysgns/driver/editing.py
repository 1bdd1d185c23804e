"""Taking keys and documents out of a stored model, and letting them back in."""

import logging
from typing import Any

import pyarrow as pa

from raysgns.driver.live_model import LiveModel
from raysgns.errors import InputError, ModelError
from raysgns.protocol.actors import Catalogue
from raysgns.protocol.runtime import Runtime
from raysgns.storage.features import Features
from raysgns.storage.history import History
from raysgns.storage.manifest import Version
from raysgns.storage.report import Report
from raysgns.storage.snapshot import PHRASES, Snapshot
from raysgns.storage.writer import Writer

log = logging.getLogger("raysgns")


def _as_array(keys: list[Any], key_type: pa.DataType, what: str) -> pa.Array:
    try:
        array = pa.array(keys, key_type)
    except (pa.ArrowException, OverflowError):
        array = None
    if array is None or array.null_count:
        kind = "integers" if pa.types.is_integer(key_type) else "strings"
        raise InputError(f"This model's {what} are {kind}, and not all of those given are.")
    return array.unique()


def edit(
    runtime: Runtime, writer: Writer, snapshot: Snapshot, report: Report, keys: list[Any], documents: list[Any]
) -> Version:
    """Removes or restores, as `report.kind` says. The new version is not committed."""
    model = LiveModel.load(runtime, snapshot)
    key_array = _as_array(keys, model.key_type, "keys")
    if model.id_type is None and documents:
        raise ModelError("Skip-gram and CBOW have no documents. Only the objective 'spherical' has.")
    ids = _as_array(documents, model.id_type or pa.int64(), "document ids")
    given = len(key_array) + len(ids)
    if report.kind == "remove":
        report.keys_evicted = model.grow(model.hosts.ask_parts(Catalogue.remove_keys, key_array)).freed
        if len(ids):
            growths = model.hosts.ask_parts(Catalogue.remove_documents, ids)
            report.documents_removed = model.grow(growths, ("documents",)).freed
        if others := given - report.keys_evicted - report.documents_removed:
            log.warning("%d of those given had no vector. They will be kept out all the same.", others)
    elif others := given - sum(model.hosts.ask_parts(Catalogue.restore, key_array, ids)):
        log.warning("%d of those given had not been removed.", others)
    report.keys, report.documents, report.count_error, _ = model.sizes()
    state = snapshot.state()
    state.reports.append(report)
    tables = History(snapshot).tables() | ({} if (phrases := snapshot.phrases()) is None else {PHRASES: phrases})
    if features := Features.load(snapshot):
        tables |= (features.without(key_array) if report.kind == "remove" else features).tables()
    return model.save(writer, lambda: state, tables, is_final=True)
