"""Inference from files to a Parquet file, in parallel and in bounded memory."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.data.columns import INTEGER, as_keys, find_column, id_key_type, is_list, scalar_key_type
from raysgns.data.documents import as_documents, by_document
from raysgns.data.key_lists import is_unnamed
from raysgns.data.opening import open_groups, open_sources
from raysgns.data.source import MemorySource, common_type
from raysgns.data.splits import read_whole, stream
from raysgns.data.tables.formats import open_table
from raysgns.errors import ConfigError, InputError
from raysgns.files.file import File
from raysgns.files.listing import list_files
from raysgns.files.location import Location, PathLike
from raysgns.lifecycle.run_options import asked_for, check_reading
from raysgns.model.formats.export import write_parquet
from raysgns.model.formats.parquet import arrow_schema, arrow_table
from raysgns.model.inference.histories import HistoryInferrer
from raysgns.model.inference.texts import Inferrer, warn_of_empty
from raysgns.model.model import Model
from raysgns.model.recommending.histories import takes_histories
from raysgns.model.recommending.queries import ONLY_NEARLY
from raysgns.model.version import ModelVersion
from raysgns.options.config import Config
from raysgns.options.declaration import Lifetime
from raysgns.options.reading import Reading
from raysgns.options.settled_columns import SettledColumns
from raysgns.runtime import map_in_order

log = logging.getLogger("raysgns")


class Rows(NamedTuple):
    """Files that are given to a trained model, and where to write a result for each of their rows."""

    pieces: Iterable[MemorySource]  # events come as one row for each id
    id_type: pa.DataType
    config: Config
    target: Location


def infer_files(
    model: Model,
    inputs: Sequence[PathLike],
    output: PathLike,
    options: Mapping[str, Any],
    are_histories: bool | None = None,
) -> None:
    """Writes a key, a count of known tokens and a vector for each row of the inputs, in their order."""
    version = model.pinned("words")
    trained = version.config
    if are_histories is None:
        are_histories = takes_histories(trained, version.key_type)
    if "epochs" in options and (are_histories or not version.has_documents):
        raise ConfigError("epochs applies to the texts of a spherical model. These vectors need no training.")
    if are_histories and not version.scoring.queries.are_summed:
        log.warning(ONLY_NEARLY)
    inferrer: Inferrer = HistoryInferrer(version) if are_histories else version.inferrer
    vector_size = version.scoring.queries.vector_size if are_histories else trained.vector_size
    pieces, id_type, config, target = open_rows(version, inputs, output, options, are_histories)
    results = map_in_order(partial(inferrer.infer, config=config), pieces, config)
    write_parquet(target, arrow_schema(id_type, vector_size), _keyed(results, id_type, are_histories))


def open_rows(
    version: ModelVersion, inputs: Sequence[PathLike], output: PathLike, options: Mapping[str, Any], are_histories: bool
) -> Rows:
    """The columns that the model was trained on are the defaults, where the input has them."""
    trained = version.config
    # How the training files were encoded, and where the training ran, says nothing about this run.
    left_behind = Config.names(lambda option: option.lifetime is Lifetime.MACHINE) | Reading.names() | {"epochs"}
    config = Config(**{name: value for name, value in trained.given().items() if name not in left_behind} | {**options})
    # These files owe the training files nothing but their keys.
    config = config.replacing(settled_columns=SettledColumns(keys=trained.settled_columns.keys))
    target = Location.of(output, config.storage_options)
    groups = [group for group in list_files(inputs, config.storage_options, None).groups if group]
    if any(str(file.location) == str(target) for group in groups for file in group):
        raise InputError(f"The output {target} is also an input. Write it somewhere else.")
    if config.group_by:
        config = _as_events(config, trained)
    else:
        config = _with_only_lists(config, trained, groups[0][0]) if are_histories else config
        config = (_for_events if trained.group_by else _with_trained_columns)(config, trained, groups[0][0])
    written = {name: getattr(config, name) or getattr(trained, name) for name in ("list_separator", "time_format")}
    config = config.replacing(**written)
    sources = open_groups(groups, config)
    check_reading(asked_for(Config(**options), config, False), sources)
    common_type(sources, "key_type", version.key_type, "key")
    id_type = common_type(sources, "id_type", None, "id") or INTEGER
    pieces = as_documents(stream(sources), config) if config.group_by else stream(sources)
    return Rows(pieces, id_type, config, target)


def keys_of(piece: MemorySource, first_row: int, id_type: pa.DataType) -> pa.Array:
    """The rows' ids, or else their positions."""
    ids = piece.chunk.ids
    return pa.array(first_row + np.arange(len(piece.chunk))) if ids is None else as_keys(ids, id_type, piece.name)


