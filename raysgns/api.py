"""The functions that users call. Ray and Numba are imported only when one of them has to train."""

import logging
import os
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from typing import Any

from raysgns import runtime
from raysgns.driver.progress import Callback, Observers
from raysgns.errors import ConfigError, ModelError
from raysgns.files.location import Location, PathLike, StorageOptions
from raysgns.lifecycle import removal, runs
from raysgns.lifecycle.features import IN_MEMORY
from raysgns.lifecycle.gate import check_score_tests
from raysgns.lifecycle.refresh import refresh_folder
from raysgns.lifecycle.rejection import roll_back
from raysgns.model.formats.own_export import is_export, load_export
from raysgns.model.model import Model, load
from raysgns.model.moving_in.in_memory import InMemory
from raysgns.model.moving_in.loading import load_published
from raysgns.model.vectors import Key, KeyedVectors
from raysgns.options.config import Config, gather_options
from raysgns.runtime.discovery import needs_ray

log = logging.getLogger("raysgns")


def train(
    data: Any,
    output: PathLike | None = None,
    *,
    config: Config | PathLike | None = None,
    on_round: Callback | None = None,
    on_epoch: Callback | None = None,
    **options: Any,
) -> Model:
    """Trains a new model.

    `data` is a file, folder or glob, or a list of those; a table, data frame or dataset; or an
    iterable of token lists. The model is stored in the folder `output`, if there is one. Keywords
    are the options of `Config`, and win over `config`. A callback gets a `Progress`, and ends the
    run by returning True.
    """
    given, caller = _take(config, options, _caller(on_round, on_epoch))
    if output is None:
        # The model's mappings outlive the folder. NFS keeps their files in it under other names, so it cannot go.
        with tempfile.TemporaryDirectory(prefix="raysgns-", ignore_cleanup_errors=True) as scratch:
            runs.train(data, Location.of(scratch), given, replace(caller, keeps_output=False))
            return load(scratch)
    runs.train(data, Location.of(output, given.storage_options), given, caller)
    return load(output, storage_options=given.storage_options)


def update(
    model: Model | PathLike,
    data: Any,
    output: PathLike | None = None,
    *,
    config: Config | PathLike | None = None,
    on_round: Callback | None = None,
    on_epoch: Callback | None = None,
    **options: Any,
) -> Model:
    """Trains a stored model on what is new in `data`, in place or into the folder `output`.

    It keeps the options that were given before, except those about machines. The rest is as in `train`.
    A `Model` stands for its folder. One that has none, or is of an earlier version, is copied, and stays as it is.
    """
    given, caller = _take(config, options, _caller(on_round, on_epoch))
    with ExitStack() as stack:
        if isinstance(model, Model) and not model.stands_for_folder:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="raysgns-", ignore_cleanup_errors=True))
            model.save(scratch)
            model = scratch
            caller = replace(caller, keeps_output=output is not None)
        source = _folder_of(model, given.storage_options)
        target = source if output is None else Location.of(output, given.storage_options)
        idle_report = runs.update(source, target, data, given, caller)
        if idle_report is None:
            return Model(target)
        if output is not None and str(source) != str(target):
            Model(source).save(output, overwrite=given.overwrite, storage_options=given.storage_options)
        unchanged = Model(target)
        unchanged.report = idle_report
        return unchanged


def resume(
    model: Model | PathLike,
    *,
    address: str | None = None,
    storage_options: StorageOptions = None,
    on_round: Callback | None = None,
    on_epoch: Callback | None = None,
) -> Model:
    """Finishes an interrupted run, with every option that it had. A finished model is returned as it is."""
    folder = _folder_of(model, storage_options)
    runs.resume(folder, storage_options, address, _caller(on_round, on_epoch))
    return Model(folder)


