"""Reading a label for each of a model's documents."""

import logging
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raysgns.arrays import Array
from raysgns.data.columns import STRING, find_column
from raysgns.data.tables.formats import open_table
from raysgns.data.tables.table import Selection, Table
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
        for batch in _open(file, reading).batches():
            labels = _texts(batch.column(0), file)
            positions = map(str, range(rows, rows + len(labels)))
            keys = positions if reading.id_column is None else _texts(batch.columns[-1], file)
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


def _texts(column: pa.Array, file: File) -> list[str | None]:
    try:
        return column.cast(STRING).to_pylist()  # type: ignore[no-any-return]
    except pa.ArrowException:
        raise InputError(f"Ids and labels are single values, but {file.location} has {column.type}.") from None


def _open(file: File, reading: Reading) -> Table:
    """The labels may be in the training files, with their delimiter, or in an ordinary file of their own."""

    def choose(schema: pa.Schema) -> Selection:
        """The labels, and then the ids if there are any."""
        names = [_column(schema, name, file) for name in (reading.column, reading.id_column) if name is not None]
        return Selection(list(dict.fromkeys(names)))

    with suppress(InputError):
        return _with_columns(open_table(file, reading.replacing(delimiter=None), choose))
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