def _with_only_lists(config: Config, trained: Config, first: File) -> Config:
    """A table's only column of lists holds the histories. If there is just one other that could, it holds the ids."""
    schema = open_table(first, config).schema
    lists = [field.name for field in schema if is_list(field.type) and scalar_key_type(field.type.value_type)]
    named = find_column(schema, config.column or trained.column or "", str(first.location))
    if len(lists) != 1 or (named or config.column) not in (None, *lists):
        return config
    others = [field.name for field in schema if id_key_type(field.type) and not is_unnamed(field.name)]
    if config.id_column or len(others) != 1:
        return config.replacing(column=lists[0])
    log.info("The column %r holds the ids of the histories.", others[0])
    return config.replacing(column=lists[0], id_column=others[0])


def _for_events(config: Config, trained: Config, first: File) -> Config:
    """The input is taken for events, as in training, unless its rows are lists or plain lines."""
    with suppress(InputError):
        ids = trained.id_columns
        plain = _with_trained_columns(config, trained.replacing(id_column=ids[0] if len(ids) == 1 else None), first)
        (source,) = open_sources([first], plain)
        if source.column is None or any(
            is_list(piece.chunk.texts.type) for piece in itertools.islice(read_whole(source, 0), 1)
        ):
            return plain
    return _as_events(
        config.replacing(group_by=trained.group_by, id_column=config.id_column or trained.id_column), trained
    )


def _as_events(config: Config, trained: Config) -> Config:
    """The columns of items and times are by default those of the events that the model was trained on."""
    names = ("column", "order_by") if trained.group_by else ()
    return by_document(config.replacing(**{name: getattr(config, name) or getattr(trained, name) for name in names}))


def _with_trained_columns(config: Config, trained: Config, first: File) -> Config:
    """Where no column was asked for, takes the one that the model was trained on, if the first file has it."""
    ids = [config.id_column] if config.id_column else dict.fromkeys([trained.id_column, None])
    columns = [config.column] if config.column else dict.fromkeys([trained.column, None])
    *preferred, chosen = (
        config.replacing(id_column=id_column, column=column) for id_column, column in itertools.product(ids, columns)
    )
    for candidate in preferred:
        with suppress(InputError):
            open_sources([first], candidate)
            chosen = candidate
            break
    else:
        open_sources([first], chosen)  # a file that cannot be read at all is not said to lack a column
    if trained.id_column and not chosen.id_column:
        log.info("%s has no ids in a column %r, so a row's key is its position.", first.location, trained.id_column)
    return chosen


def _keyed(
    results: Iterable[tuple[MemorySource, tuple[Array, Array]]], id_type: pa.DataType, are_histories: bool
) -> Iterator[pa.Table]:
    rows = empty_rows = null_ids = 0
    for piece, (vectors, counts) in results:
        keys = keys_of(piece, rows, id_type)
        yield arrow_table(keys, counts, vectors)
        rows += len(counts)
        empty_rows += int((counts == 0).sum())
        null_ids += keys.null_count
    log.info("Inferred %s vectors.", f"{rows:,}")
    if not are_histories:
        warn_of_empty(empty_rows)
    elif empty_rows:
        log.warning("%s of the histories had no known key. Their vectors rank by popularity.", f"{empty_rows:,}")
    if null_ids:
        log.warning("%s of the rows had no id. Their keys are null.", f"{null_ids:,}")