def refresh(
    model: Model | PathLike,
    data: Any,
    *,
    config: Config | PathLike | None = None,
    on_round: Callback | None = None,
    on_epoch: Callback | None = None,
    **options: Any,
) -> Model:
    """Trains, resumes or updates the model in a folder, whichever is due. `data` is files, as `train` takes them.

    The result's `outcome` is "trained", "resumed", "updated" or "idle". It raises GateError if an update
    fails its gate, and BusyError if another process is writing to the folder.
    """
    given, caller = _take(config, options, _caller(on_round, on_epoch))
    folder = _folder_of(model, given.storage_options)
    outcome, idle_report = refresh_folder(folder, data, given, caller)
    current = Model(folder)
    current.outcome = outcome
    if idle_report:
        current.report = idle_report
    return current


def rollback(model: Model | PathLike, version: int | None = None, *, storage_options: StorageOptions = None) -> Model:
    """Makes a kept version the current one: the one with that number, or else the one before.

    The files that it has not trained and the current one has are rejected. Updates skip them until `retry_rejected`.
    """
    folder = _folder_of(model, storage_options)
    roll_back(folder, version, storage_options)
    return Model(folder)


def load_word2vec_format(
    fname: PathLike,
    *,
    binary: bool | None = None,
    limit: int | None = None,
    no_header: bool = False,
    storage_options: StorageOptions = None,
) -> KeyedVectors:
    """Reads vectors in word2vec's text or binary format, GloVe's, or fastText's .bin with its subwords and counts.

    The content tells the format, so gensim's `binary` and `no_header` may be left out. `limit` reads only that many of
    the first keys.
    """
    if limit is not None and (not isinstance(limit, Integral) or limit < 1):
        raise ConfigError(f"limit must be a whole number of at least 1, not {limit!r}.")
    location = Location.of(fname, storage_options)
    return load_export(location, limit) if is_export(location) else load_published(location, binary, no_header, limit)


def remove(
    model: Model | PathLike,
    keys: Iterable[Key] = (),
    *,
    documents: Iterable[Key] = (),
    storage_options: StorageOptions = None,
) -> Model:
    """Erases keys and documents from every kept version of a model. Later runs there leave them out until `restore`."""
    folder = _folder_of(model, storage_options)
    removal.edit_model(folder, "remove", keys, documents, storage_options, runtime.open_runtime)
    return Model(folder)


def restore(
    model: Model | PathLike,
    keys: Iterable[Key] = (),
    *,
    documents: Iterable[Key] = (),
    storage_options: StorageOptions = None,
) -> Model:
    """Lets later updates learn removed keys and documents again, from nothing."""
    folder = _folder_of(model, storage_options)
    removal.edit_model(folder, "restore", keys, documents, storage_options, runtime.open_runtime)
    return Model(folder)


def _folder_of(model: Model | PathLike, storage_options: StorageOptions) -> Location:
    if not isinstance(model, Model):
        return Location.of(model, storage_options)
    if not model.is_stored:
        raise ModelError("This model is in no folder. Store it with model.save(folder), and give that folder.")
    return model.folder


def _take(config: Config | PathLike | None, options: dict[str, Any], caller: runs.Caller) -> tuple[Config, runs.Caller]:
    """Options are written down, so features and vectors that are in memory go to the run beside them."""
    if not isinstance(features := options.get("features"), str | os.PathLike | None):
        options, caller = options | {"features": IN_MEMORY}, replace(caller, features=features)
    if not isinstance(vectors := options.get("initial_vectors"), str | os.PathLike | None):
        options = options | {"initial_vectors": IN_MEMORY}
        caller = replace(caller, initial_vectors=InMemory.of(vectors))
    given = gather_options(config, options)
    check_score_tests(given)
    return given, caller


def _caller(on_round: Callback | None, on_epoch: Callback | None) -> runs.Caller:
    observers = Observers(on_round, on_epoch)
    return runs.Caller(needs_ray, runtime.open_for_training, runtime.open_dataset, runtime.map_in_order, observers)
