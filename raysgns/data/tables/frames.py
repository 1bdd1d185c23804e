"""The reader of tables in memory: data frames, datasets and records. No library is imported unless it is in use."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from raysgns.data.columns import DEFAULT_COLUMN, leaves_of, needed_columns
from raysgns.data.tables.values import CONVERSION_ERRORS, as_array, pruned
from raysgns.errors import InputError
from raysgns.options.config import Config

Tables = Iterable[pa.Table | pa.RecordBatch]
_ROWS_A_PART = 4_096
_RECORDS_A_TABLE = 16_384


def _is_a(data: Any, package: str, *names: str) -> bool:
    return any(kind.__module__.partition(".")[0] == package and kind.__name__ in names for kind in type(data).__mro__)


def column_as_table(data: Any) -> pa.Table | None:
    """None if `data` is not a single column."""
    if _is_a(data, "pandas", "Series"):
        data = _from_pandas(data)
    elif _is_a(data, "polars", "Series"):
        data = data.to_arrow()
    return pa.table({DEFAULT_COLUMN: data}) if isinstance(data, pa.Array | pa.ChunkedArray) else None


def frame_as_tables(data: Any, config: Config | None) -> Tables | None:
    """At least the columns that `config` needs, and with no `config` all of them. None if `data` has no columns."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return [data]
    if _is_a(data, "pandas", "DataFrame"):
        return [_pandas_table(data, config)]
    if _is_a(data, "polars", "DataFrame"):
        return [data[needed_columns(data.columns, config)].to_arrow()]
    if _is_a(data, "polars", "LazyFrame"):
        lazy = data.select(needed_columns(data.collect_schema().names(), config))
        return (part.to_arrow() for part in lazy.collect_batches())
    if _is_a(data, "pyarrow", "Dataset"):
        return _batches(
            data.scanner(needed_columns(data.schema.names, config), batch_readahead=2, fragment_readahead=1)
        )
    if _is_a(data, "pyarrow", "Scanner"):
        return _batches(data)
    if _is_a(data, "datasets", "Dataset", "IterableDataset"):  # Hugging Face's
        chosen = data.select_columns(needed_columns(data.column_names, config)) if data.column_names else data
        parts: Tables = chosen.with_format("arrow").iter(_ROWS_A_PART)
        return parts
    if is_ray_dataset(data):
        blocks: Tables = with_needed_columns(data, config).iter_batches(batch_size=None, batch_format="pyarrow")
        return blocks
    if hasattr(data, "__arrow_c_stream__"):
        reader: Tables = data if isinstance(data, pa.RecordBatchReader) else pa.RecordBatchReader.from_stream(data)
        return reader
    return None


def _batches(scanner: Any) -> Iterator[pa.RecordBatch]:
    try:
        yield from scanner.to_batches()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read the Arrow dataset: {error}") from None


def is_ray_dataset(data: Any) -> bool:
    return _is_a(data, "ray", "Dataset")


def with_needed_columns(dataset: Any, config: Config | None) -> Any:
    names = dataset.columns() or []
    return dataset if (needed := needed_columns(names, config)) == names else dataset.select_columns(needed)


def _from_pandas(series: Any, config: Config | None = None) -> pa.Array | pa.ChunkedArray:
    try:
        if series.dtype != object:
            return pa.array(series, from_pandas=True)
        values = [None if is_missing else value for value, is_missing in zip(series, series.isna(), strict=True)]
        # Cells that `groupby` has made, such as categoricals, are lists to pandas but not to Arrow.
        if any(kind.__module__.startswith("pandas") and issubclass(kind, Iterable) for kind in set(map(type, values))):
            values = [None if value is None else list(value) for value in values]
        return _column(values, str(series.name), config)
    except CONVERSION_ERRORS as error:
        raise InputError(
            f"Cannot read column {series.name!r}: {error!s:.200}. Give its values one type, or set column to another."
        ) from None


def _pandas_table(frame: Any, config: Config | None) -> pa.Table:
    columns = [(str(name), series) for name, series in frame.items()]
    in_index = config.named_columns if config else ()
    columns += [
        (name, frame.index.get_level_values(name))
        for name in frame.index.names
        if name in in_index and name not in frame
    ]
    needed = needed_columns([name for name, _ in columns], config)
    columns = [(name, series) for name, series in columns if name in needed]
    return pa.table([_from_pandas(series, config) for _, series in columns], [name for name, _ in columns])


def records_as_tables(records: Iterator[Any], config: Config) -> Iterator[pa.Table]:
    """A record that lacks a field has a null there."""
    names: dict[Any, None] = {}
    while batch := [_fields(record) for record in itertools.islice(records, _RECORDS_A_TABLE)]:
        names |= dict.fromkeys(itertools.chain.from_iterable(batch))
        needed = needed_columns([name for name in names if isinstance(name, str)], config)
        yield pa.table({name: _field([record.get(name) for record in batch], name, config) for name in needed})


def _fields(record: Any) -> dict[Any, Any]:
    """A copy, since a generator may fill the same record again."""
    if isinstance(record, Mapping):
        return dict(record)
    if hasattr(record, "_asdict"):
        return dict(record._asdict())
    if dataclasses.is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    raise InputError(
        f"group_by needs rows with named fields, and one is a {type(record).__name__}. Give a table, or dicts, "
        "named tuples or dataclasses. For rows that are sequences already, set group_by to None."
    )


def _field(values: list[Any], name: str, config: Config) -> pa.Array:
    try:
        return _column(values, name, config)
    except CONVERSION_ERRORS as error:
        raise InputError(f"Cannot read the field {name!r}: {error!s:.200}. Give its values one type.") from None


def _column(values: list[Any], name: str, config: Config | None) -> pa.Array:
    """Of records, only the fields that the options lead to, since the others may be of any type."""
    wanted = (config.column or "", *config.named_columns) if config else ()
    if paths := [path[len(name) + 1 :].split(".") for path in wanted if path.startswith(f"{name}.")]:
        inner = as_array([pruned(value, paths) for value in values])
        with suppress(*CONVERSION_ERRORS):  # where the path is spelt otherwise, the whole record shows how
            return inner if _has_values(inner) else as_array(values)
        return inner
    return as_array(values)


def _has_values(values: pa.Array) -> bool:
    return all(leaf.type != pa.null() for leaf in leaves_of(values))
