"""Taking keys and documents out of a stored model, and letting them back in."""

import logging
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from raysgns.driver.ledger import FILES, SPANS
from raysgns.driver.live_model import Servers
from raysgns.errors import InputError, ModelError
from raysgns.protocol.messages import Runtime
from raysgns.storage.report import Report
from raysgns.storage.snapshot import Snapshot
from raysgns.storage.writer import Store

log = logging.getLogger("raysgns")


def _as_array(keys: Iterable[Any], key_type: pa.DataType, what: str) -> pa.Array:
    listed = [keys] if isinstance(keys, str | int) else list(keys)
    try:
        array = pa.array(listed, key_type)
    except (pa.ArrowException, OverflowError):
        array = None
    if array is None or array.null_count:
        kind = "integers" if pa.types.is_integer(key_type) else "strings"
        raise InputError(f"This model's {what} are {kind}, and not all of those given are.")
    return array.unique()


def edit(
    runtime: Runtime, store: Store, snapshot: Snapshot, report: Report, keys: Iterable[Any], documents: Iterable[Any]
) -> None:
    """Removes or restores, as `report.kind` says. A checkpoint goes too, since it would bring removed rows back."""
    servers = Servers.load(runtime, snapshot)
    key_array = _as_array(keys, servers.key_type, "keys")
    if servers.id_type is None and list(documents):
        raise ModelError("A skip-gram model has no documents. Only the objective 'spherical' has.")
    ids = _as_array(documents, servers.id_type or pa.int64(), "document ids")
    if report.kind == "remove":
        changes = servers.ask("vocabulary.remove", key_array)
        servers.apply(changes)
        report.keys_evicted = len(changes.freed)
        if len(ids):
            changes = servers.ask("documents.remove", ids)
            servers.apply(changes, ("documents",))
            report.documents_removed = len(changes.freed)
        if others := len(key_array) + len(ids) - report.keys_evicted - report.documents_removed:
            log.warning("%d of those given had no vector. They will be kept out all the same.", others)
    elif (
        others := len(key_array)
        + len(ids)
        - servers.ask("vocabulary.restore", key_array)
        - servers.ask("documents.restore", ids)
    ):
        log.warning("%d of those given had not been removed.", others)
    for name, size in servers.ask("sizes").items():
        setattr(report, name, size)
    state = snapshot.state()
    state.reports.append(report)
    store.commit(
        servers.save(store, lambda: state, {name: snapshot.table(name) for name in (FILES, SPANS)}, is_final=True), None
    )
