"""`Model.export`: which choices go together, and what each format needs of a model."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raysgns.errors import ConfigError, ModelError
from raysgns.files.location import Location
from raysgns.model.formats import fasttext, parquet
from raysgns.model.formats.export import FORMATS, export, export_changes, write_parquet
from raysgns.model.formats.model2vec import write_model2vec
from raysgns.model.stored import DTYPES
from raysgns.model.version import ModelVersion

_FORMATS_BY_DTYPE = {
    "float16": ("parquet", "model2vec", "word2vec", "glove", "projector"),
    "int8": ("parquet", "model2vec"),  # a row needs its scale
}


@dataclass(frozen=True)
class Choices:
    format: str
    table: str
    dtype: str
    limit: int | None
    subwords: bool
    escape: bool

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise ConfigError(f"format must be one of {', '.join(FORMATS)}, not {self.format!r}.")
        if self.dtype not in DTYPES:
            raise ConfigError(f"dtype must be one of {', '.join(map(repr, DTYPES))}, not {self.dtype!r}.")
        if self.format not in (formats := _FORMATS_BY_DTYPE.get(self.dtype, FORMATS)):
            raise ConfigError(f"The {self.format} format cannot hold {self.dtype}. These can: {', '.join(formats)}.")
        if self.limit is not None and (not isinstance(self.limit, int | np.integer) or self.limit < 1):
            raise ConfigError(f"limit must be a whole number of at least 1, not {self.limit!r}.")
        if self.subwords and self.format not in ("parquet", "fasttext"):
            raise ConfigError(f"The {self.format} format cannot hold subwords. These can: parquet, fasttext.")
        if self.format == "model2vec" and self.table != "words":
            raise ConfigError("model2vec gives the vectors of infer, which are made of the words. Leave table out.")


def export_version(version: ModelVersion, target: Location, choices: Choices) -> None:
    if choices.format == "model2vec":
        write_model2vec(version, target, choices.dtype, choices.limit)
        return
    table = version.table(choices.table)
    exported = table.exported.first(choices.limit)
    subwords = table.subwords if choices.table in ("words", "sum") else None
    if choices.subwords and subwords is None:
        raise ModelError("Only the tables words and sum of a model that was trained with max_n have subwords.")
    if choices.format == "parquet":
        tables: Iterable[pa.Table] = (parquet.arrow_table(*piece, choices.dtype) for piece in exported.pieces())
        schema = parquet.arrow_schema(table.key_array.type, table.vector_size, choices.dtype)
        if subwords and choices.subwords:
            tables = parquet.with_subwords(tables, subwords, choices.dtype)
            schema = schema.append(parquet.subwords_field(table.vector_size, choices.dtype))
        if table.speller:
            schema = schema.with_metadata(parquet.metadata(version.config, choices.subwords))
        write_parquet(target, schema, tables)
        return
    surroundings = None
    if choices.format == "fasttext":
        context = None if choices.table == "documents" else version.table("context").stored
        surroundings = fasttext.Surroundings(version.config, subwords, context)
    export(exported, target, choices.format, choices.escape, choices.dtype, surroundings)


def export_since(new: ModelVersion, old: ModelVersion, target: Location, choices: Choices) -> None:
    if choices.format != "parquet":
        raise ConfigError(f"since needs the format parquet: {choices.format} cannot tell which keys have gone.")
    if choices.limit or choices.subwords:
        raise ConfigError("since follows a whole table of keys, so it takes neither limit nor subwords.")
    name = choices.table
    export_changes(new.table(name).exported, old.table(name).exported, old.in_doubt(name), target, choices.dtype)
