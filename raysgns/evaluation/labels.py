"""Reading a label for each of a model's documents."""

import logging
import unicodedata
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.data.columns import STRING, find_column, id_key_type
from raysgns.data.fields.keys import as_text_keys, typed_keys
from raysgns.data.tables.formats import open_table
from raysgns.data.tables.table import Projection, Table, placing_errors
from raysgns.errors import InputError
from raysgns.files.file import File
from raysgns.model.vectors import KeyedVectors
from raysgns.options.reading import Reading

log = logging.getLogger("raysgns")


@dataclass(frozen=True)
class Labels:
    by_document: Array  # a number for each document's label, or -1
    rows: int  # that were read
    matched: int  # rows that have a label and name a document with a vector


def read_labels(documents: KeyedVectors, groups: Sequence[Sequence[File]], reading: Reading) -> Labels:
    """The labels in `reading.column`. Without an id column, a row's position is its id, as in training."""
    by_document = np.full(len(documents), -1, np.int32)
    # Ids are compared as text, because CSV has no integers.
    places = {str(key): place for place, key in enumerate(documents.index_to_key)}
    numbers: dict[str, int] = {}
    rows = matched = 0
    for file in (file for group in groups for file in group):
        table = _open(file, reading)
        if len(read := table.read()):
            with placing_errors([table]):
                labels = _labels(read[0].combine_chunks(), table.name)
                positions = map(str, range(rows, rows + len(labels)))
                keys = positions if reading.id_column is None else _ids(read[-1].combine_chunks(), places, table.name)
            rows += len(labels)
            for key, label in zip(keys, labels, strict=True):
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


def _labels(column: pa.Array, name: str) -> list[str | None]:
    try:
        return list(as_text_keys(column.cast(STRING), f"The column of labels of {name}").to_pylist())
    except pa.ArrowException:
        raise InputError(f"Ids and labels are single values, but {name} has {column.type!s:.80}.") from None


def _ids(column: pa.Array, known: Container[str], name: str) -> list[str | None]:
    """An id that the model has as it is written is taken as it is."""
    if id_key_type(column.type) is None:
        raise InputError(f"Ids and labels are single values, but {name} has {column.type!s:.80}.")
    described = f"The column of ids of {name}"
    written = typed_keys(column, described).cast(STRING)
    pairs = zip(written.to_pylist(), as_text_keys(written, described).to_pylist(), strict=True)
    return [text if text in known else key for text, key in pairs]


def _open(file: File, reading: Reading) -> Table:
    """The labels may be in the training files, with their delimiter, or in an ordinary file of their own."""

    def choose(table: Table) -> Projection:
        """The labels, and then the ids if there are any."""
        names = [_column(table.schema, name, file) for name in (reading.column, reading.id_column) if name is not None]
        return Projection.of(dict.fromkeys(names))._replace(ids=names)

    with suppress(InputError):
        return _with_columns(open_table(file, reading.replacing(delimiter=None, columns=None), choose))
    try:
        return _with_columns(open_table(file, reading, choose))
    except InputError as error:
        raise InputError(
            f"{error} Labels need the model's id_column and the one that label_column names. The model fixes the "
            "other options, so save them as plain CSV, with commas, or as Parquet."
        ) from None


def _with_columns(table: Table) -> Table:
    if not table.has_columns:
        raise InputError(f"{table.name} is read as plain text. Its name must tell its format, as in labels.csv.")
    return table


def _column(schema: pa.Schema, wanted: str, file: File) -> str:
    if (found := find_column(schema, wanted, str(file.location))) is None:
        names = ", ".join(map(repr, schema.names))
        raise InputError(f"{file.location} has no column {wanted!r}. Its columns are {names}.")
    return found
