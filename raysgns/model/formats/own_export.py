"""Loading a Parquet export. Its numbers stay as narrow as the file has them."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from raysgns.arrays import Array
from raysgns.data.columns import STRING
from raysgns.data.text.analyzer import Analyzer
from raysgns.data.text.tokenize import Tokenizer
from raysgns.errors import InputError
from raysgns.files.location import Location, explaining
from raysgns.model.composed import Pieces
from raysgns.model.formats.parquet import METADATA, SUBWORDS
from raysgns.model.removed import RemovedKeys
from raysgns.model.spelling import Speller
from raysgns.model.stored import DTYPES, NarrowRows
from raysgns.model.vectors import KeyedVectors
from raysgns.options.config import Config

_ROWS_A_BATCH = 1 << 12
_BUFFER_BYTES = 1 << 20


def is_export(location: Location) -> bool:
    return location.name.lower().endswith((".parquet", ".pq"))


def load_export(location: Location, limit: int | None) -> KeyedVectors:
    with explaining(InputError, f"read {location}"), location.fs.open(location.path, "rb") as file:
        try:
            return _load(pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False), limit, str(location))
        except pa.ArrowException as error:
            raise InputError(f"{location} is cut off or damaged: {error!s:.200}") from None


def _load(file: pq.ParquetFile, limit: int | None, name: str) -> KeyedVectors:
    schema = file.schema_arrow
    _check_columns(schema, name)
    count = min(file.metadata.num_rows, limit or file.metadata.num_rows)
    if not count:
        raise InputError(f"{name} holds no vectors.")
    kind = schema.field("vector").type
    # Filled a batch at a time, because Parquet's reader widens 8-bit numbers to 32 on the way.
    values = np.empty((count, kind.list_size), kind.value_type.to_pandas_dtype())
    others = [schema.empty_table().drop_columns("vector")]
    done = 0
    for batch in file.iter_batches(_ROWS_A_BATCH, use_threads=False):
        table = pa.table(batch[: count - done])
        if any(column.null_count for column in table.columns):
            raise InputError(f"{name} has a row with no key or no vector. Take such rows out.")
        values[done : done + len(table)] = _numbers(table["vector"].combine_chunks())
        others.append(table.drop_columns("vector"))
        done += len(table)
        if done == count:
            break
    table = pa.concat_tables(others)
    keys = table["key"].combine_chunks().cast(pa.int64() if pa.types.is_integer(table["key"].type) else STRING)
    if repeats := len(keys) - pc.count_distinct(keys).as_py():
        raise InputError(f"{name} repeats {repeats:,} of its keys. Keep one row for each.")
    rows = NarrowRows(values, table["scale"].to_numpy() if "scale" in schema.names else None)

    options = json.loads((schema.metadata or {}).get(METADATA, "{}"))
    config = Config(**options)
    speller = Speller(Analyzer(Tokenizer.of(config, None), keys.type), keys) if "tokenizer" in options else None
    pieces = _pieces(table[SUBWORDS].combine_chunks().flatten(), config) if SUBWORDS in schema.names else None
    return KeyedVectors(keys, table["count"].to_numpy(), rows, pieces, speller)


def _check_columns(schema: pa.Schema, name: str) -> None:
    if "gone" in schema.names:
        raise InputError(f"{name} holds only the changes between two versions. Export the whole table.")
    kind = schema.field("vector").type if {"key", "count", "vector"} <= set(schema.names) else None
    if not isinstance(kind, pa.FixedSizeListType) or kind.value_type not in map(pa.type_for_alias, DTYPES):
        raise InputError(f"{name} is no export: it needs the columns key, count and vector, a list of a fixed size.")
    if SUBWORDS in schema.names and METADATA not in (schema.metadata or {}):
        raise InputError(f"{name} has lost the metadata that its column {SUBWORDS} needs. Export it again.")


def _numbers(vectors: pa.FixedSizeListArray) -> Array:
    return np.asarray(vectors.flatten()).reshape(len(vectors), vectors.type.list_size)


def _pieces(ngrams: pa.StructArray, config: Config) -> Pieces:
    ids = ngrams.field("bucket").to_numpy().astype(np.int64)
    order = np.argsort(ids)
    scales = ngrams.field("scale").to_numpy()[order] if ngrams.type.get_field_index("scale") >= 0 else None
    rows = NarrowRows(_numbers(ngrams.field("vector"))[order], scales)
    return Pieces(ids[order], rows, config, None, RemovedKeys(pa.array([], STRING), has_phrases=False))
