"""Reading a label for each of a model's documents."""

import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raysgns.arrays import Array
from raysgns.data.source import Source
from raysgns.data.splits import stream
from raysgns.data.tables.opening import open_sources
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.model.vectors import KeyedVectors
from raysgns.options.config import Config

log = logging.getLogger("raysgns")

_TEXT_TABLE = re.compile(r"\.(csv|tsv|tab|jsonl?|ndjson)(\.\w+)?$", re.IGNORECASE)

# Ids, if the model has a column of them, and labels.
Rows = tuple[pa.Array | None, pa.Array]


@dataclass(frozen=True)
class Labels:
    by_document: Array  # a number for each document's label, or -1
    rows: int  # that were read
    matched: int  # rows that have a label and name a document with a vector


def read_labels(documents: KeyedVectors, groups: Sequence[Sequence[File]], config: Config) -> Labels:
    """The labels in `config.column`. Without an id column, a row's position is its id, as in training."""
    by_document = np.full(len(documents), -1, np.int32)
    # Ids are compared as text, because CSV has no integers.
    places = {str(key): place for place, key in enumerate(documents.index_to_key)}
    numbers: dict[str, int] = {}
    rows = matched = 0
    for file in (file for group in groups for file in group):
        for ids, labels in _read(file, config):
            keys = map(str, range(rows, rows + len(labels))) if ids is None else _texts(ids, file)
            rows += len(labels)
            for key, label in zip(keys, _texts(labels, file), strict=True):
                if label and key is not None and (place := places.get(key)) is not None:
                    number = numbers.setdefault(label, len(numbers))
                    if by_document[place] not in (-1, number):
                        raise InputError(
                            f"{file.location} gives the document {key!r} a second label, {label!r}. Keep one for each."
                        )
                    by_document[place] = number
                    matched += 1
    spellings: dict[str, str] = {}
    for label in numbers:
        if (first := spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().strip(" ."), label)) != label:
            log.warning("%a and %a are scored as two labels. If they are one, spell them alike.", first, label)
            break
    return Labels(by_document, rows, matched)


def _texts(column: pa.Array, file: File) -> list[str | None]:
    try:
        return column.cast(pa.large_string()).to_pylist()  # type: ignore[no-any-return]
    except pa.ArrowException:
        raise InputError(f"Ids and labels are single values, but {file.location} has {column.type}.") from None


def _read(file: File, config: Config) -> Iterator[Rows]:
    if _TEXT_TABLE.search(file.location.name):
        return ((piece.chunk.ids, piece.chunk.texts) for piece in stream(_open_text(file, config)))
    return _read_parquet(file, config)


def _open_text(file: File, config: Config) -> list[Source]:
    """The labels may be in the training files, with their delimiter, or in an ordinary file of their own."""
    config = config.replacing(tokenizer="words")  # a label may look like a printed list
    with suppress(InputError):
        return open_sources([file], config.replacing(delimiter=None))
    try:
        return open_sources([file], config)
    except InputError as error:
        raise InputError(
            f"{error} For labels, `column` is set by label_column, and the model fixes the other options. So save "
            "them as plain CSV, with commas, and with the id_column that the model was trained with."
        ) from None


def _read_parquet(file: File, config: Config) -> Iterator[Rows]:
    """The corpus's own reader would refuse a column of numbers, since there is no training on one."""
    with file.open() as content:
        try:
            parquet = pq.ParquetFile(content, pre_buffer=False)  # no Arrow thread may hold a Python file at exit
            wanted = [name for name in (config.id_column, config.column) if name is not None]
            names = [_column_name(parquet.schema_arrow.names, name, file) for name in wanted]
            for batch in parquet.iter_batches(columns=names, use_threads=False):
                yield None if config.id_column is None else batch[names[0]], batch[names[-1]]
        except pa.ArrowException as error:
            raise InputError(
                f"Cannot read {file.location} as Parquet, and its name does not say CSV, TSV or JSON Lines: {error}"
            ) from None


def _column_name(names: list[str], wanted: str, file: File) -> str:
    found = [wanted] if wanted in names else [name for name in names if name.strip().casefold() == wanted.casefold()]
    if len(found) != 1:
        raise InputError(
            f"{file.location} has no column {wanted!r}. Labels need the model's id_column and the one that "
            f"label_column names. Its columns are {', '.join(map(repr, names))}."
        )
    return found[0]
